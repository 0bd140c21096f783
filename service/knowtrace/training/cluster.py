"""Where a job's fits run: on the trainer's own threads, or on a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from joblib import parallel_config

from knowtrace.errors import SetupError
from knowtrace.logs import log
from knowtrace.settings import Settings

_PATIENCE_S = 10


@contextmanager
def workers(settings: Settings) -> Iterator[None]:
    """A cluster that is away must not keep a course from its model, so then the trainer does the work itself."""
    with ExitStack() as stack:
        stack.enter_context(parallel_config(n_jobs=settings.training_threads()))
        if settings.dask_scheduler:
            try:
                from distributed import Client
            except ImportError:
                raise SetupError(
                    "KNOWTRACE_DASK_SCHEDULER is set, and Dask is not installed. Install knowtrace[dask]."
                ) from None
            try:
                client = stack.enter_context(Client(settings.dask_scheduler, timeout=_PATIENCE_S))  # type: ignore[no-untyped-call]
                client.wait_for_workers(1, timeout=_PATIENCE_S)
                stack.enter_context(parallel_config("dask", n_jobs=-1))
            except OSError:
                log("the Dask cluster is out of reach or has no worker; training here", logging.WARNING)
        yield
