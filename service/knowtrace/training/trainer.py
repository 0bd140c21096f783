"""The trainer's loop: queue what is due, claim a job, run it."""

import logging
import threading
import time

from joblib import parallel_config

from knowtrace.errors import UnavailableError
from knowtrace.logs import log
from knowtrace.settings import Settings
from knowtrace.store import Database, jobs
from knowtrace.store.jobs import JobRow
from knowtrace.training.job import run_evaluation, run_training
from knowtrace.training.lease import LeaseLostError, StoppingError, holding
from knowtrace.training.queue import queue_due_trainings
from knowtrace_models import ModelError

MOST_DEATHS = 3
_RUNNERS = {"training": run_training, "evaluation": run_evaluation}
_POLL_S = 0.1
_SCHEDULE_S = 1.0
_OUTAGE_S = 1.0


class Trainer:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self.stopping = threading.Event()

    def run(self) -> None:
        """Work until `stopping` is set. A job in progress then goes back into the queue."""
        scheduled = -_SCHEDULE_S
        while not self.stopping.is_set():
            try:
                if self._settings.auto_train and time.monotonic() - scheduled >= _SCHEDULE_S:
                    scheduled = time.monotonic()
                    queue_due_trainings(self._database)
                if not self.run_next():
                    self.stopping.wait(_POLL_S)
            except UnavailableError:  # the lease of a job in hand runs out, and the job is claimed again
                self.stopping.wait(_OUTAGE_S)

    def run_next(self) -> bool:
        """Run one job, if there is one."""
        with self._database.read() as connection:  # an idle trainer takes no turn from the writers
            if not jobs.any_claimable(connection):
                return False
        with self._database.write() as connection:
            claimed = jobs.claim(connection, self._settings.lease_s)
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
        started, threads = time.monotonic(), self._settings.trainer_threads
        try:
            with (
                holding(self._database, job, self._settings.lease_s, self.stopping) as progress,
                parallel_config(n_jobs=threads),
            ):
                _RUNNERS[job.kind](self._database, job, course, progress, self._settings.trainer_memory_mb * 2**20)
        except LeaseLostError:
            log(f"{job.kind} abandoned", course=course, job=job.id)
        except StoppingError:
            with self._database.write() as connection:
                jobs.hand_back(connection, job)
        except UnavailableError:
            raise
        except ModelError as error:
            self._fail(job, course, str(error))
        except MemoryError:
            self._fail(job, course, "The trainer ran out of memory. Give it more, or train a smaller model.")
        except Exception as error:
            self._fail(
                job, course, f"Training failed with {type(error).__name__}; the trainer's log says where.", error
            )
        else:
            log(f"{job.kind} succeeded", course=course, job=job.id, seconds=round(time.monotonic() - started, 2))

    def _fail(self, job: JobRow, course: str, message: str, error: Exception | None = None) -> None:
        log(f"{job.kind} failed", logging.ERROR, error, course=course, job=job.id, reason=message)
        with self._database.write() as connection:
            jobs.fail(connection, job, message)
