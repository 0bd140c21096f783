"""How steady a student is from one day to the next."""

from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, Ints, sigmoid, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.insight.gauge import Gauge
from knowtrace_models.log import Log

_DAY_S = 86_400
_LEAST_DAYS = 3


class Days(NamedTuple):
    day: Ints
    """Since 1970."""
    responses: Floats
    right: Floats
    expected: Floats
    """The right answers that the student's usual level gives on that day's questions."""
    swing: float | None
    """The standard deviation of a day's share right around the expected one, beyond what luck explains at one standard
    error."""


def days_of(gauge: Gauge, history: Log, catalogue: Catalogue, utc_offset_s: float = 0) -> Days:
    log = history[np.isfinite(history["time"])]
    days, day = np.unique((log["time"] + utc_offset_s) // _DAY_S, return_inverse=True)
    easiness, level = gauge.easiness.of(log["question"], catalogue), 0.0
    for _ in range(8):
        chance = sigmoid(easiness + level)
        level += np.clip((np.sum(log["correct"] - chance) - level / 4) / (chance @ (1 - chance) + 1 / 4), -1, 1)
    count, right, expected, luck = (
        sums(day, each, 0) for each in (None, log["correct"], chance, chance * (1 - chance))
    )
    swing = None
    if len(days) >= _LEAST_DAYS:
        excess = np.sum((right - expected) ** 2 / count) * len(days) / (len(days) - 1) - np.sum(luck / count) * (
            1 + np.sqrt(2 / len(days))
        )
        swing = float(np.sqrt(max(excess, 0) / count.sum()))
    return Days(days.astype(np.int64), count, right, expected, swing)
