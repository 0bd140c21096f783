"""Whether rows with a date and no time repeat the stored responses of that day, or are further attempts.

Nothing in such a row says which. A cumulative export repeats whole days. Where a file does less, the user is asked.
"""

from collections import Counter

import polars as pl

from knowtrace.errors import InvalidError, shown
from knowtrace.ingest.duplicates import Fate
from knowtrace.store import Connection, imports, responses
from knowtrace.store.courses import CourseRow
from knowtrace.transfer.matching import Matcher, fate_is


class SameDay:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._repeated: Counter[tuple[int | None, float | None]] = Counter()
        """By earlier import and day, how many of its responses the file's rows without a time of day have matched."""
        self._days: dict[int | None, set[float | None]] = {}
        """By earlier import, the days on which a row without an id did so."""
        self._days_with_news: set[float | None] = set()
        self._has_exact_match = False
        self._has_conflict = False
        self._example = ""

    def note(self, rows: pl.DataFrame) -> None:
        """Take in a window of matched rows."""
        vague, matched = self._matcher.is_vague(), pl.col("its_stamp").is_not_null()
        self._has_exact_match |= bool(len(rows.filter(~vague, matched)))
        self._days_with_news.update(rows.filter(vague, fate_is(Fate.NEW))["answered_at"].unique())
        doubtful = rows.filter(vague, matched)
        self._has_conflict |= bool(len(doubtful.filter(fate_is(Fate.CONFLICT))))
        for import_id, day in doubtful.select("its_import_id", "answered_at").unique().iter_rows():
            self._days.setdefault(import_id, set()).add(day)
        repeated = rows.filter(self._matcher.lacks_time_of_day(), matched)
        for import_id, day, count in repeated.group_by("its_import_id", "answered_at").len().iter_rows():
            self._repeated[import_id, day] += count
        if len(doubtful) and not self._example:
            row = doubtful.row(0, named=True)
            question = self._matcher.file.questions[row["question"]]
            self._example = f"Line {row['line']:,} has {shown(row['name'])} answer {shown(question)}"

    def require_clear(self, connection: Connection, course: CourseRow) -> None:
        days = {day for some in self._days.values() for day in some}
        is_cumulative = self._has_exact_match or len(days) > 1
        only_repeats = not self._has_conflict and days.isdisjoint(self._days_with_news)
        if not ((is_cumulative or only_repeats) and self._repeats_whole_days(connection, course)):
            raise InvalidError(
                f"{self._example} on a day for which that is stored already, and it has no time of day to tell the "
                "attempts apart. If the file repeats what is stored, set the option same_day to repeats. If its rows "
                "are further attempts, set it to new."
            )

    def _repeats_whole_days(self, connection: Connection, course: CourseRow) -> bool:
        for import_id, days in self._days.items():
            if import_id:
                earlier = imports.get(connection, course, import_id)
                stored = responses.count_by_time(
                    connection, course.id, import_id, earlier.first_stamp, earlier.last_stamp, days
                )
                if sum(self._repeated[import_id, day] for day in days) < stored:
                    return False
        return True
