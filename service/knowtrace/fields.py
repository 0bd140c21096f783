"""The single values that requests are made of, and how each is checked."""

import re
import time
import zoneinfo
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

MOST_ID_BYTES = 2000
MOST_TAGS, MOST_PATH_NODES = 100, 10
LARGEST_NUMBER = 2**31 - 1
DAY_S = 86_400
_ITEMS_AT_ONCE = 100
_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
_DATETIME = TypeAdapter(datetime)


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("text cannot hold a NUL character")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ValueError("text cannot hold half of a surrogate pair") from None
    if size > MOST_ID_BYTES:
        raise ValueError(f"it has {size:,} bytes of UTF-8, and the most is {MOST_ID_BYTES:,}")
    return value


def checked_id(value: Any) -> str:
    if type(value) is int:
        value = str(value)
    elif type(value) is not str:
        raise ValueError("an id must be text or a whole number")
    if not value or value.isspace():
        raise ValueError("an id cannot be empty")
    return value if value.isprintable() and len(value) <= MOST_ID_BYTES // 4 else _text(value)


def _outcome(value: Any) -> bool:
    if value not in (0, 1):
        raise ValueError("it must be true, false, 1 or 0, without quotes; partial credit goes in score")
    return bool(value)


def _moment(value: Any) -> float:
    if isinstance(value, str) and _COMPACT_DATE.fullmatch(value):
        raise ValueError("it could be a date or epoch seconds; write a date as 2026-03-04, and seconds as a number")
    try:
        moment = _DATETIME.validate_python(value)
    except ValidationError:
        hint = "; in a query, write + as %2B" if isinstance(value, str) and re.search(r"\d \d\d:\d\d$", value) else ""
        raise ValueError(
            f"a time must be RFC 3339, as 2026-03-04T09:30:00Z, or epoch seconds or milliseconds{hint}"
        ) from None
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if seconds < 0:
        raise ValueError("a time cannot be before 1970; leave out one that is unknown")
    return seconds


def _not_far_ahead(seconds: float) -> float:
    if seconds > time.time() + DAY_S:
        raise ValueError("it is more than a day ahead; check the sender's clock and the unit")
    return seconds


def _slug(value: str) -> str:
    if not is_course_name(value):
        raise ValueError("a course's name is 1 to 64 of a-z, 0-9, - and _, and starts with a letter or digit")
    return value


def is_course_name(value: str) -> bool:
    return bool(_SLUG.fullmatch(value))


@cache
def _zones() -> set[str]:
    return zoneinfo.available_timezones()


def _timezone(name: str) -> str:
    if name not in _zones():
        raise ValueError("there is no such time zone; write one as Europe/London")
    return name


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def long_list(most: int) -> tuple[Any, ...]:
    """The annotations of a list of up to so many items. It is checked a part at a time, up to the first part with a
    fault, since a report of a million faults would take a gigabyte."""

    def check(items: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if not isinstance(items, list) or len(items) <= _ITEMS_AT_ONCE:
            return validate(items)
        if len(items) > most:
            raise ValueError(f"it can hold at most {most:,} items")
        checked = []
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            try:
                checked += validate(items[start : start + _ITEMS_AT_ONCE])
            except ValidationError:
                return validate(items[: start + _ITEMS_AT_ONCE])  # it raises again, with the places in the whole list
        return checked

    return Field(max_length=most), WrapValidator(check)


# Not `type` statements: each would become a named schema, and hide its limits from the parameters in /docs.
Id = Annotated[str, PlainValidator(checked_id, json_schema_input_type=str | int)]
Text = Annotated[str, AfterValidator(_text)]
Outcome = Annotated[bool, PlainValidator(_outcome, json_schema_input_type=bool | int)]
Moment = Annotated[float, PlainValidator(_moment, json_schema_input_type=datetime | float)]
PastMoment = Annotated[Moment, AfterValidator(_not_far_ahead)]
CourseName = Annotated[str, AfterValidator(_slug), Field(examples=["algebra"])]
Share = Annotated[float, Field(ge=0, le=1, strict=True, allow_inf_nan=False)]
Seconds = Annotated[float, Field(ge=0, le=LARGEST_NUMBER, strict=True, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, le=LARGEST_NUMBER), BeforeValidator(_not_boolean)]
Serial = Annotated[int, Field(ge=1, le=LARGEST_NUMBER), BeforeValidator(_not_boolean)]
PageSize = Annotated[int, Field(ge=1, le=1000)]
Stamp = Annotated[int, Field(ge=-(2**53), le=2**53)]
Timezone = Annotated[Text, AfterValidator(_timezone)]
