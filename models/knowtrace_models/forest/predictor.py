"""Serving the forest: a student's state is their responses, from which the features are worked out on demand."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, bounded_logit
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.forest.features import features
from knowtrace_models.forest.scaling import Scaling
from knowtrace_models.history import history_size, run_on_history
from knowtrace_models.log import ASKED, Log
from knowtrace_models.protocol import States
from knowtrace_models.storage import storable
from knowtrace_models.trees import Trees

_EDGE = 0.002  # trees that all agree are still not certain


@storable("forest_votes")
@dataclass(frozen=True)
class Votes:
    trees: Trees

    def logits(self, rows: NDArray[np.float32]) -> Floats:
        return bounded_logit(self.trees.total(rows) / len(self.trees.roots), _EDGE)


@storable("forest_linear")
@dataclass(frozen=True)
class Linear:
    weights: Floats
    intercept: float

    def logits(self, rows: NDArray[np.float32]) -> Floats:
        return rows @ self.weights + self.intercept


@storable("forest")
@dataclass(frozen=True)
class Forest:
    scaling: Scaling
    scaled: bool
    columns: Ints
    """The features that were selected."""
    learner: Votes | Linear
    slope: float
    intercept: float
    """With the slope, recalibrates the learner's logit."""

    def state_size(self, capacity: Ints) -> Ints:
        return history_size(capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        def answer(log: Log) -> Floats:
            rows = features(log, log["correct"] == ASKED, self.scaling, catalogue, scaled=self.scaled)
            return self.slope * self.learner.logits(rows[:, self.columns]) + self.intercept

        return run_on_history(states, steps, answer)
