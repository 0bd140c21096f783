"""The rows that were left out, and why."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import polars as pl

from knowtrace.errors import shown
from knowtrace.replies import LineProblem

type Kind = Literal["rejected", "skipped"]
_MOST_LISTED = {"rejected": 1000, "skipped": 100}


class Problems:
    def __init__(self) -> None:
        self.causes: dict[Kind, Counter[str]] = {"rejected": Counter(), "skipped": Counter()}
        self._listed: dict[Kind, list[LineProblem]] = {"rejected": [], "skipped": []}

    def count(self, kind: Kind) -> int:
        return self.causes[kind].total()

    def listed(self, kind: Kind) -> list[LineProblem]:
        return sorted(self._listed[kind], key=lambda problem: problem["line"])

    def first(self, kind: Kind) -> str:
        problem = self.listed(kind)[0]
        return f"line {problem['line']:,}{' has ' + problem['value'] if problem['value'] else ''}: {problem['cause']}"

    def add(self, kind: Kind, rows: pl.DataFrame, cause: str, value: str | None = None) -> None:
        """`value` is the column of `rows` to quote."""
        if len(rows):
            self.causes[kind][cause] += len(rows)
            for row in rows.head(_MOST_LISTED[kind] - len(self._listed[kind])).iter_rows(named=True):
                self._listed[kind].append({"line": row["line"], "cause": cause, "value": value and shown(row[value])})

    def sift(self, rows: pl.DataFrame, checks: Iterable[tuple[Kind, pl.Expr, str, str | None]]) -> pl.DataFrame:
        """The rows that fail no check. Each of the others is noted under the first that it fails."""
        checks = list(checks)
        failed = rows.select(
            pl.coalesce(pl.when(check[1]).then(place) for place, check in enumerate(checks))
        ).to_series()
        if failed.null_count() == len(failed):
            return rows
        for place in failed.drop_nulls().unique().sort():
            kind, _, cause, value = checks[place]
            self.add(kind, rows.filter(failed == place), cause, value)
        return rows.filter(failed.is_null())
