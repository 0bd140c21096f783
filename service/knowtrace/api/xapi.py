"""The routes that xAPI senders call, as xAPI 1.0.3 part three describes them. Statements come in, and none goes out."""

import re
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import Body, Response
from pydantic import PlainValidator
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knowtrace.api.problems import invalid
from knowtrace.api.routing import COURSE, Call, Router, needs
from knowtrace.errors import ConflictError, UnreadableError, shown
from knowtrace.fields import CourseName
from knowtrace.ingest.duplicates import Fate
from knowtrace.ingest.statement import Statement
from knowtrace.ingest.xapi import read_batch, statement_counts
from knowtrace.inputs import MOST_PER_REQUEST
from knowtrace.replies import About, StatementCounts

router = Router("xAPI")

VERSION_HEADER = "X-Experience-API-Version"
_OURS = re.compile(r"/v1/courses/[^/]+/xapi(/|$)")
_SENDER = needs("submit", xapi=True) | {
    "parameters": [
        {"name": VERSION_HEADER, "in": "header", "required": True, "schema": {"type": "string", "enum": ["1.0.3"]}}
    ]
}
_FEW_STATEMENTS = 50  # checking more would hold up the event loop


def _listed(body: Any) -> list[Any]:
    """Each statement is checked by itself later, and only as far as it bears on an answer."""
    statements = [body] if isinstance(body, dict) else body
    if not isinstance(statements, list):
        raise ValueError("send a statement, or an array of them")
    if len(statements) > MOST_PER_REQUEST:
        raise ValueError(f"it can hold at most {MOST_PER_REQUEST:,} statements")
    return statements


def _single(body: Any) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise ValueError("send one statement, as a JSON object")
    return body


_Statements = Annotated[list[Any], PlainValidator(_listed, json_schema_input_type=Statement | list[Statement])]
_Statement = Annotated[dict[str, Any], PlainValidator(_single, json_schema_input_type=Statement)]


class VersionHeader:
    """Puts the version on every reply below `xapi/`, refusals included."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "/xapi" not in scope.get("path", "") or not _OURS.search(scope["path"]):
            return await self._app(scope, receive, send)
        name = VERSION_HEADER.lower().encode()
        version = b"2.0.0" if dict(scope["headers"]).get(name, b"").startswith(b"2.0") else b"1.0.3"

        async def with_version(message: Message) -> None:
            await send(
                {**message, "headers": [*message["headers"], (name, version)]} if "headers" in message else message
            )

        # Senders join the endpoint and the resource with a slash of their own, or with none.
        path = re.sub(r"/xapi/*(statements|about)/?$", r"/xapi/\1", scope["path"])
        scope["path"] = path
        return await self._app(scope, receive, with_version)


async def _take(call: Call, course: str, statements: Sequence[Any]) -> list[str]:
    version = call.headers.get(VERSION_HEADER)
    if not re.fullmatch(r"[12]\.0(\.\d+)?", version or ""):
        raise UnreadableError(
            f"The header {VERSION_HEADER} is {shown(version) if version else 'missing'}. Send 1.0.3 or 2.0.0."
        )
    read = partial(read_batch, course, statements, call.actor, append_only=not call.grant.allows("write"))
    post, ids, fault = read() if len(statements) <= _FEW_STATEMENTS else await call.in_thread(read)
    assert post.statements
    if fault and not (post.responses or post.statements.voids):  # refusing it costs no other statement
        place, error = fault
        raise invalid(error, within=("body", place) if len(statements) > 1 else ("body",))
    entry = await call.services.ingest.post(post, call.sender)
    # Open edX takes a 409 to mean that the whole batch is stored, and Moodle that none of it is.
    has_news = Fate.NEW in entry.fates or entry.regraded or len(post.responses) < len(statements)
    if entry.conflicts and not (has_news or post.append_only):
        raise ConflictError(f"The statement {entry.conflicts[0]} is stored with other content. Nothing was stored.")
    return ids


@router.post(f"{COURSE}/xapi/statements", openapi_extra=_SENDER)
async def post_statements(call: Call, course: CourseName, body: Annotated[_Statements, Body()]) -> list[str]:
    """Take one statement or an array. The reply has each one's id."""
    return await _take(call, course, body)


@router.put(f"{COURSE}/xapi/statements", status_code=204, openapi_extra=_SENDER)
async def put_statement(
    call: Call,
    course: CourseName,
    statementId: uuid.UUID,  # noqa: N803
    body: Annotated[_Statement, Body()],
) -> Response:
    """Take one statement under the given id."""
    if str(body.get("id") or statementId).lower() != str(statementId):
        raise UnreadableError(
            f"The statement's id is {shown(body['id'])}, and statementId is {statementId}. They must be the same."
        )
    await _take(call, course, [body | {"id": str(statementId)}])
    return Response(status_code=204)


@router.get(f"{COURSE}/xapi/about", openapi_extra=needs("nothing"))
async def about_xapi(call: Call, course: str) -> About:
    """The versions of xAPI. 2.0 is taken too, but TinCanPython, which Open edX uses, fails if it is listed."""
    return {"version": ["1.0.0", "1.0.1", "1.0.2", "1.0.3"]}


@router.get(f"{COURSE}/statement-counts", openapi_extra=needs("read"))
def get_statement_counts(call: Call, course: CourseName) -> StatementCounts:
    """How many statements have come, and why those that held no response did not."""
    return statement_counts(call.database, course)
