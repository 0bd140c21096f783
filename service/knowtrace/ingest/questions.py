"""The question catalogue."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from knowtrace.inputs import Mention, QuestionIn
from knowtrace.replies import CatalogueReceipt, Question, QuestionPage, Skill, SkillPage
from knowtrace.store import Connection, Database, aliases, catalogue, courses
from knowtrace.store.catalogue import QuestionRow
from knowtrace.store.courses import CourseRow


class Catalogued(NamedTuple):
    course: CourseRow
    """With its counters moved on. The caller saves them."""
    numbers: dict[str, int]
    receipt: CatalogueReceipt
    edits: list[tuple[QuestionRow, QuestionRow]]
    """Before and after."""


def put_questions(database: Database, course_name: str, questions: Sequence[QuestionIn]) -> CatalogueReceipt:
    """Upsert questions. Where one is listed twice, the later value of each field holds."""
    with database.write() as connection:
        course, _ = courses.lock_or_create(connection, course_name)
        mains = aliases.resolve(connection, course, "question", (each["question_id"] for each in questions))
        mentions = [
            (
                mains.get(q["question_id"], q["question_id"]),
                Mention(q.get("skills"), q.get("path"), q.get("retired"), True),
            )
            for q in questions
        ]
        catalogued = note_questions(connection, course, mentions)
        courses.save_counters(connection, catalogued.course)
    return catalogued.receipt


def note_questions(
    connection: Connection, course: CourseRow, mentions: Sequence[tuple[str, Mention]], import_id: int | None = None
) -> Catalogued:
    """Add or change the questions that are mentioned, by their main ids."""
    names = dict.fromkeys(name for name, _ in mentions)
    stored = catalogue.find_questions(connection, course.id, names)
    new = enumerate((name for name in names if name not in stored), course.next_question)
    rows = stored | {name: QuestionRow(number, name, [], False, [], False) for number, name in new}
    tagged = [
        (name, each)
        for name, each in mentions
        if each.skills is not None and (each.stated or not rows[name].skills_stated)
    ]
    skills = catalogue.number_skills(
        connection, course.id, [skill for _, each in tagged for skill in each.skills or ()]
    )
    for name, mention in tagged:
        row = rows[name]
        numbers = {skills[skill] for skill in mention.skills or ()}.union(() if mention.stated else row.skills)
        rows[name] = QuestionRow(*row[:2], sorted(numbers), mention.stated or row.skills_stated, *row[4:])
    placed = {
        name: tuple(each.path)
        for name, each in mentions
        if each.path is not None and (each.stated or not rows[name].path)
    }
    distinct = list(dict.fromkeys(placed.values()))
    paths = dict(zip(distinct, catalogue.number_paths(connection, course.id, distinct), strict=True))
    rows |= {name: QuestionRow(*rows[name][:4], paths[path], rows[name].retired) for name, path in placed.items()}
    rows |= {name: rows[name]._replace(retired=each.retired) for name, each in mentions if each.retired is not None}

    edits = [(old, rows[name]) for name, old in stored.items() if old != rows[name]]
    created = [row for name, row in rows.items() if name not in stored]
    course = save_questions(connection, course, edits, created, import_id=import_id)
    receipt = CatalogueReceipt(created=len(created), updated=len(edits), unchanged=len(stored) - len(edits))
    return Catalogued(course, {name: row.number for name, row in rows.items()}, receipt, edits)


def save_questions(
    connection: Connection,
    course: CourseRow,
    edits: Sequence[tuple[QuestionRow, QuestionRow]] = (),
    created: Sequence[QuestionRow] = (),
    removed: Sequence[QuestionRow] = (),
    import_id: int | None = None,
) -> CourseRow:
    if not (edits or created or removed):
        return course
    written = [*(new for _, new in edits), *created]
    uses = Counter(skill for row in written for skill in row.skills)
    uses.subtract(skill for row in (*(old for old, _ in edits), *removed) for skill in row.skills)
    # Skills and path say what a response is about, so the question's responses now tell a model something else.
    moved = [new.number for old, new in edits if (old.skills, old.path) != (new.skills, new.path)]
    course = course._replace(
        catalogue_stamp=course.catalogue_stamp + 1,
        questions=course.questions + len(created) - len(removed),
        next_question=course.next_question + len(created),
        epoch=course.epoch + bool(moved and catalogue.counts(connection, course.id, moved)),
    )
    if removed:
        catalogue.delete_questions(connection, course.id, [row.number for row in removed])
        course = course.with_catalogue_reset()
    catalogue.put_questions(connection, course.id, written, course.catalogue_stamp, import_id)
    catalogue.add_skill_uses(connection, course.id, uses)
    return course


def absorb_questions(
    connection: Connection,
    course: CourseRow,
    stored: Iterable[QuestionRow],
    names: Mapping[int, str],
    into: Mapping[int, int],
) -> CourseRow:
    """Give some questions other names, and let some go into others, which gain their skills and any missing path."""
    old = {row.number: row for row in stored}
    rows = {number: row._replace(name=names.get(number, row.name)) for number, row in old.items()}
    for source, target in into.items():
        gone, kept = rows.pop(source), rows[target]
        skills = kept.skills if kept.skills_stated else sorted({*kept.skills, *gone.skills})
        rows[target] = kept._replace(skills=skills, path=kept.path or gone.path)
    edits = [(old[number], row) for number, row in rows.items() if row != old[number]]
    return save_questions(connection, course, edits, removed=[old[number] for number in into])


def list_questions(
    database: Database, course_name: str, question_id: str | None, cursor: int, limit: int
) -> QuestionPage:
    """A page of the catalogue in the order of first mention, or just the question with the given id."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        if question_id is None:
            rows = catalogue.page_of_questions(connection, course.id, cursor, limit + 1)
        else:
            name = aliases.main_of(connection, course, "question", question_id)
            rows = list(catalogue.find_questions(connection, course.id, [name]).values())
        questions = describe_questions(connection, course, rows[:limit])
    return QuestionPage(questions=questions, next=rows[limit].number if len(rows) > limit else None)


def describe_questions(connection: Connection, course: CourseRow, rows: Sequence[QuestionRow]) -> list[Question]:
    skills = catalogue.skill_names(connection, course.id, {skill for row in rows for skill in row.skills})
    segments = catalogue.path_segments(connection, course.id, {node for row in rows for node in row.path})
    counts = catalogue.counts(connection, course.id, (row.number for row in rows))
    return [
        Question(
            question_id=row.name,
            skills=sorted(skills[skill] for skill in row.skills),
            path=[segments[node] for node in row.path],
            retired=row.retired,
            responses=counts.get(row.number, (0, 0))[1],
            correct_responses=counts.get(row.number, (0, 0))[0],
        )
        for row in rows
    ]


def list_skills(database: Database, course_name: str, cursor: int, limit: int, search: str = "") -> SkillPage:
    with database.read() as connection:
        rows = catalogue.page_of_skills(connection, courses.get(connection, course_name).id, cursor, limit + 1, search)
    skills = [Skill(skill_id=row.name, title=row.title, questions=row.questions) for row in rows[:limit]]
    return SkillPage(skills=skills, next=rows[limit].number if len(rows) > limit else None)
