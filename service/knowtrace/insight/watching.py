"""Scoring new responses against what each version would have said just before them. The trainer does it, not a
request."""

import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from knowtrace.errors import ConflictError, NotFoundError, UnavailableError
from knowtrace.fields import DAY_S
from knowtrace.insight.quality import packed, unpacked
from knowtrace.logs import log
from knowtrace.predict.context import Context, Contexts, DamagedError
from knowtrace.predict.students import STUDENTS_AT_ONCE
from knowtrace.settings import Settings
from knowtrace.store import Connection, Database, courses, histories, quality, students, versions
from knowtrace.store.courses import CourseRow
from knowtrace.store.quality import Arrival, Cell
from knowtrace.store.students import StudentRow
from knowtrace.training.queue import retrain_after_drop
from knowtrace_models.arrays import Floats, Ints, sums
from knowtrace_models.catalogue import Tags
from knowtrace_models.evaluation import Evaluator
from knowtrace_models.forecast import Counts
from knowtrace_models.insight.quality import Watch, tallies

_MOST_AT_ONCE = 100_000
_MOST_CELLS, _MOST_ENTRIES = 5000, 500_000
_REST = 9  # times as long as the last round took: it reads whole histories, and must leave the database to the tutors


class _Scored(NamedTuple):
    stamp: Ints
    student: Ints
    day: Ints
    correct: Floats
    probability: Floats


class Watcher:
    def __init__(self, settings: Settings) -> None:
        self._contexts, self._auto_train = Contexts(settings.cache_mb * 2**19), settings.auto_train
        self._resting: dict[str, float] = {}

    def score_new(self, database: Database) -> None:
        with database.read() as connection:
            self._contexts.forget_erased(connection)
            behind = quality.courses_behind(connection)
        for name in behind:
            if (start := time.monotonic()) >= self._resting.get(name, 0):
                try:
                    self._score(database, name)
                except UnavailableError, NotFoundError:
                    raise
                except Exception as error:  # one course's fault must not stop the trainer
                    log("live scoring failed", logging.ERROR, error, course=name)
                    start -= 6
                self._resting[name] = time.monotonic() + _REST * (time.monotonic() - start)

    def _score(self, database: Database, name: str) -> None:
        results: dict[int, _Scored] = {}
        with database.read() as connection:
            course = courses.get(connection, name)
            serving, up_to = quality.serving_after(connection, course)
            up_to = min(up_to, course.scored_stamp + _MOST_AT_ONCE)
            rows = [
                each for each in versions.newest_first(connection, course) if each.version == serving or each.pinned_at
            ]
            arrivals = quality.arrivals(connection, course, up_to, min((each.created_at for each in rows), default=0))
            people = students.with_keys(connection, {each.student for each in arrivals})
            if (count := _for_one_round(arrivals, people)) < len(arrivals):
                arrivals, up_to = arrivals[:count], arrivals[count].stamp - 1
                scored_now = {each.student for each in arrivals}
                people = [each for each in people if each.key in scored_now]
            for row in rows:
                stamps = np.array([each.stamp for each in arrivals if each.stamp > row.watermark], np.int64)
                context = self._open(connection, name, row.version) if len(stamps) else None
                if context and (parts := list(_scored(context, course._replace(stamp=up_to), people, stamps))):
                    results[row.version] = _Scored(*map(np.concatenate, zip(*parts, strict=True)))
        groups = Tags.of([[quality.EVERYONE, *each.groups] for each in people])
        with database.write() as connection:
            now = courses.get(connection, name, lock=True)
            if (now.id, now.scored_stamp) != (course.id, course.scored_stamp):  # another trainer was first
                return
            courses.update(connection, now, scored_stamp=up_to)
            for version, scored in results.items():
                _tally(connection, now, version, version == serving, scored, groups)
                self._watch(connection, now, version, scored)

    def _open(self, connection: Connection, name: str, version: int) -> Context | None:
        with suppress(NotFoundError, ConflictError, DamagedError):  # pruned meanwhile, or damaged
            return self._contexts.open(connection, name, version)
        return None

    def _watch(self, connection: Connection, course: CourseRow, version: int, scored: _Scored) -> None:
        with suppress(NotFoundError):
            before, order = Watch(*versions.get(connection, course, version).watch or ()), np.argsort(scored.stamp)
            after = before.after(scored.correct[order], scored.probability[order])
            versions.set_watch(connection, course, version, list(after))
            if after.drop() and not before.drop() and version == course.active_version:
                log("live quality dropped", logging.WARNING, course=course.name, version=version, reason=after.drop())
                if self._auto_train:
                    retrain_after_drop(connection, course)


def _for_one_round(arrivals: Sequence[Arrival], people: Sequence[StudentRow]) -> int:
    """How many of the responses to take now. Each counts in a tally for each of its student's groups on its day, and
    a round holds all of its tallies in memory and writes them in one transaction."""
    groups = {each.key: (quality.EVERYONE, *each.groups) for each in people}
    student_days: set[tuple[int, float | None]] = set()
    cells: set[tuple[int, float | None]] = set()
    entries = 0
    for count, (_, student, answered_at) in enumerate(arrivals):
        if len(cells) >= _MOST_CELLS or entries >= _MOST_ENTRIES:
            return count
        day, theirs = answered_at and answered_at // DAY_S, groups.get(student, ())
        entries += len(theirs)
        if (student, day) not in student_days:
            student_days.add((student, day))
            cells.update((group, day) for group in theirs)
    return len(arrivals)


def _scored(context: Context, course: CourseRow, people: Sequence[StudentRow], stamps: Ints) -> Iterator[_Scored]:
    for first in range(0, len(people), STUDENTS_AT_ONCE):
        some = people[first : first + STUDENTS_AT_ONCE]
        news = histories.of_students(context.connection, course, {each.name: 0 for each in some})
        assert news
        log = news.log
        if not (held := np.isin(log["stamp"], stamps)).any():
            continue
        # The running counts, less what these histories add to them. The last place takes the rest of the course.
        asked, size = np.unique(log["question"][held]), context.course.next_question + 1
        elsewhere = np.zeros((2, size))
        elsewhere[:, asked] = context.question_counts(asked).T
        own = np.array([sums(log["question"], each, size) for each in (log["correct"], None)])
        elsewhere = np.maximum(elsewhere - own, 0)
        elsewhere[:, -1] = np.maximum([course.correct_responses, course.responses] - (elsewhere + own).sum(axis=1), 0)
        catalogue = dataclasses.replace(context.catalogue, groups=Tags.of([each.groups for each in some]))
        evaluator, new = Evaluator(log, catalogue, held, Counts(*elsewhere)), log[held]
        day = (np.where(np.isnan(new["time"]), time.time(), new["time"]) // DAY_S).astype(np.int64)
        yield _Scored(new["stamp"], first + new["student"], day, evaluator.correct, evaluator.predict(context.model))


def _tally(
    connection: Connection, course: CourseRow, version: int, served: bool, scored: _Scored, groups: Tags
) -> None:
    rows, group = groups.pairs(scored.student)
    keys, cell = np.unique(np.column_stack([scored.day[rows], group]), axis=0, return_inverse=True)
    cells = [Cell(version, served, day, number) for day, number in keys.tolist()]
    stored = quality.find(connection, course.id, version, keys.tolist())
    added = zip(cells, tallies(cell, scored.correct[rows], scored.probability[rows]), strict=True)
    quality.put(
        connection,
        course.id,
        {each: packed(new + (unpacked(stored[each]) if each in stored else 0)) for each, new in added},
    )
