"""Repeating in a backup the erasures and revocations that were made after it was taken."""

from typing import NamedTuple

from knowtrace.errors import SetupError
from knowtrace.ingest.aliases import remove
from knowtrace.privacy.erasure import erase, erase_course
from knowtrace.privacy.records import identify
from knowtrace.store import Connection, Database, aliases, audit, courses, erasures, keys, removals, students
from knowtrace.store.audit import Actor
from knowtrace.store.erasures import EVERY_COURSE
from knowtrace.store.removals import Removals, read_removals


class Carried(NamedTuple):
    students: int
    """Each counts once for each course that held them."""
    courses: int
    revoked_keys: int


def carry_over(newer: Removals, backup: Database) -> Carried:
    older = read_removals(backup)
    if newer.secret and older.secret and newer.secret != older.secret:
        raise SetupError("The erasures are from another installation than the backup. Nothing was restored.")
    erased_since = [name for name, moment in newer.erased_courses.items() if moment > older.erased_courses.get(name, 0)]
    gone = [
        name for number, name in older.courses.items() if name in erased_since and newer.courses.get(number) != name
    ]
    for name in gone:
        erase_course(backup, name, confirm=name)
    with backup.write() as connection:
        for name in erased_since:  # so that a later restore finds them here too
            audit.record(connection, Actor(), "erase_course", name)
        revoked = [
            row for row in keys.oldest_first(connection) if row.hash in newer.revoked_keys and not row.revoked_at
        ]
        for row in revoked:
            keys.revoke(connection, row.id)
        erased = _erase_students(connection, newer, older, newer.secret) if newer.secret else 0
    return Carried(erased, len(gone), len(revoked))


def _erase_students(connection: Connection, newer: Removals, older: Removals, secret: str) -> int:
    """Only hashes of the erased ids are known, so every id in the backup is hashed and looked for among them."""
    removals.adopt_secret(connection, secret)
    later: dict[str | None, dict[str, float]] = {}  # by the course's name, and None for every course
    for number, bars in newer.bars.items():
        name = None if number == EVERY_COURSE else newer.courses[number]
        known = older.bars.get(number, {})
        if not (name or "").startswith(courses.ERASED):
            later[name] = {hashed: moment for hashed, moment in bars.items() if moment > known.get(hashed, 0)}
    count = 0
    for course in courses.summaries(connection, None):
        barred = later.get(None, {}) | later.get(course["name"], {})
        names = [
            *(row.name for row in students.page(connection, course["id"])),
            *aliases.page(connection, course["id"], "student"),
        ]
        erased = {name for hashed, name in erasures.hashes(secret, names if barred else ()).items() if hashed in barred}
        if erased:
            _part_from_the_living(connection, course["name"], erased, newer.students.get(course["id"], set()) - erased)
        for name in sorted(erased):
            if (identity := identify(connection, course["name"], name)[0]).is_known:
                erase(connection, identity)
                count += 1
    for name, bars in later.items():  # a course that is younger than the backup starts empty, with its bars
        erasures.add_bars(connection, courses.lock_or_create(connection, name)[0].id if name else EVERY_COURSE, bars)
    return count


def _part_from_the_living(connection: Connection, course_name: str, erased: set[str], living: set[str]) -> None:
    """Undo each merge that joins an erased id to a student who is still there. It was taken back before the erasure."""
    course = courses.get(connection, course_name)
    for name in aliases.page(connection, course.id, "student"):
        alias = aliases.find(connection, course, "student", [name])[name]
        if (alias.name in erased and alias.main in living) or (alias.main in erased and alias.name in living):
            course, _ = remove(connection, course, "student", alias, split=True)
    courses.save_counters(connection, course)
