"""Telling a file's new rows from those that the course has already, however they came.

A row is matched by its response id, or else by student, question, second and occurrence: real logs repeat all three.
"""

import time
from collections.abc import Sequence
from enum import IntEnum
from itertools import batched

import polars as pl

from knowtrace.fields import DAY_S
from knowtrace.files.responses import Responses
from knowtrace.replies import OnConflict
from knowtrace.store import Connection, aliases, catalogue, erasures, responses, students
from knowtrace.store.courses import CourseRow
from knowtrace.store.responses import Marked

_KEYS_AT_ONCE = 20_000
_ROUNDING = 0.00501  # reports round scores to two decimals
_TYPES = (pl.Int64, pl.Int64, pl.Int64, pl.Boolean, pl.Float64, pl.Float64, pl.Float64, pl.String, pl.Int64)
_SCHEMA = {f"its_{name}": kind for name, kind in zip(Marked._fields, _TYPES, strict=True)}
_MARK = pl.coalesce("score", pl.col("verdict").cast(pl.Float64))


class Fate(IntEnum):
    NEW = 0
    DUPLICATE = 1
    REGRADE = 2
    CONFLICT = 3
    """Stored with another mark."""
    CLASH = 4
    """Its id is another response's."""
    ERASED = 5
    EXPIRED = 6


def as_frame(rows: Sequence[Marked]) -> pl.DataFrame:
    return pl.DataFrame(list(zip(*rows, strict=True)) or None, _SCHEMA, orient="col", strict=False)


def _with_turns(rows: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """Number the rows that are alike from 0, in their order."""
    rows, place = rows.sort(by, maintain_order=True), pl.int_range(pl.len())
    starts = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in by)
    return rows.with_columns(turn=place - (place * starts).cum_max())


def question_numbers(connection: Connection, course: CourseRow, names: Sequence[str]) -> pl.Series:
    """Null for a question that the course lacks."""
    numbers: list[int | None] = []
    for some in batched(names, _KEYS_AT_ONCE):
        mains = aliases.resolve(connection, course, "question", some)
        found = catalogue.find_questions(connection, course.id, [mains.get(name, name) for name in some])
        numbers += [row.number if (row := found.get(mains.get(name, name))) else None for name in some]
    return pl.Series(numbers, dtype=pl.Int64)


