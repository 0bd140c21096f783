"""Keeping erased students out of what imports' reports quote from their files."""

import re
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

import sqlalchemy as sa

from knowtrace.replies import ImportResult, JobKind
from knowtrace.store import erasures
from knowtrace.store.bulk import as_json
from knowtrace.store.courses import CourseRow
from knowtrace.store.schema import imports, jobs

_QUOTED_CHARACTERS = 40  # a report cuts a long cell short
_ENDING = re.compile(r"\.(csv|tsv|txt|xls[xmb]?|ods|parquet|pq|jsonl?|ndjson|gz|bz2|xz|zip)", re.IGNORECASE)
_REMOVED = "The import failed. Its message could quote the file, and has been removed."


def scrub(
    connection: sa.Connection,
    course: CourseRow,
    names: Collection[str] = (),
    *,
    every_report: bool = True,
    before: float | None = None,
) -> None:
    """Remove the cells that reports quote, from all of them or from all before a time, since they could be anyone's.

    Without `every_report`, only those that hold one of the names lose them. A file's name goes if it holds one.
    """
    query = sa.select(*jobs.c["id", "request", "result", "error"])
    query = query.where(jobs.c.course_id == course.id, jobs.c.kind == JobKind.IMPORT)
    query = query.where(jobs.c.created_at < before) if before else query
    for job, request, result, error in connection.execute(query).all():
        values: dict[str, Any] = {"request": request | {"filename": _cleaned(request["filename"], names)}}
        if every_report or _holds_any(as_json([result, error]), names):
            values |= {"result": _without_cells(result)} if result else {}
            values |= {"error": _REMOVED} if error else {}
        connection.execute(jobs.update().where(jobs.c.id == job).values(values))
    filenames = sa.select(imports.c.id, imports.c.filename).where(imports.c.course_id == course.id)
    for record, filename in connection.execute(filenames).all():
        if (cleaned := _cleaned(filename, names)) != filename:
            connection.execute(imports.update().where(imports.c.id == record).values(filename=cleaned))


def _holds_any(text: str, names: Collection[str]) -> bool:
    starts = (name[:_QUOTED_CHARACTERS] for name in names)
    return any(as_json(form)[1:-1] in text for start in starts for form in (start, repr(start)[1:-1]))


def _cleaned(filename: str, names: Collection[str]) -> str:
    """The endings stay, since they give the format of a file that is still to be read."""
    if not any(name in filename for name in names):
        return filename
    endings = [each for each in PurePath(filename).suffixes[-2:] if _ENDING.fullmatch(each)]
    return "".join(["(name erased)", *endings])


def _without_cells(result: dict[str, Any]) -> dict[str, Any]:
    lines = {kind: [line | {"value": None} for line in result[kind]] for kind in ("rejected_lines", "skipped_lines")}
    return result | lines | {"preview": [], "merges": [], "unused_columns": [], "columns": {}}


def without_erased(connection: sa.Connection, course: CourseRow, result: ImportResult) -> ImportResult:
    """A new report, less the cells that are an erased id. A student can be erased while their import runs, and a row
    that is malformed can hold their id in any column."""
    lines = [line for line in (*result["rejected_lines"], *result["skipped_lines"]) if line["value"]]
    quoted = [(line["value"] or "")[1:-1] for line in lines]
    previewed = [[row.get("student_id") or "", *(row.get("aliases") or ())] for row in result["preview"]]
    merged = [[each["id"], each["alias"]] for each in result["merges"]]
    erased = erasures.erased_at(connection, course, set(quoted).union(*previewed, *merged)).keys()
    for line, cell in zip(lines, quoted, strict=True):
        if cell in erased:
            line["value"] = None
    result["preview"] = [row for row, ids in zip(result["preview"], previewed, strict=True) if erased.isdisjoint(ids)]
    result["merges"] = [each for each, ids in zip(result["merges"], merged, strict=True) if erased.isdisjoint(ids)]
    return result
