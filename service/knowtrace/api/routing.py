"""What every route has in common: the key is checked first, and only then is the body read, up to a limit."""

import base64
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any, Literal, NotRequired, TypedDict, get_args
from urllib.parse import parse_qsl

import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError

from knowtrace.access import Grant, Keys
from knowtrace.api import audit, bodies
from knowtrace.api.problems import invalid
from knowtrace.errors import InvalidError, SenderUnauthorizedError, UnauthorizedError, UnreadableError, shown
from knowtrace.ingest.responses import Ingest
from knowtrace.logs import request_id
from knowtrace.predict.predictions import Predictions
from knowtrace.replies import Job, Scope
from knowtrace.settings import Settings
from knowtrace.sharing import Sender, Shares, Threads
from knowtrace.store import Database
from knowtrace.store.audit import Actor

COURSE = "/v1/courses/{course}"
SCOPE, _TEACHERS = "x-scope", "x-open-to-group-keys"
THREADED_BYTES, _ASYNC_BYTES = 2**18, 2**14  # about the memory that a request takes besides its body
_ROOM_BYTES = 4 * bodies.MOST_BODY_BYTES + 2**22
_LARGE_BODY_BYTES = 2**19  # parsing more would hold up the event loop


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    keys: Keys
    ingest: Ingest
    predictions: Predictions
    threads: Threads
    room: Shares = field(default_factory=lambda: Shares(_ROOM_BYTES, 2 * _ROOM_BYTES))
    """The bytes of the requests that the process holds."""
    file_turns: Shares = field(default_factory=lambda: Shares(2, 4))
    """The files of pairs that it works on."""
    warm: Event = field(default_factory=Event)


class Call(Request):
    """A request whose key has been checked. Every handler takes one as `call`."""

    _held_bytes = 0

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

    @property
    def sender(self) -> Sender:
        """Whose share of the process the request counts toward. The admin key of the start is number 0."""
        grant = self.scope.get("grant")
        return grant and (grant.key_id or 0)

    @property
    def actor(self) -> Actor:
        return Actor(self.grant.key_id, request_id.get())

    @property
    def address(self) -> str:
        client = self.scope.get("client")
        return client[0] if client else ""

    async def in_thread[Result](self, work: Callable[..., Result], /, *arguments: Any, **more: Any) -> Result:
        return await self.services.threads.run(self.sender, partial(work, *arguments, **more))

    def hold(self, size: int) -> None:
        """Count so many more bytes against the sender's share of memory, or refuse the request."""
        self.services.room.take(self.sender, size)
        self._held_bytes += size

    def release(self, size: int | None = None) -> None:
        """Give back so many of the bytes that the request holds, or all."""
        size = self._held_bytes if size is None else size
        self.services.room.release(self.sender, size)
        self._held_bytes -= size

    async def whole_body(self, most_bytes: int, refusal: str) -> bytes:
        """Only bytes that have come take up room, so announcing a large body gains a sender nothing."""
        gathered = []
        async for part in bodies.parts(self, most_bytes, refusal):
            self.hold(len(part))
            gathered.append(part)
        return b"".join(gathered)

    async def chunks(self, most_bytes: int, refusal: str, size: int) -> AsyncIterator[bytes]:
        """The body in pieces of about `size` bytes. Each takes up room until the next is asked for."""
        gathered = bytearray()
        async for part in bodies.parts(self, most_bytes, refusal):
            self.hold(len(part))
            gathered += part
            if len(gathered) >= size:
                yield bytes(gathered)
                self.release(len(gathered))
                gathered.clear()
        if gathered:
            yield bytes(gathered)

    async def audited[Result](
        self, action: str, arguments: Mapping[str, Any], work: Callable[[], Coroutine[Any, Any, Result]]
    ) -> Result:
        return await audit.audited(self.database, self.in_thread, self.actor, action, arguments, work)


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
        try:
            return await answer(call)
        except InvalidError as error:
            raise (UnreadableError(error.detail, error.faults) if xapi else error) from None
        except UnauthorizedError as error:
            raise (SenderUnauthorizedError(error.detail) if xapi else error) from None
        finally:
            call.release()

    def check(given: dict[str, Any], content: bytes) -> dict[str, Any]:
        try:
            return validate(given | {"body": bodies.parse(content, any_fields=xapi)} if content else given)  # type: ignore[no-any-return]
        except ValidationError as error:
            raise invalid(error) from None

    async def answer(call: Call) -> Response:
        given = dict(call.path_params)
        if scope != "nothing":
            call.scope["grant"] = await call.services.keys.authenticate(_key(call, basic=xapi), call.address)
            call.grant.require(scope, given.get("course"), teachers=teachers)
            query = _query(call, query_names) if call.scope["query_string"] else {}
            given |= {"query": query} if "query" in fields else query
            call.hold(_ASYNC_BYTES if is_async else THREADED_BYTES)
        content = await call.whole_body(bodies.MOST_BODY_BYTES, bodies.TOO_LARGE) if "body" in fields else b""
        is_large = len(content) > _LARGE_BODY_BYTES
        arguments = (await call.in_thread(check, given, content) if is_large else check(given, content)) | {
            "call": call
        }
        del content  # it need not wait with the request
        work = partial(endpoint, **arguments) if is_async else partial(call.in_thread, endpoint, **arguments)
        noted = scope == "admin" and not endpoint.__name__.startswith("list_")
        result = await (call.audited(endpoint.__name__, arguments, work) if noted else work())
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
