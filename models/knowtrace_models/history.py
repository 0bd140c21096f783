"""A state that is simply the student's responses, for models that work from the whole of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knowtrace_models.arrays import Floats, Ints, Mask, kernel
from knowtrace_models.log import ASKED, RESPONSE, Log
from knowtrace_models.protocol import States

_WORDS = RESPONSE.itemsize // 8


def history_size(capacity: Ints) -> Ints:
    """The number of responses, and then their rows."""
    return 1 + _WORDS * capacity


def run_on_history(states: States, steps: Log, answer: Callable[[Log], Floats]) -> Floats:
    """Do a predictor's `run`. `answer` gets the students' whole logs with the asks in place, and scores the asks."""
    order = np.argsort(steps["student"], kind="stable")
    ordered = steps.take(order)
    asked = ordered["correct"] == ASKED
    words = _extend(states.values.view(np.int64), states.start, ordered.view(np.int64).reshape(-1, _WORDS), asked)
    scores = np.zeros(len(steps))
    if asked.any():
        scores[order[asked]] = answer(words.reshape(-1).view(RESPONSE))
    return scores


def at_asks(log: Log, scores: Floats) -> Floats:
    return scores.compress(log["correct"] == ASKED)


@kernel
def _extend(values: Ints, start: Ints, steps: Ints, asked: Mask) -> Ints:
    """Each student's stored rows and then their steps, of which the responses get stored. Word 0 is the student."""
    total = len(steps)
    for row in range(len(steps)):
        if row == 0 or steps[row, 0] != steps[row - 1, 0]:
            total += values[start[steps[row, 0]]]
    log, filled = np.empty((total, _WORDS), np.int64), 0
    for row in range(len(steps)):
        student = steps[row, 0]
        state = start[student]
        if row == 0 or student != steps[row - 1, 0]:
            for stored in range(values[state]):
                log[filled, 0] = student
                for word in range(1, _WORDS):
                    log[filled, word] = values[state + 1 + _WORDS * stored + word]
                filled += 1
        for word in range(_WORDS):
            log[filled, word] = steps[row, word]
            if not asked[row]:
                values[state + 1 + _WORDS * values[state] + word] = steps[row, word]
        values[state] += not asked[row]
        filled += 1
    return log


@kernel
def cell_changes(log: Log) -> tuple[Floats, Floats]:
    """A matrix has one cell per student and question: the mean of the attempts. This is that mean before each
    response (NaN at the first attempt) and after it."""
    before, after = np.full(len(log), np.nan), np.full(len(log), np.nan)
    size = max(0, log["question"].max() + 1)
    owner, right, total = np.zeros(size, np.int64), np.empty(size), np.empty(size)
    for row, step in enumerate(log):
        if step.correct == ASKED or step.question < 0:
            continue
        if owner[step.question] == step.student + 1:
            before[row] = right[step.question] / total[step.question]
        else:
            owner[step.question], right[step.question], total[step.question] = step.student + 1, 0.0, 0.0
        right[step.question] += step.correct
        total[step.question] += 1
        after[row] = right[step.question] / total[step.question]
    return before, after


def response_matrix(log: Log) -> Any:
    """Those cells as a sparse matrix, with a row per student and a column per question number. Its zeros are stored."""
    from scipy import sparse

    width = int(log["question"].max()) + 1
    cells, cell = np.unique(log["student"] * width + log["question"], return_inverse=True)
    means = np.bincount(cell, log["correct"]) / np.bincount(cell)
    return sparse.csr_array((means, np.divmod(cells, width)), (log["student"][-1] + 1, width))
