"""Serving a factorisation. With the questions fixed, a student is a ridge regression, which is updated recursively."""

from dataclasses import dataclass

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel, look_up
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log
from knowtrace_models.pooling import Pooled
from knowtrace_models.protocol import States
from knowtrace_models.storage import storable


@storable("matrix_factors")
@dataclass(frozen=True)
class Factors:
    """score = average(question) + weights(student) . features(question)"""

    average: Pooled
    """The score of an average student, whose weights are zero."""
    features: Floats
    penalties: Floats
    """On each of a student's weights."""

    @classmethod
    def of(cls, questions: Ints, average: Pooled, features: Floats, penalties: Floats) -> Factors:
        table = np.tile(features.mean(axis=0), (int(questions.max()) + 2, 1))
        table[questions] = features
        return cls(average, table, penalties)

    def state_size(self, capacity: Ints) -> Ints:
        width = len(self.penalties)
        return np.full_like(capacity, width + width * width)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        average = self.average.of(steps["question"], catalogue)
        scores = _run(states.values, states.start, steps, average, self.features, self.penalties)
        # A response to an unseen question tells something of the student, but the question has no factors to ask about.
        return np.where(np.isnan(look_up(self.average.value, steps["question"], np.nan)), np.nan, scores)


@kernel
def _run(values: Floats, start: Ints, steps: Log, bias: Floats, features_of: Floats, penalties: Floats) -> Floats:
    """A state is the student's weights, then how far their covariance has shrunk from the prior's."""
    width = len(penalties)
    scores, features, gain = np.zeros(len(steps)), np.empty(width), np.empty(width)
    for row, step in enumerate(steps):
        weights = start[step.student]
        # The last row is the average question's. It stands in for any beyond.
        question = step.question if 0 <= step.question < len(features_of) else len(features_of) - 1
        scores[row] = bias[row]
        for i in range(width):
            features[i] = features_of[question, i]
            scores[row] += values[weights + i] * features[i]
        if step.correct == ASKED:
            continue
        shrinkage = values[weights + width : weights + width + width * width].reshape(width, width)
        spread = 1.0
        for i in range(width):
            total = features[i] / penalties[i]
            for j in range(width):
                total -= shrinkage[i, j] * features[j]
            gain[i] = total
            spread += total * features[i]
        # Unclipped, a score above 1 would make a right answer count against the student.
        surprise = step.correct - min(max(scores[row], 0.01), 0.99)
        for i in range(width):
            share = gain[i] / spread
            values[weights + i] += share * surprise
            for j in range(width):
                shrinkage[i, j] += share * gain[j]
    return scores
