"""SMOTE with undersampling (Chawla and others, 2002)."""

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats

_NEIGHBOURS = 5
_MOST_TO_SEARCH = 20_000


def balanced(
    rows: NDArray[np.float32], correct: Floats, random: np.random.Generator
) -> tuple[NDArray[np.float32], Floats]:
    """As many rows, half with each outcome. The common outcome is thinned. The rare one gains rows that lie between
    one of its own and a near neighbour."""
    from sklearn.neighbors import NearestNeighbors

    rare = float(correct.mean() < 0.5)
    few, many, half = rows[correct == rare], rows[correct != rare], len(rows) // 2
    if not _NEIGHBOURS < len(few) < half:
        return rows, correct
    seeds = few[random.permutation(len(few))[:_MOST_TO_SEARCH]]
    neighbours = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(seeds / (rows.std(axis=0) + 1e-6)).kneighbors()[1]
    origins = random.integers(len(seeds), size=half - len(few))
    ends = neighbours[origins, random.integers(_NEIGHBOURS, size=len(origins))]
    made = seeds[origins] + random.random((len(origins), 1), np.float32) * (seeds[ends] - seeds[origins])
    return np.concatenate([few, made, many[random.permutation(len(many))[:half]]]), np.repeat([rare, 1 - rare], half)
