"""Times as files spell them. A date such as 03/04/2021 is read both ways, and the whole file then settles which."""

import polars as pl

from knowtrace.errors import InvalidError, shown
from knowtrace.inputs import ReadOptions

_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p", "")
_PLAIN_DATES = ("%Y/%m/%d", "%d/%B/%Y", "%B/%d/%Y", "%d/%B/%y", "%Y/%B/%d")
_ORDERS = ("day_first", "month_first")
_EITHER_WAY = (("%d/%m/%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m/%d/%y"))
_TIDYING = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"^(\d{4})(\d\d)(\d\d)[T ]?(\d\d)(\d\d)(\d\d)", "${1}/${2}/${3} ${4}:${5}:${6}"),
    (r"(\d)T(\d)", "${1} ${2}"),
    (r"(?i)(\d)(st|nd|rd|th)\b", "${1}"),
    (r"^(\w+)[-./ ]+(\w+)[-./, ]+(\w+)[, ]*(?:at )?", "${1}/${2}/${3} "),
    (r"(?i)\bsept\b", "Sep"),
    (r" ?(Z|UTC|GMT)$", "+00"),
    (r"(:\d\d),(\d)", "${1}.${2}"),
    (r"(?i)(\d) ?([ap])\.?m\.?", "${1} ${2}m"),
    (r"(\d) (?:UTC|GMT)?([+-]\d)", "${1}${2}"),
)
_REMEDY = "Export the file again with whole dates, or set the option ignore_times to import in the file's order."


class Times:
    def __init__(self, options: ReadOptions, column: str) -> None:
        self._options, self._column = options, column
        self._only: dict[str, int] = {}  # the first line that can be read in one order alone
        self._doubtful: tuple[int, str] | None = None
        self._compact: bool | None = None

    def read(self, texts: pl.Series, lines: pl.Series) -> pl.DataFrame:
        """Epoch seconds under each of the two orders. Text that is missing must be null."""
        seconds = self._parsed(texts.str.strip_suffix(".0"), "%Y-%m-%d %H:%M:%S")  # polars has a fast path for it
        for pattern in ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f"):
            if seconds.null_count() > texts.null_count():
                seconds = seconds.fill_null(self._parsed(texts, pattern))
        if seconds.null_count() > texts.null_count():
            seconds = seconds.fill_null(self._numbers(texts, lines))
        both = pl.DataFrame(dict.fromkeys(_ORDERS, seconds))
        if seconds.null_count() == texts.null_count():
            return both
        rest = texts.filter(seconds.is_null()).drop_nulls().unique(maintain_order=True)
        if len(clocks := rest.filter(rest.str.contains(r"(?i)^\d\d?:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?$|^#{3,}$"))):
            self._refuse(texts, lines, clocks[0], "has no date, as happens when a spreadsheet saves it")
        tidy = rest.str.replace_all(r"\s+", " ")
        for pattern, replacement in _TIDYING:
            tidy = tidy.str.replace(pattern, replacement)
        plain = self._by_formats(tidy.str.strip_chars(), _PLAIN_DATES)
        for order, dates in zip(_ORDERS, _EITHER_WAY, strict=True):
            found = plain.fill_null(self._by_formats(tidy.set(plain.is_not_null(), None).str.strip_chars(), dates))
            both = both.with_columns(seconds.fill_null(texts.replace_strict(rest, found, default=None)).alias(order))
        self._note(both, texts, lines)
        return both

    def order(self) -> str:
        """The column of `read` that holds, once the whole file has been read."""
        if self._options.date_order:
            return self._options.date_order
        remedy = "Set the option date_order to day_first or month_first."
        if len(self._only) == 2:
            first, second = (self._only[order] for order in _ORDERS)
            raise InvalidError(f"Line {first:,} has the day before the month, and line {second:,} after it. {remedy}")
        if self._doubtful and not self._only:
            line, text = self._doubtful
            raise InvalidError(
                f"On line {line:,}, {self._column} is {shown(text)}, and no row settles which is the day and which "
                f"the month. {remedy}"
            )
        return next(iter(self._only), _ORDERS[0])

    def _note(self, both: pl.DataFrame, texts: pl.Series, lines: pl.Series) -> None:
        for order, other in (_ORDERS, _ORDERS[::-1]):
            if len(rows := (both[order].is_not_null() & both[other].is_null()).arg_true()):
                self._only.setdefault(order, lines[rows[0]])
        if not self._doubtful and len(rows := (both[_ORDERS[0]] != both[_ORDERS[1]]).arg_true()):
            self._doubtful = lines[rows[0]], texts[rows[0]]

    def _numbers(self, texts: pl.Series, lines: pl.Series) -> pl.Series:
        numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        written = texts.filter(numbers.is_finite())
        if not len(written):
            return numbers.clear(len(texts))
        if len(rounded := written.filter(written.str.contains(r"(?i)^\d([.,]\d{1,6})?e\+?\d+$"))):
            self._refuse(texts, lines, rounded[0], "has been rounded by a spreadsheet")
        if self._compact is None:  # the first numbers settle what all are
            self._compact = bool(written.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d(\d{6})?$").all())
            if numbers.is_between(30_000, 60_000).all():
                self._refuse(texts, lines, written[0], "could be a spreadsheet's count of days, or seconds")
            if self._column.lower() in ("time", "date") and not self._compact and (numbers < 1e8).all():
                self._refuse(texts, lines, written[0], "is too small for epoch seconds")
        if self._compact:
            return self._parsed(texts.str.pad_end(14, "0"), "%Y%m%d%H%M%S")
        number = pl.first()  # in seconds, milliseconds, microseconds or nanoseconds
        unit = pl.when(number > 2e16).then(1e9).when(number > 2e13).then(1e6).when(number > 2e10).then(1e3).otherwise(1)
        return numbers.to_frame().select(pl.when(number.is_finite()).then((number / unit).round(6))).to_series()

    def _by_formats(self, texts: pl.Series, dates: tuple[str, ...]) -> pl.Series:
        seconds = pl.Series(dtype=pl.Float64).clear(len(texts))
        for pattern in (date + clock for date in dates for clock in _CLOCKS):
            if texts.null_count() < len(texts):
                seconds = seconds.fill_null(self._parsed(texts, pattern))
                texts = texts.set(seconds.is_not_null(), None)
        return seconds

    def _parsed(self, texts: pl.Series, pattern: str) -> pl.Series:
        moments = texts.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        moments = moments.set(moments.dt.epoch("d") < -300_000, None)  # %Y takes a year of two digits as it stands
        if self._options.timezone and "z" not in pattern:
            moments = moments.dt.replace_time_zone(self._options.timezone, ambiguous="earliest", non_existent="null")
        microseconds = moments.dt.epoch("us")
        return microseconds // 10**6 + (microseconds % 10**6) / 1e6

    def _refuse(self, texts: pl.Series, lines: pl.Series, text: str, cause: str) -> None:
        line = lines[(texts == text).arg_true()[0]]
        raise InvalidError(f"On line {line:,}, the column {self._column} is {shown(text)}, which {cause}. {_REMEDY}")
