"""What has been erased or revoked in a database, read so that a restored backup can be brought up to date with it."""

from typing import NamedTuple

import sqlalchemy as sa

from knowtrace.errors import SetupError, UnavailableError
from knowtrace.store.bulk import put_rows
from knowtrace.store.database import Database
from knowtrace.store.schema import audit, courses, erased, installation, keys, students


class Removals(NamedTuple):
    secret: str | None
    """The key of the hashes."""
    bars: dict[int, dict[str, float]]
    """By course, the hashes of the erased ids, each with its time."""
    courses: dict[int, str]
    """The names of those that exist."""
    erased_courses: dict[str, float]
    """When each name was last asked to be erased."""
    revoked_keys: set[str]
    """Their hashes."""
    students: dict[int, set[str]]
    """By course, the ids of the students who are there."""


def read_removals(database: Database) -> Removals:
    """It reads only columns that every schema has, and changes nothing, so the database may be old or half broken."""
    try:
        with database.snapshot() as connection:
            bars: dict[int, dict[str, float]] = {}
            for hashed, course, moment in connection.execute(sa.select(*erased.c["hash", "course_id", "erased_at"])):
                bars.setdefault(course, {})[hashed] = moment
            erasings = sa.select(audit.c.course, audit.c.at).where(audit.c.action == "erase_course")
            erasings = erasings.where(sa.func.coalesce(audit.c.status, 200) == 200).order_by(audit.c.at)
            present: dict[int, set[str]] = {}
            for course, name in connection.execute(sa.select(students.c.course_id, students.c.name)):
                present.setdefault(course, set()).add(name)
            return Removals(
                connection.scalar(sa.select(installation.c.secret)),
                bars,
                {row.id: row.name for row in connection.execute(sa.select(courses.c.id, courses.c.name))},
                {row.course: row.at for row in connection.execute(erasings)},
                set(connection.scalars(sa.select(keys.c.hash).where(keys.c.revoked_at.is_not(None)))),
                present,
            )
    except (UnavailableError, sa.exc.DBAPIError) as error:
        cause = str(error.__cause__).splitlines()[0]
        raise SetupError(f"Cannot read the erasures in {database.shown}: {cause}. Nothing was restored.") from None


def adopt_secret(connection: sa.Connection, secret: str) -> None:
    put_rows(connection, installation, ("id", "secret"), [(1, secret)], replace=("secret",))