class Matcher:
    def __init__(self, file: Responses, numbers: pl.Series, job: int, on_conflict: OnConflict, *, seen: bool) -> None:
        """`seen`: the file has no times, and this very content has been imported before."""
        self._file, self._numbers, self._job, self._on_conflict, self._seen = file, numbers, job, on_conflict, seen

    def match(self, connection: Connection, course: CourseRow, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with the student's main `name`, the question's `number`, their `fate`, and any match's
        `its_stamp`."""
        places = rows["student"].unique(maintain_order=True)
        given = [self._file.students[place] for place in places]
        mains = aliases.resolve(connection, course, "student", given)
        names = [mains.get(name, name) for name in given]
        keys = students.keys_of(connection, course.id, names)
        erased = erasures.erased_at(connection, course, given)
        until = pl.col("student").replace_strict(
            places, pl.Series([erased.get(name) for name in given], dtype=pl.Float64)
        )
        oldest = time.time() - course.retention_days * DAY_S if course.retention_days else -1
        rows = rows.with_columns(
            barred=pl.when(pl.col("answered_at").fill_null(0) <= until)
            .then(int(Fate.ERASED))
            .when(pl.col("answered_at") < oldest)
            .then(int(Fate.EXPIRED)),
            name=pl.col("student").replace_strict(places, pl.Series(names)),
            key=pl.col("student").replace_strict(places, pl.Series([keys.get(name) for name in names], dtype=pl.Int64)),
            number=self._numbers.gather(rows["question"]),
            correct=pl.coalesce("verdict", pl.col("score") >= course.pass_score),
        )
        stored = self._stored(connection, course, list(keys.values()), rows["response_id"].drop_nulls())
        stored = stored.with_columns(its_correct=pl.coalesce("its_verdict", pl.col("its_score") >= course.pass_score))
        paired = rows.join(self._pairs(rows, stored), on="position", how="left", maintain_order="left")
        paired = paired.join(stored, on="its_stamp", how="left", maintain_order="left")
        return paired.select(*rows.columns, "its_stamp", fate=self._fate())

    def _stored(self, connection: Connection, course: CourseRow, keys: list[int], ids: pl.Series) -> pl.DataFrame:
        """Without what this import wrote for the same students before it was interrupted."""
        needed = keys if self._file.timed or len(ids) else []
        parts = [as_frame(responses.marked(connection, course.id, "student", some)) for some in batched(needed, 200)]
        stored = pl.concat([as_frame([]), *parts])
        elsewhere = ids.filter(~ids.is_in(stored["its_response_id"].implode())).unique().to_list()
        others = [
            as_frame(responses.marked(connection, course.id, "response_id", some))
            for some in batched(elsewhere if course.stamp else [], _KEYS_AT_ONCE)
        ]
        return pl.concat([stored.filter(pl.col("its_import_id").ne_missing(self._job)), *others])

    def _pairs(self, rows: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        pairs = rows.join(stored, left_on="response_id", right_on="its_response_id").select("position", "its_stamp")
        if not self._file.timed or not len(stored):
            return pairs
        rows = rows.select("position", "key", "number", "correct", "response_id", second=pl.col("answered_at").floor())
        stored = stored.sort("its_stamp").with_columns(
            key="its_student", number="its_question", correct="its_correct", second=pl.col("its_answered_at").floor()
        )
        named, its_named = pl.col("response_id").is_not_null(), pl.col("its_response_id").is_not_null()
        # A tutor or an LMS makes up its own ids, but two files' ids, or a date without a time, do tell attempts apart.
        made_up = ~its_named | (pl.col("its_import_id").is_null() & (pl.col("second") % DAY_S != 0))
        for mine, theirs in ((named & pl.col("second").is_not_null(), made_up), (~named, pl.lit(True))):
            for by in (["key", "number", "second", "correct"], ["key", "number", "second"]):
                left = rows.filter(mine, pl.col("key", "number").is_not_null().pipe(pl.all_horizontal))
                left, right = left.join(pairs, on="position", how="anti", maintain_order="left"), stored.filter(theirs)
                if len(left) and len(right := right.join(pairs, on="its_stamp", how="anti", maintain_order="left")):
                    left, right = (_with_turns(each, by) for each in (left, right))
                    pairs = pl.concat(
                        [pairs, left.join(right, on=[*by, "turn"], nulls_equal=True).select(pairs.columns)]
                    )
        return pairs

    def _fate(self) -> pl.Expr:
        named, deleted = pl.col("response_id").is_not_null(), pl.col("its_correct").is_null()
        other_pair = pl.col("its_student").ne_missing(pl.col("key")) | pl.col("its_question").ne_missing(
            pl.col("number")
        )
        same_score = ((pl.col("score") - pl.col("its_score")).abs() < _ROUNDING).fill_null(True)
        unchanged = same_score & (pl.col("correct") == pl.col("its_correct"))
        as_at_first = ((_MARK - pl.col("its_first_mark")).abs() < _ROUNDING) & pl.lit(self._on_conflict != "force")
        changed = {"error": Fate.CONFLICT, "keep": Fate.DUPLICATE}.get(self._on_conflict, Fate.REGRADE)
        fates = (
            (named & ~pl.col("response_id").is_first_distinct(), Fate.CLASH),
            (~named & pl.lit(self._seen), Fate.DUPLICATE),
            (pl.col("its_stamp").is_null(), Fate.NEW),
            (pl.col("its_student") == responses.NOBODY, Fate.DUPLICATE),
            (other_pair, Fate.CLASH),
            (deleted | unchanged | as_at_first.fill_null(False), Fate.DUPLICATE),
        )
        return pl.coalesce("barred", *(pl.when(holds).then(int(fate)) for holds, fate in fates), int(changed))
