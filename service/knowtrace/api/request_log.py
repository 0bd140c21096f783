"""An id, a time and a log line for each request. It names the route's pattern, never its path or query: those hold
users' ids."""

import logging
import random
import re
import time
from functools import cache

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from knowtrace import metrics
from knowtrace.api.problems import problem
from knowtrace.fields import is_course_name
from knowtrace.logs import log, request_id

_PROBES = ("/healthz", "/readyz")
_PROXYS_ID = re.compile(rb"[0-9a-fA-F-]{16,64}")
_timer = cache(metrics.REQUESTS.labels)


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, failure = time.perf_counter(), 0, None
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        request_id.set(own_id := given.decode() if _PROXYS_ID.fullmatch(given) else f"{random.getrandbits(64):016x}")

        async def note_status(message: Message) -> None:
            nonlocal status
            if "status" in message:
                status, message["headers"] = (
                    message["status"],
                    [*message["headers"], (b"x-request-id", own_id.encode())],
                )
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        except Exception as error:
            failure = error
            if not status:
                await problem(500, "knowtrace has a fault. The server's log says where.")(scope, receive, note_status)

        route, grant = getattr(scope.get("route"), "path", None), scope.get("grant")
        course = scope.get("path_params", {}).get("course", "")
        seconds = time.perf_counter() - started
        _timer(scope["method"] if route and status != 405 else "", route or "", status).observe(seconds)
        return log(
            "request",
            logging.DEBUG if route in _PROBES else logging.ERROR if failure or status >= 500 else logging.INFO,
            failure,
            method=scope["method"],
            route=route,
            course=course if is_course_name(course) else None,
            key_id=grant and grant.key_id,
            status=status,
            ms=round(1000 * seconds, 1),
        )
