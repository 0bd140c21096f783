"""The question catalogue."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from knowtrace.inputs import QuestionIn
from knowtrace.replies import CatalogueReceipt, Question, QuestionPage
from knowtrace.store import Connection, Database, catalogue, courses
from knowtrace.store.catalogue import QuestionRow
from knowtrace.store.courses import CourseRow


class Catalogued(NamedTuple):
    course: CourseRow
    """With its counters moved on. The caller saves them."""
    numbers: dict[str, int]
    receipt: CatalogueReceipt


def put_questions(database: Database, course_name: str, questions: Sequence[QuestionIn]) -> CatalogueReceipt:
    """Upsert questions. Where one is listed twice, the later value of each field holds."""
    with database.write() as connection:
        course, _ = courses.lock_or_create(connection, course_name)
        stored = catalogue.find_questions(connection, course.id, [question["question_id"] for question in questions])
        skills = catalogue.number_skills(connection, course.id, [s for q in questions for s in q.get("skills") or ()])
        paths = catalogue.number_paths(connection, course.id, [question.get("path") or () for question in questions])
        rows = _with_new(course, stored, (question["question_id"] for question in questions))
        for question, path in zip(questions, paths, strict=True):
            row = rows[question["question_id"]]
            if (names := question.get("skills")) is not None:
                row = row._replace(skills=sorted({skills[name] for name in names}), skills_stated=True)
            if question.get("path") is not None:
                row = row._replace(path=path)
            if (retired := question.get("retired")) is not None:
                row = row._replace(retired=retired)
            rows[row.name] = row
        catalogued = _save(connection, course, stored, rows)
        courses.save_counters(connection, catalogued.course)
    return catalogued.receipt


def note_questions(connection: Connection, course: CourseRow, seen: Mapping[str, list[str]]) -> Catalogued:
    """Add the questions, and their skills, that responses mention."""
    stored = catalogue.find_questions(connection, course.id, seen)
    rows = _with_new(course, stored, seen)
    added = {name: names for name, names in seen.items() if names and not rows[name].skills_stated}
    skills = catalogue.number_skills(connection, course.id, [skill for names in added.values() for skill in names])
    for name, names in added.items():
        rows[name] = rows[name]._replace(skills=sorted({*rows[name].skills, *(skills[skill] for skill in names)}))
    return _save(connection, course, stored, rows)


def _with_new(course: CourseRow, stored: dict[str, QuestionRow], names: Iterable[str]) -> dict[str, QuestionRow]:
    new = enumerate(dict.fromkeys(name for name in names if name not in stored), course.questions)
    return stored | {name: QuestionRow(number, name, [], False, [], False) for number, name in new}


def _save(
    connection: Connection, course: CourseRow, stored: dict[str, QuestionRow], rows: dict[str, QuestionRow]
) -> Catalogued:
    changed, created = [row for row in rows.values() if row != stored.get(row.name)], len(rows) - len(stored)
    if changed:
        edits = [(stored[row.name], row) for row in changed if row.name in stored]
        uses = Counter(skill for row in changed for skill in row.skills)
        uses.subtract(skill for old, _ in edits for skill in old.skills)
        # Skills and path place a question that a model has not seen, so its responses now tell it something else.
        moved = [new.number for old, new in edits if (old.skills, old.path) != (new.skills, new.path)]
        course = course._replace(
            catalogue_stamp=course.catalogue_stamp + 1,
            questions=course.questions + created,
            epoch=course.epoch + bool(moved and catalogue.counts(connection, course.id, moved)),
        )
        catalogue.put_questions(connection, course.id, changed, course.catalogue_stamp)
        catalogue.add_skill_uses(connection, course.id, uses)
    receipt = CatalogueReceipt(created=created, updated=len(changed) - created, unchanged=len(rows) - len(changed))
    return Catalogued(course, {name: row.number for name, row in rows.items()}, receipt)


def list_questions(
    database: Database, course_name: str, question_id: str | None, cursor: int, limit: int
) -> QuestionPage:
    """A page of the catalogue in the order of first mention, or just the question with the given id."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        if question_id is None:
            rows = catalogue.page_of_questions(connection, course.id, cursor, limit + 1)
        else:
            rows = list(catalogue.find_questions(connection, course.id, [question_id]).values())
        skills = catalogue.skill_names(connection, course.id, (skill for row in rows for skill in row.skills))
        segments = catalogue.path_segments(connection, course.id, (node for row in rows for node in row.path))
        counts = catalogue.counts(connection, course.id, (row.number for row in rows))
    questions = [
        Question(
            question_id=row.name,
            skills=sorted(skills[skill] for skill in row.skills),
            path=[segments[node] for node in row.path],
            retired=row.retired,
            responses=counts.get(row.number, (0, 0))[1],
            correct_responses=counts.get(row.number, (0, 0))[0],
        )
        for row in rows[:limit]
    ]
    return QuestionPage(questions=questions, next=rows[limit].number if len(rows) > limit else None)
