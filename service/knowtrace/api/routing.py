"""What every route has in common: the key is checked first, and only then is the body read, up to a limit."""

import asyncio
import base64
import inspect
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any, Literal, NotRequired, TypedDict, get_args
from urllib.parse import parse_qsl

import orjson
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError

from knowtrace.access import Grant, Keys
from knowtrace.api.audit import audited
from knowtrace.api.problems import invalid
from knowtrace.errors import InvalidError, TooLargeError, UnauthorizedError, UnavailableError, UnreadableError, shown
from knowtrace.ingest.responses import Ingest
from knowtrace.predict.predictions import Predictions
from knowtrace.replies import Job, Scope
from knowtrace.settings import Settings
from knowtrace.store import Database

COURSE = "/v1/courses/{course}"
MOST_BODY_BYTES = 16 * 1024 * 1024
SCOPE, _TEACHERS = "x-scope", "x-open-to-group-keys"
_MOST_BYTES_AT_ONCE = 4 * MOST_BODY_BYTES + 2**22
_TOO_LARGE = "The body is larger than 16 MB. Send it in smaller batches."


class Load:
    """Bounds the requests that a process holds at once, by about the memory that they take."""

    def __init__(self) -> None:
        self._bytes = 0

    def take(self, request: Request, *, needs_thread: bool) -> int:
        length = request.headers.get("content-length") or MOST_BODY_BYTES // 4 * (
            "transfer-encoding" in request.headers
        )
        weight = min(int(length), MOST_BODY_BYTES) + (2**18 if needs_thread else 2**14)
        if self._bytes + weight > _MOST_BYTES_AT_ONCE:
            raise UnavailableError("The server has too much work waiting. Nothing was done; send the request again.")
        self._bytes += weight
        return weight

    def release(self, weight: int) -> None:
        self._bytes -= weight


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    keys: Keys
    ingest: Ingest
    predictions: Predictions
    load: Load = field(default_factory=Load)
    warm: Event = field(default_factory=Event)
    batch_turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))


class Call(Request):
    """A request whose key has been checked. Every handler takes one as `call`."""

    @property
    def services(self) -> Services:
        services: Services = self.app.state.services
        return services

    @property
    def database(self) -> Database:
        return self.services.database

    @property
    def grant(self) -> Grant:
        grant: Grant = self.scope["grant"]
        return grant

    async def chunks(self, most_bytes: int, refusal: str, size: int) -> AsyncIterator[bytes]:
        """The body in pieces of about `size` bytes. One that says that it is too large is refused unread."""
        if int(self.headers.get("content-length", 0)) > most_bytes:
            raise TooLargeError(refusal)
        gathered, total = bytearray(), 0
        async for part in self.stream():
            gathered += part
            if (total := total + len(part)) > most_bytes:
                raise TooLargeError(refusal)
            if len(gathered) >= size:
                yield bytes(gathered)
                gathered.clear()
        if gathered:
            yield bytes(gathered)


def needs(scope: Scope | Literal["nothing"], *, xapi: bool = False, teachers: bool = False) -> dict[str, Any]:
    """A route's `openapi_extra`. It states the scope that the key needs, and the route enforces what it states.

    An xAPI route takes the key as the password of HTTP Basic too, and refuses what is invalid with 400, not 422.
    With `teachers`, a key that is limited to groups may call it, and the handler checks whom it asks about.
    """
    return {
        SCOPE: scope,
        _TEACHERS: teachers,
        "security": [] if scope == "nothing" else [{"key": []}, *[{"basic": []}] * xapi],
    }


def accepted(course: str, job: Job) -> Response:
    return reply(job, 202, {"Location": f"{COURSE.format(course=course)}/jobs/{job['id']}"})


