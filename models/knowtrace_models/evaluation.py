"""The one evaluator. It mirrors serving: each response is predicted from earlier ones only, and then revealed."""

from typing import TypedDict

import numpy as np

from knowtrace_models.arrays import Floats, Mask, look_up, running_totals, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.forecast import Counts, forecast, replay
from knowtrace_models.log import Log, make_asks, places_in_time
from knowtrace_models.trained import TrainedModel

_SITTING_S = 1800


class Scores(TypedDict):
    responses: int
    log_loss: float
    auc: float | None
    accuracy: float
    rmse: float
    calibration_error: float


def hold_out(log: Log, random: np.random.Generator, share: float = 0.15) -> Mask:
    """Hold out `share` of the students whole, and the latest `share` of every other student's responses.

    Some response is always left to train on.
    """
    _, student, lengths = np.unique(log["student"], return_inverse=True, return_counts=True)
    # Rounding at random lets students with few responses give their share too.
    latest = np.floor(share * lengths + random.random(len(lengths)))
    whole = random.permutation(len(lengths))[: round(share * len(lengths))]
    latest[whole] = lengths[whole]
    held: Mask = np.arange(len(log)) >= (np.cumsum(lengths) - latest)[student]
    held[:1] &= not held.all()
    return held


def predict_held_out(model: TrainedModel | None, catalogue: Catalogue, log: Log, held: Mask) -> Floats:
    """The probability that the service would have given for each held-out response, just before it came."""
    known, rows = log[~held], np.flatnonzero(held)
    needed = np.isin(log["student"], log["student"][rows])
    histories, before = log[needed], np.flatnonzero(held[needed])
    asks = make_asks(log["student"][rows], log["question"][rows], _times_of_asking(histories)[before])
    logits = replay(model.predictor, catalogue, histories, asks, before) if model else np.zeros(len(asks))

    ones = np.ones(len(histories))
    student = Counts(*(running_totals(histories["student"], part)[before] for part in (histories["correct"], ones)))

    # The running counts hold everything that is not held out, and the held-out responses as they arrive.
    arrival = np.lexsort((histories["stamp"][before], places_in_time(histories)[before]))
    arrived, place = log.take(rows[arrival]), np.argsort(arrival)
    question, course = [], []
    for earlier, later in ((known["correct"], arrived["correct"]), (np.ones(len(known)), np.ones(len(rows)))):
        already = look_up(sums(known["question"], earlier, 0), asks["question"], 0)
        question.append(already + running_totals(arrived["question"], later)[place])
        course.append(earlier.sum() + (np.cumsum(later) - later)[place])
    return forecast(model, catalogue, asks, logits, student, Counts(*question), Counts(*course)).probability


def _times_of_asking(log: Log) -> Floats:
    """In a sitting, a question is asked when the last is answered: thinking time would give the outcome away."""
    times: Floats = log["time"].copy()
    previous = log["time"][:-1]
    same_sitting = (log["student"][1:] == log["student"][:-1]) & (times[1:] - previous < _SITTING_S)
    times[1:][same_sitting] = previous[same_sitting]
    return times


def log_losses(correct: Floats, probability: Floats) -> Floats:
    return -np.log(np.where(correct > 0, probability, 1 - probability))


def score(correct: Floats, probability: Floats) -> Scores:
    """Calibration error is the mean gap between prediction and outcome over tenths of the predictions.

    >>> score(np.array([0.0, 1.0, 1.0]), np.array([0.2, 0.4, 0.9]))["auc"]
    1.0
    """
    from sklearn.metrics import roc_auc_score

    errors = correct - probability
    tenths = np.array_split(errors[np.argsort(probability, kind="stable")], min(10, len(errors)))
    return Scores(
        responses=len(correct),
        log_loss=float(log_losses(correct, probability).mean()),
        auc=float(roc_auc_score(correct, probability)) if correct.min() < correct.max() else None,
        accuracy=float(np.mean((probability >= 0.5) == correct)),
        rmse=float(np.sqrt(np.mean(errors**2))),
        calibration_error=float(np.mean([abs(tenth.mean()) for tenth in tenths])),
    )
