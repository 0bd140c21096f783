"""`svd`: fill each gap with its question's mean, and keep the k strongest directions of the centred matrix.

    score(student, question) = mean(question) + (the student's centred row . V) . V(question)

A filled gap is zero once it is centred, so the matrix stays sparse. A cell is the mean of a student's attempts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from knowtrace_models.arrays import Floats, Ints, kernel, sums
from knowtrace_models.calibration import example_link, fit_linked
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.history import at_asks, cell_changes, history_size, response_matrix, run_on_history
from knowtrace_models.log import ASKED, Log
from knowtrace_models.protocol import (
    FOR_COMPARISON,
    Cost,
    Fitting,
    Kind,
    Learner,
    Params,
    Predictor,
    Recipe,
    Shape,
    States,
    Tried,
)
from knowtrace_models.storage import storable


class SvdParams(Params):
    k: int | None = Field(default=None, ge=1, le=128)
    """The number of singular vectors that are kept."""


@storable("svd_projection")
@dataclass(frozen=True)
class Projection:
    means: Floats
    """NaN for a question without responses."""
    directions: Floats

    def state_size(self, capacity: Ints) -> Ints:
        return history_size(capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        def answer(log: Log) -> Floats:
            return at_asks(log, _project(log, *cell_changes(log), self.means, self.directions))

        return run_on_history(states, steps, answer)


@kernel
def _project(log: Log, before: Floats, after: Floats, means: Floats, directions: Floats) -> Floats:
    scores, position = np.full(len(log), np.nan), np.zeros(directions.shape[1])
    for row, step in enumerate(log):
        if row and step.student != log[row - 1].student:
            position[:] = 0
        if not 0 <= step.question < len(means) or np.isnan(means[step.question]):
            continue
        scores[row] = means[step.question]
        change = 0.0 if step.correct == ASKED else after[row] - (scores[row] if np.isnan(before[row]) else before[row])
        for i in range(len(position)):
            scores[row] += position[i] * directions[step.question, i]
            position[i] += change * directions[step.question, i]
    return scores


def fit_projection(fitting: Fitting, params: SvdParams) -> Projection:
    from scipy.sparse.linalg import svds

    assert params.k
    fitting.progress(0)
    matrix = response_matrix(fitting.log)
    width = matrix.shape[1]
    cells = sums(matrix.indices, None, width)
    means = np.divide(sums(matrix.indices, matrix.data, width), cells, out=np.full(width, np.nan), where=cells > 0)
    matrix.data -= means[matrix.indices]
    if np.abs(matrix.data).max() < 1e-9:
        return Projection(means, np.zeros((width, 1)))
    matrix.resize(np.maximum(matrix.shape, params.k + 2))  # the solver wants more rows and columns than k
    _, strengths, directions = svds(matrix, params.k, v0=fitting.random.normal(size=min(matrix.shape)))
    return Projection(means, np.ascontiguousarray(directions.T[:width] * (strengths > 1e-6)))


def fit(fitting: Fitting, params: SvdParams) -> Predictor:
    return fit_linked(fitting, lambda part: fit_projection(part, params))


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    return recipe.grid(k=[1, 4, 9, 25])


def _cost(params: SvdParams, shape: Shape) -> Cost:
    k, sides = params.k or 25, shape.students + shape.questions
    return Cost(
        250 * shape.responses + 60 * (k + 10) * sides, 3e-6 * shape.responses + 2e-7 * k * (k + 10) * sides / 10
    )


_EXAMPLE = example_link(Projection(np.zeros(2), np.zeros((2, 2))))
SVD = Kind(
    "svd",
    "A truncated SVD, with gaps filled by means.",
    SvdParams,
    Learner(fit, _cost, [_EXAMPLE]),
    _candidates,
    unpromising=lambda shape: FOR_COMPARISON,
)
