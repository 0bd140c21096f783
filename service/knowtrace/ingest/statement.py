"""The parts of an xAPI statement that bear on an answer. The rest is neither checked nor kept."""

import uuid
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Self

import orjson
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    OnErrorOmit,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from knowtrace.fields import MOST_PATH_NODES, Id, PastMoment, Text, checked_id

_MOST_ACTIVITIES = 100
_NAMESPACE = uuid.UUID("6f1f3c0e-5b0a-4c57-9d0c-2b7a3e8d41aa")
_EXAMPLE: Any = {
    "actor": {"mbox": "mailto:ada@example.org"},
    "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
    "object": {"id": "https://lms.example.org/questions/1"},
    "result": {"success": True},
}
_Finite = Annotated[float, Field(allow_inf_nan=False)]


def _listed(value: Any) -> Any:
    """A sender may give one activity in place of a list. Of very many, the nearest are enough for a path."""
    return value[:_MOST_ACTIVITIES] if isinstance(value, list) else [value] if value else []


def _or_nothing(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """A detail that cannot be read must not cost the answer."""
    try:
        return validate(value)
    except ValidationError:
        return None


def _iso_8601(value: Any) -> Any:
    """xAPI allows all of ISO 8601, as in `20261118T121700Z` or an offset of `+01`."""
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(value)
    return value


class _Account(BaseModel):
    home_page: Id = Field(alias="homePage")
    name: Id


class _Actor(BaseModel):
    kind: str = Field(default="Agent", alias="objectType")
    mbox: Id | None = None
    mbox_sha1sum: Id | None = None
    openid: Id | None = None
    account: _Account | None = None

    @property
    def ids(self) -> list[str]:
        address = self.mbox and self.mbox.removeprefix("mailto:")
        account = self.account and f"{self.account.home_page}::{self.account.name}"
        return [each for each in (address, self.mbox_sha1sum, self.openid, account) if each]

    @model_validator(mode="after")
    def _has_one_id(self) -> Self:
        if len(list(map(checked_id, self.ids))) != 1 and self.kind != "Group":
            raise ValueError("an actor needs exactly one of mbox, mbox_sha1sum, openid and account")
        return self


class _Thing(BaseModel):
    id: Id | None = None
    kind: str = Field(default="Activity", alias="objectType")
    definition: Annotated[dict[str, Any] | None, WrapValidator(_or_nothing)] = None

    @property
    def is_attempt(self) -> bool:
        return str((self.definition or {}).get("type")).endswith("/attempt")


class _Verb(BaseModel):
    id: Text


class _Score(BaseModel):
    raw: _Finite | None = None
    min: _Finite | None = None
    max: _Finite | None = None
    scaled: _Finite | None = None

    @property
    def share(self) -> float | None:
        """`scaled` comes last, since Moodle's runs from -1 to 1."""
        share, least = self.scaled, self.min or 0
        if self.raw is not None and self.max is not None:
            share = (self.raw / 2 - least / 2) / (self.max / 2 - least / 2) if self.max / 2 > least / 2 else None
        return None if share is None else min(max(share, 0.0), 1.0)


class _Result(BaseModel):
    success: bool | None = None
    score: Annotated[_Score | None, BeforeValidator(lambda score: score or None)] = None  # PHP writes {} as []
    duration: Annotated[timedelta | None, WrapValidator(_or_nothing)] = None


class _Activities(BaseModel):
    parent: Annotated[list[OnErrorOmit[_Thing]], BeforeValidator(_listed)] = []
    grouping: Annotated[list[OnErrorOmit[_Thing]], BeforeValidator(_listed)] = []
    category: Annotated[list[OnErrorOmit[_Thing]], BeforeValidator(_listed)] = []


class _Context(BaseModel):
    activities: _Activities | None = Field(default=None, alias="contextActivities")


class Statement(BaseModel):
    """An xAPI statement, version 1.0 or 2.0."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    id: uuid.UUID | None = None
    actor: _Actor
    verb: _Verb
    object: _Thing
    result: _Result | None = None
    context: Annotated[_Context | None, WrapValidator(_or_nothing)] = None
    timestamp: Annotated[PastMoment | None, BeforeValidator(_iso_8601)] = None

    def around(self) -> list[_Thing]:
        """The activities that the object lies in, from the top down. Senders list the nearest parent first."""
        activities = (self.context and self.context.activities) or _Activities()
        return [*activities.grouping, *reversed(activities.parent)]

    def attempt(self) -> str | None:
        """The id of the student's attempt at a quiz, where the statement names one, as Moodle's do."""
        return next((each.id for each in self.around() if each.is_attempt), None)

    def path(self) -> list[str]:
        """An attempt is one student's, and no place in the course."""
        shared = dict.fromkeys(each.id for each in self.around() if not each.is_attempt)
        return [each for each in shared if each and each != self.object.id][-MOST_PATH_NODES:]

    def can_be_resent(self) -> bool:
        """Whether the same answer with another outcome is a regrade. In an attempt at a Moodle quiz, a question has one
        answer. In other attempts it can have several, which their times tell apart."""
        attempt = self.attempt()
        return bool(attempt and not self.id and (self.timestamp is not None or "/mod/quiz/attempt.php" in attempt))

    def h5p_parent(self) -> str | None:
        """The activity of which this is a part, if it is a part of H5P content."""
        around = self.around()
        return around[-1].id if around and "subContentId=" in (self.object.id or "") else None

    def sums_up_parts(self, *, has_parts: bool) -> bool:
        """H5P's Summary sends `answered` for each part, as an interaction, and then for the whole, which is none."""
        interaction = (self.object.definition or {}).get("interactionType")
        categories = ((self.context and self.context.activities) or _Activities()).category
        is_summary = any("/H5P.Summary-" in (each.id or "") for each in categories)
        return interaction == "compound" or (not interaction and (is_summary or has_parts))

    def content_id(self) -> str:
        """An id that is the same whenever the same content comes. It is stored, so this recipe cannot change."""
        result = self.result and self.result.model_dump(mode="json")
        return made_up_id([self.actor.ids, self.verb.id, self.object.id, self.timestamp, result])

    def attempt_id(self) -> str:
        """An id that is the same whenever this answer of this attempt comes, whatever its outcome."""
        return made_up_id([self.actor.ids, self.verb.id, self.object.id, self.timestamp, self.attempt()])


def made_up_id(content: object) -> str:
    return str(uuid.uuid5(_NAMESPACE, orjson.dumps(content).decode()))
