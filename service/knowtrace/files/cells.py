"""What a cell's text means. Each expression gives null for text that it cannot understand."""

import ast
import json
import re
from contextlib import suppress

import polars as pl

from knowtrace.fields import MOST_ID_BYTES

_MISSING = ["", ".", "-", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "nat", "\\n"]
_WORDS = dict.fromkeys(["true", "t", "yes", "y", "correct", "right"], 1.0)
_WORDS |= dict.fromkeys(["false", "f", "no", "n", "incorrect", "wrong", "hint"], 0.0)
_FORMULA = r"'*[=+\-@\t\r]"


def is_missing(text: pl.Expr) -> pl.Expr:
    return (text.str.len_bytes() <= 4) & text.str.head(4).str.to_lowercase().is_in(_MISSING)


def missing_in(texts: pl.Series) -> pl.Series:
    """`is_missing`, looking only at the short cells."""
    short = texts.filter(texts.str.len_bytes().is_between(1, 4)).unique()
    return (texts == "") | texts.is_in(short.to_frame().filter(is_missing(pl.first())).to_series().implode())


def number_of(text: pl.Expr) -> pl.Expr:
    """From 0 up, with a decimal point or comma. 1,234 could be either, so it is neither."""
    grouped = text.str.contains(r"^\d{1,3}((,\d{3})+\.\d+|(\.\d{3})+,\d+|(\s\d{3})+([.,]\d+)?)$")
    plain = (
        pl.when(grouped)
        .then(text.str.replace_all(r"\s|[.,](\d{3}[.,])", "${1}").str.replace(r"[.,](\d{3}[.,])", "${1}"))
        .otherwise(text)
    )
    number = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(number.is_finite() & (number >= 0) & ~text.str.contains(r"^[1-9]\d{0,2},\d{3}$")).then(number.abs())


def outcome_of(text: pl.Expr) -> pl.Expr:
    """From 0 to 1: a word, a number or a percentage."""
    number = number_of(text.str.strip_chars_end("% ")) / pl.when(text.str.ends_with("%")).then(100).otherwise(1)
    word = text.str.to_lowercase().replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
    return pl.when(number <= 1).then(number).otherwise(word)


def seconds_of(text: pl.Expr) -> pl.Expr:
    """A number, or hours, minutes and seconds with colons."""
    clock = text.str.extract_groups(r"^(?:(\d+):)?(\d\d?):(\d\d(?:\.\d+)?)$").struct
    hours, minutes, seconds = (clock[place].cast(pl.Float64) for place in range(3))
    return pl.coalesce(number_of(text), 3600 * hours.fill_null(0) + 60 * minutes + seconds)


def id_faults(text: pl.Expr, *, exact: bool) -> list[tuple[pl.Expr, str]]:
    faults = [
        (text.str.strip_chars() == "", "an id cannot be empty"),
        (text.str.contains("\0", literal=True), "an id cannot hold a NUL character"),
        (text.str.len_bytes() > MOST_ID_BYTES, f"an id can have {MOST_ID_BYTES:,} bytes at most"),
    ]
    doubtful = [
        (text.is_in(["NA", "NaN", "nan", "NULL", "#N/A", "<NA>", "\\N"]), "it stands for a missing id"),
        (
            text.str.tail(20).str.contains(r"^\d([.,]\d+)?E\+\d\d$"),
            "a spreadsheet has rounded this id; export the column as text",
        ),
    ]
    return faults if exact else faults + doubtful


def list_of(text: str, separator: str, *, numbered: bool) -> list[str]:
    """A list as JSON or Python writes it, or names with a separator between them. With `numbered`, whole numbers can
    have any usual separator, and -1 is none."""
    if text.startswith("[") and text.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                items = parse(text)
                if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
                    return [str(item) for item in items]
    if re.fullmatch(r"-1|\d+([;,_ ]\d+)+", text) and numbered:
        return re.findall(r"\d+", text.removeprefix("-1"))
    return [name for part in text.split(separator) if (name := part.strip()).lower() not in _MISSING]


def escaped(text: pl.Expr) -> pl.Expr:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return text.str.replace(f"^({_FORMULA})", "'${1}")


def unescaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^'({_FORMULA})", "${1}")


def as_json(values: pl.Expr) -> pl.Expr:
    return pl.struct(x=values).struct.json_encode().str.slice(5).str.head(-1)
