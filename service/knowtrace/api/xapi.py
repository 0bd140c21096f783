"""The routes that xAPI senders call, as xAPI 1.0.3 part three describes them. Statements come in, and none goes out."""

import re
import uuid
from collections.abc import Sequence
from typing import Annotated

from fastapi import Body, Response
from pydantic import BeforeValidator, Field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knowtrace.api.routing import COURSE, Call, Router, needs
from knowtrace.errors import ConflictError, UnreadableError, shown
from knowtrace.fields import CourseName
from knowtrace.ingest.xapi import Statement, as_post, statement_counts
from knowtrace.inputs import MOST_PER_REQUEST
from knowtrace.replies import About, StatementCounts

router = Router("xAPI")

VERSION_HEADER = "X-Experience-API-Version"
_OURS = re.compile(r"/v1/courses/[^/]+/xapi(/|$)")
_SENDER = needs("write", xapi=True) | {
    "parameters": [
        {"name": VERSION_HEADER, "in": "header", "required": True, "schema": {"type": "string", "enum": ["1.0.3"]}}
    ]
}
_Statements = Annotated[
    list[Statement],
    Field(max_length=MOST_PER_REQUEST),
    BeforeValidator(
        lambda body: [body] if isinstance(body, dict) else body, json_schema_input_type=Statement | list[Statement]
    ),
]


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


async def _take(call: Call, course: str, statements: Sequence[Statement]) -> list[str]:
    version = call.headers.get(VERSION_HEADER)
    if not re.fullmatch(r"[12]\.0(\.\d+)?", version or ""):
        raise UnreadableError(
            f"The header {VERSION_HEADER} is {shown(version) if version else 'missing'}. Send 1.0.3 or 2.0.0."
        )
    post, ids = as_post(course, statements)
    try:
        await call.services.ingest.post(post)
    except ConflictError as error:
        raise ConflictError(
            f"The statement {error.faults[0]['value']} is stored with other content. Nothing was stored."
        ) from None
    return ids


@router.post(f"{COURSE}/xapi/statements", openapi_extra=_SENDER)
async def post_statements(call: Call, course: CourseName, body: Annotated[_Statements, Body()]) -> list[str]:
    """Take one statement or an array, whole or not at all. The reply has each one's id."""
    return await _take(call, course, body)


@router.put(f"{COURSE}/xapi/statements", status_code=204, openapi_extra=_SENDER)
async def put_statement(
    call: Call,
    course: CourseName,
    statementId: uuid.UUID,  # noqa: N803
    body: Annotated[Statement, Body()],
) -> Response:
    """Take one statement under the given id."""
    if body.id not in (None, statementId):
        raise UnreadableError(
            f"The statement's id is {body.id}, and statementId is {statementId}. They must be the same."
        )
    await _take(call, course, [body.model_copy(update={"id": statementId})])
    return Response(status_code=204)


@router.get(f"{COURSE}/xapi/about", openapi_extra=needs("nothing"))
async def about_xapi(call: Call, course: str) -> About:
    """The versions of xAPI. 2.0 is taken too, but TinCanPython, which Open edX uses, fails if it is listed."""
    return {"version": ["1.0.0", "1.0.1", "1.0.2", "1.0.3"]}


@router.get(f"{COURSE}/statement-counts", openapi_extra=needs("read"))
def get_statement_counts(call: Call, course: CourseName) -> StatementCounts:
    """How many statements have come, and why those that held no response did not."""
    return statement_counts(call.database, course)
