"""Running a predictor over whole histories, with asks placed among the responses."""

from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, Ints, Mask
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log, make_asks, student_bounds
from knowtrace_models.protocol import Predictor, blank_states

_FLOATS_AT_ONCE = 1 << 21
_SITTING_S = 1800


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


class Rehearsal(NamedTuple):
    """Histories, and an ask just before some of their responses."""

    log: Log
    asks: Log
    before: Ints

    @classmethod
    def of(cls, log: Log, asked: Mask) -> "Rehearsal":
        needed = np.isin(log["student"], log["student"][asked])
        log, before = log[needed], np.flatnonzero(asked[needed])
        # In a sitting, a question is asked when the last is answered: thinking time would give the outcome away.
        times, previous = log["time"].copy(), log["time"][:-1]
        same_sitting = (log["student"][1:] == log["student"][:-1]) & (times[1:] - previous < _SITTING_S)
        times[1:][same_sitting] = previous[same_sitting]
        return cls(log, make_asks(log["student"][before], log["question"][before], times[before]), before)

    @property
    def correct(self) -> Floats:
        return self.log["correct"][self.before].astype(np.float64)


def replay(predictor: Predictor, catalogue: Catalogue, log: Log, asks: Log, before: Ints) -> Floats:
    """The logit of each ask, had it come just before row `before` of the log, starting from blank states.

    An ask sees its own student's rows up to there, and nothing of the row itself.
    """
    order = np.lexsort((asks["student"], before))
    steps = np.insert(log, before[order], asks.take(order))
    bounds = student_bounds(steps)
    lengths = np.diff(bounds)
    logits = np.empty(len(steps))
    batches = np.cumsum(predictor.state_size(lengths) + lengths) // _FLOATS_AT_ONCE
    for students in np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(batches)) + 1):
        if len(students):
            rows = slice(bounds[students[0]], bounds[students[-1] + 1])
            steps["student"][rows] = np.repeat(np.arange(len(students)), lengths[students])
            logits[rows] = predictor.run(blank_states(predictor, lengths[students]), steps[rows], catalogue)
    answers = np.empty(len(asks))
    answers[order] = logits[steps["correct"] == ASKED]
    return answers
