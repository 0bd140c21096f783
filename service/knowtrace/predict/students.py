"""Students' states. A state is derived from the student's responses under one version, and is only ever a cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace import metrics
from knowtrace.predict.cache import Cache
from knowtrace.predict.context import ColdError, Context
from knowtrace_models.arrays import Floats, Ints, Mask, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log, renumbered
from knowtrace_models.protocol import Predictor, blank_states, states_in_place

STUDENTS_AT_ONCE = 250
_BYTES_PER_ENTRY = 650
_LEAST_CAPACITY = 16
_LOOK_UPS = [metrics.STATES.labels(result) for result in ("hit", "miss")]
_FACTS = np.dtype(
    [
        ("address", np.int64),  # of the state in memory, or 0
        ("right", np.int64),
        ("total", np.int64),
        ("latest", np.float64),  # the time of their latest response that has one
        ("all_known_from", np.float64),  # for an earlier time, some that were posted without one do not count
        ("stamp", np.int64),  # the course's stamp and epoch, as of which all this holds
        ("epoch", np.int64),
        ("group_prior", np.float64),
    ]
)
_NO_FACTS = np.array([(0, 0, 0, -np.inf, -np.inf, 0, 0, 0)], _FACTS)
_BLANK = (None, _NO_FACTS.tobytes())


class Roll(NamedTuple):
    """Some students."""

    states: list[Floats | None]
    """None for a blank one. An array never changes, so threads can share it."""
    facts: NDArray[Any]

    def ask(self, predictor: Predictor, asks: Log, catalogue: Catalogue) -> Floats:
        capacity, addresses = _capacity(self.facts["total"]), self.facts["address"]
        sizes = predictor.state_size(capacity)
        if not addresses.all():
            blank = np.zeros(sizes[addresses.argmin()])
            addresses = np.where(addresses, addresses, blank.ctypes.data)
        return predictor.run(states_in_place(addresses, sizes, capacity), asks, catalogue)

    def forget(self, which: Mask | list[int]) -> None:
        for place in np.arange(len(self.states))[which].tolist():
            self.states[place] = None
        self.facts[which] = _NO_FACTS[0]


def _capacity(responses: Ints) -> Ints:
    """Room doubles as it runs out, so that a state which grows with its history is seldom rebuilt."""
    bits: Ints = np.frexp(np.maximum(responses, _LEAST_CAPACITY) - 1)[1].astype(np.int64)
    return 1 << bits


class Students:
    def __init__(self, most_bytes: int) -> None:
        self._cache: Cache[tuple[Floats | None, bytes]] = Cache(most_bytes)

    def forget(self, courses: set[int]) -> None:
        self._cache.drop(lambda key: int(key.partition(" ")[0]) in courses)

    def current(self, context: Context, student_ids: Sequence[str]) -> Roll:
        """Each student with every response up to the course's stamp. The ids are distinct."""
        course, keys = context.course, list(map(f"{context.course.id} {context.version} ".__add__, student_ids))
        states, rows = zip(*[entry or _BLANK for entry in self._cache.get_many(keys)], strict=True)
        roll = Roll(list(states), np.frombuffer(bytearray().join(rows), _FACTS))
        stamps = roll.facts["stamp"]
        if (outdated := (roll.facts["epoch"] != course.epoch) | (stamps > course.stamp)).any():
            roll.forget(outdated)
        if len(behind := np.flatnonzero(stamps < course.stamp)):
            behind = np.flatnonzero(stamps < context.last_changes(student_ids))
        cold = {student_ids[place] for place in behind[stamps[behind] == 0].tolist()}
        if context.pace and len(cold) > context.pace.cold_students:
            raise ColdError(cold)
        for counter, count in zip(_LOOK_UPS, (len(keys) - len(cold), len(cold)), strict=True):
            if count:
                counter.inc(count)

        for start in range(0, len(behind), STUDENTS_AT_ONCE):
            places = behind[start : start + STUDENTS_AT_ONCE].tolist()
            some = Roll([roll.states[place] for place in places], roll.facts.take(places))
            _catch_up(context, [student_ids[place] for place in places], some)
            roll.facts[places] = some.facts
            packed = some.facts.view(f"V{_FACTS.itemsize}").tolist()
            for place, state, facts in zip(places, some.states, packed, strict=True):
                roll.states[place] = state
                size = _BYTES_PER_ENTRY + len(student_ids[place]) + (0 if state is None else state.nbytes)
                self._cache.put(keys[place], (state, facts), size)
        return roll


def _catch_up(context: Context, student_ids: list[str], roll: Roll) -> None:
    """Advance each state by the responses that it lacks, or rebuild it where they do not simply follow on."""
    facts = roll.facts
    news, afresh, known_from = context.histories(dict(zip(student_ids, facts["stamp"].tolist(), strict=True)))
    if afresh:
        roll.forget(list(afresh))
    if len(news):
        who, totals = news["student"], facts["total"]
        rebuild = sums(who, news["time"] < facts["latest"][who], len(facts)) > 0
        if context.model:
            size, added = context.model.predictor.state_size, np.bincount(who, minlength=len(facts))
            rebuild |= (totals > 0) & (size(_capacity(totals + added)) != size(_capacity(totals)))
        if rebuild.any():
            roll.forget(rebuild)
            return _catch_up(context, student_ids, roll)
        _advance(context, roll, news)
        np.fmax.at(facts["all_known_from"], who, known_from)
    facts["stamp"], facts["epoch"] = context.course.stamp, context.course.epoch
    facts["group_prior"] = context.group_priors(student_ids) or 0.0
    return None


def _advance(context: Context, roll: Roll, news: Log) -> None:
    facts, who = roll.facts, news["student"]
    added = np.bincount(who, minlength=len(facts))
    facts["total"] += added
    facts["right"] += sums(who, news["correct"], len(facts)).astype(np.int64)
    np.fmax.at(facts["latest"], who, news["time"])
    if context.model:
        moved = np.flatnonzero(added)
        joined = blank_states(context.model.predictor, _capacity(facts["total"][moved]))
        parts = list(zip(moved.tolist(), np.split(joined.values, joined.start[1:]), strict=True))
        for place, part in parts:
            if (state := roll.states[place]) is not None:
                part[:] = state
        context.model.predictor.run(joined, renumbered(news), context.catalogue)
        for place, part in parts:
            state = roll.states[place] = part.copy()
            facts["address"][place] = state.ctypes.data
