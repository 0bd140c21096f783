"""What every route has in common: the key is checked first, and only then is the body read, up to a limit."""

import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Literal

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from knowtrace.access import Grant, Keys
from knowtrace.errors import InvalidError, TooLargeError, UnauthorizedError, UnreadableError, shown
from knowtrace.ingest.responses import Ingest
from knowtrace.predict.predictions import Predictions
from knowtrace.replies import Scope
from knowtrace.store import Database

COURSE = "/v1/courses/{course}"
MOST_BODY_BYTES = 16 * 1024 * 1024
SCOPE = "x-scope"


@dataclass(frozen=True)
class Services:
    database: Database
    keys: Keys
    ingest: Ingest
    predictions: Predictions
    warm: Event = field(default_factory=Event)


class Call(Request):
    """A request whose key has been checked."""

    _content = b""
    _parsed: Any = None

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

    async def read(self) -> None:
        refusal = "The body is larger than 16 MB. Send it in smaller batches."
        if int(self.headers.get("content-length", 0)) > MOST_BODY_BYTES:
            raise TooLargeError(refusal)
        content = bytearray()
        async for chunk in self.stream():
            content += chunk
            if len(content) > MOST_BODY_BYTES:
                raise TooLargeError(refusal)
        self._content = bytes(content)
        try:
            self._parsed = json.loads(content) if content else None
        except RecursionError:
            raise UnreadableError("The body is nested too deeply to be a request of this API.") from None
        except ValueError as error:
            raise UnreadableError(f"The body is not valid JSON in UTF-8: {error}.") from None

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._parsed


def needs(scope: Scope | Literal["nothing"]) -> dict[str, Any]:
    """A route's `openapi_extra`. It states the scope that the key needs, and the route enforces what it states."""
    return {SCOPE: scope, "security": [] if scope == "nothing" else [{"key": []}]}


class _GuardedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        scope = (self.openapi_extra or {})[SCOPE]  # a route that states none fails at import
        query_names = [parameter.alias for parameter in self.dependant.query_params]

        async def unguarded(request: Request) -> Response:
            return await handle(Call(request.scope, request.receive))

        async def guarded(request: Request) -> Response:
            # Every body is JSON, whatever it is labelled: `curl -d` calls it a form.
            request.scope["headers"] = [header for header in request.scope["headers"] if header[0] != b"content-type"]
            call = Call(request.scope, request.receive)
            scheme, _, key = call.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not key.strip():
                raise UnauthorizedError("Send a key in the header Authorization: Bearer KEY.")
            call.scope["grant"] = await call.services.keys.authenticate(key.strip())
            call.grant.require(scope, call.path_params.get("course"))
            if call.scope["query_string"]:
                _check_query(call, query_names)
            await call.read()
            return await handle(call)

        return unguarded if scope == "nothing" else guarded


def _check_query(call: Call, known: list[str]) -> None:
    for name in call.query_params:
        if name not in known:
            raise InvalidError(
                f"{shown(name)} is not a query parameter here. This route takes {', '.join(known) or 'none'}."
            )
        if len(call.query_params.getlist(name)) > 1:
            raise InvalidError(f"The query parameter {name} is given more than once. Give it once.")


def make_router(tag: str) -> APIRouter:
    return APIRouter(
        tags=[tag],
        route_class=_GuardedRoute,
        strict_content_type=False,
        generate_unique_id_function=lambda route: route.name,
    )


def unchecked(reply: object) -> Response:
    """A reply that skips FastAPI's second validation, for the routes whose speed matters."""
    return Response(orjson.dumps(reply), media_type="application/json")
