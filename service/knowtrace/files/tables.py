"""A file of any format as blocks of text cells, each row with its line number. What the cells mean comes later."""

import bz2
import csv
import gzip
import io
import itertools
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, Any, NamedTuple, Protocol, cast

import polars as pl

from knowtrace.errors import InvalidError, shown
from knowtrace.files.cells import as_json
from knowtrace.files.workbook import Sheet, as_text
from knowtrace.inputs import MOST_FILE_BYTES, TOO_LARGE, ReadOptions

MOST_LINE_BYTES = 1_000_000
_MOST_COLUMNS = 20_000
_BLOCK_CHARACTERS = 8 * 2**20
_BLOCK_CELLS = 500_000
_BLOCK_LINES = 200_000
_SAMPLE_ROWS = 200
_SEPARATORS = "\t;,|"
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)

type Row = tuple[int, Sequence[str]]
"""A line number, and the cells."""


class Sample(NamedTuple):
    """One way of reading the first rows."""

    rows: list[Row]
    separator: str = ","
    literal: bool = False
    """Whether quotes are part of the cells."""
    padded: bool = True
    """Whether spaces before a cell, and so before its opening quote, mean nothing."""


class Table(Protocol):
    format: str
    """`text`, `workbook`, `jsonl` or `parquet`."""

    def samples(self) -> list[Sample]: ...

    def blocks(self, sample: Sample, header: Row, wanted: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        """The rows below the header: `line`, the `wanted` columns by their places, and `cells`, which is 0 for a
        blank row and above the header's number for one that is too long."""


@contextmanager
def open_table(file: IO[bytes], options: ReadOptions, progress: Callable[[float], None]) -> Iterator[Table]:
    """The format is that of the file's name. `progress` hears the share of the file that has been read."""
    size, name = file.seek(0, io.SEEK_END), PurePath(options.filename.lower())
    if size > MOST_FILE_BYTES:
        raise InvalidError(TOO_LARGE)
    file.seek(0)
    try:
        if name.suffix in _WORKBOOKS:
            yield _Workbook(file, options.sheet, progress)
        elif name.suffix in (".parquet", ".pq"):
            yield Parquet(file, progress)
        else:
            stream, name = _decompressed(file, name, progress)
            kind = JsonLines if name.suffix in (".jsonl", ".ndjson", ".json") else _Delimited
            yield kind(_Text(stream, options.encoding, lambda: progress(file.tell() / max(size, 1))))
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # of this machine, not of the file
            raise
        raise InvalidError(f"The file is damaged, or is not what its name says ({name.suffix}): {error}") from None


def _decompressed(file: IO[bytes], name: PurePath, progress: Callable[[float], None]) -> tuple[IO[bytes], PurePath]:
    if name.suffix == ".zip":
        archive = zipfile.ZipFile(file)
        members = [each for each in archive.infolist() if not each.is_dir() and "__MACOSX" not in each.filename]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise InvalidError("A zip file must hold exactly one file, without a password. Unpack it first.")
        if members[0].file_size > MOST_FILE_BYTES:
            raise InvalidError(TOO_LARGE)
        stream, name = archive.open(members[0]), PurePath(members[0].filename.lower())
    elif name.suffix in _DECOMPRESSORS:
        stream, name, size = _DECOMPRESSORS[name.suffix](file), PurePath(name.stem), 0
        while chunk := stream.read(2**22):  # many times faster than finding out by parsing
            progress(0)
            if (size := size + len(chunk)) > MOST_FILE_BYTES:
                raise InvalidError(TOO_LARGE)
    else:
        return file, name
    if name.suffix in (*_WORKBOOKS, ".parquet", ".pq"):
        raise InvalidError(f"A {name.suffix} file is compressed already. Unpack it first.")
    return stream, name


def _frame(rows: Sequence[Row], wanted: Mapping[str, int]) -> pl.DataFrame:
    columns: dict[str, Any] = {"line": [line for line, _ in rows], "cells": [_filled(cells) for _, cells in rows]}
    for name, place in wanted.items():
        columns[name] = [cells[place] if place < len(cells) else "" for _, cells in rows]
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String) | {"line": pl.Int64, "cells": pl.Int64})


