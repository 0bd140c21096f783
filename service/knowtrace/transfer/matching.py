"""Telling a file's new rows from those that the course has already, by the rules of `ingest.duplicates`."""

import time
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import polars as pl

from knowtrace.fields import DAY_S
from knowtrace.files.responses import Responses
from knowtrace.ingest.duplicates import Fate, judge, match_by_occasion
from knowtrace.replies import OnConflict
from knowtrace.store import Connection, aliases, catalogue, erasures, responses, students
from knowtrace.store.courses import CourseRow
from knowtrace.store.jobs import JobRow
from knowtrace.store.responses import Marked, Source

_KEYS_AT_ONCE = 20_000
_ROWS_AT_ONCE = 5000
_NO_KEY = -1
_MATCH_SCHEMA = {
    "position": pl.Int64,
    "matched_fate": pl.Int32,
    "its_stamp": pl.Int64,
    "its_import_id": pl.Int64,
    "its_regraded": pl.Boolean,
}


def fate_is(*fates: Fate) -> pl.Expr:
    return pl.col("fate").is_in([int(fate) for fate in fates])


def find_questions(connection: Connection, course: CourseRow, names: Sequence[str]) -> pl.DataFrame:
    """For each name its question's `number`, and the number of the `question_alias` that it is. Either can be null."""
    numbers: list[int | None] = []
    alias_numbers: list[int | None] = []
    for some in batched(names, _KEYS_AT_ONCE):
        ids = aliases.trace(connection, course, "question", some)
        mains = [ids[name][0] for name in some]
        found = catalogue.find_questions(connection, course.id, mains)
        numbers += [found[main].number if main in found else None for main in mains]
        alias_numbers += [ids[name][1] for name in some]
    return pl.DataFrame([numbers, alias_numbers], {"number": pl.Int64, "question_alias": pl.Int64}, orient="col")


