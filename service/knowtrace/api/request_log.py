"""A log line per request. It names the route's pattern, never its path or query: those hold users' ids."""

import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knowtrace.api.problems import problem
from knowtrace.fields import is_course_name
from knowtrace.logs import log

_PROBES = ("/healthz", "/readyz")


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, failure = time.perf_counter(), 0, None

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        except Exception as error:
            failure = error
            if not status:
                await problem(500, "knowtrace has a fault. The server's log says where.")(scope, receive, note_status)

        route, grant = getattr(scope.get("route"), "path", None), scope.get("grant")
        course = scope.get("path_params", {}).get("course", "")
        return log(
            "request",
            logging.DEBUG if route in _PROBES else logging.ERROR if failure or status >= 500 else logging.INFO,
            failure,
            method=scope["method"],
            route=route,
            course=course if is_course_name(course) else None,
            key_id=grant and grant.key_id,
            status=status,
            ms=round(1000 * (time.perf_counter() - started), 1),
        )
