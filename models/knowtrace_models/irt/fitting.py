"""Fitting IRT by marginal likelihood: the EM algorithm of Bock and Aitkin (1981), with pooled priors."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from knowtrace_models.arrays import Floats, Ints, scattered
from knowtrace_models.irt.errors import standard_errors
from knowtrace_models.irt.outcomes import ABILITIES, Outcomes
from knowtrace_models.irt.predictor import DISCRIMINATION_RANGE, GUESSING_RANGE, Irt
from knowtrace_models.log import answered_questions
from knowtrace_models.pooling import Pool, Pooled
from knowtrace_models.protocol import Fitting, Params

_LONGEST_LEAP = 30.0
_MOST_EASINESS = 12.0  # without priors, a question that everyone got right would run off to infinity


class IrtParams(Params):
    kind: Literal["1pl", "2pl", "3pl"] | None = None
    """`1pl` fits a difficulty per question, `2pl` adds its discrimination, and `3pl` its chance of a lucky guess."""
    priors: bool = True
    """Whether questions borrow from their skills, their path and each other. Off, the fit is plain maximum marginal
    likelihood, as in psychometric software, and needs some hundred responses per question."""


class _Common:
    """A parameter that all questions have in common. It steps like a `Pool`."""

    own_variance = 0.0

    def __init__(self, questions: Ints, value: float, precision: float) -> None:
        self.value: Floats = np.full(len(questions), value)
        self._centre, self._precision = value, precision

    def step(self, gradient: Floats, information: Floats, limit: float = 1.0) -> Floats:
        slope = gradient.sum() - self._precision * (self.value[0] - self._centre)
        change = np.full_like(self.value, np.clip(slope / (information.sum() + self._precision), -limit, limit))
        self.value = self.value + change
        return change

    def result(self) -> Pooled:
        return Pooled.constant(float(self.value[0]))


class _Free:
    """A parameter of each question that has no prior. It steps like a `Pool`."""

    own_variance = np.inf

    def __init__(self, placement: Pool) -> None:
        self.value, self._placement = placement.value, placement

    def step(self, gradient: Floats, information: Floats, limit: float = 1.0) -> Floats:
        change: Floats = np.clip(gradient / (information + 1e-6), -limit, limit)
        self.value = self.value + change
        return change

    def result(self) -> Pooled:
        self._placement.adopt(self.value)
        return self._placement.result()


def fit(fitting: Fitting, params: IrtParams) -> Irt:
    log = fitting.log
    questions, question = answered_questions(log)
    outcomes = Outcomes(log["student"], question + len(questions) * log["correct"], 2 * len(questions))

    def parameter(centre: float, spread: float, *, per_question: bool) -> Pool | _Common | _Free:
        if not per_question:
            return _Common(questions, centre, 4.0 if params.priors else 1e-6)
        pool = Pool(questions, fitting.catalogue, centre, spread)
        return pool if params.priors else _Free(pool)

    right, guesses = int(log["correct"].sum()), params.kind == "3pl"
    easiness = parameter(float(np.log((right + 1) / (len(log) - right + 1))), 1.0, per_question=True)
    discrimination = parameter(1.0, 0.35, per_question=params.kind != "1pl")
    guessing = parameter(0.1 * guesses, 0.06, per_question=guesses)
    parameters = (easiness, discrimination, guessing)

    def settle(values: Floats) -> Floats:
        easiness.value = np.clip(values[0], -_MOST_EASINESS, _MOST_EASINESS)
        discrimination.value = np.clip(values[1], *DISCRIMINATION_RANGE)
        guessing.value = np.clip(values[2], *GUESSING_RANGE)
        return np.stack([each.value for each in parameters])

    def em_round(values: Floats) -> Floats:
        knows, chance = _curves(settle(values))
        posterior = _posterior(outcomes, chance)
        wrongs, rights = np.split(outcomes.by_cell(posterior), 2)

        # Fisher scoring, one parameter after another, each allowing for the steps before it.
        attempts, earned = wrongs + rights, knows / chance
        surplus = rights - attempts * chance
        slope, curvature = surplus * earned, attempts * earned**2 * chance * (1 - chance)
        eased = easiness.step(slope.sum(axis=1), curvature.sum(axis=1))
        gradient = slope @ ABILITIES - eased * (curvature @ ABILITIES)
        sharpened = discrimination.step(gradient, curvature @ ABILITIES**2, limit=0.5)
        if guesses:
            coupling = attempts * earned * (1 - knows)
            gradient = (surplus / chance).sum(axis=1) / (1 - guessing.value)
            gradient -= eased * coupling.sum(axis=1) + sharpened * (coupling @ ABILITIES)
            guessing.step(gradient, (attempts * (1 - knows) / chance).sum(axis=1) / (1 - guessing.value), limit=0.05)

        # Parameter expansion (Liu, Rubin and Wu, 1998): plain EM crawls along the origin and the unit of the scale.
        # Two imaginary students from the prior keep the scale of a tiny class from collapsing.
        population, students = posterior.sum(axis=0), len(posterior) + 2
        mean = population @ ABILITIES / students
        deviation = np.sqrt((population @ (ABILITIES - mean) ** 2 + 2) / students)
        rescaled = [easiness.value + discrimination.value * mean, discrimination.value * deviation, guessing.value]
        return settle(np.stack(rescaled))

    def predictor(errors: Floats) -> Irt:
        return Irt(easiness.result(), discrimination.result(), guessing.result(), errors)

    most_cycles, tolerance = (25, 4e-3) if params.priors else (100, 1e-4)
    cycles = _accelerated(em_round, np.stack([each.value for each in parameters]))
    for cycle in range(1, most_cycles + 1):
        values, moved = next(cycles)
        fitting.progress(cycle / most_cycles)
        fitting.stages.append((3 * cycle, predictor(np.zeros((0, 3)))))
        if cycle > 1 and moved < tolerance:
            break

    knows, chance = _curves(values)
    variances = np.array([each.own_variance for each in parameters])
    posterior = _posterior(outcomes, chance)
    errors = standard_errors(outcomes, posterior, values, knows, chance, variances, guesses=guesses)
    return predictor(scattered(questions, errors))


def _accelerated(em_round: Callable[[Floats], Floats], values: Floats) -> Iterator[tuple[Floats, float]]:
    """Three rounds of EM at a time, with a leap before the third as in SQUAREM (Varadhan and Roland, 2008).

    Yields the values, and how far they have moved.
    """
    longest_leap = 1.0
    while True:
        once = em_round(values)
        step, bend = once - values, em_round(once) - 2 * once + values
        leap = np.clip(np.linalg.norm(step) / (np.linalg.norm(bend) + 1e-12), 1, longest_leap)
        longest_leap = min(3 * longest_leap, _LONGEST_LEAP) if leap == longest_leap else longest_leap
        before, values = values, em_round(values + np.clip(2 * leap * step + leap**2 * bend, -1, 1))
        yield values, float(np.sqrt(np.mean((values - before) ** 2)))


def _curves(values: Floats) -> tuple[Floats, Floats]:
    """For each question and ability: the chance of knowing the answer, and of giving it."""
    easiness, discrimination, guessing = values[:, :, None]
    knows = 1 / (1 + np.exp(-(discrimination * ABILITIES + easiness)))
    return knows, np.clip(guessing + (1 - guessing) * knows, 1e-12, 1 - 1e-12)


def _posterior(outcomes: Outcomes, chance: Floats) -> Floats:
    """The E step: each student's belief over the abilities."""
    logs = outcomes.by_student(np.log(np.concatenate([1 - chance, chance]))) - 0.5 * ABILITIES**2
    posterior: Floats = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -50))
    posterior /= posterior.sum(axis=1, keepdims=True)
    return posterior
