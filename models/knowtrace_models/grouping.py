"""Putting responses in the order of their students or questions, without the cost of a general sort."""

import numpy as np

from knowtrace_models.arrays import Ints, kernel


def grouped(groups: Ints, values: Ints, least: int = 0) -> tuple[Ints, Ints]:
    """Where each group starts, and the values by group. There are at least `least` groups, and each keeps its order.

    >>> [each.tolist() for each in grouped(np.array([2, 0, 2]), np.array([7, 8, 9]))]
    [[0, 1, 1, 3], [8, 7, 9]]
    """
    groups, values = np.ascontiguousarray(groups, np.int64), np.ascontiguousarray(values, np.int64)
    bounds = np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=least))])
    return bounds, _dealt(groups, values, bounds.copy())


@kernel
def _dealt(groups: Ints, values: Ints, places: Ints) -> Ints:
    dealt = np.empty_like(values)
    for row, group in enumerate(groups):
        dealt[places[group]] = values[row]
        places[group] += 1
    return dealt
