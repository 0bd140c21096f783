"""Finding a table's header and its layout, and reading its rows as fields."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import polars as pl

from knowtrace.errors import InvalidError, shown
from knowtrace.files.cells import is_missing, number_of, outcome_of, unescaped
from knowtrace.files.layouts import LAYOUTS, NOT_ITEMS, PAIRS, Q_MATRIX, SCORE_MATRIX, STUDENT_STEP, SUMMARY, Layout
from knowtrace.files.tables import Row, Sample, Table
from knowtrace.inputs import ReadOptions

_MOST_TITLE_ROWS = 30
_SKILL_LIKE = re.compile(r"(skill|kc|attr(ibute)?|concept|alpha)\w*")
_QUESTION_LIKE = re.compile(r"(item|question|problem|q)\d+")
_FIELDS = {name for layout in (*LAYOUTS, *PAIRS) for name in layout.spellings} | {"order", "has_skill"}


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


@dataclass(frozen=True)
class Reading:
    table: Table
    sample: Sample
    header: Row
    layout: Layout
    places: dict[str, int]
    """Of each field's column."""
    wide: dict[str, int]
    """Of the columns that each stand for a question or a skill, by their headers."""

    @property
    def columns(self) -> dict[str, str]:
        return {name: self.header[1][place].strip() for name, place in self.places.items()}

    def blocks(self, *, whole: bool = False) -> Iterator[pl.DataFrame]:
        """`line`, `too_long`, and every field as text, empty where there is none. A wide row becomes a row for each
        of its cells, and without ids its student is its number. `whole` keeps the file's columns too, as 0, 1 and
        on."""
        names, counted = self.header[1], 0
        numbered = {str(place): place for place in (range(len(names)) if whole else self.wide.values())}
        text = pl.col(*self.places, *(() if whole else numbered))
        for block in self.table.blocks(self.sample, self.header, self.places | numbered):
            again = pl.all_horizontal(pl.col(name) == names[place] for name, place in (self.places | numbered).items())
            block = block.filter(pl.col("cells") > 0, ~again).with_columns(too_long=pl.col("cells") > len(names))
            if block.is_empty():
                continue
            if self.table.format in ("text", "workbook"):
                block = block.with_columns(unescaped(text) if self.layout.exact else text.str.strip_chars())
            if self.wide:
                if self.layout is SCORE_MATRIX and "student_id" not in self.places:
                    block = block.with_columns(student_id=(pl.int_range(pl.len()) + counted + 1).cast(pl.String))
                    counted += len(block)
                kept = [name for name in block.columns if name not in numbered]
                block = block.rename({str(place): f" {name}" for name, place in self.wide.items()})
                block = block.unpivot(index=kept, variable_name="header", value_name="cell")
                block = block.with_columns(pl.col("header").str.slice(1)).sort("line", maintain_order=True)
            block = block.with_columns(**dict.fromkeys(sorted(_FIELDS - set(block.columns)), pl.lit("")))
            yield block.with_columns(**{name: made.fill_null("") for name, made in self.layout.derived().items()})


def recognise(table: Table, options: ReadOptions, layouts: Sequence[Layout] = LAYOUTS) -> Reading:
    samples = sorted(table.samples(), key=lambda sample: -len(_likely_header(sample)[1]))
    mapping = {str(name): column for name, column in (options.columns or {}).items()}
    for sample in samples:
        for header in sample.rows[:_MOST_TITLE_ROWS] if table.format in ("text", "workbook") else sample.rows[:1]:
            for layout in layouts:
                if reading := _read_as(table, sample, header, layout, mapping):
                    matrix = (
                        layout.holds == "students" and not layout.exact and _matrix(table, sample, mapping, options)
                    )
                    return _checked(matrix or reading, options)
    for sample in samples if layouts is LAYOUTS else ():
        if reading := _matrix(table, sample, mapping, options):
            return _checked(reading, options)
    raise _unrecognised(_likely_header(samples[0])[1], mapping, pairs=layouts is not LAYOUTS)


def _likely_header(sample: Sample) -> Row:
    """The first row that is about as full as any. A title is not."""
    rows = sample.rows[:_MOST_TITLE_ROWS]
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    usual = sorted(count for count in filled if count)[-1:] or [1]
    named = [row for row, count in zip(rows, filled, strict=True) if count >= max(usual[0] - 1, min(usual[0], 2))]
    return named[0] if named else (0, [])


def _read_as(table: Table, sample: Sample, header: Row, layout: Layout, mapping: dict[str, str]) -> Reading | None:
    names, places = [_plain(name) for name in header[1]], {}
    given = [name.strip() for name in header[1]]
    for name, column in mapping.items():
        if column and column.strip() in given:
            places[name] = given.index(column.strip())
        elif column and _plain(column) and _plain(column) in names:
            places[name] = names.index(_plain(column))
        elif column:
            return None
    if places.keys() - layout.spellings.keys() or (layout.exact and mapping):
        return None
    free = {place: name for place, name in enumerate(names) if place not in places.values()}
    replaced = mapping.keys() | ({"date", "time"} if "answered_at" in mapping else set())
    replaced |= {"skill", "skills"} if mapping.keys() & {"skill", "skills"} and layout is not STUDENT_STEP else set()
    for name in (each for each in layout.spellings if each not in replaced):
        patterns = layout.spellings[name].split()
        if found := [place for pattern in patterns for place, text in free.items() if re.fullmatch(pattern, text)]:
            places[name] = found[0]
    has_all = all(places.keys() & set(need.split("|")) for need in layout.needs.split())
    if not has_all or places.keys() & set(layout.lacks.split()):
        return None
    others = [(name, at) for at, name in enumerate(given) if at not in places.values()] if layout.wide else []
    wide = [(name, place) for name, place in others if re.fullmatch(layout.wide or "", name)]
    if layout.wide and (not wide or len(dict(wide)) < len(wide)):
        return None
    return Reading(table, sample._replace(padded=not layout.exact), header, layout, places, dict(wide))


