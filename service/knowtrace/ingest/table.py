"""Reading a file of responses, a row for each, straight into the arrays that models take."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from pydantic import TypeAdapter, ValidationError

from knowtrace.errors import InvalidError, shown
from knowtrace.fields import Moment
from knowtrace_models import Catalogue, make_catalogue, make_log
from knowtrace_models.log import Log

_COLUMNS = {  # as they are left after `_plain`
    "student": ("studentid", "student", "userid", "user", "anonstudentid"),
    "question": ("questionid", "question", "itemid", "item", "problemid", "stepname"),
    "correct": ("correct", "iscorrect", "correctfirstattempt", "firstattempt", "score"),
    "response": ("responseid", "orderid"),
    "time": ("answeredat", "timestamp"),
    "skills": ("skills", "skill", "skillid", "skillname"),
    "duration": ("durations", "stepdurationsec"),
    "hints": ("hintcount", "hints"),
    "wrong_attempts": ("wrongattempts", "incorrects"),
    "hierarchy": ("problemhierarchy",),
    "problem": ("problemname",),
}
_OUTCOMES = dict.fromkeys(["true", "yes", "correct"], 1) | dict.fromkeys(
    ["false", "no", "incorrect", "wrong", "hint"], 0
)
_MOST_TITLE_LINES = 20
_MOMENT: TypeAdapter[float] = TypeAdapter(Moment)


class Table(NamedTuple):
    log: Log
    catalogue: Catalogue


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


def _amount(text: str) -> float:
    if text in ("", "."):  # DataShop writes a missing number as a dot
        return math.nan
    if not re.fullmatch(r"\d+([.,]\d+)?([eE][+-]?0?\d)?", text) or re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError("it must be a number from 0 up, without a separator of thousands")
    return float(text.replace(",", "."))


def _outcome(text: str) -> int:
    if not text:
        raise ValueError("the row has no outcome; a test file without outcomes cannot be evaluated")
    if text.lower() in _OUTCOMES:
        return _OUTCOMES[text.lower()]
    if not re.fullmatch(r"0([.,]\d+)?|1([.,]0+)?", text):
        raise ValueError("it must be 1 or 0, true or false, or a score from 0 to 1")
    return int(text[0])


def _time(text: str) -> float:
    try:
        return _MOMENT.validate_python(text) if text else math.nan
    except ValidationError:
        raise ValueError("a time must be as 2026-03-04T09:30:00Z, or epoch seconds or milliseconds") from None


def _id(text: str) -> str:
    if not text:
        raise ValueError("an id cannot be empty")
    return text


_PARSERS: dict[str, Callable[[str], Any]] = {"student": _id, "question": _id, "correct": _outcome, "time": _time}
_PARSERS |= dict.fromkeys(["duration", "hints", "wrong_attempts"], _amount)


def _header(file: TextIO) -> tuple[int, str, list[str], dict[str, int]]:
    """The line of the header, the separator, the columns' names and the place of each that is understood."""
    first: list[str] = []
    for number, line in enumerate(islice(file, _MOST_TITLE_LINES), 1):
        separator = max(",;\t", key=line.count)
        names = next(csv.reader([line], delimiter=separator), [])
        plain = [
            re.sub(r"^kc.*", "skills", _plain(name)) for name in names
        ]  # the first KC model of a student-step file
        places = {
            field: plain.index(found)
            for field, spellings in _COLUMNS.items()
            if (found := next((each for each in spellings if each in plain), None))
        }
        if {"student", "question", "correct"} <= places.keys():
            return number, separator, names, places
        first = max(first, names, key=len)
    raise InvalidError(f"it needs the columns student_id, question_id and correct, and has {shown(first)}")


def _rows(file: TextIO) -> Iterator[dict[str, Any]]:
    header_line, separator, names, places = _header(file)
    literal = "hierarchy" in places and separator == "\t"  # quotes in the names of steps are part of them
    reader = csv.reader(
        file, delimiter=separator, quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL, strict=True
    )
    for cells in reader:
        if not "".join(cells).strip():
            continue
        line = header_line + reader.line_num
        if len(cells) <= max(places[field] for field in ("student", "question", "correct")) or any(cells[len(names) :]):
            raise InvalidError(f"line {line} has {len(cells)} cells, and the header has {len(names)}")
        row = {}
        for field, place in places.items():
            text = cells[place].strip() if place < len(cells) else ""
            try:
                row[field] = _PARSERS.get(field, str)(text)
            except ValueError as error:
                raise InvalidError(f"on line {line}, {names[place]} is {shown(text)}: {error}") from None
        if "response" in places and _plain(names[places["response"]]) == "orderid" and row["response"].isdigit():
            row["order"] = int(row["response"])
        yield row


def read_table(path: Path) -> Table:
    """Rows keep the file's order unless they have times or ASSISTments' `order_id`. Only full credit is correct."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = sorted(_rows(file), key=lambda row: row.get("order", 0))
    except UnicodeDecodeError:
        raise InvalidError(f"Cannot read {path}: it is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise InvalidError(f"Cannot read {path}: {error.strerror}.") from None
    except (InvalidError, csv.Error) as error:
        raise InvalidError(f"Cannot read {path}: {error}.") from None

    if not rows:
        raise InvalidError(f"{path} has a header and no responses.")

    questions, skills, nodes = (defaultdict[Any, int](count().__next__) for _ in range(3))
    skills_of, path_of = defaultdict[int, set[int]](set), dict[int, list[int]]()
    responses: dict[object, dict[str, Any]] = {}
    for place, row in enumerate(rows):
        levels = [*row["hierarchy"].split(", "), row.get("problem", "")] if "hierarchy" in row else []
        row["question"] = question = questions[*levels, row["question"]]
        path_of[question] = [nodes[*levels[: depth + 1]] for depth in range(len(levels))]
        skills_of[question].update(skills[name] for name in row.get("skills", "").split("~~") if name)
        # Exports repeat a response once for each of its skills. Kept apart, the first would give the others away.
        responses.setdefault((row["student"], question, row.get("response") or place), row)

    students = {name: number for number, name in enumerate(sorted({row["student"] for row in rows}))}
    kept = list(responses.values())
    fields = [field for field in ("time", "duration", "hints", "wrong_attempts") if field in kept[0]]
    columns = {field: [row[field] for row in kept] for field in ("question", "correct", *fields)}
    log = make_log([students[row["student"]] for row in kept], **columns)
    return Table(log, make_catalogue([sorted(skills_of[number]) for number in path_of], list(path_of.values())))
