"""The course's row: its settings, its counters, and the lock that orders its writes."""

from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from knowtrace.errors import NotFoundError
from knowtrace.store.schema import courses, erased, skills, versions

ERASED = "~erased "
"""The start of the name of a course whose rows are still being deleted. No request can name it."""


class CourseRow(NamedTuple):
    id: int
    name: str
    stamp: int
    first_stamp: int
    catalogue_stamp: int
    catalogue_reset: int
    epoch: int
    responses: int
    correct_responses: int
    students: int
    questions: int
    next_question: int
    aliases: int
    last_alias: int
    has_effects: bool
    imported_until: float
    trained_stamp: int
    erasures: int
    active_version: int | None
    last_version: int
    pass_score: float
    keep_versions: int
    auto_train: bool
    scored_stamp: int
    erased_at: float
    retention_days: int

    def counts_as_correct(self, verdict: bool | None, score: float | None) -> bool:
        return (score or 0) >= self.pass_score if verdict is None else verdict

    def with_other_stamp(self) -> CourseRow:
        """It makes servers look at their cached students again. It is no response, so retraining does not count it."""
        return self._replace(stamp=self.stamp + 1, trained_stamp=self.trained_stamp + 1)

    def with_catalogue_reset(self) -> CourseRow:
        stamp = self.catalogue_stamp + 1
        return self.with_other_stamp()._replace(catalogue_stamp=stamp, catalogue_reset=stamp, epoch=self.epoch + 1)


_COUNTERS = CourseRow._fields[2 : CourseRow._fields.index("active_version")]
_FIND = sa.select(*courses.c[CourseRow._fields]).where(courses.c.name == sa.bindparam("name"))
_LOCK = _FIND.with_for_update(key_share=True)
_UPDATE = courses.update().where(courses.c.id == sa.bindparam("course"))


def missing(name: str) -> NotFoundError:
    return NotFoundError(f"There is no course {name!r}. Check the name; the first write to a course creates it.")


def get(connection: sa.Connection, name: str, *, lock: bool = False) -> CourseRow:
    row = connection.execute(_LOCK if lock else _FIND, {"name": name}).first()
    if row is None:
        raise missing(name)
    return CourseRow(*row)


def lock_or_create(connection: sa.Connection, name: str) -> tuple[CourseRow, bool]:
    """The course, locked until the transaction ends, and whether this call created it."""
    try:
        return get(connection, name, lock=True), False
    except NotFoundError:
        insert = (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(courses)
        barred = sa.select(sa.func.coalesce(sa.func.max(erased.c.erased_at), 0)).where(erased.c.course_id == 0)
        values = {"name": name, "erased_at": barred.scalar_subquery()}
        created = connection.scalar(insert.values(values).on_conflict_do_nothing().returning(courses.c.id))
        return get(connection, name, lock=True), created is not None


def discard_new(connection: sa.Connection, course: CourseRow) -> None:
    connection.execute(courses.delete().where(courses.c.id == course.id))


def update(connection: sa.Connection, course: CourseRow, **values: Any) -> None:
    if values:
        connection.execute(_UPDATE.values(values), {"course": course.id})


def save_counters(connection: sa.Connection, course: CourseRow) -> None:
    connection.execute(_UPDATE, {"course": course.id} | {name: getattr(course, name) for name in _COUNTERS})


def summaries(connection: sa.Connection, names: Collection[str] | None) -> list[sa.RowMapping]:
    """Every column of the named courses, or of all, with `skills` in use and the `active_name` of the model."""
    in_use = sa.select(sa.func.count()).where(skills.c.course_id == courses.c.id, skills.c.questions > 0)
    active = sa.and_(versions.c.course_id == courses.c.id, versions.c.version == courses.c.active_version)
    query = sa.select(
        courses,
        in_use.scalar_subquery().label("skills"),
        versions.c.name.label("active_name"),
        versions.c.created_at.label("active_since"),
    )
    query = query.outerjoin(versions, active).where(~courses.c.name.startswith(ERASED)).order_by(courses.c.name)
    return list(connection.execute(query if names is None else query.where(courses.c.name.in_(names))).mappings())