def _matrix(table: Table, sample: Sample, mapping: dict[str, str], options: ReadOptions) -> Reading | None:
    """No header names a matrix, so its cells have to: all of its other columns must hold outcomes."""
    header = _likely_header(sample)
    rows = [cells for line, cells in sample.rows if line > header[0] and "".join(cells).strip()]
    rows = [cells for cells in rows if not re.fullmatch(SUMMARY, cells[0].strip())]
    if rows and all(len(cells) == len(header[1]) + 1 and cells[-1].strip() for cells in rows):
        header = header[0], ["", *header[1]]  # R writes no header over the rows' names
    reading = _read_as(table, sample, header, Q_MATRIX, mapping) or _read_as(
        table, sample, header, SCORE_MATRIX, mapping
    )
    if not reading or not rows:
        return None

    def column(place: int) -> list[str]:
        return [cells[place].strip() if place < len(cells) else "" for cells in rows]

    wide = {name: place for name, place in reading.wide.items() if not re.fullmatch(NOT_ITEMS, _plain(name))}
    places = {name: place for name, place in reading.places.items() if name != "score"}
    unnamed, first = re.fullmatch(r"(unnamed0)?", _plain(header[1][0])), column(0)
    counting = any(first == [str(start + row) for row in range(len(rows))] for start in (0, 1))
    if reading.layout is SCORE_MATRIX and "student_id" not in places:
        by_skill = all(_SKILL_LIKE.fullmatch(_plain(name)) for name in wide)
        if unnamed and (by_skill or all(_QUESTION_LIKE.fullmatch(_plain(name)) for name in first)):
            reading, places = replace(reading, layout=Q_MATRIX), {"question_id": 0}
        elif unnamed and not counting:
            places["student_id"] = 0
    cells = pl.DataFrame({"cell": [column(place) for place in wide.values()]}, {"cell": pl.List(pl.String)})
    cell = pl.element().filter(~is_missing(pl.element()))

    def shares(meaning: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
        return cells.select(
            pl.col("cell").list.eval(meaning(cell).is_not_null()).list.mean().fill_null(1.0)
        ).to_series()

    understood = dict(zip(wide, shares(number_of if options.max_score else outcome_of), strict=True))
    items = {name: place for name, place in wide.items() if understood[name] > 0.5}
    if len(items) < 2 or all(re.fullmatch(r"[01]([.,]\d*)?", name) for name in wide):
        return None
    # A column of remarks is harmless. But a table with a row for each response can have two columns of 0 and 1 too.
    ids = column(places.get("student_id", places.get("question_id", 0)))
    one_row_each = places.keys() & {"student_id", "question_id"} and len(set(ids)) == len(ids)
    for name, numbers in zip(wide, shares(number_of), strict=True):
        if name not in items and (numbers or not one_row_each):
            return None if 2 * len(items) <= len(wide) else _refuse_column(name, column(wide[name]))
    return replace(reading, places=places, wide=items)


def _refuse_column(name: str, cells: Sequence[str]) -> NoReturn:
    raise InvalidError(
        f"The file looks like a matrix, but its column {shown(name)} holds {shown(max(cells))}. If those are points, "
        "set the option max_score. If they are students' ids, name it in the option columns. Otherwise remove it."
    )


def _checked(reading: Reading, options: ReadOptions) -> Reading:
    names = [_plain(name) for name in reading.header[1]]
    for name, place in reading.places.items():
        if names[place] and names.count(names[place]) > 1 and name not in (options.columns or {}):
            raise InvalidError(f"Two columns are named {shown(reading.header[1][place])}. Rename or remove one.")
    if options.ignore_times:
        timed = ("answered_at", "date", "time", "started", "ended")
        return replace(reading, places={name: place for name, place in reading.places.items() if name not in timed})
    return reading


def _unrecognised(header: Sequence[str], mapping: dict[str, str], *, pairs: bool) -> InvalidError:
    if not header:
        return InvalidError("The file is empty.")
    found = ", ".join(shown(name.strip()) for name in header[:40]) + (" and more" if len(header) > 40 else "")
    known = {_plain(name) for name in header}
    if absent := [column for column in mapping.values() if column and _plain(column) not in known]:
        return InvalidError(f"The option columns names {shown(absent[0])}, and the file's columns are {found}.")
    needs = "student_id and question_id" if pairs else "student_id, question_id, and correct or score"
    matrix = " In a matrix, every other column must hold 0 to 1, or points up to the option max_score."
    return InvalidError(
        f"The file's columns are {found}. It needs a header with {needs}. Name the columns that stand for those in the "
        f'option columns, as {{"student_id": "Pupil"}}; on the command line, --column student_id=Pupil.'
        + ("" if pairs else matrix)
    )
