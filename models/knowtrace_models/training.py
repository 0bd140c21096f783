"""Training: try a recipe's candidates on validation data, then fit the best on everything."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, Mask
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.evaluation import Scores, hold_out, predict_held_out, score
from knowtrace_models.forecast import replay
from knowtrace_models.log import Log, make_asks, renumbered
from knowtrace_models.protocol import Fitting, ModelError, Progress, Recipe
from knowtrace_models.registry import KINDS
from knowtrace_models.trained import Seen, TrainedModel

LEAST_TO_COMPARE = 100
"""Fewer held-out responses than this say more about luck than about two models."""


class Trial(NamedTuple):
    recipe: Recipe
    scores: Scores


@dataclass(frozen=True)
class Training:
    model: TrainedModel
    validation: Scores | None
    """Of the chosen recipe, before its final fit. None where the log is too small to hold anything out."""
    baseline: Scores | None
    """Of the estimates from counts alone, on the same responses."""
    trials: list[Trial]


class Contest(NamedTuple):
    responses: int
    challenger: Scores | None
    holder: Scores | None
    """Both scores are None where there were too few responses to compare on."""


def _silent(share: float) -> None:
    pass


def part_of(progress: Progress, start: float, stop: float) -> Progress:
    return lambda share: progress(start + (stop - start) * share)


def fit(recipe: Recipe, log: Log, catalogue: Catalogue, seed: int = 0, progress: Progress = _silent) -> TrainedModel:
    """Fit a complete recipe on the whole log."""
    assert recipe.kind.learner
    fitting = Fitting(renumbered(log), catalogue, np.random.default_rng(seed), progress)
    model = TrainedModel(recipe, recipe.kind.learner.fit(fitting, recipe.params), Seen.in_log(log, catalogue))

    # Ask a student who has answered something about every question: no non-finite parameter can hide from that.
    history = fitting.log[:50].copy()
    history["student"] = 0
    asks = make_asks(0, np.arange(-1, len(model.seen.total)))
    if not np.isfinite(replay(model.predictor, catalogue, history, asks, np.full(len(asks), len(history)))).all():
        raise ModelError(f"Fitting {recipe.kind.name} gave values that are not finite. Try other parameters.")
    return model


def train(recipe: Recipe, log: Log, catalogue: Catalogue, seed: int = 0, progress: Progress = _silent) -> Training:
    """Choose what the recipe leaves open by log loss on held-out responses, and fit the choice on the whole log.

    >>> from knowtrace_models import recipe, simulate
    >>> course = simulate(students=100, questions=40, responses=5000)
    >>> training = train(recipe("irt"), course.log, course.catalogue)
    >>> [trial.recipe.params.kind for trial in training.trials]
    ['1pl', '2pl', '3pl']
    """
    if not len(log):
        raise ModelError("There are no responses to train on. Post some first.")
    candidates = recipe.kind.candidates(recipe.params, log, list(KINDS.values()))
    held = hold_out(log, np.random.default_rng(seed))
    if held.sum() < LEAST_TO_COMPARE:
        candidates = candidates[:1]
    if not held.any():
        return Training(fit(candidates[0], log, catalogue, seed, progress), None, None, [])

    marks = np.linspace(0, 1, len(candidates) + 2)
    rest, trials = log[~held], []
    for number, candidate in enumerate(candidates):
        model = fit(candidate, rest, catalogue, seed, part_of(progress, marks[number], marks[number + 1]))
        trials.append(Trial(candidate, evaluate(model, catalogue, log, held)))
    best = min(trials, key=lambda trial: trial.scores["log_loss"])
    model = fit(best.recipe, log, catalogue, seed, part_of(progress, marks[-2], 1))
    return Training(model, best.scores, evaluate(None, catalogue, log, held), trials)


def evaluate(model: TrainedModel | None, catalogue: Catalogue, log: Log, held: Mask) -> Scores:
    correct: Floats = log["correct"][held].astype(np.float64)
    return score(correct, predict_held_out(model, catalogue, log, held))


def contest(
    challenger: Recipe,
    holder: TrainedModel,
    watermark: int,
    log: Log,
    catalogue: Catalogue,
    seed: int = 0,
    progress: Progress = _silent,
) -> Contest:
    """Compare a complete recipe with a model that was trained on stamps up to `watermark`, on responses new to both.

    The challenger gets a fit of its own, on all but those responses. Its validation fit would not do: that lacks a
    quarter of the older responses, which the holder has, so it would lose until the course had grown by a third.
    """
    held = log["stamp"] > watermark
    held[held] = hold_out(log[held], np.random.default_rng(seed), share=0.25)
    count = int(held.sum())
    if count < LEAST_TO_COMPARE:
        return Contest(count, None, None)
    model = fit(challenger, log[~held], catalogue, seed, progress)
    return Contest(count, evaluate(model, catalogue, log, held), evaluate(holder, catalogue, log, held))
