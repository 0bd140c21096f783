"""`biased_mf`: matrix factorisation with biases and L2 regularisation.

    score = bias(question) + bias(student) + factors(student) . factors(question)

It is fitted to the outcomes by alternating least squares, and a logistic curve turns a score into a probability. With
the question side fixed, a student's bias and factors are a ridge regression; their state is that regression, updated
recursively. Every attempt counts, repeats included.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from knowtrace_models.arrays import Floats, Ints, kernel, sums
from knowtrace_models.calibration import fit_logistic_link
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log
from knowtrace_models.pooling import Pool, Pooled, learned_variance
from knowtrace_models.protocol import Fitting, Kind, Learner, Params, Recipe, States
from knowtrace_models.ridge import GroupedRidge

_ROUNDS = 12
_BIAS_SPREAD = 0.18


class BiasedMfParams(Params):
    k: int | None = Field(default=None, ge=1, le=128)
    """The number of factors."""
    l2: float | None = Field(default=None, ge=0.01, le=1e6)
    """The penalty on the factors' squared length. The biases' penalties are learned."""


@dataclass(frozen=True)
class BiasedMf:
    question_bias: Pooled
    question_factors: Floats
    penalties: Floats
    """Of the student's bias, then of each factor."""
    link_slope: float
    link_intercept: float

    def state_size(self, capacity: Ints) -> Ints:
        width = len(self.penalties)
        return np.full_like(capacity, width + width * width)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        bias = self.question_bias.of(steps["question"], catalogue)
        scores = _run(states.values, states.start, steps, bias, self.question_factors, self.penalties)
        return self.link_slope * scores + self.link_intercept


@kernel
def _run(values: Floats, start: Ints, steps: Log, bias: Floats, factors: Floats, penalties: Floats) -> Floats:
    """A state is the student's weights, then how far their covariance has shrunk from the prior's."""
    width = len(penalties)
    scores, features, gain = np.zeros(len(steps)), np.ones(width), np.empty(width)
    for row, step in enumerate(steps):
        weights = start[step.student]
        scores[row] = bias[row] + values[weights]
        for i in range(1, width):
            features[i] = factors[step.question, i - 1] if 0 <= step.question < len(factors) else 0.0
            scores[row] += values[weights + i] * features[i]
        if step.correct == ASKED:
            continue
        shrinkage = values[weights + width : weights + width + width * width].reshape(width, width)
        spread = 1.0
        for i in range(width):
            total = features[i] / penalties[i]
            for j in range(width):
                total -= shrinkage[i, j] * features[j]
            gain[i] = total
            spread += total * features[i]
        # Unclipped, a score above 1 would make a right answer count against the student.
        surprise = step.correct - min(max(scores[row], 0.01), 0.99)
        for i in range(width):
            share = gain[i] / spread
            values[weights + i] += share * surprise
            for j in range(width):
                shrinkage[i, j] += share * gain[j]
    return scores


def fit(fitting: Fitting, params: BiasedMfParams) -> BiasedMf:
    assert params.k is not None
    assert params.l2 is not None
    student, correct = fitting.log["student"].copy(), fitting.log["correct"].astype(np.float64)
    questions, question = np.unique(fitting.log["question"].astype(np.int64), return_inverse=True)
    by_student, by_question = GroupedRidge(student, question), GroupedRidge(question, student)
    attempts, students_attempts = sums(question, None, len(questions)), sums(student, None, student[-1] + 1)
    bias = Pool(questions, fitting.catalogue, centre=(correct.sum() + 1) / (len(correct) + 2), spread=_BIAS_SPREAD)
    noise, student_variance = 0.2, _BIAS_SPREAD**2
    penalties = np.full(params.k + 1, params.l2)

    # A student's weights are their bias and then their factors; a question's features are 1 and then its factors.
    weights = fitting.random.normal(0, 0.1, (len(students_attempts), params.k + 1))
    weights[:, 0] = 0
    features = np.ones((len(questions), params.k + 1))
    residual = correct - bias.value[question]
    for done in range(_ROUNDS):
        fitting.progress(done / _ROUNDS)
        last = done == _ROUNDS - 1
        bias.step(sums(question, residual, len(questions)) / noise, attempts / noise)
        unexplained = correct - bias.value[question]
        features[:, 1:], _, question_leverage = by_question.solve(
            unexplained - weights[student, 0], weights[:, 1:], penalties[1:], with_leverage=last
        )
        penalties[0] = noise / student_variance
        weights, residual, student_leverage = by_student.solve(unexplained, features, penalties, with_leverage=last)
        determined = students_attempts / (students_attempts + penalties[0])
        student_variance = learned_variance(weights[:, 0], determined, _BIAS_SPREAD**2)
        # Only the priors tell a shift of all students from one of all questions, and slowly.
        shift = weights[:, 0].mean()
        weights[:, 0] -= shift
        residual += shift
        # The noise is what the biases leave: with many factors, the residual itself would shrink to nothing.
        left = unexplained - weights[student, 0]
        freedom = len(correct) - determined.sum() - attempts @ bias.variance / noise
        noise = float((left @ left + 1) / (max(freedom, 0) + 5))

    # The link is fitted to each score as it would be without its own response, or it would be overconfident.
    kept = (1 - student_leverage) * (1 - question_leverage) * (1 - bias.variance[question] / noise)
    slope, intercept = fit_logistic_link(correct - (residual - shift) / kept, correct)
    factors = np.zeros((questions.max() + 1, params.k))
    factors[questions] = features[:, 1:]
    return BiasedMf(bias.result(), factors, penalties, slope, intercept)


def _candidates(params: BiasedMfParams, log: Log, kinds: Sequence[Kind]) -> list[Recipe]:
    """Penalties around the largest singular value that pure noise would have in a matrix this full."""
    students, questions = len(np.unique(log["student"])), len(np.unique(log["question"]))
    noise_edge = 0.42 * (np.sqrt(len(log) / students) + np.sqrt(len(log) / questions))
    penalties = [params.l2] if params.l2 else [round(float(noise_edge * share), 2) for share in (2.0, 1.2, 0.7)]
    sizes = [params.k] if params.k else [2, 12]
    return [Recipe(BIASED_MF, BiasedMfParams(k=k, l2=l2)) for k in sizes for l2 in penalties]


BIASED_MF = Kind(
    "biased_mf",
    "Matrix factorisation with biases and L2 regularisation.",
    BiasedMfParams,
    _candidates,
    Learner(fit, example=BiasedMf(Pooled.constant(0.5), np.zeros((2, 2)), np.ones(3), 4.0, -2.0)),
)
