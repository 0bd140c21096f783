"""A gated recurrent unit (Cho et al., 2014), forward and backward. Training and serving run the same forward kernel.

    keep  = sigmoid(input_1 + hidden @ W_1)
    reset = sigmoid(input_2 + hidden @ W_2)
    fresh = tanh(input_3 + reset * (hidden @ W_3))
    hidden' = keep * hidden + (1 - keep) * fresh

Each row is worked out alone and in a fixed order, so its result does not depend on the rows that came with it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Ints, Mask, kernel

type Reals = NDArray[Any]
"""float32, except in the test of the gradients."""

_F = np.float32  # a plain constant would make the arithmetic float64, and half as wide


@kernel
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction, cut after nine terms. It is within 1e-5, and it vectorises."""
    x = min(max(x, _F(-6.2)), _F(6.2))
    s = x * x
    above = _F(34459425) + s * (_F(4729725) + s * (_F(135135) + s * (_F(990) + s)))
    return x * above / (_F(34459425) + s * (_F(16216200) + s * (_F(945945) + s * (_F(13860) + s * _F(45)))))


@kernel
def _dot(a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@kernel
def _add_product(total: Reals, row: Reals, matrix: Reals) -> None:
    whole = len(row) // 4 * 4
    for i in range(0, whole, 4):
        a, b, c, d = row[i], row[i + 1], row[i + 2], row[i + 3]
        for j in range(len(total)):
            total[j] += (a * matrix[i, j] + b * matrix[i + 1, j]) + (c * matrix[i + 2, j] + d * matrix[i + 3, j])
    for i in range(whole, len(row)):
        for j in range(len(total)):
            total[j] += row[i] * matrix[i, j]


@kernel
def product(rows: Reals, matrix: Reals) -> Reals:
    """`rows @ matrix`. BLAS is faster, but its last digits depend on the number of rows."""
    result, whole = np.zeros((len(rows) + 1, matrix.shape[1]), matrix.dtype), len(matrix) // 4 * 4
    for row in range(0, len(rows), 2):  # two rows share each load from the matrix
        x, y = rows[row], rows[min(row + 1, len(rows) - 1)]
        first, second = result[row], result[row + 1]
        for i in range(0, whole, 4):
            a, b = (x[i], x[i + 1], x[i + 2], x[i + 3]), (y[i], y[i + 1], y[i + 2], y[i + 3])
            for j in range(len(first)):
                column = (matrix[i, j], matrix[i + 1, j], matrix[i + 2, j], matrix[i + 3, j])
                first[j] += _dot(a, column)
                second[j] += _dot(b, column)
        for i in range(whole, len(matrix)):
            for j in range(len(first)):
                first[j] += x[i] * matrix[i, j]
                second[j] += y[i] * matrix[i, j]
    return result[:-1]


@kernel
def advance(states: Reals, starts: Ints, answered: Mask, gates: Reals, weights: Reals) -> tuple[Reals, Reals]:
    """Move the hidden state at `states[starts[step]:]` by each step that is answered, in order.

    `gates` has the inputs of those steps, and is left with their three gates. Returns the hidden state before every
    step, and `hidden @ W_3` for the answered ones.
    """
    size, done, half = len(weights), 0, _F(0.5)
    before, carried = np.empty((len(starts), size), weights.dtype), np.empty((len(gates), size), weights.dtype)
    own = np.empty(3 * size, weights.dtype)
    for step, start in enumerate(starts):
        hidden, old = states[start : start + size], before[step]
        for j in range(size):
            old[j] = hidden[j]
        if answered[step]:
            own[:] = 0
            _add_product(own, old, weights)
            gate, third = gates[done], carried[done]
            for j in range(2 * size):
                gate[j] = half + half * _tanh(half * (gate[j] + own[j]))
            reset, fresh, own_third = gate[size:], gate[2 * size :], own[2 * size :]
            for j in range(size):
                third[j] = own_third[j]
                fresh[j] = _tanh(fresh[j] + reset[j] * own_third[j])
            for j in range(size):
                hidden[j] = fresh[j] + gate[j] * (old[j] - fresh[j])
            done += 1
    return before, carried


@kernel
def retreat(starts: Ints, gates: Reals, before: Reals, carried: Reals, by_before: Reals, turned: Reals) -> Reals:
    """Backpropagation through what `advance` did, where all steps were answered and each state's lie together.

    `turned` is the weights' transpose. `gates` is left with the gradient by the inputs. Returns that by `hidden @ W`.
    """
    size, one = before.shape[1], _F(1)
    by_own, flow = np.empty_like(gates), np.zeros(size, gates.dtype)
    for step in range(len(starts) - 1, -1, -1):
        if step + 1 < len(starts) and starts[step] != starts[step + 1]:
            flow[:] = 0
        keep, reset, fresh = gates[step, :size], gates[step, size : 2 * size], gates[step, 2 * size :]
        own, old, third, direct = by_own[step], before[step], carried[step], by_before[step]
        own_third = own[2 * size :]
        for j in range(size):
            by_fresh = flow[j] * (one - keep[j]) * (one - fresh[j] * fresh[j])
            by_keep = flow[j] * (old[j] - fresh[j]) * keep[j] * (one - keep[j])
            own_third[j], flow[j] = by_fresh * reset[j], flow[j] * keep[j] + direct[j]
            keep[j], reset[j], fresh[j] = by_keep, by_fresh * third[j] * reset[j] * (one - reset[j]), by_fresh
        for j in range(2 * size):
            own[j] = gates[step, j]
        _add_product(flow, own, turned)
    return by_own
