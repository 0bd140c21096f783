"""The response log: one structured array with a row per response."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knowtrace_models.arrays import Floats, Ints, Mask, kernel

RESPONSE = np.dtype(
    [
        ("student", np.int64),
        ("stamp", np.int64),  # rises with the order of arrival
        ("time", np.float64),  # epoch seconds; this and the other floats are NaN where unknown
        ("question", np.int32),
        ("correct", np.int32),  # 1, 0 or ASKED
        ("score", np.float32),
        ("duration", np.float32),
        ("hints", np.float32),
        ("wrong_attempts", np.float32),
    ]
)
ASKED = -1
"""In place of an outcome, marks a row that asks for a prediction."""
UNKNOWN = -1
"""The number of a question that the course has never heard of."""

type Log = NDArray[Any]
"""An array of RESPONSE. Models get it grouped by student, with each student's rows in the order of answering."""

_BLANK = np.array([(0, 0, np.nan, UNKNOWN, ASKED, np.nan, np.nan, np.nan, np.nan)], RESPONSE)


def make_asks(student: ArrayLike, question: ArrayLike, time: ArrayLike = np.nan) -> Log:
    """Rows that ask for predictions. They hold only what is known before an attempt."""
    asks = _BLANK.repeat(np.size(question))
    asks["student"], asks["question"], asks["time"] = student, question, time
    return asks


def make_log(student: ArrayLike, question: ArrayLike, correct: ArrayLike, **details: ArrayLike) -> Log:
    """A log from columns in the order of arrival. Students and questions are numbered from 0.

    >>> make_log(student=[1, 0, 1], question=[4, 5, 6], correct=[1, 0, 1], time=[30, 20, 10])["question"].tolist()
    [5, 6, 4]
    """
    log = make_asks(student, question)
    log["correct"], log["stamp"] = correct, np.arange(1, len(log) + 1)
    for name, column in details.items():
        log[name] = column
    return in_order(log)


def in_order(log: Log) -> Log:
    """Group by student and sort by time. Equal times, and responses without one, keep the order of arrival."""
    arrived = log.take(np.lexsort((log["stamp"], log["student"])))
    times = places_in_time(arrived)
    late = (times[1:] < times[:-1]) & (arrived["student"][1:] == arrived["student"][:-1])
    return arrived.take(np.lexsort((times, arrived["student"]))) if late.any() else arrived


@kernel
def places_in_time(log: Log) -> Floats:
    """Each response's time or, where it has none, the latest time among the student's rows before it."""
    times = np.empty(len(log))
    latest = -np.inf
    for row in range(len(log)):
        if row and log[row].student != log[row - 1].student:
            latest = -np.inf
        if log[row].time > latest:
            latest = log[row].time
        times[row] = latest if np.isnan(log[row].time) else log[row].time
    return times


def student_bounds(log: Log) -> Ints:
    """Where each student's rows start, and then the length of the log."""
    changes = np.flatnonzero(log["student"][1:] != log["student"][:-1]) + 1
    return np.concatenate([[0], changes, [len(log)]]) if len(log) else np.zeros(1, np.int64)


def answered_questions(log: Log) -> tuple[Ints, Ints]:
    """The questions that the log holds, in order, and the place among them of each response's."""
    present = np.bincount(log["question"]) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[log["question"]]


def first_copies(log: Log) -> Mask:
    """A bootstrap sample holds some responses several times in a row. In a history, one would give the next away."""
    firsts: Mask = np.diff(log["stamp"], prepend=log["stamp"][:1] - 1) != 0
    return firsts


def renumbered(log: Log) -> Log:
    """A copy whose students are numbered from 0 without gaps."""
    lengths = np.diff(student_bounds(log))
    copy = log.take(np.arange(len(log)))  # NumPy copies records field by field, and takes them whole
    copy["student"] = np.repeat(np.arange(len(lengths)), lengths)
    return copy
