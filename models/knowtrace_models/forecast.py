"""From a model's logits and the running counts to a probability and its basis. Serving and evaluation share it.

Where no model covers a pair, the estimate comes from counts alone. Each rate is shrunk toward the course's, and

    logit(probability) = logit(student's rate) + logit(question's rate) - logit(course's rate)
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, Mask, logit, look_up, sigmoid
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log, make_asks, student_bounds
from knowtrace_models.protocol import Predictor, blank_states
from knowtrace_models.trained import TrainedModel

# A prior is worth this many responses. A spread of one logit among students, or questions, works out at about five.
_PRIOR_RESPONSES = 5.0
_EDGE = 1e-6
_FLOATS_AT_ONCE = 1 << 23


class Basis(IntEnum):
    GLOBAL_BIAS = 0
    STUDENT_BIAS = 1
    QUESTION_BIAS = 2
    STUDENT_QUESTION_BIAS = 3
    MODEL = 4


class Counts(NamedTuple):
    """For each ask: how many responses its student, its question or the course has, and how many are correct."""

    right: Floats
    total: Floats

    def rate(self, prior: Floats | float, weight: Floats | float) -> Floats:
        return (self.right + weight * prior) / (self.total + weight)


class Forecast(NamedTuple):
    probability: Floats
    basis: NDArray[Any]


def needs_counts(model: TrainedModel | None, questions: NDArray[Any], student: Counts) -> Mask:
    """The asks whose forecast depends on their question's counts. For the others, any counts will do."""
    return (student.total == 0) | ~model.seen.knows(questions) if model else np.ones(len(questions), np.bool_)


def forecast(
    model: TrainedModel | None,
    catalogue: Catalogue,
    asks: Log,
    logits: Floats,
    student: Counts,
    question: Counts,
    course: Counts,
) -> Forecast:
    """Finish the predictions for `asks`, given the model's `logits` for them (zeros without a model)."""
    questions = asks["question"]
    basis = np.full(len(asks), Basis.MODEL, np.int8)
    open_asks = needs_counts(model, questions, student)
    if open_asks.any():
        overall = course.rate(0.5, 2.0)
        estimates = logit(student.rate(overall, _PRIOR_RESPONSES)) + logit(question.rate(overall, _PRIOR_RESPONSES))
        logits, modelled = np.where(open_asks, estimates - logit(overall), logits), logits
        covered = np.zeros(len(asks), np.bool_)
        if model:
            covered = model.seen.knows(questions) | model.seen.can_place(questions, catalogue)
            rows = np.flatnonzero(open_asks & covered)
            news = Counts(question.right[rows], question.total[rows])
            logits[rows] = modelled[rows] + _shift_since_training(model, catalogue, questions[rows], news)
        has_student, has_question = student.total > 0, covered | (question.total > 0)
        basis[:] = has_student * Basis.STUDENT_BIAS + has_question * Basis.QUESTION_BIAS
        basis[has_student & covered] = Basis.MODEL
    return Forecast(np.minimum(np.maximum(sigmoid(logits), _EDGE), 1 - _EDGE), basis)


def _shift_since_training(model: TrainedModel, catalogue: Catalogue, questions: NDArray[Any], now: Counts) -> Floats:
    """How far the responses that came after training move each question from what the model expects of a newcomer."""
    blank = blank_states(model.predictor, np.zeros(1, np.int64))
    expected = np.clip(sigmoid(model.predictor.run(blank, make_asks(0, questions), catalogue)), _EDGE, 1 - _EDGE)
    trained_on = look_up(model.seen.total, questions, 0)
    total = np.maximum(now.total - trained_on, 0)
    since = Counts(np.clip(now.right - look_up(model.seen.right, questions, 0), 0, total), total)
    return logit(since.rate(expected, _PRIOR_RESPONSES + trained_on)) - logit(expected)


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
