"""How much each feature, taken alone and cut into tenths, tells of the outcome."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats

type Measure = Literal["information_gain", "gini", "gain_ratio", "symmetrical_uncertainty"]


def _entropy(shares: Floats) -> float:
    present = shares[shares > 0]
    return float(-present @ np.log2(present))


def measure(column: NDArray[np.float32], correct: Floats) -> dict[Measure, float]:
    """Information gain is in bits. `gini` is the fall in Gini impurity.

    >>> measure(np.array([0, 0, 1, 1], np.float32), np.array([0.0, 0, 1, 1]))
    {'information_gain': 1.0, 'gini': 0.5, 'gain_ratio': 1.0, 'symmetrical_uncertainty': 1.0}
    """
    edges = np.unique(np.quantile(column, np.arange(1, 10) / 10, method="lower"))
    cells = 2 * np.searchsorted(edges, column) + correct.astype(np.int64)
    joint = np.bincount(cells, minlength=2 * len(edges) + 2).reshape(-1, 2) / len(column)
    joint = joint[joint.any(axis=1)]
    bins, outcomes = joint.sum(axis=1), joint.sum(axis=0)
    gain = max(0.0, _entropy(bins) + _entropy(outcomes) - _entropy(joint.ravel()))
    return {
        "information_gain": gain,
        "gini": max(0.0, float((joint**2).sum(axis=1) @ (1 / bins) - outcomes @ outcomes)),
        "gain_ratio": gain / max(_entropy(bins), 1e-9),
        "symmetrical_uncertainty": 2 * gain / max(_entropy(bins) + _entropy(outcomes), 1e-9),
    }
