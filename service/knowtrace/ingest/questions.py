"""The question catalogue."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from knowtrace.fields import MOST_TAGS
from knowtrace.inputs import NO_MENTION, Mention, QuestionIn, too_many_skills
from knowtrace.replies import CatalogueReceipt, Question, QuestionPage, Skill, SkillPage
from knowtrace.store import Connection, Database, aliases, catalogue, courses, effects, imports
from knowtrace.store.catalogue import QuestionRow
from knowtrace.store.courses import CourseRow
from knowtrace.store.effects import Change, Effect, change


class Catalogued(NamedTuple):
    course: CourseRow
    """With its counters moved on. The caller saves them."""
    numbers: dict[str, int]
    receipt: CatalogueReceipt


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
    """Add or change the questions that are mentioned, by their main ids. `import_id` is None for a request."""
    names = dict.fromkeys(name for name, _ in mentions)
    stored = catalogue.find_questions(connection, course.id, names)
    new = enumerate((name for name in names if name not in stored), course.next_question)
    rows = stored | {name: QuestionRow(number, name, [], False, [], False) for number, name in new}
    mentions = [
        (name, each) for name, each in mentions if each != NO_MENTION and not (each.only_if_new and name in stored)
    ]
    added_skills = _tag(connection, course, rows, mentions)
    paths = _place(connection, course, rows, mentions)
    rows |= {name: rows[name]._replace(retired=each.retired) for name, each in mentions if each.retired is not None}

    edits = [(old, rows[name]) for name, old in stored.items() if old != rows[name]]
    created = [row for name, row in rows.items() if name not in stored]
    course = save_questions(connection, course, edits, created, import_id=import_id)
    if import_id or course.has_effects:
        for effect, given in _given(stored, rows, mentions, added_skills, paths).items():
            course = effects.record(connection, course, import_id, effect, given)
    listed = [stored[name].number for name, each in mentions if each.stated and name in stored]
    course = _take_over(connection, course, listed, import_id)
    receipt = CatalogueReceipt(created=len(created), updated=len(edits), unchanged=len(stored) - len(edits))
    return Catalogued(course, {name: row.number for name, row in rows.items()}, receipt)


def _tag(
    connection: Connection, course: CourseRow, rows: dict[str, QuestionRow], mentions: Sequence[tuple[str, Mention]]
) -> dict[str, set[int]]:
    """Give `rows` the skills that are mentioned. Returns those that responses have named for each question."""
    stated = {name: each.skills for name, each in mentions if each.stated and each.skills is not None}
    added: dict[str, dict[str, None]] = {}
    for name, each in mentions:
        if each.skills and not (each.stated or rows[name].skills_stated or name in stated):
            added.setdefault(name, {}).update(dict.fromkeys(each.skills))
            if len(added[name]) > MOST_TAGS:
                raise too_many_skills(name)
    named = [skill for _, each in mentions for skill in each.skills or ()]
    used = {skill for skills in (*stated.values(), *added.values()) for skill in skills}
    numbers = catalogue.number_skills(connection, course.id, [skill for skill in named if skill in used])
    for name, skills in stated.items():
        rows[name] = rows[name]._replace(skills=sorted({numbers[skill] for skill in skills}), skills_stated=True)
    added_numbers = {name: {numbers[skill] for skill in skills} for name, skills in added.items()}
    for name, more in added_numbers.items():
        if not more.issubset(rows[name].skills):
            rows[name] = rows[name]._replace(skills=sorted(more.union(rows[name].skills)))
            if len(rows[name].skills) > MOST_TAGS:
                raise too_many_skills(name)
    return added_numbers


def _place(
    connection: Connection, course: CourseRow, rows: dict[str, QuestionRow], mentions: Sequence[tuple[str, Mention]]
) -> dict[str, list[int]]:
    """Give `rows` the paths that are mentioned. Returns the numbered path of each question that now has the one that
    was mentioned."""
    said = {name: tuple(each.path) for name, each in mentions if each.path is not None}
    binding = {name for name, each in mentions if each.path is not None and (each.stated or not rows[name].path)}
    distinct = list(dict.fromkeys(path for name, path in said.items() if name in binding))
    numbered = dict(zip(distinct, catalogue.number_paths(connection, course.id, distinct), strict=True))
    rows |= {name: rows[name]._replace(path=numbered[said[name]]) for name in binding}
    if course.has_effects and (others := list(dict.fromkeys(path for path in said.values() if path not in numbered))):
        numbered |= zip(others, catalogue.number_paths(connection, course.id, others, create=False), strict=True)
    return {name: rows[name].path for name, path in said.items() if numbered.get(path) == rows[name].path}


def _given(
    before: Mapping[str, QuestionRow],
    after: Mapping[str, QuestionRow],
    mentions: Sequence[tuple[str, Mention]],
    added_skills: Mapping[str, set[int]],
    paths: Mapping[str, list[int]],
) -> dict[Effect, dict[str, Change]]:
    """The values that the mentions have given to questions which existed already."""
    given: dict[Effect, dict[str, Change]] = defaultdict(dict)
    for name, mention in mentions:
        if name not in before:
            continue
        old, new = before[name], after[name]
        number = str(old.number)
        for skill in added_skills.get(name, ()):
            given[Effect.ADDED_SKILL][f"{number} {skill}"] = change(skill in old.skills, True)
        if mention.stated and mention.skills is not None:
            given[Effect.STATED_SKILLS][number] = change([old.skills, old.skills_stated], [new.skills, True])
        if name in paths:
            given[Effect.PATH][number] = change(old.path, new.path)
        if mention.retired is not None:
            given[Effect.RETIRED][number] = change(old.retired, new.retired)
    return given


def _take_over(connection: Connection, course: CourseRow, numbers: Sequence[int], import_id: int | None) -> CourseRow:
    """A catalogue lists these questions, so undoing the import that created them must leave them."""
    owners = catalogue.owners(connection, course.id, numbers) if numbers else {}
    taken = {number: owner for number, owner in owners.items() if owner != import_id}
    catalogue.set_owner(connection, course.id, taken, import_id)
    given = {str(number): change(owner, import_id) for number, owner in taken.items()}
    return effects.record(connection, course, import_id, Effect.QUESTION_OWNER, given)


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
        next_question=max(course.next_question, *(row.number + 1 for row in created), 0),
        epoch=course.epoch + bool(moved and _may_have_responses(connection, course, moved)),
    )
    if removed:
        catalogue.delete_questions(connection, course.id, [row.number for row in removed])
        course = course.with_catalogue_reset()
    catalogue.put_questions(connection, course.id, written, course.catalogue_stamp, import_id)
    catalogue.add_skill_uses(connection, course.id, uses)
    return course


def _may_have_responses(connection: Connection, course: CourseRow, numbers: Sequence[int]) -> bool:
    """While an import is storing, the questions' counts lag behind their responses."""
    return bool(catalogue.counts(connection, course.id, numbers)) or imports.has_pending_counts(connection, course.id)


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
