"""Students' groups."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from knowtrace.errors import NotFoundError, shown
from knowtrace.ingest import group_claims
from knowtrace.inputs import StudentIn
from knowtrace.replies import CatalogueReceipt, Group, GroupPage, Student
from knowtrace.store import Connection, Database, aliases, audit, courses, effects, erasures, responses, students
from knowtrace.store.audit import Actor
from knowtrace.store.courses import CourseRow
from knowtrace.store.effects import Effect


class Grouped(NamedTuple):
    course: CourseRow
    """With its counters moved on. The caller saves them."""
    receipt: CatalogueReceipt


def put_students(
    database: Database, course_name: str, wishes: Sequence[StudentIn], actor: Actor | None = None
) -> CatalogueReceipt:
    with database.write() as connection:
        course, _ = courses.lock_or_create(connection, course_name)
        course, receipt = group_students(connection, course, [(wish["student_id"], wish["groups"]) for wish in wishes])
        courses.save_counters(connection, course)
        if actor and (receipt["created"] or receipt["updated"]):
            audit.record(connection, actor, "put_students", course_name, **receipt)
    return receipt


def group_students(
    connection: Connection, course: CourseRow, wishes: Sequence[tuple[str, Sequence[str]]], import_id: int | None = None
) -> Grouped:
    """Set students' groups, and leave out those who have been erased. `import_id` is None for a request."""
    erased = still_erased(connection, course, [name for name, _ in wishes])
    wishes = [(name, groups) for name, groups in wishes if name not in erased]
    ids = aliases.trace(connection, course, "student", [name for name, _ in wishes])
    numbers = students.number_groups(connection, course.id, [group for _, groups in wishes for group in groups])
    stored = group_claims.load(connection, course, (main for main, _ in ids.values()))
    claims, given = dict(stored), {}
    for name, names_of_groups in wishes:
        main, alias = ids[name]
        groups = sorted({numbers[group] for group in names_of_groups})
        claims[main] = group_claims.with_roster(claims.get(main, []), alias, groups)
        given[name] = effects.change(group_claims.given_under(stored.get(main, []), alias), groups)
    changed = {
        name: own for name, own in claims.items() if name not in stored or group_claims.differ(own, stored[name])
    }
    keys, created = students.enrol(connection, course, changed)
    group_claims.save(connection, course, keys, changed)
    updated = sum(
        group_claims.groups_of(changed[name]) != group_claims.groups_of(stored[name])
        for name in changed.keys() & stored.keys()
    )
    if created or updated:
        course = course.with_other_stamp()._replace(students=course.students + created)
    course = effects.record(connection, course, import_id, Effect.GROUPS, given)
    receipt = CatalogueReceipt(created=created, updated=updated, unchanged=len(stored) - updated)
    if erased:
        receipt["erased"] = len(erased)
    return Grouped(course, receipt)


def still_erased(connection: Connection, course: CourseRow, names: Iterable[str]) -> set[str]:
    """Those of the ids whose student has been erased, and has not come back with a new response."""
    barred = erasures.erased_at(connection, course, names).keys()
    if not barred:
        return set()
    mains = aliases.resolve(connection, course, "student", barred)
    present = students.keys_of(connection, course.id, [mains.get(name, name) for name in barred])
    return {name for name in barred if mains.get(name, name) not in present}


def remove_if_empty(connection: Connection, course: CourseRow, keys: Collection[int]) -> CourseRow:
    """Void what is cached of these students, and delete those of whom neither a response nor a group is left."""
    if not keys:
        return course
    course = course.with_other_stamp()
    students.mark_rewritten(connection, course, keys)
    idle = students.with_keys(connection, {*keys} - responses.with_any(connection, keys))
    empty = [row.key for row in idle if not row.groups]
    students.delete(connection, empty)
    return course._replace(students=course.students - len(empty))


def get_student(database: Database, course_name: str, student_id: str, allowed: Collection[str] | None) -> Student:
    """Of their groups, only those that are `allowed`."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        name = aliases.main_of(connection, course, "student", student_id)
        if (groups := students.groups_of(connection, course.id, [name]).get(name)) is None:
            raise NotFoundError(f"{course_name!r} has no student {shown(student_id)}.")
        return Student(
            student_id=name,
            groups=_visible(students.group_names(connection, course.id, groups).values(), allowed),
            aliases=aliases.leading_to(connection, course, "student", [name]).get(name, []),
        )


def list_groups(
    database: Database, course_name: str, allowed: Collection[str] | None, cursor: str, limit: int, search: str = ""
) -> GroupPage:
    with database.read() as connection:
        rows = students.page_of_groups(
            connection, courses.get(connection, course_name).id, allowed, cursor, limit + 1, search
        )
    groups = [Group(group=name, students=count) for name, count in rows[:limit]]
    return GroupPage(groups=groups, next=rows[limit][0] if len(rows) > limit else None)


def find_students(
    database: Database, course_name: str, allowed: Collection[str] | None, cursor: str, limit: int, search: str
) -> tuple[dict[str, list[str]], str | None]:
    """Those in the `allowed` groups whose ids hold `search`, each with their groups; and the next page's cursor."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        groups = None if allowed is None else students.find_groups(connection, course.id, allowed)
        rows = students.page(connection, course.id, cursor, limit + 1, groups=groups, search=search)
        names = students.group_names(connection, course.id, {group for row in rows for group in row.groups})
    found = {row.name: _visible([names[group] for group in row.groups], allowed) for row in rows[:limit]}
    return found, rows[limit].name if len(rows) > limit else None


def _visible(groups: Collection[str], allowed: Collection[str] | None) -> list[str]:
    return sorted(group for group in groups if allowed is None or group in allowed)