def _filled(cells: Sequence[str]) -> int:
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _frames(rows: Iterable[Row], header: Row, wanted: Mapping[str, int]) -> Iterator[pl.DataFrame]:
    below = (row for row in rows if row[0] > header[0] and row[1])
    for some in itertools.batched(below, _BLOCK_CELLS // len(header[1]) + 1):
        yield _frame(some, wanted)


class _Text:
    def __init__(self, stream: IO[bytes], encoding: str | None, report: Callable[[], None]) -> None:
        self._encoding, self._report = encoding or "utf-8", report
        self._text = io.TextIOWrapper(cast(Any, stream), self._encoding, errors="surrogateescape", newline="")

    def __del__(self) -> None:
        if not self._text.closed:
            self._text.detach()  # the file is the caller's to close

    def _read(self, size: int) -> str:
        """About so many characters, up to the end of a line. Fewer where the lines are short, since a line takes far
        more memory than its characters."""
        parts, lines = [], 0
        while size > 0 and lines < _BLOCK_LINES and (part := self._text.read(min(size, _BLOCK_LINES))):
            parts.append(part)
            size -= len(part)
            lines += part.count("\n") or part.count("\r")
        return "".join([*parts, self._text.readline(MOST_LINE_BYTES + 1)])

    def blocks(self, size: int = _BLOCK_CHARACTERS) -> Iterator[tuple[int, str, pl.Series]]:
        """From the start: the number of a block's first line, its text, and its lines."""
        self._text.seek(0)
        first = 1
        try:
            while text := self._read(size):
                self._report()
                text = text.removeprefix("\ufeff") if first == 1 else text
                plain = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
                lines = pl.Series([plain.removesuffix("\n")]).str.split("\n")[0]
                if len(long := (lines.str.len_bytes() > MOST_LINE_BYTES).arg_true()):
                    raise InvalidError(
                        f"Line {first + long[0]:,} is longer than {MOST_LINE_BYTES:,} bytes, "
                        "so this is not a table with a row on each line."
                    )
                yield first, text, lines
                first += len(lines)
        except UnicodeError as error:
            first += plain.count("\n", 0, error.start) if isinstance(error, UnicodeEncodeError) else 0
            raise InvalidError(
                f"Line {first:,} is not {self._encoding} text. Give the file's encoding in the option encoding: "
                "cp1252 for a CSV from Excel or ASSISTments, utf-16 for Excel's Unicode Text. "
                "If it is not text at all, give its name the right ending, such as .xlsx or .gz."
            ) from None


class _Delimited:
    format = "text"

    def __init__(self, text: _Text) -> None:
        self._text = text

    def samples(self) -> list[Sample]:
        _, text, _ = next(self._text.blocks(2**18), (1, "", None))
        samples = []
        for separator in _SEPARATORS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            rows: list[Row] = []
            try:
                rows.extend((reader.line_num, cells) for cells in itertools.islice(reader, _SAMPLE_ROWS))
            except csv.Error:
                rows = rows or [(1, [text[:100]])]
            # DataShop quotes nothing, and its steps hold quotes. A spreadsheet quotes the hierarchy, for its commas.
            literal = separator == "\t" and "\tProblem Hierarchy\t" in text and '\t"Unit ' not in text
            samples.append(Sample(rows, separator, literal))
        return samples

    def blocks(self, sample: Sample, header: Row, wanted: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        blocks, width = self._text.blocks(), len(header[1])
        for first, text, lines in blocks:
            if sample.literal or '"' not in text:
                split = lines.str.strip_chars_end(
                    f"{sample.separator} \t" if sample.padded else sample.separator
                ).str.split(sample.separator)
                frame = pl.DataFrame({"split": split}).with_columns(line=pl.int_range(pl.len()) + first)
                count = pl.col("split").list.len()
                cells = pl.when((count == 1) & (pl.col("split").list.first() == "")).then(0).otherwise(count)
                picked = {
                    name: pl.col("split").list.get(at, null_on_oob=True).fill_null("") for name, at in wanted.items()
                }
                filled = frame.with_columns(cells=cells.cast(pl.Int64)).filter(
                    pl.col("line") > header[0], pl.col("cells") > 0
                )
                # Short lines below a wide header become full rows.
                for some in filled.iter_slices(8 * _BLOCK_CELLS // len(wanted) + 1):
                    yield some.select("line", "cells", **picked)
            else:
                rows = _quoted(first, text, (more for _, more, _ in blocks), sample)
                yield from _frames(rows, (header[0], [""] * width), wanted)


def _quoted(first: int, text: str, rest: Iterator[str], sample: Sample) -> Iterator[Row]:
    """From a block with quotes to the end, since a quoted cell can hold line breaks."""
    lines = itertools.chain.from_iterable(io.StringIO(each, newline="") for each in itertools.chain([text], rest))
    reader, line = csv.reader(lines, delimiter=sample.separator, strict=True, skipinitialspace=sample.padded), first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise InvalidError(
            f"The row that starts on line {line:,} has a stray or unclosed quote ({error}). "
            'Inside quotes, write " as "".'
        ) from None


class JsonLines:
    format = "jsonl"

    def __init__(self, text: _Text) -> None:
        self._text, self._decode = text, json.JSONDecoder(parse_int=str, parse_float=str).decode
        names: dict[str, Any] = {}
        for line, fields in self._objects():
            names |= fields or {}
            if len(names) > _MOST_COLUMNS:
                raise InvalidError(f"By line {line:,}, the objects have more than {_MOST_COLUMNS:,} different fields.")
        self._names = list(names)

    def _objects(self) -> Iterator[tuple[int, dict[str, Any] | None]]:
        """None for a line that is not an object."""
        for first, _, lines in self._text.blocks():
            filled = (lines.str.strip_chars() != "").arg_true()
            for line, text in zip(
                (filled.cast(pl.Int64) + first).to_list(), lines.gather(filled).to_list(), strict=True
            ):
                try:
                    fields = self._decode(text)
                    if "\\ud" in text.lower():
                        json.dumps(fields, ensure_ascii=False).encode()  # half of a surrogate pair fails
                except ValueError, RecursionError:
                    fields = None
                if line == 1 and not isinstance(fields, dict):
                    raise InvalidError(f"Line 1 is {shown(text)}. JSON Lines has one whole object on each line.")
                yield line, fields if isinstance(fields, dict) else None

    def _rows(self) -> Iterator[Row]:
        for line, fields in self._objects():
            broken = [""] * len(self._names) + ["no object"]
            yield line, broken if fields is None else [as_text(fields.get(name)) for name in self._names]

    def samples(self) -> list[Sample]:
        return [Sample([(0, self._names), *itertools.islice(self._rows(), _SAMPLE_ROWS)])]

    def blocks(self, sample: Sample, header: Row, wanted: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        return _frames(self._rows(), header, wanted)

    def extended(self, added: pl.DataFrame) -> Iterator[bytes]:
        """The lines that `added` numbers in `line`, as they are written, with its other columns as further fields."""
        for first, _, lines in self._text.blocks():
            rows = added.filter(pl.col("line").is_between(first, first + len(lines) - 1))
            own = lines.gather(rows["line"] - first).str.strip_chars_end().str.strip_suffix("}")
            more = rows.select(pl.struct(pl.exclude("line")).struct.json_encode().str.slice(1)).to_series()
            yield "".join(own + "," + more + "\n").encode()


class _Workbook:
    format = "workbook"

    def __init__(self, file: IO[bytes], name: str | None, progress: Callable[[float], None]) -> None:
        self._sheet, self._progress = Sheet(file, name), progress

    def _rows(self) -> Iterator[Row]:
        for line, cells, share in self._sheet.rows():
            self._progress(share)
            yield line, cells

    def samples(self) -> list[Sample]:
        return [Sample(list(itertools.islice(self._rows(), _SAMPLE_ROWS)))]

    def blocks(self, sample: Sample, header: Row, wanted: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        return _frames(self._rows(), header, wanted)


class Parquet:
    format = "parquet"

    def __init__(self, file: IO[bytes], progress: Callable[[float], None]) -> None:
        self._scan, self._progress = pl.scan_parquet(file), progress
        self._first = self._collected(self._scan.head(_SAMPLE_ROWS))
        self._rows: int = self._collected(self._scan.select(pl.len())).item()
        if self._first.estimated_size() * self._rows > MOST_FILE_BYTES * max(len(self._first), 1):
            raise InvalidError(TOO_LARGE)

    @staticmethod
    def _collected(query: pl.LazyFrame) -> pl.DataFrame:
        try:
            return query.collect()
        except pl.exceptions.PolarsError as error:
            raise InvalidError(f"The file is damaged, or is not Parquet: {str(error).splitlines()[0]}") from None

    def _text(self, place: int) -> pl.Expr:
        column, kind = pl.nth(place), self._first.dtypes[place]
        if kind.is_nested():
            return as_json(column).replace("null", "")
        if kind == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        text = column.cast(pl.String, strict=False).fill_null("")
        return text.str.strip_suffix(".0").replace("NaN", "") if kind.is_float() else text

    def samples(self) -> list[Sample]:
        texts = self._collected(self._first.lazy().select(**{str(n): self._text(n) for n in range(self._first.width)}))
        return [Sample([(0, self._first.columns), *enumerate(texts.rows(), 1)])]

    def blocks(self, sample: Sample, header: Row, wanted: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        size = 4 * _BLOCK_CELLS // len(wanted) + 1
        for start in range(0, self._rows, size):
            self._progress(start / self._rows)
            texts = self._scan.slice(start, size).select(**{name: self._text(at) for name, at in wanted.items()})
            yield self._collected(texts).with_columns(
                line=pl.int_range(pl.len()) + start + 1, cells=pl.lit(1, pl.Int64)
            )

    def extended(self, added: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The rows that `added` numbers in `line`, with their own types and its other columns."""
        numbered = self._scan.with_row_index("\0", offset=1).cast({"\0": pl.Int64})
        joined = numbered.join(added.lazy().rename({"line": "\0"}), on="\0", maintain_order="left").drop("\0")
        yield joined.head(0).collect()
        yield from joined.collect_batches()
