"""Fitting IRT by marginal likelihood: the EM algorithm of Bock and Aitkin (1981), with pooled priors."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from knowtrace_models.arrays import Floats, Ints
from knowtrace_models.irt.predictor import DISCRIMINATION_RANGE, GUESSING_RANGE, Irt
from knowtrace_models.pooling import Pool, Pooled
from knowtrace_models.protocol import Fitting, Params, Progress

_ABILITIES = np.linspace(-4.5, 4.5, 37)
_MOST_CYCLES = 25
_LONGEST_LEAP = 30.0
_TOLERANCE = 4e-3


class IrtParams(Params):
    kind: Literal["1pl", "2pl", "3pl"] | None = None
    """`1pl` fits a difficulty per question, `2pl` adds its discrimination, and `3pl` its chance of a lucky guess."""


class _Common:
    """A parameter that all questions have in common. It steps like a `Pool`."""

    def __init__(self, questions: Ints, value: float, precision: float) -> None:
        self.value: Floats = np.full(len(questions), value)
        self._centre, self._precision = value, precision

    def step(self, gradient: Floats, information: Floats, limit: float) -> Floats:
        slope = gradient.sum() - self._precision * (self.value[0] - self._centre)
        change = np.full_like(self.value, np.clip(slope / (information.sum() + self._precision), -limit, limit))
        self.value = self.value + change
        return change

    def result(self) -> Pooled:
        return Pooled.constant(float(self.value[0]))


def fit(fitting: Fitting, params: IrtParams) -> Irt:
    from scipy import sparse

    log, catalogue = fitting.log, fitting.catalogue
    questions, question = np.unique(log["question"].astype(np.int64), return_inverse=True)
    # A row per student; a column per question for wrong answers, then one per question for right answers.
    cells = (log["student"], question + len(questions) * log["correct"])
    outcomes = sparse.csr_array((np.ones(len(log)), cells), (log["student"][-1] + 1, 2 * len(questions)))

    right = int(log["correct"].sum())
    easiness = Pool(questions, catalogue, centre=float(np.log((right + 1) / (len(log) - right + 1))), spread=1.0)
    discrimination = _Common(questions, 1.0, 4.0) if params.kind == "1pl" else Pool(questions, catalogue, 1.0, 0.35)
    guessing = Pool(questions, catalogue, 0.1, 0.06) if params.kind == "3pl" else _Common(questions, 0.0, 1.0)

    def em_round(values: Floats) -> Floats:
        easiness.value = values[0]
        discrimination.value = np.clip(values[1], *DISCRIMINATION_RANGE)
        guessing.value = np.clip(values[2], *GUESSING_RANGE)
        floor = guessing.value[:, None]
        knows = 1 / (1 + np.exp(-(discrimination.value[:, None] * _ABILITIES + easiness.value[:, None])))
        chance = np.clip(floor + (1 - floor) * knows, 1e-12, 1 - 1e-12)
        wrongs, rights, mean, deviation = _expected_outcomes(outcomes, chance)

        # Fisher scoring, one parameter after another, each allowing for the steps before it.
        attempts, earned = wrongs + rights, knows / chance
        surplus = rights - attempts * chance
        slope, curvature = surplus * earned, attempts * earned**2 * chance * (1 - chance)
        eased = easiness.step(slope.sum(axis=1), curvature.sum(axis=1))
        gradient = slope @ _ABILITIES - eased * (curvature @ _ABILITIES)
        sharpened = discrimination.step(gradient, curvature @ _ABILITIES**2, limit=0.5)
        if params.kind == "3pl":
            coupling = attempts * earned * (1 - knows)
            gradient = (surplus / chance).sum(axis=1) / (1 - guessing.value)
            gradient -= eased * coupling.sum(axis=1) + sharpened * (coupling @ _ABILITIES)
            guessing.step(gradient, (attempts * (1 - knows) / chance).sum(axis=1) / (1 - guessing.value), limit=0.05)
            guessing.value = np.clip(guessing.value, *GUESSING_RANGE)

        # Parameter expansion (Liu, Rubin and Wu, 1998): plain EM crawls along the origin and the unit of the scale.
        easiness.value = easiness.value + discrimination.value * mean
        discrimination.value = np.clip(discrimination.value * deviation, *DISCRIMINATION_RANGE)
        return np.stack([easiness.value, discrimination.value, guessing.value])

    _converge(em_round, np.stack([easiness.value, discrimination.value, guessing.value]), fitting.progress)
    return Irt(easiness.result(), discrimination.result(), guessing.result())


def _converge(em_round: Callable[[Floats], Floats], values: Floats, progress: Progress) -> None:
    """Repeat EM, leaping ahead after every second round as SQUAREM does (Varadhan and Roland, 2008)."""
    longest_leap = 1.0
    for cycle in range(_MOST_CYCLES):
        progress(cycle / _MOST_CYCLES)
        once = em_round(values)
        step, bend = once - values, em_round(once) - 2 * once + values
        leap = np.clip(np.linalg.norm(step) / (np.linalg.norm(bend) + 1e-12), 1, longest_leap)
        longest_leap = min(3 * longest_leap, _LONGEST_LEAP) if leap == longest_leap else longest_leap
        before, values = values, em_round(values + np.clip(2 * leap * step + leap**2 * bend, -1, 1))
        if cycle and np.sqrt(np.mean((values - before) ** 2)) < _TOLERANCE:
            return


def _expected_outcomes(outcomes: Any, chance: Floats) -> tuple[Floats, Floats, float, float]:
    """The E step: each question's wrong and right answers at each ability, and the abilities' mean and deviation."""
    posterior = outcomes @ np.log(np.concatenate([1 - chance, chance])) - 0.5 * _ABILITIES**2
    posterior = np.exp(np.maximum(posterior - posterior.max(axis=1, keepdims=True), -50))
    posterior /= posterior.sum(axis=1, keepdims=True)
    wrongs, rights = np.split(outcomes.T @ posterior, 2)
    # A few imaginary students from the prior keep the scale of a tiny class from collapsing.
    population, students = posterior.sum(axis=0), len(posterior) + 2
    mean = float(population @ _ABILITIES / students)
    return wrongs, rights, mean, float(np.sqrt((population @ (_ABILITIES - mean) ** 2 + 2) / students))
