"""The fitted model. A student's state is the filter's, and then the hidden units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.ability.filter import EXPECTED
from knowtrace_models.ability.reading import HEAD_SIZE, Reader
from knowtrace_models.arrays import Floats, Ints
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log
from knowtrace_models.protocol import States
from knowtrace_models.recurrent.network import Inputs, Network
from knowtrace_models.recurrent.vocabulary import Vocabulary
from knowtrace_models.storage import storable


@storable("recurrent_standardiser")
@dataclass(frozen=True)
class Standardiser:
    """Each feature is held to the range that it had in training. One that never varied, as the times of a log without
    any, so has no say."""

    least: NDArray[np.float32]
    most: NDArray[np.float32]
    mean: NDArray[np.float32]
    scale: NDArray[np.float32]

    @classmethod
    def of(cls, features: NDArray[np.float32]) -> Standardiser:
        mean, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        least, most = (
            np.maximum(features.min(axis=0), mean - 5 * spread),
            np.minimum(features.max(axis=0), mean + 5 * spread),
        )
        return cls(*np.array([least, most, mean, 1 / (spread + 0.01)], np.float32))

    def apply(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """With a last column of ones."""
        scaled = np.ones((len(features), len(self.mean) + 1), np.float32)
        scaled[:, :-1] = (np.minimum(np.maximum(features, self.least), self.most) - self.mean) * self.scale
        return scaled


def outcomes_of(steps: Log, chance: Floats) -> NDArray[np.float32]:
    outcomes = np.empty((len(steps), 2), np.float32)
    outcomes[:, 0], outcomes[:, 1] = 2 * (steps["correct"] - chance), 2 * steps["correct"] - 1
    return outcomes


@storable("recurrent")
@dataclass(frozen=True)
class Recurrent:
    reader: Reader
    vocabulary: Vocabulary
    scaling: Standardiser
    network: Network

    def state_size(self, capacity: Ints) -> Ints:
        return self._hidden_size + self.reader.state_size(capacity)

    @property
    def _hidden_size(self) -> int:
        return (len(self.network.recurrence) + 1) // 2

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        states.fetch(self._hidden_size + HEAD_SIZE)
        reading, answered = (
            self.reader.read(states.after(self._hidden_size), steps, catalogue),
            steps["correct"] != ASKED,
        )
        inputs = Inputs(
            self.vocabulary.bags(steps["question"], catalogue),
            self.scaling.apply(np.concatenate(reading.columns, axis=1, dtype=np.float32)),
            outcomes_of(steps, reading.chance),
            2 * states.start[steps["student"]],
        )
        logits = reading.beliefs[:, EXPECTED].copy()
        logits[~answered] += self.network.run(states.values.view(np.float32), inputs, answered)
        return logits
