"""A short way to the busiest routes. FastAPI's router, its exception handling and its stacks for dependencies take as
long as a prediction itself, and a guarded route needs none of them."""

from collections.abc import Sequence

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from knowtrace.api.problems import REFUSED, refusal


class Shortcut:
    def __init__(self, app: ASGIApp, routes: Sequence[APIRoute]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope.get("method")
        for route in self._routes:
            if method in (route.methods or ()) and (match := route.path_regex.match(scope["path"])):
                scope["route"], scope["path_params"] = route, match.groupdict()
                request = Request(scope, receive)
                try:
                    response: Response = await route.endpoint(request)
                except REFUSED as error:
                    response = await refusal(request, error)
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)
