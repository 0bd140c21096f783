"""Questions, with their skills, paths and running counts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from knowtrace.store import numbering
from knowtrace.store.bulk import COURSE, WANTED, as_json, delete_rows, put_rows, wanted
from knowtrace.store.schema import path_nodes, question_counts, questions, skills
from knowtrace_models import Catalogue


class QuestionRow(NamedTuple):
    number: int
    name: str
    skills: list[int]
    skills_stated: bool
    path: list[int]
    retired: bool


class SkillRow(NamedTuple):
    number: int
    name: str
    title: str | None
    questions: int


_QUESTIONS = sa.select(*questions.c[QuestionRow._fields]).where(questions.c.course_id == COURSE)
_CHANGED = _QUESTIONS.where(questions.c.catalogue_stamp > sa.bindparam("since"))


def find_questions(connection: sa.Connection, course: int, names: Iterable[str]) -> dict[str, QuestionRow]:
    return {
        row[1]: QuestionRow(*row)
        for row in numbering.found(connection, questions, course, "name", names, QuestionRow._fields)
    }


def changed_questions(
    connection: sa.Connection, course: int, since: int, limit: int | None = None
) -> list[QuestionRow]:
    rows = connection.execute(_CHANGED.limit(limit), {"course": course, "since": since})
    return [QuestionRow(*row) for row in rows.all()]


def applied(rows: Sequence[QuestionRow], catalogue: Catalogue) -> Catalogue:
    """The catalogue as models take it, brought up to date with `rows`."""
    return catalogue.updated([row.number for row in rows], [row.skills for row in rows], [row.path for row in rows])


def page_of_questions(connection: sa.Connection, course: int, first: int, limit: int) -> list[QuestionRow]:
    query = _QUESTIONS.where(questions.c.number >= first).order_by(questions.c.number).limit(limit)
    return [QuestionRow(*row) for row in connection.execute(query, {"course": course})]


def put_questions(
    connection: sa.Connection, course: int, rows: Iterable[QuestionRow], stamp: int, import_id: int | None = None
) -> None:
    changing = ("name", "skills", "skills_stated", "path", "retired", "catalogue_stamp")
    values = [
        (course, number, import_id, name, as_json(tags), stated, as_json(path), retired, stamp)
        for number, name, tags, stated, path, retired in rows
    ]
    put_rows(connection, questions, ("course_id", "number", "import_id", *changing), values, replace=changing)


def delete_questions(connection: sa.Connection, course: int, numbers: Collection[int]) -> None:
    for table in (questions, question_counts):
        delete_rows(connection, table.c.number, numbers, course)


def questions_by_number(connection: sa.Connection, course: int, numbers: Iterable[int]) -> dict[int, QuestionRow]:
    rows = numbering.found(connection, questions, course, "number", numbers, QuestionRow._fields)
    return {row[0]: QuestionRow(*row) for row in rows}


def owners(connection: sa.Connection, course: int, numbers: Iterable[int]) -> dict[int, int]:
    """For each of the questions that only files have given, the import whose undo would remove it."""
    rows = numbering.found(connection, questions, course, "number", numbers, ("number", "import_id"))
    return {number: import_id for number, import_id in rows if import_id}


def set_owner(connection: sa.Connection, course: int, numbers: Collection[int], import_id: int | None) -> None:
    among = questions.c.number.in_(sa.select(sa.cast(WANTED.c.key, sa.Integer)))
    query = questions.update().where(questions.c.course_id == course, among).values(import_id=import_id)
    if numbers:
        connection.execute(query, {"wanted": wanted(map(str, numbers))})


def owned_by(
    connection: sa.Connection, course: int, imports: Collection[int], first: int, limit: int
) -> list[QuestionRow]:
    """Among so many numbers from the first."""
    query = _QUESTIONS.where(questions.c.number.between(first, first + limit - 1), questions.c.import_id.in_(imports))
    return [QuestionRow(*row) for row in connection.execute(query, {"course": course})]


def page_of_skills(
    connection: sa.Connection, course: int, first: int, limit: int | None, search: str = ""
) -> list[SkillRow]:
    """Those that a question has, or that have a title."""
    query = sa.select(*skills.c[SkillRow._fields]).where(skills.c.course_id == course, skills.c.number >= first)
    query = query.where(sa.or_(skills.c.questions > 0, skills.c.title.is_not(None))).order_by(skills.c.number)
    if search:
        query = query.where(
            sa.or_(*(column.icontains(search, autoescape=True) for column in skills.c["name", "title"]))
        )
    return [SkillRow(*row) for row in connection.execute(query.limit(limit))]


def find_skills(connection: sa.Connection, course: int, names: Iterable[str]) -> dict[str, SkillRow]:
    return {
        row[1]: SkillRow(*row) for row in numbering.found(connection, skills, course, "name", names, SkillRow._fields)
    }


def skills_by_number(connection: sa.Connection, course: int, numbers: Iterable[int]) -> list[SkillRow]:
    return sorted(
        SkillRow(*row) for row in numbering.found(connection, skills, course, "number", numbers, SkillRow._fields)
    )


def set_titles(connection: sa.Connection, course: int, titles: Mapping[str, str | None]) -> None:
    rows = [(course, number, name, titles[name]) for name, number in number_skills(connection, course, titles).items()]
    put_rows(connection, skills, ("course_id", "number", "name", "title"), rows, replace=("title",))


def number_skills(connection: sa.Connection, course: int, names: Collection[str]) -> dict[str, int]:
    return numbering.number(connection, skills, course, names)


def number_paths(
    connection: sa.Connection, course: int, paths: Sequence[Sequence[str]], *, create: bool = True
) -> list[list[int]]:
    """Without `create`, a path ends before its first node that is not known."""
    numbered: list[list[int]] = [[] for _ in paths]
    for depth in range(max(map(len, paths), default=0)):
        level = [
            (nodes, f"{nodes[-1] if nodes else ''}/{path[depth]}")
            for nodes, path in zip(numbered, paths, strict=True)
            if len(nodes) == depth < len(path)
        ]
        numbers = numbering.number(connection, path_nodes, course, [name for _, name in level], create=create)
        for nodes, name in level:
            nodes.extend([numbers[name]] if name in numbers else [])
    return numbered


def skill_names(connection: sa.Connection, course: int, numbers: Iterable[int]) -> dict[int, str]:
    return numbering.names(connection, skills, course, numbers)


def path_segments(connection: sa.Connection, course: int, numbers: Iterable[int]) -> dict[int, str]:
    return {
        number: name.partition("/")[2]
        for number, name in numbering.names(connection, path_nodes, course, numbers).items()
    }


def add_skill_uses(connection: sa.Connection, course: int, changes: Mapping[int, int]) -> None:
    rows = [
        (course, number, "", change) for number, change in changes.items() if change
    ]  # the rows exist: no name is set
    put_rows(connection, skills, ("course_id", "number", "name", "questions"), rows, add=("questions",))


def counts(connection: sa.Connection, course: int, numbers: Iterable[int]) -> dict[int, tuple[int, int]]:
    """The correct responses, and all responses, of those questions that have any."""
    rows = numbering.found(
        connection, question_counts, course, "number", numbers, ("number", "correct_responses", "responses")
    )
    # While an import's own counts are pending, deleting one of its responses takes these below zero.
    return {number: (max(min(right, total), 0), total) for number, right, total in rows if total > 0}


def add_counts(connection: sa.Connection, course: int, right: Mapping[int, int], total: Mapping[int, int]) -> None:
    rows = [(course, number, right.get(number, 0), total.get(number, 0)) for number in sorted({*right, *total})]
    columns = ("correct_responses", "responses")
    put_rows(connection, question_counts, ("course_id", "number", *columns), rows, add=columns)
