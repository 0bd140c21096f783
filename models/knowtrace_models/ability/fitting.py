"""Fitting the filter: questions' easiness and the filter's dynamics by turns, each for the likelihood of every
response given the student's earlier ones."""

import copy
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knowtrace_models.ability.filter import EXPECTED, FLATTENING, STANDING, AbilityFilter, Dynamics
from knowtrace_models.arrays import Floats, Ints, Mask, kernel, sigmoid
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log, answered_questions, first_copies, renumbered
from knowtrace_models.pooling import Pool, Pooled
from knowtrace_models.protocol import Fitting, blank_states
from knowtrace_models.replay import batches, thinned

MOST_RESPONSES = 1_200_000
"""Of a larger log, only the questions' easiness is fitted on all students, and a second learner on a sample."""
_ROUNDS = 9
_TUNING_ROUNDS = (3, 4, 6)
_MOST_TO_TUNE_ON = 60_000
_MOST = np.array(Dynamics(6.0, 0.05, 3.0, 0.9, 6.0, 0.5, 2.0, 1.0, 1.0, 1.0, 1.5))
_NUDGE = 1e-2


class FittedFilter(NamedTuple):
    filter: AbilityFilter
    easiness: Pooled
    refit: Callable[[Mask], tuple[Pooled, Floats]]
    """The easiness from some of the responses alone, and the logit of every response under it."""


def sample_of(log: Log, random: np.random.Generator) -> tuple[Mask, Log]:
    """The responses that a second learner learns from. Every tenth student's lose their times and other details, so
    that it also knows what to make of a batch that comes without them."""
    sample = thinned(log, first_copies(log), MOST_RESPONSES, random)
    rows = log[sample]
    for detail in ("time", "score", "duration", "hints", "wrong_attempts"):
        rows[detail][rows["student"] % 10 == 9] = np.nan
    return sample, rows


def folds_of(log: Log, random: np.random.Generator) -> list[Mask]:
    """Groups of students. A second learner has to see each group through question statistics that lack it, as it will
    see a new student. The statistics of a large log hardly miss a fifth of it."""
    count = 10 if len(log) < 400_000 else 5
    fold = (random.permutation(log["student"][-1] + 1) % count)[log["student"]]
    return [fold == each for each in np.unique(fold)]


def fit_filter(fitting: Fitting) -> FittedFilter:
    log, catalogue = fitting.log, fitting.catalogue
    questions, question = answered_questions(log)
    correct = log["correct"].astype(np.float64)
    pool = Pool(questions, catalogue, float(np.log((correct.sum() + 1) / (len(log) - correct.sum() + 1))), spread=1.0)
    fitted = AbilityFilter.untuned(catalogue.skills, timed=bool(np.isfinite(log["time"]).any()))
    sample = thinned(log, np.ones(len(log), np.bool_), _MOST_TO_TUNE_ON, fitting.random)

    standing, flattening, repeat = np.zeros(len(log)), np.ones(len(log)), np.zeros(len(log), np.int64)

    def improve(pool: Pool, offsets: Floats, rows: Mask) -> Floats:
        return pool.step(*_slopes(question, pool.value, offsets, flattening, correct, rows), limit=1.5)

    everything = np.ones(len(log), np.bool_)
    for done in range(_ROUNDS):
        fitting.progress(done / _ROUNDS)
        if done in _TUNING_ROUNDS:
            fitted = _tuned(fitted, renumbered(log[sample]), catalogue, pool.value[question[sample]])
        for rows, states, steps in batches(fitted, log) if done else ():
            pace, places = fitted.locate(states, steps, catalogue)
            beliefs = fitted.follow(states, steps, pace, places, pool.value[question[rows]])
            standing[rows], flattening[rows], repeat[rows] = (
                beliefs[:, STANDING],
                beliefs[:, FLATTENING],
                pace["repeat"],
            )
        effects = fitted.repeat_effects
        slope, curvature = _slopes(repeat, effects, standing + pool.value[question], flattening, correct, repeat > 0)
        fitted = dataclasses.replace(
            fitted, repeat_effects=effects + np.clip((slope - effects) / (curvature + 1), -1, 1)
        )
        offsets = standing + fitted.repeat_effects[repeat]
        for _ in range(2):
            improve(pool, offsets, everything)

    def refit(rows: Mask) -> tuple[Pooled, Floats]:
        part = copy.deepcopy(pool)
        for _ in range(3):
            improve(part, offsets, rows)
        return part.result(), flattening * (part.value[question] + offsets)

    return FittedFilter(fitted, pool.result(), refit)


@kernel
def _slopes(
    groups: Ints, effects: Floats, offsets: Floats, flattening: Floats, correct: Floats, rows: Mask
) -> tuple[Floats, Floats]:
    """The log likelihood's slope and curvature in each group's effect."""
    slope, curvature = np.zeros(len(effects)), np.zeros(len(effects))
    for row, group in enumerate(groups):
        if rows[row]:
            chance = 1 / (1 + np.exp(-flattening[row] * (effects[group] + offsets[row])))
            slope[group] += flattening[row] * (correct[row] - chance)
            curvature[group] += flattening[row] ** 2 * chance * (1 - chance)
    return slope, curvature


def _tuned(start: AbilityFilter, log: Log, catalogue: Catalogue, easiness: Floats) -> AbilityFilter:
    """One Gauss-Newton step in the logarithms of the dynamics, with a prior that holds them near their defaults."""
    lengths = np.bincount(log["student"])
    pace, places = start.locate(blank_states(start, lengths), log, catalogue)

    def logits(dynamics: Floats) -> Floats:
        tried = dataclasses.replace(start, dynamics=dynamics)
        return tried.follow(blank_states(start, lengths), log, pace, places, easiness)[:, EXPECTED]

    free = np.flatnonzero(start.dynamics)
    now = logits(start.dynamics)
    nudged = (start.dynamics * np.exp(_NUDGE * (np.arange(len(_MOST)) == each)) for each in free)
    jacobian, chance = np.array([(logits(each) - now) / _NUDGE for each in nudged]), sigmoid(now)
    slope = jacobian @ (log["correct"] - chance) - np.log(start.dynamics[free] / np.array(Dynamics())[free])
    step = np.linalg.solve((jacobian * (chance * (1 - chance))) @ jacobian.T + 3 * np.eye(len(free)), slope)
    dynamics = start.dynamics.copy()
    dynamics[free] *= np.exp(np.clip(step, -1, 1))
    return dataclasses.replace(start, dynamics=np.minimum(dynamics, _MOST))
