"""Many small ridge regressions at once: half a round of alternating least squares."""

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.grouping import grouped

type _Triple = tuple[float, float, float]

_ROWS_AT_ONCE = 128
_LANES = 32


class GroupedRidge:
    """For each group of responses, regresses a target on the features of the responses' other side."""

    def __init__(self, groups: Ints, others: Ints) -> None:
        self._bounds, self._rows = grouped(groups, np.arange(len(groups)))
        self._groups, self._others, self._sorted_others = groups, others, others[self._rows]

    def solve(self, targets: Floats, features: Floats, penalties: Floats) -> Floats:
        """Each group's weights."""
        return _solve(self._bounds, self._sorted_others, targets[self._rows], np.ascontiguousarray(features), penalties)

    def fitted(self, weights: Floats, features: Floats) -> Floats:
        """The regressions' value at each response."""
        return _fitted(self._groups, self._others, weights, features)


@kernel
def _solve(bounds: Ints, others: Ints, targets: Floats, features: Floats, penalties: Floats) -> Floats:
    """The targets are a last feature, so that one Gram matrix holds both sides of the equations."""
    width, groups = len(penalties), len(bounds) - 1
    padded = (width // 3 + 1) * 3
    # Eight spare columns keep the block's rows from lying a power of two apart, where they would crowd the cache.
    systems, block = np.zeros((padded, padded, _LANES)), np.zeros((padded, _ROWS_AT_ONCE + 8))
    weights, lanes = np.empty((groups, width)), systems.shape[2]
    for start in range(0, groups, lanes):
        for i in range(padded):
            systems[i, : i + 3] = 0
            systems[i, i] = penalties[min(i, width - 1)]
        for lane in range(min(lanes, groups - start)):
            stop = bounds[start + lane + 1]
            for first in range(bounds[start + lane], stop, _ROWS_AT_ONCE):
                count = min(_ROWS_AT_ONCE, stop - first)
                for n in range(count):
                    other = others[first + n]
                    for i in range(width):
                        block[i, n] = features[other, i]
                    block[width, n] = targets[first + n]
                whole = -(-count // 8) * 8  # a part of a vector would be summed one number at a time
                block[:, count:whole] = 0
                _add_gram(block, whole, systems, lane)
        _cholesky_solve(systems, width)
        for lane in range(min(lanes, groups - start)):
            for i in range(width):
                weights[start + lane, i] = systems[width, i, lane]
    return weights


@kernel
def _add_gram(block: Floats, count: int, systems: Floats, lane: int) -> None:
    """The lower triangle, in tiles of three by three whose sums stay in registers. BLAS is slower at these sizes."""
    for down in range(len(block) // 3):
        for across in range(down + 1):
            i, j = 3 * down, 3 * across
            top = middle = bottom = (0.0, 0.0, 0.0)
            for n in range(count):
                three = (block[j, n], block[j + 1, n], block[j + 2, n])
                top = _plus(top, block[i, n], three)
                middle = _plus(middle, block[i + 1, n], three)
                bottom = _plus(bottom, block[i + 2, n], three)
            for column in range(3):
                systems[i, j + column, lane] += top[column]
                systems[i + 1, j + column, lane] += middle[column]
                systems[i + 2, j + column, lane] += bottom[column]


@kernel
def _plus(totals: _Triple, weight: float, values: _Triple) -> _Triple:
    return totals[0] + weight * values[0], totals[1] + weight * values[1], totals[2] + weight * values[2]


@kernel
def _cholesky_solve(systems: Floats, width: int) -> None:
    """Each lane holds a matrix's lower triangle, and below it the right-hand side, which becomes the solution. One
    system alone is too small for vector instructions, so they work across the lanes."""
    lanes = systems.shape[2]
    total = np.empty(lanes)
    for i in range(width + 1):  # the factor, whose last row is the forward substitution
        for j in range(min(i + 1, width)):
            for lane in range(lanes):
                total[lane] = systems[i, j, lane]
            for m in range(j):
                for lane in range(lanes):
                    total[lane] -= systems[i, m, lane] * systems[j, m, lane]
            for lane in range(lanes):  # the diagonal is kept as its reciprocal
                systems[i, j, lane] = 1 / np.sqrt(total[lane]) if i == j else total[lane] * systems[j, j, lane]
    for i in range(width - 1, -1, -1):
        for lane in range(lanes):
            total[lane] = systems[width, i, lane]
        for j in range(i + 1, width):
            for lane in range(lanes):
                total[lane] -= systems[j, i, lane] * systems[width, j, lane]
        for lane in range(lanes):
            systems[width, i, lane] = total[lane] * systems[i, i, lane]


@kernel
def _fitted(groups: Ints, others: Ints, weights: Floats, features: Floats) -> Floats:
    fitted = np.empty(len(groups))
    for row in range(len(groups)):
        group, other, total = groups[row], others[row], 0.0
        for i in range(weights.shape[1]):
            total += weights[group, i] * features[other, i]
        fitted[row] = total
    return fitted
