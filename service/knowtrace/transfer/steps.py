"""What importing and undoing share: many short transactions, between which live posts get their turn."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from knowtrace.store import Connection, Database, catalogue, courses, imports, jobs
from knowtrace.store.courses import CourseRow
from knowtrace.store.jobs import JobRow
from knowtrace.training.lease import LeaseLostError
from knowtrace_models.arrays import sums

ROWS_PER_STEP = 8000
NAMES_PER_STEP = 1500


@dataclass
class Step:
    connection: Connection
    course: CourseRow
    """Its counters are saved when the step ends."""

    def count_later(self, questions: ArrayLike, correct: ArrayLike, sign: int) -> None:
        """The course's own counts move now. Those of its questions lie all over their table, and writing them with
        every step would take several times as long as the responses do. They wait for `Steps.settle`."""
        entries = np.array([questions, sign * np.asarray(correct, np.int32), np.full(np.size(questions), sign)], "<i4")
        imports.add_pending_counts(self.connection, self.course.id, entries.T.tobytes())
        right, total = entries[1:].sum(axis=1).tolist()
        self.course = self.course._replace(
            responses=self.course.responses + total, correct_responses=self.course.correct_responses + right
        )


class _RehearsedError(Exception):
    pass


@dataclass(frozen=True)
class Steps:
    database: Database
    job: JobRow
    course_name: str

    def course(self, connection: Connection) -> CourseRow:
        return courses.get(connection, self.course_name)

    @contextmanager
    def step(self, *, keep: bool = True) -> Iterator[Step]:
        """A transaction under the course's lock, which only the trainer that holds the job can begin."""
        with suppress(_RehearsedError), self.database.write() as connection:
            step = Step(connection, courses.get(connection, self.course_name, lock=True))
            if not jobs.is_held(connection, self.job):
                raise LeaseLostError
            yield step
            if not keep:
                raise _RehearsedError
            courses.save_counters(connection, step.course)

    def settle(self) -> None:
        """Add up the pending counts in the order of the questions, and then apply them a part at a time."""
        with self.step() as step:
            pending = b"".join(imports.take_pending_counts(step.connection, step.course.id))
            question, right, total = np.frombuffer(pending, "<i4").reshape(-1, 3).T
            summed = np.column_stack([sums(question, right, 0), sums(question, total, 0)])
            numbers = np.flatnonzero(summed.any(axis=1))
            entries = np.column_stack([numbers, summed[numbers]]).astype("<i4")
            starts = range(0, len(entries), ROWS_PER_STEP)
            for start in starts:
                imports.add_pending_counts(
                    step.connection, step.course.id, entries[start : start + ROWS_PER_STEP].tobytes()
                )
        for _ in starts:
            with self.step() as step:
                (part,) = imports.take_pending_counts(step.connection, step.course.id, 1)
                keys, *counts = np.frombuffer(part, "<i4").reshape(-1, 3).T.tolist()
                catalogue.add_counts(
                    step.connection, step.course.id, *(dict(zip(keys, each, strict=True)) for each in counts)
                )
                step.course = step.course.with_other_stamp()