def reply(content: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return Response(orjson.dumps(content), status, {"Cache-Control": "no-store", **headers}, "application/json")


class Router:
    """Routes, which FastAPI finds and describes but does not call.

    It would read the body before the key is checked, and take a third of a prediction's time to do so. And it would
    build every reply's schema at each start, which takes over a second; so that waits until /docs is asked for.
    """

    def __init__(self, tag: str) -> None:
        self.routes: list[APIRoute] = []
        self.descriptions: list[Callable[[], APIRoute]] = []
        self._tag = tag
        self.get, self.post, self.put, self.patch, self.delete = (
            partial(self._route, method) for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
        )

    def _route[Endpoint: Callable[..., Any]](
        self, method: str, path: str, **options: Any
    ) -> Callable[[Endpoint], Endpoint]:
        """The options are FastAPI's. A route without `openapi_extra=needs(...)` fails at import."""

        def register(endpoint: Endpoint) -> Endpoint:
            handle = _guarded(endpoint, path, options["openapi_extra"], options.get("status_code", 200))
            self.routes.append(APIRoute(path, handle, methods=[method], name=endpoint.__name__))
            self.descriptions.append(
                partial(
                    APIRoute,
                    path,
                    endpoint,
                    methods=[method],
                    tags=[self._tag],
                    operation_id=endpoint.__name__,
                    **options,
                )
            )
            return endpoint

        return register


def _guarded(
    endpoint: Callable[..., Any], path: str, extra: dict[str, Any], status: int
) -> Callable[[Request], Coroutine[Any, Any, Response]]:
    """A handler's parameters come from the path, the query and `body`, and pydantic checks them in one call. A
    parameter named `query` is a model of the whole query. There is no `Depends`."""
    scope = extra[SCOPE]
    parameters = [each for each in inspect.signature(endpoint).parameters.values() if each.name != "call"]
    fields = {p.name: p.annotation if p.default is p.empty else NotRequired[p.annotation] for p in parameters}
    validate = TypeAdapter(TypedDict("Arguments", fields)).validate_python  # type: ignore[operator]
    query_names = [name for name in fields if name != "body" and f"{{{name}}}" not in path]
    if "query" in fields:
        query_names = list(get_args(fields["query"])[0].model_fields)
    xapi = {"basic": []} in extra["security"]
    teachers = extra[_TEACHERS]
    is_async = inspect.iscoroutinefunction(endpoint)

    async def handle(request: Request) -> Response:
        call = Call(request.scope, request.receive)
        given = dict(call.path_params)
        if scope == "nothing":
            return await answer(call, given)
        call.scope["grant"] = await call.services.keys.authenticate(_key(call, basic=xapi))
        call.grant.require(scope, given.get("course"), teachers=teachers)
        query = _query(call, query_names) if call.scope["query_string"] else {}
        given |= {"query": query} if "query" in fields else query
        weight = call.services.load.take(call, needs_thread=not is_async) if "query" not in fields else 0
        try:
            return await answer(call, given)
        finally:
            call.services.load.release(weight)

    async def answer(call: Call, given: dict[str, Any]) -> Response:
        if "body" in fields:
            async for content in call.chunks(MOST_BODY_BYTES, _TOO_LARGE, MOST_BODY_BYTES + 1):
                given["body"] = _parse(content)
        try:
            arguments = validate(given) | {"call": call}
        except ValidationError as error:
            refusal = invalid(error)
            raise (UnreadableError(refusal.detail, refusal.faults) if xapi else refusal) from None
        given.clear()  # the unchecked body need not wait with the request
        work = partial(endpoint, **arguments) if is_async else partial(run_in_threadpool, endpoint, **arguments)
        noted = scope == "admin" and not endpoint.__name__.startswith("list_")
        result = await (
            audited(call.database, call.grant.key_id, endpoint.__name__, arguments, work) if noted else work()
        )
        return result if isinstance(result, Response) else reply(result, status)

    return handle


def _key(call: Call, *, basic: bool) -> str:
    scheme, _, key = call.headers.get("authorization", "").partition(" ")
    if basic and scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(key).decode().partition(":")[2]
    if scheme.lower() != "bearer" or not key.strip():
        raise UnauthorizedError(
            "Send a key in the header Authorization: Bearer KEY" + (", or as a password." if basic else ".")
        )
    return key.strip()


def _query(call: Call, known: list[str]) -> dict[str, str]:
    query: dict[str, str] = {}
    try:
        items = parse_qsl(call.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise UnreadableError("The query is not percent-encoded UTF-8. Write é as %C3%A9.") from None
    for name, value in items:
        if name not in known:
            takes = ", ".join(known) or "none"
            raise InvalidError(f"{shown(name)} is not a query parameter here. This route takes {takes}.")
        if name in query:
            raise InvalidError(f"The query parameter {name} is given more than once. Give it once.")
        query[name] = value
    return query


def _parse(content: bytes) -> Any:
    """Every body is JSON, whatever it is labelled: `curl -d` calls it a form."""
    try:
        return json.loads(content)
    except RecursionError:
        raise UnreadableError("The body is nested too deeply to be a request of this API.") from None
    except ValueError as error:
        raise UnreadableError(f"The body is not valid JSON in UTF-8: {error}.") from None
