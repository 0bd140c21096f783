"""Serving IRT. A student's state is the exact posterior of their ability, on a grid."""

from dataclasses import dataclass

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log
from knowtrace_models.pooling import Pooled
from knowtrace_models.protocol import States
from knowtrace_models.storage import storable

DISCRIMINATION_RANGE = (0.05, 6.0)
"""It stays positive, so that a right answer never lowers an ability."""
GUESSING_RANGE = (0.0, 0.5)

_LOWEST, _SPACING, _POINTS = -4.75, 0.1, 96
_PRIOR = np.exp(-0.5 * (_LOWEST + _SPACING * np.arange(_POINTS)) ** 2)
_PRIOR /= _PRIOR.sum()
_LEAST_WEIGHT = 1e-280  # an ability whose weight reached zero could never come back


@storable("irt")
@dataclass(frozen=True)
class Irt:
    easiness: Pooled
    discrimination: Pooled
    guessing: Pooled
    standard_errors: Floats
    """Of each question's difficulty, discrimination and guessing. Predictions do not use them."""

    def state_size(self, capacity: Ints) -> Ints:
        return np.full_like(capacity, _POINTS)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        curves = [part.of(steps["question"], catalogue) for part in (self.easiness, self.discrimination, self.guessing)]
        return _run(states.values, states.start, steps, curves[0], curves[1], curves[2])


@kernel
def _run(values: Floats, start: Ints, steps: Log, easiness: Floats, discrimination: Floats, guessing: Floats) -> Floats:
    logits = np.zeros(len(steps))
    odds_against = np.empty(_POINTS)
    for row, step in enumerate(steps):
        # A placed question's parameters are sums of effects, which can leave the range.
        slope = min(max(discrimination[row], DISCRIMINATION_RANGE[0]), DISCRIMINATION_RANGE[1])
        floor = min(max(guessing[row], GUESSING_RANGE[0]), GUESSING_RANGE[1])
        odds, ratio = np.exp(-slope * _LOWEST - easiness[row]), np.exp(-slope * _SPACING)
        for point in range(_POINTS):
            odds_against[point] = odds
            odds *= ratio

        posterior = values[start[step.student] : start[step.student] + _POINTS]
        blank = 1.0 if posterior[0] == 0 else 0.0
        right = wrong = 0.0
        for point in range(_POINTS):
            share = (posterior[point] + blank * _PRIOR[point]) / (1 + odds_against[point])
            right += share * (1 + floor * odds_against[point])
            wrong += share * (1 - floor) * odds_against[point]

        if step.correct == ASKED:
            logits[row] = np.log(right / wrong)
            continue
        constant, per_odds = (1 / right, floor / right) if step.correct else (0.0, (1 - floor) / wrong)
        for point in range(_POINTS):
            likelihood = (constant + per_odds * odds_against[point]) / (1 + odds_against[point])
            posterior[point] = (posterior[point] + blank * _PRIOR[point]) * likelihood + _LEAST_WEIGHT
    return logits
