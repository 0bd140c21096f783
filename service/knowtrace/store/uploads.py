"""Uploaded files, in chunks, so that a trainer on any machine can read them."""

from collections.abc import Iterator

import sqlalchemy as sa

from knowtrace.store.bulk import Now
from knowtrace.store.jobs import UNFINISHED
from knowtrace.store.schema import jobs, upload_chunks, uploads

_ABANDONED_S = 3600


def begin(connection: sa.Connection, course_name: str) -> int:
    insert = uploads.insert().values(course=course_name, touched_at=Now()).returning(uploads.c.id)
    return int(connection.execute(insert).scalar_one())


def add_chunk(connection: sa.Connection, upload: int, place: int, content: bytes) -> bool:
    """False if the upload has been given up."""
    if not _update(connection, upload, touched_at=Now()):
        return False
    connection.execute(upload_chunks.insert(), {"upload_id": upload, "place": place, "content": content})
    return True


def hand_to(connection: sa.Connection, upload: int, job: int) -> bool:
    return _update(connection, upload, job_id=job)


def give_up(connection: sa.Connection, upload: int) -> None:
    _update(connection, upload, touched_at=0)


def _update(connection: sa.Connection, upload: int, **values: object) -> bool:
    alive = uploads.update().where(uploads.c.id == upload, uploads.c.touched_at > 0)
    return connection.execute(alive.values(values)).rowcount == 1


def chunks(connection: sa.Connection, job: int) -> Iterator[bytes]:
    upload = connection.scalar(sa.select(uploads.c.id).where(uploads.c.job_id == job))
    mine = sa.select(upload_chunks.c.place).where(upload_chunks.c.upload_id == upload).order_by(upload_chunks.c.place)
    for place in connection.scalars(mine).all():
        one = mine.with_only_columns(upload_chunks.c.content).where(upload_chunks.c.place == place)
        yield connection.scalar(one) or b""


def spent(connection: sa.Connection) -> list[int]:
    """Those whose job has ended, or which never got one."""
    needed = sa.exists().where(jobs.c.id == uploads.c.job_id, jobs.c.state.in_(UNFINISHED))
    coming = sa.and_(uploads.c.job_id.is_(None), uploads.c.touched_at > Now() - _ABANDONED_S)
    return list(connection.scalars(sa.select(uploads.c.id).where(~needed, ~coming)))


def delete_some(connection: sa.Connection, upload: int) -> bool:
    """Delete a chunk, or at last the upload. False once it is gone."""
    give_up(connection, upload)
    mine = upload_chunks.c.upload_id == upload
    last = sa.select(sa.func.max(upload_chunks.c.place)).where(mine).scalar_subquery()
    if connection.execute(upload_chunks.delete().where(mine, upload_chunks.c.place == last)).rowcount:
        return True
    connection.execute(uploads.delete().where(uploads.c.id == upload))
    return False
