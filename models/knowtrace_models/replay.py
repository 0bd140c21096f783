"""Running a predictor over whole histories, with asks placed among the responses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, Ints, Mask
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log, make_asks, renumbered, student_bounds
from knowtrace_models.pace import SITTING_S
from knowtrace_models.protocol import Predictor, Stateful, States, blank_states

_FLOATS_AT_ONCE = 1 << 21
_FLOATS_PER_STEP = 64  # of working memory


def hold_out(log: Log, random: np.random.Generator, share: float = 0.15) -> Mask:
    """Hold out `share` of the students whole, and the latest `share` of every other student's responses.

    Some response is always left to train on.
    """
    lengths = np.diff(student_bounds(log))
    # Rounding at random lets students with few responses give their share too.
    latest = np.floor(share * lengths + random.random(len(lengths)))
    whole = random.permutation(len(lengths))[: round(share * len(lengths))]
    latest[whole] = lengths[whole]
    held: Mask = np.arange(len(log)) >= np.repeat(np.cumsum(lengths) - latest, lengths)
    held[:1] &= not held.all()
    return held


def thinned(log: Log, rows: Mask, most: int, random: np.random.Generator) -> Mask:
    """About `most` of the rows, or all if there are no more: those of students who are drawn at random."""
    counts = np.bincount(log["student"][rows], minlength=log["student"].max() + 1)
    order = random.permutation(len(counts))
    drawn = np.zeros(len(counts), np.bool_)
    drawn[order] = np.cumsum(counts[order]) - counts[order] < most
    kept: Mask = rows & drawn[log["student"]]
    return kept


def to_stop_on(log: Log, random: np.random.Generator) -> Mask:
    """The responses that an iterative fit keeps back, to see when it has stopped gaining. Where there are enough
    students, they are whole histories, which is cheaper to score."""
    if len(student_bounds(log)) < 200:
        return hold_out(log, random, share=0.06)
    whole = thinned(log, np.ones(len(log), np.bool_), min(len(log) // 12, 50_000), random)
    return whole if whole.mean() < 0.25 else hold_out(log, random, share=0.06)


class Rehearsal(NamedTuple):
    """Histories, and an ask just before some of their responses."""

    log: Log
    asks: Log
    before: Ints

    @classmethod
    def of(cls, log: Log, asked: Mask) -> Rehearsal:
        needed = np.isin(log["student"], log["student"][asked])
        log, before = log[needed], np.flatnonzero(asked[needed])
        # In a sitting, a question is asked when the last is answered: thinking time would give the outcome away.
        times, previous = log["time"].copy(), log["time"][:-1]
        same_sitting = (log["student"][1:] == log["student"][:-1]) & (times[1:] - previous < SITTING_S)
        times[1:][same_sitting] = previous[same_sitting]
        return cls(log, make_asks(log["student"][before], log["question"][before], times[before]), before)

    @property
    def correct(self) -> Floats:
        return self.log["correct"][self.before].astype(np.float64)


def batches(owner: Stateful, log: Log) -> Iterator[tuple[slice, States, Log]]:
    """Some students at a time, to bound the memory: their rows, blank states, and those rows with their own numbers."""
    bounds = student_bounds(log)
    lengths = np.diff(bounds)
    batch = np.cumsum(owner.state_size(lengths) + _FLOATS_PER_STEP * lengths) // _FLOATS_AT_ONCE
    for students in np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(batch)) + 1):
        if len(students):
            rows = slice(bounds[students[0]], bounds[students[-1] + 1])
            yield rows, blank_states(owner, lengths[students]), renumbered(log[rows])


def interleaved(log: Log, asks: Log, before: Ints) -> tuple[Log, Ints]:
    """The log with the asks in their places, and the order in which they then come."""
    order = np.lexsort((asks["student"], before))
    return np.insert(log, before[order], asks.take(order)), order


def replay(predictor: Predictor, catalogue: Catalogue, log: Log, asks: Log, before: Ints) -> Floats:
    """The logit of each ask, had it come just before row `before` of the log, starting from blank states.

    An ask sees its own student's rows up to there, and nothing of the row itself.
    """
    steps, order = interleaved(log, asks, before)
    logits = np.empty(len(steps))
    for rows, states, some in batches(predictor, steps):
        logits[rows] = predictor.run(states, some, catalogue)
    answers = np.empty(len(asks))
    answers[order] = logits[steps["correct"] == ASKED]
    return answers
