"""The filter with its questions: what `tracer` and `recurrent` both start from, and then correct."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.ability.filter import BELIEF, EXPECTED, AbilityFilter
from knowtrace_models.ability.tallies import OVERALL, OVERALL_SIZE, overall
from knowtrace_models.arrays import Floats, Ints, sigmoid
from knowtrace_models.catalogue import Catalogue, Tags
from knowtrace_models.log import Log
from knowtrace_models.pace import PACE_SIZE, Pace
from knowtrace_models.pooling import Pooled
from knowtrace_models.protocol import States
from knowtrace_models.storage import storable

READING = (*BELIEF, "easiness", *OVERALL)
HEAD_SIZE = OVERALL_SIZE + PACE_SIZE + 1
"""A reader's state starts with so many floats that every step needs."""


class Reading(NamedTuple):
    """Just before each step."""

    pace: Pace
    beliefs: Floats
    chance: Floats
    columns: list[NDArray[np.floating]]
    """Side by side, they are those of READING."""


@storable("ability_reader")
@dataclass(frozen=True)
class Reader:
    filter: AbilityFilter
    easiness: Pooled

    def state_size(self, capacity: Ints) -> Ints:
        return OVERALL_SIZE + self.filter.state_size(capacity)

    def read(self, states: States, steps: Log, catalogue: Catalogue) -> Reading:
        own, easiness = states.after(OVERALL_SIZE), self.easiness.of(steps["question"], catalogue)
        pace, places = self.filter.locate(own, steps, catalogue)
        beliefs = self.filter.follow(own, steps, pace, places, easiness)[:, : len(BELIEF)]
        chance = sigmoid(beliefs[:, EXPECTED])
        return Reading(
            pace, beliefs, chance, [beliefs, easiness[:, None], overall(states, steps, pace, chance, easiness)]
        )


PLAIN_READER = Reader(AbilityFilter.untuned(Tags(), timed=True), Pooled.constant(0.0))
