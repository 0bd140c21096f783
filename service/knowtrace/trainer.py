"""The trainer's loops: queue what is due, claim a job, run it."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from knowtrace.errors import KnowtraceError, NotFoundError, UnavailableError
from knowtrace.insight.watching import Watcher
from knowtrace.logs import log
from knowtrace.privacy.erasure import finish_erased_courses
from knowtrace.privacy.retention import queue_due_expiries, run_expiry
from knowtrace.replies import JobKind
from knowtrace.settings import Settings
from knowtrace.store import Database, jobs
from knowtrace.store.jobs import JobRow
from knowtrace.training.cluster import workers
from knowtrace.training.job import run_evaluation, run_training
from knowtrace.training.lease import LeaseLostError, StoppingError, holding
from knowtrace.training.queue import queue_due_trainings
from knowtrace.transfer.importing import run_import
from knowtrace.transfer.requests import clear_up
from knowtrace.transfer.undoing import run_undo
from knowtrace_models import ModelError
from knowtrace_models.progress import Progress

MOST_DEATHS = 3
_RUNNERS: dict[JobKind, Callable[[Database, JobRow, str, Progress, Settings], object]] = {
    JobKind.TRAINING: run_training,
    JobKind.EVALUATION: run_evaluation,
    JobKind.IMPORT: run_import,
    JobKind.UNDO: run_undo,
    JobKind.EXPIRY: run_expiry,
}
_FITS = [kind for kind in _RUNNERS if kind not in jobs.TRANSFERS]
_POLL_S = 0.1
_CHORES_S = 1.0
_OUTAGE_S = 1.0


def _keep_house(database: Database) -> None:
    for chore in (clear_up, queue_due_expiries, finish_erased_courses):
        chore(database)


class Trainer:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self.stopping = threading.Event()

    def run(self) -> None:
        """Work until `stopping` is set. A job in progress then goes back into the queue.

        An import, a training and the scoring of live quality each have a slot, so that none waits for another.
        """
        schedule = queue_due_trainings if self._settings.auto_train else lambda database: None
        with ThreadPoolExecutor(2) as threads:
            others = [
                threads.submit(self._work, jobs.TRANSFERS, _keep_house),
                threads.submit(self._work, (), Watcher(self._settings).score_new),
            ]
            self._work(_FITS, schedule)
            for other in others:
                other.result()

    def _work(self, kinds: Collection[JobKind], chores: Callable[[Database], None]) -> None:
        done = -_CHORES_S
        try:
            while not self.stopping.is_set():
                try:
                    if time.monotonic() - done >= _CHORES_S:
                        done = time.monotonic()
                        chores(self._database)
                    if not (kinds and self.run_next(kinds)):
                        self.stopping.wait(_POLL_S)
                except NotFoundError:  # a course has been erased under a chore
                    continue
                except UnavailableError:  # the lease of a job in hand runs out, and the job is claimed again
                    self.stopping.wait(_OUTAGE_S)
        finally:
            self.stopping.set()

    def run_next(self, kinds: Collection[JobKind] = tuple(_RUNNERS)) -> bool:
        """Run one job, if there is one."""
        with self._database.read() as connection:  # an idle trainer takes no turn from the writers
            if not jobs.any_claimable(connection, kinds):
                return False
        with self._database.write() as connection:
            claimed = jobs.claim(connection, kinds, self._settings.lease_s)
        if claimed:
            self._run(*claimed)
        return bool(claimed)

    def _run(self, job: JobRow, course: str) -> None:
        if job.deaths >= MOST_DEATHS:
            self._fail(
                job, course, f"Its trainer died {job.deaths} times. Look in the trainer's log, and check its memory."
            )
            return
        log(f"{job.kind} started", course=course, job=job.id, attempt=job.attempts)
        started = time.monotonic()
        try:
            with (
                holding(self._database, job, self._settings.lease_s, self.stopping) as progress,
                nullcontext() if job.kind in jobs.TRANSFERS else workers(self._settings),
            ):
                _RUNNERS[job.kind](self._database, job, course, progress, self._settings)
        except LeaseLostError:
            log(f"{job.kind} abandoned", course=course, job=job.id)
        except StoppingError:
            with self._database.write() as connection:
                jobs.hand_back(connection, job)
        except UnavailableError:
            raise
        except (ModelError, KnowtraceError) as error:
            self._fail(job, course, str(error))
        except OSError as error:
            self._fail(
                job, course, f"The trainer's machine failed it: {error.strerror or type(error).__name__}.", error
            )
        except Exception as error:
            message = f"The {job.kind} failed with {type(error).__name__}; the trainer's log says where."
            if isinstance(error, MemoryError) or "out of memory" in str(error):  # the database drivers only say so
                message = "The trainer ran out of memory. Give it more, or give it less to do."
            self._fail(job, course, message, error)
        else:
            log(f"{job.kind} succeeded", course=course, job=job.id, seconds=round(time.monotonic() - started, 2))

    def _fail(self, job: JobRow, course: str, message: str, error: Exception | None = None) -> None:
        reason = None if job.kind in jobs.TRANSFERS else message  # it may quote a file's cells
        log(f"{job.kind} failed", logging.ERROR, error, course=course, job=job.id, reason=reason)
        with self._database.write() as connection:
            jobs.fail(connection, job, message)
