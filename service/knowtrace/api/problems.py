"""The one place where errors become HTTP replies: problem documents, as RFC 9457 describes them."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from knowtrace.errors import InvalidError, KnowtraceError, shown
from knowtrace.inputs import MANY, ONE
from knowtrace.logs import request_id
from knowtrace.replies import Fault, Problem

MEDIA_TYPE = "application/problem+json"
REFUSED = (KnowtraceError, ClientDisconnect)
_MOST_FAULTS = 20
_FAULTS_IN_DETAIL = 3
_MESSAGES = {
    "missing": "it is required",
    "extra_forbidden": "there is no such field; check its spelling against /docs",
    "dict_type": "it must be a JSON object",
    "list_type": "it must be a JSON array",
}


def problem(
    status: int, detail: str, faults: Sequence[Fault] = (), headers: Mapping[str, str] | None = None
) -> Response:
    body = Problem(
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=detail,
        request_id=request_id.get(),
    )
    if faults:
        body["errors"] = list(faults)
    return Response(orjson.dumps(body), status, headers, MEDIA_TYPE)


def _fault(error: Mapping[str, Any]) -> Fault:
    parameter, *steps = error["loc"]
    steps = steps[1:] if steps and steps[0] in (ONE, MANY) else steps
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{shown(step)[1:-1]}" for step in steps).lstrip(".")
    message = _MESSAGES.get(error["type"]) or error["msg"].removeprefix("Value error, ").replace(
        "Input should", "it must"
    )
    if error["type"] == "too_long":
        message = f"it can hold at most {error['ctx']['max_length']:,} items"
    if error["type"] == "too_short":
        message = "it cannot be empty"
    fault = Fault(field=field or parameter, message=message)
    if error["type"] != "missing" and not isinstance(error["input"], dict | list):
        fault["value"] = "null" if error["input"] is None else shown(error["input"])
    return fault


def _sentence(fault: Fault) -> str:
    return f"{fault['field']}{' is ' + fault['value'] if 'value' in fault else ''}: {fault['message']}."


def invalid(error: ValidationError, *, within: tuple[str | int, ...] = ()) -> InvalidError:
    """An error's place starts with the handler's parameter, or `within` goes before it."""
    faults = [
        _fault({**each, "loc": (*within, *each["loc"])}) for each in error.errors(include_url=False)[:_MOST_FAULTS]
    ]
    more = error.error_count() - _FAULTS_IN_DETAIL  # of a long list, only a part has been checked
    detail = " ".join(map(_sentence, faults[:_FAULTS_IN_DETAIL])) + (
        f" And at least {more:,} more." if more > 0 else ""
    )
    return InvalidError(detail, faults)


async def refusal(request: Request, error: Exception) -> Response:
    """For one of REFUSED."""
    if isinstance(error, KnowtraceError):
        return problem(error.status, error.detail, error.faults, error.headers)
    return problem(400, "The connection closed before the whole body had come.")


def answer_with_problems(app: FastAPI) -> None:
    for kind in REFUSED:
        app.add_exception_handler(kind, refusal)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        details = {404: "There is no such route.", 405: f"This route does not take {request.method}."}
        detail = f"{details.get(error.status_code, error.detail)} /docs lists the routes."
        return problem(error.status_code, detail, headers=error.headers)
