"""Many small ridge regressions at once: half a round of alternating least squares."""

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel


class GroupedRidge:
    """For each group of responses, regresses a target on the features of the responses' other side."""

    def __init__(self, groups: Ints, others: Ints) -> None:
        self._rows = np.argsort(groups, kind="stable")
        self._bounds = np.concatenate([[0], np.cumsum(np.bincount(groups))])
        self._others = others[self._rows]

    def solve(self, targets: Floats, features: Floats, penalties: Floats) -> tuple[Floats, Floats]:
        """Each group's weights, and each response's residual."""
        return _solve(self._bounds, self._rows, self._others, targets, np.ascontiguousarray(features), penalties)


@kernel
def _solve(
    bounds: Ints, rows: Ints, others: Ints, targets: Floats, features: Floats, penalties: Floats
) -> tuple[Floats, Floats]:
    width = len(penalties)
    weights, residual = np.zeros((len(bounds) - 1, width)), targets.copy()
    lower = np.empty((width, width))
    room = np.empty(width * np.diff(bounds).max())
    for group in range(len(bounds) - 1):
        first, count = bounds[group], bounds[group + 1] - bounds[group]
        # A feature per row, so that the sums below run along memory.
        block, solution = room[: width * count].reshape(width, count), weights[group]
        for n in range(count):
            for i in range(width):
                block[i, n] = features[others[first + n], i]
                solution[i] += block[i, n] * targets[rows[first + n]]

        for i in range(width):  # the Cholesky factor of the penalised Gram matrix, and the forward substitution
            for j in range(i + 1):
                total = 0.0
                for n in range(count):
                    total += block[i, n] * block[j, n]
                for m in range(j):
                    total -= lower[i, m] * lower[j, m]
                lower[i, j] = np.sqrt(total + penalties[i]) if i == j else total / lower[j, j]
            for j in range(i):
                solution[i] -= lower[i, j] * solution[j]
            solution[i] /= lower[i, i]
        for i in range(width - 1, -1, -1):
            solution[i] /= lower[i, i]
            for j in range(i):
                solution[j] -= lower[i, j] * solution[i]

        for n in range(count):
            fitted = 0.0
            for i in range(width):
                fitted += features[others[first + n], i] * solution[i]
            residual[rows[first + n]] -= fitted
    return weights, residual
