"""The one evaluator. It mirrors serving: each response is predicted from earlier ones only, and then revealed."""

from typing import TypedDict

import numpy as np

from knowtrace_models.arrays import Floats, Mask, look_up, running_totals, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.forecast import Counts, forecast
from knowtrace_models.log import Log, places_in_time
from knowtrace_models.losses import log_losses
from knowtrace_models.replay import Rehearsal, replay
from knowtrace_models.trained import TrainedModel


class Scores(TypedDict):
    responses: int
    log_loss: float
    auc: float | None
    accuracy: float
    rmse: float
    brier: float
    calibration_error: float


class Evaluator:
    """Predicts the held-out responses of a log, for any number of models."""

    def __init__(self, log: Log, catalogue: Catalogue, held: Mask, elsewhere: Counts | None = None) -> None:
        """`elsewhere` counts, by question number, the course's earlier responses that the log lacks."""
        self._catalogue, self._rehearsal = catalogue, Rehearsal.of(log, held)
        histories, asks, before = self._rehearsal
        self.correct = self._rehearsal.correct
        parts = (histories["correct"], np.ones(len(histories)))
        self.student = Counts(*(running_totals(histories["student"], part)[before] for part in parts))

        # The running counts hold everything that is not held out, and the held-out responses as they arrive.
        arrival = np.lexsort((histories["stamp"][before], places_in_time(histories)[before]))
        arrived, place, known = asks["question"][arrival], np.argsort(arrival), log["question"][~held]
        question, course = [], []
        for earlier, later, others in zip(
            (log["correct"][~held], np.ones(len(known))),
            (self.correct[arrival], np.ones(len(asks))),
            elsewhere or np.zeros((2, 0)),
            strict=True,
        ):
            counted = look_up(sums(known, earlier, 0), asks["question"], 0) + look_up(others, asks["question"], 0)
            question.append(counted + running_totals(arrived, later)[place])
            course.append(earlier.sum() + others.sum() + (np.cumsum(later) - later)[place])
        self._counts = (self.student, Counts(*question), Counts(*course))

    def predict(self, model: TrainedModel | None) -> Floats:
        """The probability that the service would have given for each response, just before it came."""
        asks, catalogue = self._rehearsal.asks, self._catalogue
        logits = prior = np.zeros(len(asks))
        if model:
            logits = replay(model.predictor, catalogue, *self._rehearsal)
            prior = model.groups.prior(catalogue.groups, asks["student"])
        return forecast(model, catalogue, asks, logits, *self._counts, prior).probability


def predict_held_out(model: TrainedModel | None, catalogue: Catalogue, log: Log, held: Mask) -> Floats:
    return Evaluator(log, catalogue, held).predict(model)


def calibration_curve(correct: Floats, probability: Floats) -> list[tuple[float, float, int]]:
    """The mean probability, the share correct and the number of responses in each tenth of the predictions."""
    tenths = np.array_split(np.argsort(probability, kind="stable"), min(10, len(correct)))
    return [(float(probability[rows].mean()), float(correct[rows].mean()), len(rows)) for rows in tenths]


def score(correct: Floats, probability: Floats) -> Scores:
    """Calibration error is the mean gap between the two sides of the calibration curve.

    >>> score(np.array([0.0, 1.0, 1.0]), np.array([0.2, 0.4, 0.9]))["auc"]
    1.0
    """
    from sklearn.metrics import roc_auc_score

    brier = float(np.mean((correct - probability) ** 2))
    return Scores(
        responses=len(correct),
        log_loss=float(log_losses(correct, probability).mean()),
        auc=float(roc_auc_score(correct, probability)) if correct.min() < correct.max() else None,
        accuracy=float(np.mean((probability >= 0.5) == correct)),
        rmse=brier**0.5,
        brier=brier,
        calibration_error=float(
            np.mean([abs(said - came) for said, came, _ in calibration_curve(correct, probability)])
        ),
    )
