"""The responses of a file, checked and set aside on disk, so that memory does not grow with their number."""

import hashlib
import io
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

from knowtrace.errors import InvalidError
from knowtrace.fields import DAY_S, LARGEST_NUMBER
from knowtrace.files.catalogues import Catalogue, id_checks
from knowtrace.files.cells import missing_in, number_of, outcome_of, seconds_of
from knowtrace.files.layouts import SCORE_MATRIX
from knowtrace.files.problems import Kind, Problems
from knowtrace.files.recognition import Reading
from knowtrace.files.times import Times
from knowtrace.inputs import ReadOptions

DETAILS = ("duration_s", "hint_count", "wrong_attempts")
_WINDOW_ROWS = 500_000
_ABOVE_FULL_MARKS = "a score must be from 0 to 1, or up to the option max_score"


def _numbered(numbers: defaultdict[str, int], names: pl.Series) -> pl.Series:
    distinct = names.unique(maintain_order=True)
    found = pl.Series(list(map(numbers.__getitem__, distinct.to_list())), dtype=pl.Int32)
    return names.replace_strict(distinct, found, return_dtype=pl.Int32)


def _each_value(texts: pl.Series, meaning: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Where a column has few distinct values, as most have, each is read once."""
    few = texts.head(200).n_unique()
    if few > 100:
        return texts.to_frame().select(meaning(pl.first())).to_series()
    distinct = texts.head(1) if few == 1 and (texts == texts[0]).all() else texts.unique()
    meanings = distinct.to_frame().select(meaning(pl.first())).to_series()
    if len(distinct) == 1:
        return meanings.new_from_index(0, len(texts))
    return texts.replace_strict(distinct, meanings, return_dtype=meanings.dtype)


class Responses:
    """Students and questions are numbered in the order of their first rows."""

    def __init__(self, reading: Reading, options: ReadOptions, folder: Path | None, problems: Problems) -> None:
        self.catalogue, self.problems = Catalogue(reading, options, problems), problems
        self.rows, self.timed, self.unnamed_rows = 0, False, 0
        self.dates_only = True
        """No row has a time of day."""
        self._has_bare_rows = False  # with neither an id nor a time
        self._dated_digest = hashlib.sha256(f"dated {options.question_prefix or ''}".encode())
        self._reading, self._options, self._digest = (
            reading,
            options,
            hashlib.sha256((options.question_prefix or "").encode()),
        )
        columns = reading.columns
        self._times = Times(options, columns.get("answered_at") or columns.get("date") or columns.get("time", ""))
        self._spool, self._parts = tempfile.TemporaryFile(dir=folder), list[tuple[int, int, int, int]]()  # noqa: SIM115
        self._students, self._questions = (defaultdict[str, int](count().__next__) for _ in range(2))
        self._per_student = np.zeros(0, np.int64)
        self._said, self._said_of = np.array([2**64 - 1], np.uint64), np.array([-1], np.int32)

    def close(self) -> None:
        self._spool.close()

    def read(self) -> None:
        blocks = self._reading.blocks()
        with ThreadPoolExecutor(1) as reader:  # it splits the next block while this one is checked
            coming = reader.submit(next, blocks, None)
            while (block := coming.result()) is not None:
                coming = reader.submit(next, blocks, None)
                if len(block := self._with_questions(self._checked(block))):
                    self._set_aside(block)
        self._order = self._times.order()
        rejected = self.problems.count("rejected")
        # Of points out of ten, the zeros and ones would pass for outcomes.
        if rejected > self.rows or self.problems.causes["rejected"][_ABOVE_FULL_MARKS] > max(2, self.rows / 20):
            raise InvalidError(f"Too many rows are bad ({rejected:,}). For one, {self.problems.first('rejected')}.")
        if not self.rows:
            raise InvalidError(
                "The file holds no responses"
                + (
                    ": no row has an outcome. For a test file, use batch prediction."
                    if self.problems.count("skipped")
                    else "."
                )
            )
        self.students, self.questions = list(self._students), list(self._questions)
        del self._students, self._questions
        is_dated = self.timed and self.dates_only and self.unnamed_rows
        digest = (self._dated_digest if is_dated else self._digest).hexdigest()
        self.fingerprint = digest if self.unnamed_rows and (is_dated or not self.timed) else None
        """It tells apart files that have rows without ids, and no times of day."""
        self.has_rows_without_time_of_day = bool(is_dated or (self.timed and self._has_bare_rows))
        """It has dates or times, and rows with neither an id nor a time of day."""
        if self._reading.layout is SCORE_MATRIX and "student_id" not in self._reading.places:
            label = self._digest.hexdigest()[:8]
            self.students = [f"{label} row {number}" for number in self.students]

    def windows(self) -> Iterator[pl.DataFrame]:
        """Whole students at a time, each in order. `position` numbers the rows the same way whenever a file is read."""
        window = np.cumsum(self._per_student) // _WINDOW_ROWS
        bounds, position = [0, *(np.flatnonzero(np.diff(window)) + 1).tolist(), len(window)], 0
        for first, beyond in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
            parts = []
            for offset, size, least, most in self._parts:
                if least < beyond and most >= first:
                    self._spool.seek(offset)
                    part = pl.read_ipc(io.BytesIO(self._spool.read(size)))
                    parts.append(part.filter(pl.col("student").is_between(first, beyond - 1)))
            rows = pl.concat(parts).sort("student", "order", maintain_order=True)
            rows = rows.rename({self._order: "answered_at"}).drop("order", "^.*_first$")
            yield self._each_once(rows.with_columns(position=pl.int_range(pl.len()) + position))
            position += len(rows)

    def _with_questions(self, block: pl.DataFrame) -> pl.DataFrame:
        """Adds the number of each row's `question`. Most rows say of it what an earlier one has said. A hash finds
        those, so that only the others have to become Python objects."""
        about = block.select("question_id", "skills", "skill", "skill_title", "path", "unit", "section")
        block = block.with_columns(said=about.hash_rows())
        said = block["said"].to_numpy()
        if len(new := block.filter(self._said[self._said.searchsorted(said)] != said)):
            first = new["said"].is_first_distinct()
            good = self.catalogue.take(new.filter(first))
            self.catalogue.take(new.filter(~first, ~pl.col("said").is_in(good["said"].implode())))  # to reject them too
            good = good.select("said", number=_numbered(self._questions, good["question_id"])).sort("said")
            places = self._said.searchsorted(good["said"].to_numpy())
            self._said = np.insert(self._said, places, good["said"].to_numpy())
            self._said_of = np.insert(self._said_of, places, good["number"].to_numpy())
        places = self._said.searchsorted(said)
        return block.with_columns(question=self._said_of[places]).filter(self._said[places] == said)

    def _each_once(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Exports repeat a response once for each of its skills. Kept apart, the first would give the others away."""
        content = ("student", "question", "answered_at", "verdict", "score")
        if "skill" in self._reading.places:  # without a time, only neighbouring rows can be one response
            rows = rows.with_columns(
                run=pl.when(pl.col("answered_at").is_null()).then(pl.struct("student", "question").rle_id())
            )
            turn = pl.int_range(pl.len()).over(*content, "run", "skill")
            rows = (
                rows.with_columns(turn=turn)
                .filter(pl.struct(*content, "response_id", "run", "turn").is_first_distinct())
                .drop("run", "turn")
            )
        if rows["response_id"].null_count() < len(rows):
            rows = rows.filter(pl.col("response_id").is_null() | pl.struct(*content, "response_id").is_first_distinct())
        return rows.drop("skill")

    def _checked(self, block: pl.DataFrame) -> pl.DataFrame:
        options, wide = self._options, self._reading.layout is SCORE_MATRIX
        if options.max_score and "score" not in self._reading.places and (wide or not self._reading.wide):
            block = block.with_columns(score="correct", correct=pl.lit(""))
        optional = ("correct", "score", "max_score", "answered_at", "response_id", *DETAILS)
        block = block.with_columns(missing_in(block[name]).alias(f"no_{name}") for name in optional)
        given = {name: ~pl.col(f"no_{name}") for name in optional}
        block = block.with_columns(
            *self._times.read(block["answered_at"].set(block["no_answered_at"], None), block["line"]),
            *(
                _each_value(block[name], number_of).alias(f"{name}_value")
                for name in ("correct", "score", "max_score", *DETAILS[1:])
            ),
            duration_s_value=_each_value(block["duration_s"], seconds_of),
            outcome=_each_value(block["correct"], outcome_of),
            share=_each_value(block["score"], outcome_of),
        )
        points, maximum = (
            pl.col("score_value"),
            pl.when(given["max_score"]).then("max_score_value").otherwise(options.max_score),
        )
        block = block.with_columns(
            share=pl.when(maximum.is_null()).then("share").when(points <= maximum).then((points / maximum).round(12))
        )
        used = {name for name in (*DETAILS, "response_id") if not block[f"no_{name}"].all()}
        outcome, share = pl.col("outcome"), pl.col("share")
        moment = pl.col(options.date_order) if options.date_order else pl.min_horizontal("day_first", "month_first")
        checks: list[tuple[Kind, pl.Expr, str, str | None]] = [
            self.catalogue.too_long,
            ("skipped", ~given["correct"] & ~given["score"], "it has no outcome", None),
            ("skipped", maximum == 0, "its question is worth no marks", None),
            *id_checks(self._reading, "student_id"),
            *id_checks(self._reading, "question_id"),
            *(id_checks(self._reading, "response_id", optional=True) if "response_id" in used else ()),
            ("rejected", share.is_null() & points.is_not_null(), _ABOVE_FULL_MARKS, "score"),
            ("rejected", outcome.is_null() & pl.col("correct_value").is_not_null(), _ABOVE_FULL_MARKS, "correct"),
            (
                "rejected",
                given["correct"] & outcome.is_null(),
                "an outcome must be 1 or 0, or true or false",
                "correct",
            ),
            ("rejected", given["score"] & share.is_null(), "a score must be a number from 0 up", "score"),
            ("rejected", outcome.is_in([0.0, 1.0]) & (share == 1 - outcome), "correct and score disagree", "score"),
            (
                "rejected",
                given["answered_at"] & moment.is_null(),
                "it is not a time that is understood, or the clocks skipped it",
                "answered_at",
            ),
            ("rejected", moment < 0, "a time cannot be before 1970", "answered_at"),
            ("rejected", moment > time.time() + DAY_S, "a time cannot be more than a day ahead", "answered_at"),
        ]
        for name in (each for each in DETAILS if each in used):
            value = pl.col(f"{name}_value")
            fits = (value <= LARGEST_NUMBER) & ((value % 1 == 0) | pl.lit(name == "duration_s"))
            kind = "number" if name == "duration_s" else "whole number"
            checks.append(
                ("rejected", given[name] & ~fits.fill_null(False), f"{name} must be a {kind} from 0 up", name)
            )
        return self.problems.sift(block, checks)

    def _set_aside(self, block: pl.DataFrame) -> None:
        outcome, named = pl.col("outcome"), pl.col("response_id")
        absent = named == "" if self._reading.layout.exact else pl.col("no_response_id")
        rows = block.select(
            "line",
            "day_first",
            "month_first",
            student=_numbered(self._students, block["student_id"]),
            question="question",
            verdict=pl.when(outcome.is_in([0.0, 1.0])).then(outcome == 1),
            score=pl.coalesce("share", pl.when(~outcome.is_in([0.0, 1.0])).then(outcome)),
            from_score=_each_value(block["correct_from_score"], outcome_of).fill_null(0) == 1,
            response_id=pl.when(~absent).then(named),
            duration_s="duration_s_value",
            hint_count=pl.col("hint_count_value").cast(pl.Int32),
            wrong_attempts=pl.col("wrong_attempts_value").cast(pl.Int32),
            order=pl.col("order").cast(pl.Float64, strict=False),
            skill=pl.col("skill").hash(),
        )
        self.rows, self.unnamed_rows = self.rows + len(rows), self.unnamed_rows + rows["response_id"].null_count()
        self.timed = self.timed or rows["day_first"].null_count() + rows["month_first"].null_count() < 2 * len(rows)
        moment = pl.coalesce("day_first", "month_first")
        self._has_bare_rows |= rows.select((moment.is_null() & pl.col("response_id").is_null()).any()).item()
        if self.dates_only:
            local = pl.from_epoch((moment * 1000).cast(pl.Int64), "ms").dt.replace_time_zone("UTC")
            local = local.dt.convert_time_zone(self._options.timezone or "UTC")
            self.dates_only = rows.select((local == local.dt.truncate("1d")).all()).item()
        content = ("student_id", "question_id", (pl.coalesce("share", "outcome") * 1e6).round().cast(pl.Int64))
        if not self.timed:
            self._digest.update(block.select(*content).write_csv(include_header=False).encode())
        if self.dates_only:
            self._dated_digest.update(block.select(*content, moment).write_csv(include_header=False).encode())
        counts = np.bincount(rows["student"], minlength=len(self._students))
        self._per_student = counts + np.pad(self._per_student, (0, len(counts) - len(self._per_student)))
        stored, students = rows.write_ipc(None, compression="lz4").getvalue(), counts.nonzero()[0]
        self._parts.append((self._spool.tell(), len(stored), students[0], students[-1]))
        self._spool.write(stored)