class Matcher(NamedTuple):
    file: Responses
    questions: pl.DataFrame
    """From `find_questions`, for the file's questions."""
    job: JobRow
    on_conflict: OnConflict
    imported_before: bool
    """This very content has been imported, and it has no times at all."""
    all_days_new: bool
    """Rows with neither an id nor a time of day are new attempts, whatever is stored for their day."""

    def match(self, connection: Connection, course: CourseRow, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their student's main `name`, their question's `number`, and their `fate`.

        Of a stored response that a row matches there are `its_stamp`, `its_import_id` and `its_regraded`.
        """
        rows = self._with_students(connection, course, rows).hstack(self.questions[rows["question"]])
        rows = rows.with_columns(
            barred=self._barred(connection, course, rows),
            correct=pl.coalesce("verdict", pl.col("score") >= course.pass_score),
        )
        open_rows = rows.filter(pl.col("barred").is_null())
        parts = (self._matches(connection, course, some) for some in self._that_may_match(course, open_rows))
        matches = pl.concat([pl.DataFrame(schema=_MATCH_SCHEMA), *parts])
        named = pl.col("response_id").is_not_null()
        fate = pl.coalesce(
            "barred",
            pl.when(named & ~pl.col("response_id").is_first_distinct()).then(int(Fate.CLASH)),
            pl.when(~named & pl.lit(self.imported_before)).then(int(Fate.DUPLICATE)),
            "matched_fate",
            int(Fate.NEW),
        )
        return rows.join(matches, on="position", how="left", maintain_order="left").with_columns(fate=fate)

    def lacks_time_of_day(self) -> pl.Expr:
        """The rows that have only a date, or not even that, in a file that has dates or times."""
        return pl.lit(self.file.timed) & (pl.col("answered_at").is_null() | pl.lit(self.file.dates_only))

    def is_vague(self) -> pl.Expr:
        """Those of them that have no id either."""
        return self.lacks_time_of_day() & pl.col("response_id").is_null()

    def _with_students(self, connection: Connection, course: CourseRow, rows: pl.DataFrame) -> pl.DataFrame:
        places = rows["student"].unique(maintain_order=True)
        given = [self.file.students[place] for place in places]
        ids = aliases.trace(connection, course, "student", given)
        names = [ids[name][0] for name in given]
        keys = students.keys_of(connection, course.id, names)
        erased = erasures.erased_at(connection, course, given)
        columns = {
            "name": pl.Series(names, dtype=pl.String),
            "key": pl.Series(list(map(keys.get, names)), dtype=pl.Int64),
            "student_alias": pl.Series([ids[name][1] for name in given], dtype=pl.Int64),
            "erased_at": pl.Series(list(map(erased.get, given)), dtype=pl.Float64),
        }
        return rows.with_columns(
            **{name: pl.col("student").replace_strict(places, values) for name, values in columns.items()}
        )

    def _barred(self, connection: Connection, course: CourseRow, rows: pl.DataFrame) -> pl.Expr:
        """The fate of the rows that must not be stored, and null for the others."""
        moment, erased_at = pl.col("answered_at"), pl.col("erased_at")
        # A row without a time is new only if its student has come back, and its file has come since the erasure.
        is_old = (moment <= erased_at).fill_null(pl.col("key").is_null() | (erased_at >= self.job.created_at))
        ids = rows.filter(erased_at.is_not_null())["response_id"].drop_nulls()
        barred_names = erasures.erased_at(connection, course, map(erasures.response_name, ids))
        barred_ids = pl.Series([each for each in ids if erasures.response_name(each) in barred_names], dtype=pl.String)
        oldest = time.time() - course.retention_days * DAY_S if course.retention_days else -1
        return (
            pl.when(erased_at.is_not_null() & (is_old | pl.col("response_id").is_in(barred_ids.implode())))
            .then(int(Fate.ERASED))
            .when(moment < oldest)
            .then(int(Fate.EXPIRED))
        )

    def _that_may_match(self, course: CourseRow, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Some whole students at a time. A newcomer's rows without ids are new, and nothing is read for them."""
        by_occasion = pl.col("key").is_not_null() & pl.lit(self.file.timed)
        if self.all_days_new:
            by_occasion &= ~self.is_vague()
        rows = rows.filter(by_occasion | pl.col("response_id").is_not_null()) if course.stamp else rows.clear()
        rows = rows.select("position", "key", "number", "verdict", "score", "answered_at", "response_id")
        rows = rows.sort("key", maintain_order=True).with_row_index("place")
        first_of_student = pl.when(pl.col("key").is_null()).then("place").otherwise(pl.col("place").min().over("key"))
        yield from rows.with_columns(part=first_of_student // _ROWS_AT_ONCE).partition_by("part")

    def _matches(self, connection: Connection, course: CourseRow, rows: pl.DataFrame) -> pl.DataFrame:
        """A row of `_MATCH_SCHEMA` for each of the file's rows that is stored already."""
        theirs = responses.marked(connection, course.id, "student", rows["key"].drop_nulls().unique().to_list())
        their_ids = {row.response_id for row in theirs}
        elsewhere = [each for each in rows["response_id"].drop_nulls().unique() if each not in their_ids]
        # What this import wrote for the same students, before it was interrupted, is not there to be matched.
        theirs = sorted(row for row in theirs if row.import_id != self.job.id)
        by_id = {row.response_id: row for row in theirs if row.response_id}
        for some in batched(elsewhere, _KEYS_AT_ONCE):
            by_id |= {
                row.response_id or "": row for row in responses.marked(connection, course.id, "response_id", some)
            }
        if not (theirs or by_id):
            return pl.DataFrame(schema=_MATCH_SCHEMA)

        incoming = {row.stamp: row for row in _as_responses(rows)}
        matches = {place: by_id[row.response_id] for place, row in incoming.items() if row.response_id in by_id}
        if self.file.timed:
            taken = {row.stamp for row in matches.values()}
            unmatched = {
                place: row
                for place, row in incoming.items()
                if place not in matches and (row.response_id is None or row.answered_at is not None)
            }
            matches |= match_by_occasion(
                unmatched, (row for row in theirs if row.stamp not in taken), course.pass_score
            )
        found = matches.values()
        columns = [
            list(matches),
            [int(judge(incoming[place], row, self.on_conflict, course.pass_score)) for place, row in matches.items()],
            [row.stamp for row in found],
            [row.import_id for row in found],
            [row.first_mark is not None for row in found],
        ]
        return pl.DataFrame(columns, _MATCH_SCHEMA, orient="col")


def _as_responses(rows: pl.DataFrame) -> Iterator[Marked]:
    """Each row's position stands in for its stamp."""
    fields = rows.select(
        stamp="position",
        student=pl.col("key").fill_null(_NO_KEY),
        question=pl.col("number").fill_null(_NO_KEY),
        verdict="verdict",
        score="score",
        first_mark=None,
        answered_at="answered_at",
        response_id="response_id",
        import_id=None,
        source=int(Source.FILE),
        student_alias=None,
        question_alias=None,
    )
    return map(Marked._make, fields.select(Marked._fields).iter_rows())
