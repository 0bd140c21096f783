"""The report on a model: how its validation fit did on the held-out responses. A positive is a correct answer."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from knowtrace_models.arrays import Floats, Mask
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.evaluation import Evaluator, calibration_curve, score
from knowtrace_models.log import Log
from knowtrace_models.losses import log_losses
from knowtrace_models.progress import Progress
from knowtrace_models.replay import thinned
from knowtrace_models.search import Fit

_ROC_STEPS = 100
_HISTORY_LENGTHS = (0, 1, 5, 20, 100)
_MOST_STAGES = 10
_MOST_PER_CURVE = 10_000


def decisions(correct: Floats, probability: Floats, thresholds: Floats) -> Iterator[dict[str, Any]]:
    """What comes of foretelling a correct answer wherever the probability is at least the threshold."""
    rights, wrongs = np.sort(probability[correct > 0]), np.sort(probability[correct == 0])
    for threshold in thresholds.tolist():
        missed, caught = int(np.searchsorted(rights, threshold)), int(np.searchsorted(wrongs, threshold))
        yield {
            "threshold": threshold,
            "true_positives": len(rights) - missed,
            "false_negatives": missed,
            "false_positives": len(wrongs) - caught,
            "true_negatives": caught,
            "sensitivity": 1 - missed / len(rights) if len(rights) else None,
            "specificity": caught / len(wrongs) if len(wrongs) else None,
        }


def describe(correct: Floats, probability: Floats, baseline: Floats, history: Floats) -> dict[str, Any]:
    """`baseline` is another model's probability for each response. `history` counts its student's earlier ones."""
    roc = []
    if correct.min() < correct.max():
        # A point at each hundredth of the sensitivity and of the specificity.
        steps = np.linspace(0, 1, _ROC_STEPS + 1)
        rights = np.quantile(probability[correct > 0], steps, method="lower")
        wrongs = np.nextafter(np.quantile(probability[correct == 0], steps, method="higher"), 1)
        roc = list(decisions(correct, probability, np.unique(np.concatenate([[0, 1], rights, wrongs]))))
    bands = zip(_HISTORY_LENGTHS, (*_HISTORY_LENGTHS[1:], None), strict=True)
    return {
        "confusion": next(decisions(correct, probability, np.array([0.5]))),
        "best_threshold": max(roc, key=lambda point: point["sensitivity"] + point["specificity"], default=None),
        "roc": roc,
        "calibration": [
            {"probability": said, "correct": came, "responses": count}
            for said, came, count in calibration_curve(correct, probability)
        ],
        "by_history": [
            {
                "from_responses": least,
                "to_responses": beyond and beyond - 1,
                "validation": score(correct[rows], probability[rows]),
                "baseline": score(correct[rows], baseline[rows]),
            }
            for least, beyond in bands
            if (rows := (history >= least) & (history < (beyond or np.inf))).any()
        ],
    }


def loss_curve(fit: Fit, log: Log, catalogue: Catalogue, held: Mask, progress: Progress) -> list[dict[str, float]]:
    """The log loss at stages of the fit, on a sample of the training responses and of the held-out ones."""
    evaluators = {}
    for name, rows in (("training", ~held), ("validation", held)):
        sample = thinned(log, rows, _MOST_PER_CURVE, np.random.default_rng(0))
        evaluators[name] = Evaluator(log[sample | ~held], catalogue, sample[sample | ~held])
    stages = fit.stages or [(1, fit.model.predictor)]
    curve = []
    for place in np.unique(np.linspace(0, len(stages) - 1, _MOST_STAGES).round().astype(int)):
        progress(place / len(stages))
        model = dataclasses.replace(fit.model, predictor=stages[place][1])
        losses = {
            name: float(log_losses(each.correct, each.predict(model)).mean()) for name, each in evaluators.items()
        }
        curve.append({"step": stages[place][0], **losses})
    return curve
