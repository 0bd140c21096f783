"""Scores of live predictions, kept as sums so that any days and groups can be added up, and the test for a drop."""

from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, Ints, logit, sums
from knowtrace_models.losses import log_losses

BINS = 100
_WINDOW = 2000
_LEAST_RESPONSES = 200
_SURE = 4.0  # standard errors; more than usual, since a student's responses are not independent
_WORSE_LOSS, _WORSE_RATE = 0.03, 0.05


class LiveScores(NamedTuple):
    responses: int
    log_loss: float
    auc: float | None
    calibration_error: float
    predicted: float
    correct: float


def tallies(cell: Ints, correct: Floats, probability: Floats) -> Floats:
    """For each cell, and each hundredth of probability: responses, right answers, probabilities and log losses."""
    places, size = cell * BINS + (probability * BINS).astype(np.int64), (int(cell.max()) + 1) * BINS
    parts = (None, correct, probability, log_losses(correct, probability))
    return np.array([sums(places, part, size).reshape(-1, BINS) for part in parts]).swapaxes(0, 1)


def scores_of(tally: Floats) -> LiveScores:
    count, right, said, loss = tally
    total, wrong = count.sum(), count - right
    auc = right @ (np.cumsum(wrong) - wrong / 2) / (right.sum() * wrong.sum()) if right.any() and wrong.any() else None
    tenth = (10 * (np.cumsum(count) - count / 2) / total).astype(np.int64)
    error = np.abs(sums(tenth, said - right, 0)).sum()
    return LiveScores(
        round(total),
        float(loss.sum() / total),
        None if auc is None else float(auc),
        *(float(each / total) for each in (error, said.sum(), right.sum())),
    )


class Watch(NamedTuple):
    """Sums over about the last 2,000 responses, of how they differ from what the model itself expected.

    Its validation score would be a poor yardstick: a tutor that asks harder questions raises the loss of a sound model.
    """

    responses: float = 0.0
    excess_loss: float = 0.0
    loss_variance: float = 0.0
    surprise: float = 0.0
    surprise_variance: float = 0.0

    def after(self, correct: Floats, probability: Floats) -> Watch:
        kept = (1 - 1 / _WINDOW) ** np.arange(len(correct), -1, -1)
        surprise, variance, odds = correct - probability, probability * (1 - probability), logit(probability)
        terms = (np.ones(len(correct)), -surprise * odds, variance * odds**2, surprise, variance)
        powers = (1, 1, 2, 1, 2)
        return Watch(
            *(float(kept**power @ np.append(old, term)) for old, term, power in zip(self, terms, powers, strict=True))
        )

    def drop(self) -> str | None:
        """What has clearly gone wrong, if anything has."""
        count = self.responses
        if count < _LEAST_RESPONSES:
            return None
        if abs(self.surprise) > max(_WORSE_RATE * count, _SURE * self.surprise_variance**0.5):
            way = "more" if self.surprise > 0 else "less"
            return f"Students are right {100 * abs(self.surprise) / count:.0f} points {way} often than predicted."
        if self.excess_loss > max(_WORSE_LOSS * count, _SURE * self.loss_variance**0.5):
            return f"The log loss is {self.excess_loss / count:.2f} above what the model's own probabilities imply."
        return None
