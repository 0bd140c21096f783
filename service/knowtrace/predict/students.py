"""Students' states. A state is derived from the student's responses under one version, and is only ever a cache."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from knowtrace import metrics
from knowtrace.predict.cache import Cache
from knowtrace.predict.context import ColdError, Context
from knowtrace_models.arrays import Floats, Ints, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log
from knowtrace_models.protocol import Predictor, States, blank_states, states_in_place

STUDENTS_AT_ONCE = 250
_BYTES_PER_ENTRY = 650
_LEAST_CAPACITY = 16
_LOOK_UPS = [metrics.STATES.labels(result) for result in ("hit", "miss")]


class Student(NamedTuple):
    state: Floats | None
    """None for a blank one. It never changes, so threads can share it."""
    address: int
    """Of the state in memory, or 0."""
    right: int
    total: int
    latest: float
    """The time of their latest response that has one."""
    stamp: int
    """The course's stamp and epoch, as of which all this holds."""
    epoch: int
    group_prior: float = 0.0


_BLANK = Student(None, 0, 0, 0, -np.inf, 0, 0)


def _capacity(responses: Ints) -> Ints:
    """Room doubles as it runs out, so that a state which grows with its history is seldom rebuilt."""
    bits: Ints = np.frexp(np.maximum(responses, _LEAST_CAPACITY) - 1)[1].astype(np.int64)
    return 1 << bits


def join_states(predictor: Predictor, students: Sequence[Student], responses: Ints) -> States:
    """A copy of the students' states, where each has room for so many `responses`."""
    states = blank_states(predictor, _capacity(responses))
    for start, student in zip(states.start.tolist(), students, strict=True):
        if student.state is not None:
            states.values[start : start + len(student.state)] = student.state
    return states


class Roll:
    """Some students as columns."""

    def __init__(self, students: list[Student]) -> None:
        self._states, addresses, right, total, latest, _, _, priors = zip(*students, strict=True)
        self._addresses, self.right, self.total = np.array([addresses, right, total], np.int64)
        self.latest, self.group_prior = np.array([latest, priors], np.float64)

    def ask(self, predictor: Predictor, asks: Log, catalogue: Catalogue) -> Floats:
        capacity, addresses = _capacity(self.total), self._addresses
        sizes = predictor.state_size(capacity)
        if not addresses.all():
            blank = np.zeros(sizes[addresses.argmin()])
            addresses = np.where(addresses, addresses, blank.ctypes.data)
        return predictor.run(states_in_place(addresses, sizes, capacity), asks, catalogue)


class Students:
    def __init__(self, most_bytes: int) -> None:
        self._cache: Cache[Student] = Cache(most_bytes)

    def forget(self, courses: set[int]) -> None:
        self._cache.drop(lambda key: key[0] in courses)

    def current(self, context: Context, student_ids: Sequence[str]) -> list[Student]:
        """Each student with every response up to the course's stamp. The ids are distinct."""
        course, version = context.course, context.version
        cached = self._cache.get_many(zip(repeat(course.id), repeat(version), student_ids))
        stamp, epoch = course.stamp, course.epoch
        students = [s if s and s.epoch == epoch and s.stamp <= stamp else _BLANK for s in cached]
        behind = [place for place, student in enumerate(students) if student.stamp < stamp]
        cold = {student_ids[place] for place in behind if students[place] is _BLANK}
        if context.pace and len(cold) > context.pace.cold_students:
            raise ColdError(cold)
        for counter, count in zip(_LOOK_UPS, (len(students) - len(cold), len(cold)), strict=True):
            if count:
                counter.inc(count)
        for start in range(0, len(behind), STUDENTS_AT_ONCE):
            places = behind[start : start + STUDENTS_AT_ONCE]
            names = [student_ids[place] for place in places]
            caught_up = _catch_up(context, names, [students[place] for place in places])
            if priors := context.group_priors(names):
                caught_up = [s._replace(group_prior=prior) for s, prior in zip(caught_up, priors, strict=True)]
            for place, student in zip(places, caught_up, strict=True):
                students[place] = student
                size = (
                    _BYTES_PER_ENTRY + len(student_ids[place]) + (0 if student.state is None else student.state.nbytes)
                )
                self._cache.put((course.id, version, student_ids[place]), student, size)
        return students


def _catch_up(context: Context, student_ids: list[str], students: list[Student]) -> list[Student]:
    """Advance each state by the responses that it lacks, or rebuild it where they do not simply follow on."""
    news, afresh = context.histories({name: s.stamp for name, s in zip(student_ids, students, strict=True)})
    students = [_BLANK if place in afresh else student for place, student in enumerate(students)]
    if not len(news):
        return [student._replace(stamp=context.course.stamp, epoch=context.course.epoch) for student in students]

    totals, latest = np.array([s.total for s in students]), np.array([s.latest for s in students])
    who = news["student"]
    rebuild = sums(who, news["time"] < latest[who], len(students)) > 0
    if context.model:
        size, added = context.model.predictor.state_size, np.bincount(who, minlength=len(students))
        rebuild |= (totals > 0) & (size(_capacity(totals + added)) != size(_capacity(totals)))
    if rebuild.any():
        return _catch_up(
            context, student_ids, [_BLANK if again else s for s, again in zip(students, rebuild, strict=True)]
        )
    return _advance(context, students, news)


def _advance(context: Context, students: list[Student], news: Log) -> list[Student]:
    count, who = len(students), news["student"]
    totals = np.array([student.total for student in students]) + np.bincount(who, minlength=count)
    right = np.array([student.right for student in students]) + sums(who, news["correct"], count).astype(np.int64)
    latest = np.array([student.latest for student in students])
    np.fmax.at(latest, who, news["time"])
    states: list[Floats | None] = [None] * count
    if context.model:
        joined = join_states(context.model.predictor, students, totals)
        context.model.predictor.run(joined, news, context.catalogue)
        bounds = [*joined.start.tolist(), len(joined.values)]
        states = [joined.values[bounds[i] : bounds[i + 1]].copy() if totals[i] else None for i in range(count)]
    addresses = [0 if state is None else state.ctypes.data for state in states]
    columns = zip(states, addresses, right.tolist(), totals.tolist(), latest.tolist(), strict=True)
    return [Student(*values, context.course.stamp, context.course.epoch) for values in columns]
