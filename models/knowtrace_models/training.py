"""Training: try a recipe's candidates on validation data, then fit the best on everything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from knowtrace_models.arrays import Mask, look_up
from knowtrace_models.bias import BIAS, BiasParams
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.costs import fits_of, within_memory
from knowtrace_models.evaluation import Evaluator, Scores, score
from knowtrace_models.insight.survey import survey
from knowtrace_models.log import Log, renumbered
from knowtrace_models.progress import Progress, part_of, shares, silent
from knowtrace_models.protocol import Fitting, ModelError, Recipe, Shape
from knowtrace_models.replay import hold_out
from knowtrace_models.report import describe, loss_curve
from knowtrace_models.search import LEAST_TO_COMPARE, Fitter, Search
from knowtrace_models.shape import shape_of
from knowtrace_models.trained import Seen, TrainedModel

_BASELINE = Recipe(BIAS, BiasParams())
_REGRADED_SHARE = 0.1


class Scored(NamedTuple):
    recipe: Recipe
    scores: Scores


@dataclass(frozen=True)
class Training:
    model: TrainedModel
    validation: Scores | None
    """Of the chosen recipe, before its final fit. None where the log is too small to hold anything out."""
    baseline: Scores | None
    """Of `bias`, on the same responses."""
    trials: list[Scored]
    report: dict[str, Any] | None


class Contest(NamedTuple):
    responses: int
    challenger: Scores | None
    holder: Scores | None
    """Both scores are None where there were too few responses to compare on."""


def fit(recipe: Recipe, log: Log, catalogue: Catalogue, seed: int = 0, progress: Progress = silent) -> TrainedModel:
    """Fit a complete recipe on the whole log."""
    return Fitter(log, catalogue, seed).fit(recipe, progress).model


def train(
    recipe: Recipe,
    log: Log,
    catalogue: Catalogue,
    seed: int = 0,
    progress: Progress = silent,
    most_bytes: float = np.inf,
) -> Training:
    """Choose what the recipe leaves open by log loss on held-out responses, and fit the choice on the whole log.

    >>> from knowtrace_models import recipe, simulate
    >>> course = simulate(students=100, questions=40, responses=5000)
    >>> training = train(recipe("irt"), course.log, course.catalogue)
    >>> [trial.recipe.params.kind for trial in training.trials]
    ['1pl', '2pl', '3pl']
    """
    shape = shape_of(log, catalogue)
    with within_memory([recipe], shape, most_bytes):
        return _train(recipe, log, catalogue, shape, seed, progress, most_bytes)


def _train(
    recipe: Recipe, log: Log, catalogue: Catalogue, shape: Shape, seed: int, progress: Progress, most_bytes: float
) -> Training:
    held = hold_out(log, np.random.default_rng(seed))
    search = Search(log, catalogue, shape, held, seed, most_bytes)
    searched = 0.85 if recipe.kind.learner and len(fits_of(recipe, shape, most_bytes)) > 3 else 0.55
    best = search.best(recipe, part_of(progress, 0, searched - 0.05))
    trials = [Scored(*trial) for trial in search.scores.items()]
    validation = baseline = report = None
    if held.any():
        plain = search.best(_BASELINE)
        validation, baseline = search.scores[best.recipe], search.scores[plain.recipe]
        report = describe(best.correct, best.probability, plain.probability, search.evaluator.student.total)
        report["loss_curve"] = loss_curve(best.fit, log, catalogue, held, part_of(progress, searched - 0.05, searched))
        report |= search.explain(recipe)
    chosen = best.recipe
    del search, best
    model, _, findings = Fitter(log, catalogue, seed).fit(chosen, part_of(progress, searched, 0.95))
    model = replace(model, survey=survey(Fitting(renumbered(log), catalogue, seed, part_of(progress, 0.95, 1))))
    return Training(model, validation, baseline, trials, report and report | findings)


def compare(
    recipes: Sequence[Recipe],
    log: Log,
    catalogue: Catalogue,
    seed: int = 0,
    progress: Progress = silent,
    most_bytes: float = np.inf,
) -> list[Scored]:
    """Each recipe at its best, on one and the same split."""
    shape = shape_of(log, catalogue)
    with within_memory(recipes, shape, most_bytes):
        held = hold_out(log, np.random.default_rng(seed))
        if held.sum() < LEAST_TO_COMPARE:
            raise ModelError(
                f"Only {held.sum()} responses could be held out, and a comparison needs {LEAST_TO_COMPARE}."
            )
        search = Search(log, catalogue, shape, held, seed, most_bytes)
        chosen = [
            search.best(*each).recipe for each in zip(recipes, shares(progress, search.seconds(recipes)), strict=True)
        ]
    return [Scored(recipe, search.scores[recipe]) for recipe in chosen]


def evaluate(model: TrainedModel | None, catalogue: Catalogue, log: Log, held: Mask) -> Scores:
    evaluator = Evaluator(log, catalogue, held)
    return score(evaluator.correct, evaluator.predict(model))


def contest(
    challenger: Recipe,
    holder: TrainedModel,
    watermark: int,
    log: Log,
    catalogue: Catalogue,
    seed: int = 0,
    progress: Progress = silent,
) -> Contest:
    """Compare a complete recipe with a model that was trained on stamps up to `watermark`, on responses new to both.

    The challenger gets a fit of its own, on all but those responses. Its validation fit would not do: that lacks a
    quarter of the older responses, which the holder has, so it would lose until the course had grown by a third.
    """
    held = log["stamp"] > watermark
    # Where many of a question's outcomes have changed, as by a corrected answer key, its responses are new too.
    now, then = Seen.in_log(log[~held], catalogue), holder.seen
    regraded = np.abs(now.right - look_up(then.right, np.arange(len(now.right)), 0)) > _REGRADED_SHARE * now.total
    held |= look_up(regraded, log["question"], False)
    held[held] = hold_out(log[held], np.random.default_rng(seed), share=0.25)
    count = int(held.sum())
    if count < LEAST_TO_COMPARE:
        return Contest(count, None, None)
    model = fit(challenger, log[~held], catalogue, seed, progress)
    return Contest(count, evaluate(model, catalogue, log, held), evaluate(holder, catalogue, log, held))
