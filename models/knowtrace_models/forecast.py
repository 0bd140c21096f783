"""From a model's logits and the running counts to a probability and its basis. Serving and evaluation share it.

Where no model covers a pair, the estimate comes from counts alone. Each rate is shrunk toward the course's, and

    logit(probability) = logit(student's rate) + logit(question's rate) - logit(course's rate)

A question that the model saw seldom or never has its logit moved by as much as its shrunk rate has moved since.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Mask, logit, look_up, sigmoid
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log, make_asks
from knowtrace_models.protocol import blank_states
from knowtrace_models.trained import TrainedModel

# A prior is worth this many responses. A spread of one logit among students, or questions, works out at about five.
_PRIOR_RESPONSES = 5.0
_WELL_KNOWN = 20
_EDGE = 1e-6


class Basis(IntEnum):
    GLOBAL_BIAS = 0
    STUDENT_BIAS = 1
    QUESTION_BIAS = 2
    STUDENT_QUESTION_BIAS = 3
    MODEL = 4


# A row for whether the student has responses. The columns: nothing of the question, its counts, a model that covers it.
_BASES = np.array(
    [
        [Basis.GLOBAL_BIAS, Basis.QUESTION_BIAS, Basis.QUESTION_BIAS],
        [Basis.STUDENT_BIAS, Basis.STUDENT_QUESTION_BIAS, Basis.MODEL],
    ]
)


class Counts(NamedTuple):
    """For each ask: how many responses its student, its question or the course has, and how many are correct."""

    right: Floats
    total: Floats

    def rate(self, prior: Floats | float, weight: Floats | float) -> Floats:
        return (self.right + weight * prior) / (self.total + weight)


class Forecast(NamedTuple):
    probability: Floats
    basis: NDArray[Any]


def needs_counts(model: TrainedModel | None, questions: NDArray[Any]) -> Mask:
    """The asks whose forecast depends on their question's counts. For the others, any counts will do."""
    return look_up(model.seen.total, questions, 0) < _WELL_KNOWN if model else np.ones(len(questions), np.bool_)


def forecast(
    model: TrainedModel | None,
    catalogue: Catalogue,
    asks: Log,
    logits: Floats,
    student: Counts,
    question: Counts,
    course: Counts,
    group_prior: Floats,
    for_newcomer: Callable[[NDArray[Any]], Floats] | None = None,
) -> Forecast:
    """Finish the predictions for `asks`, given the model's `logits` for them (zeros without a model).

    What a student's groups say of them fades as their own responses come, as a normal prior's mean does.
    `for_newcomer` stands for `newcomers_chance`, where the caller remembers its answers.
    """
    questions = asks["question"]
    covered = np.zeros(len(asks), np.bool_)
    if model:
        trained = Counts(look_up(model.seen.right, questions, 0), look_up(model.seen.total, questions, 0))
        covered = trained.total > 0
        if not covered.all():
            covered |= model.seen.can_place(questions, catalogue)
        changed = (question.total != trained.total) | (question.right != trained.right)
        if len(rows := np.flatnonzero(covered & changed & (trained.total < _WELL_KNOWN))):
            expected = (for_newcomer or partial(newcomers_chance, model, catalogue))(questions[rows])
            now, then = (
                Counts(c.right[rows], c.total[rows]).rate(expected, _PRIOR_RESPONSES) for c in (question, trained)
            )
            logits = logits.copy()
            logits[rows] += logit(now) - logit(then)
    if not covered.all():
        overall = course.rate(0.5, 2.0)
        estimates = logit(student.rate(overall, _PRIOR_RESPONSES)) + logit(question.rate(overall, _PRIOR_RESPONSES))
        logits = np.where(covered, logits, estimates - logit(overall))
    logits = logits + group_prior * (_PRIOR_RESPONSES / (_PRIOR_RESPONSES + student.total))
    basis = _BASES[(student.total > 0).astype(np.int8), np.where(covered, 2, question.total > 0)]
    return Forecast(_bounded(logits).round(12), basis)


def _bounded(logits: Floats) -> Floats:
    return np.minimum(np.maximum(sigmoid(logits), _EDGE), 1 - _EDGE)


def newcomers_chance(model: TrainedModel, catalogue: Catalogue, questions: NDArray[Any]) -> Floats:
    blank = blank_states(model.predictor, np.zeros(1, np.int64))
    return _bounded(model.predictor.run(blank, make_asks(0, questions), catalogue))
