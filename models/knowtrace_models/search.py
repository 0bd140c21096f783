"""Choosing what a recipe leaves open, by log loss on held-out responses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knowtrace_models.arrays import Floats, Mask
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.costs import fits_of, own_cost
from knowtrace_models.evaluation import Evaluator, Scores, score
from knowtrace_models.groups import GroupEffects
from knowtrace_models.log import Log, make_asks, renumbered
from knowtrace_models.losses import gains_beyond_luck
from knowtrace_models.progress import Progress, on_a_cluster, shares, side_by_side, silent
from knowtrace_models.protocol import Fitting, ModelError, Predictor, Recipe, Shape
from knowtrace_models.replay import replay
from knowtrace_models.trained import Seen, TrainedModel

LEAST_TO_COMPARE = 100
"""Fewer held-out responses than this say more about luck than about two models."""


class Fit(NamedTuple):
    model: TrainedModel
    stages: list[tuple[int, Predictor]]
    findings: dict[str, Any]


class Fitter:
    """Fits any number of complete recipes to one log."""

    def __init__(self, log: Log, catalogue: Catalogue, seed: int) -> None:
        self._log, self._catalogue, self._seed = renumbered(log), catalogue, seed
        self._seen, self._groups = Seen.in_log(log, catalogue), GroupEffects.of(log, catalogue)

    def fit(self, recipe: Recipe, progress: Progress = silent, fitted: Mapping[Recipe, Predictor] = {}) -> Fit:
        assert recipe.kind.learner
        fitting = Fitting(self._log, self._catalogue, self._seed, progress, fitted)
        predictor = recipe.kind.learner.fit(fitting, recipe.params)

        # Ask a student who has answered something about every question: no non-finite parameter can hide from that.
        history = self._log[:50].copy()
        history["student"] = 0
        asks = make_asks(0, np.arange(-1, len(self._seen.total)))
        if not np.isfinite(replay(predictor, self._catalogue, history, asks, np.full(len(asks), len(history)))).all():
            raise ModelError(f"Fitting {recipe.kind.name} gave values that are not finite. Try other parameters.")
        model = TrainedModel(recipe.but(**fitting.settled), predictor, self._seen, self._groups)
        return Fit(model, fitting.stages, fitting.findings)


@dataclass(frozen=True, eq=False)
class Trial:
    recipe: Recipe
    fit: Fit
    probability: Floats
    correct: Floats


class Search:
    """One split of a log, and every trial on it. A recipe that two searches share is fitted once."""

    def __init__(self, log: Log, catalogue: Catalogue, shape: Shape, held: Mask, seed: int, most_bytes: float) -> None:
        self._shape, self._most_bytes = shape, most_bytes
        self._fitter, self.evaluator = Fitter(log[~held], catalogue, seed), Evaluator(log, catalogue, held)
        self._winners: dict[Recipe, Trial] = {}
        self._ahead: dict[Recipe, Trial] = {}
        self.scores: dict[Recipe, Scores] = {}
        """Of each complete recipe, in the order of trying."""

    def seconds(self, recipes: Sequence[Recipe]) -> list[float]:
        """The estimated work of searching each recipe, after those before it."""
        seen, work = set(self._winners), []
        for recipe in recipes:
            fits = fits_of(recipe, self._shape, self._most_bytes)
            work.append(sum(cost.seconds for each, cost in fits.items() if each not in seen))
            seen |= set(fits)
        return work

    def best(self, recipe: Recipe, progress: Progress = silent) -> Trial:
        if recipe not in self._winners:
            members = recipe.members(self._shape, self._most_bytes)
            own = own_cost(recipe, self._shape).seconds if members else 1.0
            first, last = shares(progress, [sum(self.seconds(members)), own])
            if on_a_cluster():
                self._try_at_once(members, first)
            tried = [self.best(*each) for each in zip(members, shares(first, self.seconds(members)), strict=True)]
            winner = self._choose(recipe.kind.candidates(recipe, self._shape, tried), last)
            self._winners[recipe] = self._winners[winner.recipe] = winner
        progress(1)
        return self._winners[recipe]

    def explain(self, recipe: Recipe) -> dict[str, Any]:
        members = [self.best(member) for member in recipe.members(self._shape, self._most_bytes)]
        return recipe.kind.explain(recipe.params, self._shape, self._most_bytes, members, self.best(recipe))

    def _try_at_once(self, recipes: Sequence[Recipe], progress: Progress) -> None:
        """The candidates of all the single models among them, to keep many machines busy. On one, their fits would
        only crowd the memory."""
        singles = (each for each in recipes if not each.kind.members and each not in self._winners)
        candidates = [candidate for each in singles for candidate in each.kind.candidates(each, self._shape, [])]
        self._ahead |= zip(candidates, self._trials(candidates, progress), strict=True)

    def _trials(self, candidates: Sequence[Recipe], progress: Progress) -> Iterator[Trial]:
        ready = self._ahead | self._winners
        tasks = []
        for recipe in (each for each in candidates if each not in ready):
            fitted = {each: trial.fit.model.predictor for each, trial in self._winners.items() if recipe.kind.members}
            tasks.append(partial(_try, self._fitter, self.evaluator, recipe, fitted))
        fresh = side_by_side(tasks, progress)
        yield from (ready[each] if each in ready else next(fresh) for each in candidates)
        next(fresh, None)  # lets joblib finish

    def _choose(self, candidates: list[Recipe], progress: Progress) -> Trial:
        """A later candidate has to beat the best so far by more than luck."""
        if len(self.evaluator.correct) < LEAST_TO_COMPARE:
            candidates = candidates[:1]
        trials = self._trials(candidates, progress)
        best = None
        for trial in trials:
            if len(trial.correct) and trial.recipe not in self.scores:
                self.scores[trial.recipe] = score(trial.correct, trial.probability)
            if not best or gains_beyond_luck(trial.correct, best.probability, trial.probability):
                best = trial
        assert best
        return best


def _try(
    fitter: Fitter, evaluator: Evaluator, recipe: Recipe, fitted: Mapping[Recipe, Predictor], progress: Progress
) -> Trial:
    fit = fitter.fit(recipe, progress, fitted)
    return Trial(fit.model.recipe, fit, evaluator.predict(fit.model), evaluator.correct)
