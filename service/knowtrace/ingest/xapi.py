"""Batches of xAPI statements as posts. No odd statement costs the others, since senders give up on a refused batch."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from knowtrace.fields import LARGEST_NUMBER
from knowtrace.ingest.ledger import Post, Statements
from knowtrace.ingest.statement import Statement, made_up_id
from knowtrace.inputs import ResponseIn
from knowtrace.replies import StatementCounts
from knowtrace.store import Database, courses, statements
from knowtrace.store.audit import Actor

_ANSWERS = ("answered", "evaluated")  # `completed` and `attempted` have `success` too, and would count an answer twice
_VOIDED = "http://adlnet.gov/expapi/verbs/voided"


class Batch(NamedTuple):
    post: Post
    ids: list[str]
    """One for each statement, in order."""
    fault: tuple[int, ValidationError] | None
    """The first statement that should hold an answer and cannot be read, with its place."""


def read_batch(course: str, given: Sequence[Any], actor: Actor, *, append_only: bool) -> Batch:
    ids, voids, fault = [], [], None
    answers: dict[int, Statement] = {}
    taken_as: Counter[str] = Counter()
    for place, raw in enumerate(given):
        cause: str | None
        if target := _void_target(raw):
            voids += [] if append_only else [target]
            cause = "the key may not void" if append_only else "voiding"
        elif not (cause := _why_no_answer(raw)):
            try:
                answers[place] = Statement.model_validate(raw)
            except ValidationError as error:
                fault = fault or (place, error)
                cause = f"its {next(iter(error.errors()[0]['loc']), 'form')} cannot be read"
        if cause:
            taken_as[cause] += 1
        ids.append(_id_of_answer(answers[place]) if place in answers else _id_of_other(raw))

    responses, paths, regradable = [], {}, {}
    wholes = {(*each.actor.ids, whole) for each in answers.values() if (whole := each.h5p_parent())}
    for place, statement in answers.items():
        response = _as_response(statement, ids[place])
        if statement.sums_up_parts(has_parts=(*statement.actor.ids, statement.object.id) in wholes):
            taken_as["it sums up answers that have statements of their own"] += 1
        elif response["correct"] is None and response["score"] is None:
            taken_as["it has neither success nor a score"] += 1
        else:
            taken_as["answer"] += 1
            responses.append(response)
            paths[response["question_id"]] = statement.path()
            if statement.can_be_resent():
                regradable[ids[place]] = statement.content_id()
    held = Statements(paths, voids, taken_as, regradable)
    return Batch(Post(course, responses, "error", time.time(), actor, append_only, held), ids, fault)


def _field(value: Any, *names: str) -> Any:
    """A part of a statement that has not been checked, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _as_uuid(value: Any) -> str | None:
    with suppress(ValueError):
        return str(uuid.UUID(value)) if isinstance(value, str) else None
    return None


def _void_target(raw: Any) -> str | None:
    if _field(raw, "verb", "id") == _VOIDED and _field(raw, "object", "objectType") == "StatementRef":
        return _as_uuid(_field(raw, "object", "id"))
    return None


def _why_no_answer(raw: Any) -> str | None:
    """None for an answer, and for something that is too broken to tell."""
    verb = _field(raw, "verb", "id")
    if not isinstance(verb, str):
        return None
    if verb == _VOIDED:
        return "what it voids is no statement's id"
    if verb.rpartition("/")[2] not in _ANSWERS:
        return "the verb is not answered or evaluated"
    thing = raw.get("object")
    if isinstance(thing, dict) and (thing.get("objectType", "Activity") != "Activity" or not thing.get("id")):
        return "the object is not a single activity"
    if _field(raw, "actor", "objectType") == "Group":
        return "the actor is a group"
    if _field(raw, "result", "success") is None and not _field(raw, "result", "score"):
        return "it has neither success nor a score"
    return None


def _id_of_answer(statement: Statement) -> str:
    """Moodle sends no ids, and retries whole batches. So its attempt or its timestamp makes the id."""
    if statement.id:
        return str(statement.id)
    if statement.can_be_resent():
        return statement.attempt_id()
    return str(uuid.uuid4()) if statement.timestamp is None else statement.content_id()


def _id_of_other(raw: Any) -> str:
    if given := _as_uuid(_field(raw, "id")):
        return given
    if _field(raw, "timestamp") is None:
        return str(uuid.uuid4())
    return made_up_id(json.dumps([raw.get("actor"), raw.get("verb"), _field(raw, "object", "id"), raw["timestamp"]]))


def _as_response(statement: Statement, response_id: str) -> ResponseIn:
    assert statement.result
    assert statement.object.id
    success, duration = statement.result.success, statement.result.duration
    score = statement.result.score.share if statement.result.score else None
    seconds = -1 if duration is None else duration.total_seconds()
    return ResponseIn(
        student_id=statement.actor.ids[0],
        question_id=statement.object.id,
        correct=success,
        score=None if success is not None and score == 1 - success else score,
        answered_at=statement.timestamp,
        response_id=response_id,
        duration_s=seconds if 0 <= seconds <= LARGEST_NUMBER else None,
    )


def statement_counts(database: Database, course_name: str) -> StatementCounts:
    with database.read() as connection:
        return StatementCounts(statements=statements.counts(connection, courses.get(connection, course_name).id))
