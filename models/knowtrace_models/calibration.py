"""Turning scores into probabilities."""

import numpy as np

from knowtrace_models.arrays import Floats, sigmoid

_PRIOR = np.array([4.0, -2.0])  # the logistic curve that touches `probability = score` at one half
_PRIOR_PRECISION = np.array([[4.0, 0.0], [0.0, 2.0]])


def fit_logistic_link(scores: Floats, correct: Floats) -> tuple[float, float]:
    """The slope and intercept of `sigmoid(slope * score + intercept)`, for scores that estimate a share from 0 to 1.

    The slope stays positive: a higher score never means a lower probability.
    """
    design = np.column_stack([scores, np.ones_like(scores)])
    line = _PRIOR.copy()
    for _ in range(25):
        chance = sigmoid(design @ line)
        gradient = design.T @ (correct - chance) - _PRIOR_PRECISION @ (line - _PRIOR)
        step = np.linalg.solve((design.T * (chance * (1 - chance))) @ design + _PRIOR_PRECISION, gradient)
        line += step / max(1.0, np.abs(step).max())
        line[0] = max(line[0], 1.0)
        if np.abs(step).max() < 1e-4:
            break
    return float(line[0]), float(line[1])
