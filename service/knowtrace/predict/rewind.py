"""Predictions for a time before the student's latest response. They replay the history, and cache nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knowtrace.predict.context import Context
from knowtrace.predict.students import STUDENTS_AT_ONCE
from knowtrace.store.histories import News
from knowtrace_models.arrays import Floats, Ints
from knowtrace_models.log import Log, places_in_time
from knowtrace_models.replay import replay


class Rewound(NamedTuple):
    logits: Floats
    later: Floats
    """For each ask, the student's correct responses and all their responses after its time."""
    later_on_question: Floats


def rewind(context: Context, student_ids: Sequence[str], asks: Log) -> Rewound:
    """`asks["student"]` indexes `student_ids`."""
    result = Rewound(np.zeros(len(asks)), np.zeros((len(asks), 2)), np.zeros((len(asks), 2)))
    students, student = np.unique(asks["student"], return_inverse=True)
    for first in range(0, len(students), STUDENTS_AT_ONCE):
        some = students[first : first + STUDENTS_AT_ONCE]
        news = context.histories({student_ids[place]: 0 for place in some})
        rows = np.flatnonzero((student >= first) & (student < first + len(some)))
        theirs = asks.take(rows)
        theirs["student"] = student[rows] - first
        for log, times, which in _in_order_of_counting(news, theirs):
            asked, places = theirs[which], rows[which]
            before = _position(log["student"], times, asked["student"], asked["time"])
            if context.model:
                result.logits[places] = replay(context.model.predictor, context.catalogue, log, asked, before)
            result.later[places] = _counts_from(log, log["student"], asked["student"], before)
            result.later_on_question[places] = _counts_from(log, _pair(log), _pair(asked), before)
    return result


def _in_order_of_counting(news: News, asks: Log) -> Iterator[tuple[Log, Floats, Ints]]:
    """Histories in which each ask's responses come before all others, the rows' times, and the asks that they serve.

    Nearly always that is the log as it is. But a response that was posted without a time can be followed by backdated
    ones, which count sooner than it does. Such a student gets a history for each set of responses that some ask skips.
    """
    log, times = news.log, news.counted_from()
    falls = (times[1:] < times[:-1]) & (log["student"][1:] == log["student"][:-1])
    irregular = np.unique(log["student"][1:][falls])
    regular = ~np.isin(log["student"], irregular)
    if len(which := np.flatnonzero(~np.isin(asks["student"], irregular))):
        yield log[regular], times[regular], which
    for student in irregular:
        own, own_asks = log["student"] == student, np.flatnonzero(asks["student"] == student)
        history, places, known_from = log[own], places_in_time(log[own]), news.known_from[own]
        known = np.sort(known_from).searchsorted(asks["time"][own_asks], "right")
        for count in np.unique(known):
            which = own_asks[known == count]
            is_skipped = known_from > asks["time"][which[0]]
            order = np.argsort(is_skipped, kind="stable")
            yield history[order], np.where(is_skipped, np.inf, places)[order], which


def _pair(rows: Log) -> Ints:
    pairs: Ints = (rows["student"] << 32) + rows["question"]
    return pairs


def _position(groups: Ints, values: ArrayLike, asked_groups: Ints, asked_values: ArrayLike) -> Ints:
    """`searchsorted` to the right, on two keys: NumPy orders complex numbers by one part and then the other."""

    def joined(first: Ints, second: ArrayLike) -> NDArray[np.complex128]:
        return np.column_stack([first, second]).astype(np.float64).view(np.complex128).ravel()

    return np.searchsorted(joined(groups, values), joined(asked_groups, asked_values), side="right")


def _counts_from(log: Log, groups: Ints, asked_groups: Ints, first_row: Ints) -> Floats:
    """For each ask, the correct responses and all responses of its group from a row of the log onward."""
    order = np.argsort(groups, kind="stable")
    start = _position(groups[order], order, asked_groups, first_row - 1)
    stop = np.searchsorted(groups[order], asked_groups, side="right")
    right = np.concatenate([[0], np.cumsum(log["correct"][order])])
    return np.column_stack([right[stop] - right[start], stop - start]).astype(np.float64)
