"""Holding a job while it runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from knowtrace.errors import UnavailableError
from knowtrace.store import Database, jobs
from knowtrace.store.jobs import JobRow
from knowtrace_models.progress import Progress

_HEARTBEAT_S = 0.25


class LeaseLostError(Exception):
    """The job was cancelled, or another trainer has taken it over."""


class StoppingError(Exception):
    """The trainer gives its job back to the queue, as when it has been told to stop."""


@contextmanager
def holding(database: Database, job: JobRow, lease_s: float, stopping: threading.Event) -> Iterator[Progress]:
    """Renew the job's lease from another thread. Yields the progress callback, which raises when work should end."""
    done, lost = threading.Event(), threading.Event()
    share = 0.0

    def progress(new_share: float) -> None:
        nonlocal share
        if lost.is_set():
            raise LeaseLostError
        if stopping.is_set():
            raise StoppingError
        share = max(share, float(new_share))

    def beat() -> None:
        while not lost.is_set() and not done.wait(_HEARTBEAT_S):
            # Through an outage the work goes on: publishing checks whether the job is still ours.
            with suppress(UnavailableError), database.write() as connection:
                if not jobs.renew(connection, job, lease_s, share):
                    lost.set()

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield progress
    finally:
        done.set()
        heart.join()
