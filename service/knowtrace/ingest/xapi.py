"""xAPI statements as responses. What does not bear on an answer is neither checked nor kept."""

import time
import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Self

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from knowtrace.errors import UnreadableError
from knowtrace.fields import LARGEST_NUMBER, MOST_PATH_NODES, Id, PastMoment, checked_id
from knowtrace.ingest.ledger import Post
from knowtrace.inputs import ResponseIn
from knowtrace.replies import StatementCounts
from knowtrace.store import Database, courses, imports

_ANSWERS = ("answered", "evaluated")  # `completed` and `attempted` have `success` too, and would count an answer twice
_VOIDED = "http://adlnet.gov/expapi/verbs/voided"
_NAMESPACE = uuid.UUID("6f1f3c0e-5b0a-4c57-9d0c-2b7a3e8d41aa")
_EXAMPLE: Any = {
    "actor": {"mbox": "mailto:ada@example.org"},
    "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
    "object": {"id": "https://lms.example.org/questions/1"},
    "result": {"success": True},
}
_Finite = Annotated[float, Field(allow_inf_nan=False)]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value or []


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
    definition: dict[str, Any] | None = None


class _Verb(BaseModel):
    id: str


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
    duration: timedelta | None = None


class _Activities(BaseModel):
    parent: Annotated[list[_Thing], BeforeValidator(_listed)] = []
    grouping: Annotated[list[_Thing], BeforeValidator(_listed)] = []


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
    context: _Context | None = None
    timestamp: PastMoment | None = None

    def own_id(self) -> uuid.UUID:
        """Moodle sends none, and retries whole batches. So with a timestamp, the content is the id."""
        if self.id or self.timestamp is None:
            return self.id or uuid.uuid4()
        result = self.result and self.result.model_dump(mode="json")
        content = [self.actor.ids, self.verb.id, self.object.id, self.timestamp, result]
        return uuid.uuid5(_NAMESPACE, orjson.dumps(content).decode())

    def path(self) -> list[str]:
        """Senders list the nearest parent first. An attempt is one student's, and no place in the course."""
        around = (self.context and self.context.activities) or _Activities()
        things = [*around.grouping, *reversed(around.parent)]
        shared = (each.id for each in things if not str((each.definition or {}).get("type")).endswith("/attempt"))
        return [each for each in dict.fromkeys(shared) if each and each != self.object.id][-MOST_PATH_NODES:]


def as_post(course: str, statements: Sequence[Statement]) -> tuple[Post, list[str]]:
    """What the statements hold, and the id of each."""
    given = [each.id for each in statements if each.id]
    if len(set(given)) < len(given):
        raise UnreadableError("Two statements of the batch have the same id. Nothing was stored.")
    ids, responses, paths, voids = [str(each.own_id()) for each in statements], [], {}, []
    taken_as: Counter[str] = Counter()
    for statement, own_id in zip(statements, ids, strict=True):
        thing, result = statement.object, statement.result or _Result()
        score = result.score.share if result.score else None
        if statement.verb.id == _VOIDED and thing.kind == "StatementRef" and thing.id:
            voids.append(thing.id.lower())
            taken_as["voiding"] += 1
        elif statement.verb.id.rpartition("/")[2] not in _ANSWERS:
            taken_as["the verb is not answered or evaluated"] += 1
        elif thing.kind != "Activity" or not thing.id:
            taken_as["the object is not a single activity"] += 1
        elif statement.actor.kind == "Group":
            taken_as["the actor is a group"] += 1
        elif result.success is None and score is None:
            taken_as["it has neither success nor a score"] += 1
        else:
            seconds = result.duration.total_seconds() if result.duration is not None else -1
            response = ResponseIn(
                student_id=statement.actor.ids[0],
                question_id=thing.id,
                correct=result.success,
                score=None if result.success is not None and score == 1 - result.success else score,
                answered_at=statement.timestamp,
                response_id=own_id,
                duration_s=seconds if 0 <= seconds <= LARGEST_NUMBER else None,
            )
            responses.append(response)
            paths[thing.id] = statement.path()
            taken_as["answer"] += 1
    return Post(course, responses, now=time.time(), paths=paths, voids=voids, statements=taken_as), ids


def statement_counts(database: Database, course_name: str) -> StatementCounts:
    with database.read() as connection:
        return StatementCounts(
            statements=imports.counted_statements(connection, courses.get(connection, course_name).id)
        )
