"""Turning scores into probabilities that come true."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from knowtrace_models import bias
from knowtrace_models.arrays import Floats, Ints, logit, sigmoid
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log, first_copies
from knowtrace_models.protocol import Fitting, Predictor, States, joint_size, run_each
from knowtrace_models.replay import Rehearsal, hold_out, replay, thinned
from knowtrace_models.storage import storable

_MOST_TO_CALIBRATE_ON = 50_000


def fit_logistic(columns: Floats, correct: Floats, guess: ArrayLike, firmness: ArrayLike, least: float) -> Floats:
    """The weights, and last the intercept, of a logistic regression. No weight falls below `least`.

    `guess` holds where there is little data: it is the mean of a normal prior with the precision `firmness`.
    """
    from scipy.optimize import minimize

    design, prior = np.column_stack([columns, np.ones(len(correct))]), np.asarray(guess, np.float64)

    def loss(weights: Floats) -> tuple[float, Floats]:
        logits, pull = design @ weights, np.multiply(firmness, weights - prior)
        total = np.sum(np.logaddexp(0, logits) - correct * logits) + pull @ (weights - prior) / 2
        return float(total), design.T @ (sigmoid(logits) - correct) + pull

    bounds = [(least, None)] * (len(prior) - 1) + [(None, None)]
    weights: Floats = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-13}).x
    return weights


@storable("logistic_link")
@dataclass(frozen=True)
class Linked:
    """Makes a predictor of a matrix method, whose score estimates the outcome but is no probability.

    A logistic curve turns the score into one. Where the method has nothing to go on, it says NaN and `bias` answers.
    """

    scorer: Predictor
    slope: float
    intercept: float
    fallback: bias.Bias

    def state_size(self, capacity: Ints) -> Ints:
        return joint_size((self.scorer, self.fallback), capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        scores, otherwise = run_each((self.scorer, self.fallback), states, steps, catalogue)
        return np.where(np.isnan(scores), otherwise, self.slope * np.clip(scores, -1, 2) + self.intercept)


def example_link(scorer: Predictor) -> Linked:
    return Linked(scorer, 4.0, -2.0, bias.NEUTRAL)


def fit_linked(fitting: Fitting, fit_scorer: Callable[[Fitting], Predictor]) -> Linked:
    """Fit the scorer twice. The curve comes from held-out scores of the first fit; on its own it would be too sure."""
    log, random = fitting.log, fitting.random
    held = hold_out(log, random, share=0.1)
    rehearsal = Rehearsal.of(log, thinned(log, held & first_copies(log), _MOST_TO_CALIBRATE_ON, random))
    scores = replay(fit_scorer(fitting.part(0, 0.45, log.compress(~held))), fitting.catalogue, *rehearsal)
    scored = ~np.isnan(scores)
    # The guess is a curve through the overall rate, where a score and a probability should agree.
    overall = (log["correct"].sum() + 1) / (len(log) + 2)
    centred = np.clip(scores[scored], -1, 2) - overall
    slope, middle = fit_logistic(centred, rehearsal.correct[scored], [4, float(logit(overall))], [0.5, 30], least=0.01)
    intercept = middle - slope * overall

    fallback, whole = bias.fit(fitting.part(0.45, 0.5), bias.BiasParams()), fitting.part(0.5, 1)
    scorer = fit_scorer(whole)
    fitting.stages.extend((number, Linked(stage, slope, intercept, fallback)) for number, stage in whole.stages)
    return Linked(scorer, slope, intercept, fallback)
