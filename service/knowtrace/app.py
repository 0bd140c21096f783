"""Putting the application together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from knowtrace.access import Keys
from knowtrace.api import admin, files, insight, operations, records, training, tutoring, xapi
from knowtrace.api.description import describe
from knowtrace.api.problems import answer_with_problems
from knowtrace.api.request_log import RequestLog
from knowtrace.api.routing import Services
from knowtrace.api.shortcut import Shortcut
from knowtrace.console import site
from knowtrace.errors import UnavailableError
from knowtrace.ingest.responses import Ingest
from knowtrace.predict.predictions import Predictions
from knowtrace.settings import Settings
from knowtrace.sharing import Threads
from knowtrace.store import Database
from knowtrace.training.queue import replace_damaged
from knowtrace_models.registry import warm_kernels

_CHORES_S = 5
_PARTS = (tutoring, insight, xapi, records, files, training, admin, operations)


def create_app(settings: Settings) -> FastAPI:
    """The application, for a database that has been migrated."""
    database = Database(settings.database())
    threads = Threads()
    predictions = Predictions(database, settings.cache_mb * 1024 * 1024, partial(replace_damaged, database), threads)
    keys = Keys(database, settings.startup_key())
    services = Services(settings, database, keys, Ingest(database), predictions, threads)

    def warm() -> None:
        warm_kernels()
        services.warm.set()

    async def keep_house() -> None:
        while True:
            await asyncio.sleep(_CHORES_S)
            for chore in (predictions.forget_erased, keys.save_uses):
                with suppress(UnavailableError):
                    await asyncio.to_thread(chore)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        warming = asyncio.create_task(asyncio.to_thread(warm))  # meanwhile /healthz answers, and /readyz says no
        chores = asyncio.create_task(keep_house())
        yield
        chores.cancel()
        await warming
        database.close()

    app = FastAPI(
        title="knowtrace",
        version=version("knowtrace"),
        description="How likely is a student to answer a question correctly? Press Authorize and paste a key.",
        routes=[*(route for part in _PARTS for route in part.router.routes), *site.routes()],
        lifespan=lifespan,
        redirect_slashes=False,  # most clients drop the body, or the whole request, at a redirect
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        # FastAPI's own telemetry would export query strings and invalid values, which hold students' ids.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.services = services
    app.add_middleware(Shortcut, tutoring.router.routes)
    app.add_middleware(RequestLog)
    app.add_middleware(xapi.VersionHeader)
    if settings.cors_origins:
        headers = ["Authorization", xapi.VERSION_HEADER]
        app.add_middleware(
            CORSMiddleware,
            settings.cors_origins,
            ["GET", "POST", "PUT"],
            headers,
            expose_headers=headers[1:],
            max_age=7200,
        )
    answer_with_problems(app)
    describe(app, [part.router for part in _PARTS])
    return app
