"""Array types, and the few numeric tools that every model uses."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop. It is cached on disk and runs without the GIL.

    numba's cache notices changes to a kernel's own file only, so a kernel calls no kernel of another module.
    Sums may be reordered, which lets them be vectorised; NaN and infinity keep their meaning.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no folder is writable, as on a locked-down Dask worker: it compiles at each start
        compiled.enable_caching()
    return cast(Function, compiled)


def sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def logit(probabilities: Floats) -> Floats:
    return np.log(probabilities / (1 - probabilities))


def bounded_logit(probabilities: Floats, edge: float = 1e-6) -> Floats:
    return logit(np.clip(probabilities, edge, 1 - edge))


def sums(groups: NDArray[Any], values: NDArray[Any] | None, size: int) -> Floats:
    """The sum of `values`, or the number of rows, in each of `size` groups."""
    return np.bincount(groups, values, size).astype(np.float64, copy=False)


def scattered(numbers: Ints, values: NDArray[Any], default: float = np.nan) -> NDArray[Any]:
    """A table that has `values` at `numbers`, for `look_up`."""
    table = np.full((numbers.max() + 1, *values.shape[1:]), default)
    table[numbers] = values
    return table


def running_totals(groups: NDArray[Any], values: NDArray[Any]) -> Floats:
    """For each row, the sum of `values` over the earlier rows of its group.

    >>> running_totals(np.array([7, 8, 7, 7]), np.array([1, 5, 2, 4])).tolist()
    [0.0, 0.0, 1.0, 3.0]
    """
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(values[order], dtype=np.float64) - values[order]
    totals = np.empty(len(groups))
    totals[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return totals


def look_up(table: NDArray[Any], numbers: NDArray[Any], default: float) -> NDArray[Any]:
    """Rows of `table`, with `default` for a number that it does not hold."""
    inside = (numbers >= 0) & (numbers < len(table))
    if inside.all():
        return table.take(numbers, axis=0)
    rows = np.full((len(numbers), *table.shape[1:]), default, table.dtype)
    rows[inside] = table[numbers[inside]]
    return rows
