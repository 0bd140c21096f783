"""Exports. Each block is read on a connection of its own, so a slow download holds nothing in the database."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from knowtrace.errors import ConflictError, InvalidError
from knowtrace.files import layouts
from knowtrace.files.writing import written
from knowtrace.ingest.questions import describe_questions
from knowtrace.replies import Exported, ExportFormat
from knowtrace.store import Database, aliases, catalogue, courses, responses, students
from knowtrace.store.courses import CourseRow
from knowtrace.training.inspection import question_parameters

_ROWS_AT_ONCE = 20_000
_TEXTS = pl.List(pl.String)
_STORED = {"student": pl.Int64, "question": pl.Int64, "verdict": pl.Boolean, "score": pl.Float64}
_STORED |= {"answered_at": pl.Float64, "response_id": pl.String, "duration_s": pl.Float64}
_STORED |= {"hint_count": pl.Int64, "wrong_attempts": pl.Int64}


def export(
    database: Database, course_name: str, what: Exported, form: ExportFormat, version: int | None
) -> Iterator[bytes]:
    """Whatever can be refused is refused before the first byte."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
    if what == "parameters":
        return written(iter([_parameters(database, course, version)]), form)
    if version:
        raise InvalidError(f"version is for the export of parameters. The {what} do not depend on it.")
    return written(_EXPORTS[what](database, course), form)


def _frame(rows: Sequence[Sequence[Any]], schema: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame(list(zip(*rows, strict=True)) or None, schema, orient="col")


def _questions(database: Database, course: CourseRow) -> Iterator[pl.DataFrame]:
    schema = dict(
        zip(layouts.EXPORTED_QUESTIONS, (pl.String, _TEXTS, pl.Boolean, _TEXTS, pl.Boolean, _TEXTS), strict=True)
    )
    first = 0
    while True:
        with database.read() as connection:
            rows = catalogue.page_of_questions(connection, course.id, first, _ROWS_AT_ONCE)
            others = aliases.leading_to(connection, course, "question", (row.name for row in rows))
            names = catalogue.skill_names(connection, course.id, {skill for row in rows for skill in row.skills})
            paths = [each["path"] for each in describe_questions(connection, course, rows)]
        listed = [
            (
                row.name,
                [names[n] for n in row.skills],
                row.skills_stated,
                path,
                row.retired,
                others.get(row.name, []),
                row.number,
            )
            for row, path in zip(rows, paths, strict=True)
        ]
        yield _frame(listed, schema | {"question": pl.Int64})
        if len(rows) < _ROWS_AT_ONCE:
            return
        first = rows[-1].number + 1


def _responses(database: Database, course: CourseRow) -> Iterator[pl.DataFrame]:
    """Those that had come when it began, in the order of their arrival."""
    questions = pl.concat(
        block.select("question", "question_id", "skills", "path") for block in _questions(database, course)
    )
    moment, passed = pl.col("answered_at"), pl.col("score") >= course.pass_score
    for since in range(course.first_stamp, max(course.stamp, 1), _ROWS_AT_ONCE):
        with database.read() as connection:
            up_to = min(since + _ROWS_AT_ONCE, course.stamp)
            rows = _frame(responses.columns_between(connection, course.id, since, up_to, tuple(_STORED)), _STORED)
            names = {row.key: row.name for row in students.with_keys(connection, rows["student"].unique().to_list())}
        place = questions["question"].search_sorted(rows["question"]).clip(upper_bound=max(len(questions) - 1, 0))
        rows = pl.concat([rows, questions[place].rename({"question": "found"})], how="horizontal")
        if (rows["found"] != rows["question"]).any() or len(names) < rows["student"].n_unique():
            raise ConflictError("Students or questions were merged or removed during the export. Export again.")
        yield rows.with_columns(
            student_id=pl.col("student").replace_strict(names, return_dtype=pl.String),
            correct=pl.coalesce("verdict", passed),
            correct_from_score=pl.col("verdict").is_null(),
            answered_at=(moment.floor().cast(pl.Int64) * 10**6 + (moment % 1 * 1e6).round().cast(pl.Int64)).cast(
                pl.Datetime("us", "UTC")
            ),
        ).select(layouts.EXPORTED_RESPONSES)


def _students(database: Database, course: CourseRow) -> Iterator[pl.DataFrame]:
    schema, first = dict(zip(layouts.EXPORTED_STUDENTS, (pl.String, _TEXTS, _TEXTS), strict=True)), ""
    while True:
        with database.read() as connection:
            rows = students.page(connection, course.id, first, _ROWS_AT_ONCE + 1)
            names = students.group_names(connection, course.id, {group for row in rows for group in row.groups})
            others = aliases.leading_to(connection, course, "student", (row.name for row in rows))
        listed = [
            (row.name, sorted(names[n] for n in row.groups), others.get(row.name, [])) for row in rows[:_ROWS_AT_ONCE]
        ]
        yield _frame(listed, schema)
        if len(rows) <= _ROWS_AT_ONCE:
            return
        first = rows[-1].name


def _skills(database: Database, course: CourseRow) -> Iterator[pl.DataFrame]:
    with database.read() as connection:
        rows = catalogue.page_of_skills(connection, course.id, 0, None)
    yield _frame([(row.name, row.title) for row in rows], dict.fromkeys(layouts.EXPORTED_SKILLS, pl.String))


def _parameters(database: Database, course: CourseRow, version: int | None) -> pl.DataFrame:
    if not (version := version or course.active_version):
        raise ConflictError("The course has no active model. Train one, or name a version.")
    page = question_parameters(database, course.name, version, 0, course.next_question)
    rows = [
        {"question_id": q["question_id"], "responses": q["responses"], **q["parameters"]} for q in page["questions"]
    ]
    return pl.DataFrame(rows, None if rows else {"question_id": pl.String}).fill_nan(None)


_EXPORTS: dict[Exported, Callable[[Database, CourseRow], Iterator[pl.DataFrame]]] = {
    "responses": _responses,
    "questions": lambda database, course: (block.drop("question") for block in _questions(database, course)),
    "students": _students,
    "skills": _skills,
}
