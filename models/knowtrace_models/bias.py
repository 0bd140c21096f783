"""`bias`: how able the student is, plus how easy the question is.

    P(correct) = sigmoid(ability(student) + easiness(question))

Both are shrunk by as much as the data calls for. A student's state is the mean and the precision of a normal belief
about their ability, which each response moves by one Newton step. Every attempt counts, repeats included.
"""

from dataclasses import dataclass

import numpy as np

from knowtrace_models.arrays import Floats, Ints, kernel, sigmoid, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log, answered_questions
from knowtrace_models.pooling import Pool, Pooled, learned_variance
from knowtrace_models.protocol import Cost, Fitting, Kind, Learner, Parameters, Params, Shape, States
from knowtrace_models.storage import storable

_MOST_ROUNDS = 40
_TOLERANCE = 2e-3


class BiasParams(Params):
    """This model has no settings."""


@storable("bias")
@dataclass(frozen=True)
class Bias:
    easiness: Pooled
    ability_variance: float

    def state_size(self, capacity: Ints) -> Ints:
        return np.full_like(capacity, 2)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        easiness = self.easiness.of(steps["question"], catalogue)
        return _run(states.values, states.start, steps, easiness, self.ability_variance)


@kernel
def _run(values: Floats, start: Ints, steps: Log, easiness: Floats, prior_variance: float) -> Floats:
    logits = np.zeros(len(steps))
    for row, step in enumerate(steps):
        ability, information = start[step.student], start[step.student] + 1
        variance = 1 / (1 / prior_variance + values[information])
        # Averaging a sigmoid over a normal belief flattens it by about this factor.
        logits[row] = (values[ability] + easiness[row]) / np.sqrt(1 + np.pi / 8 * variance)
        if step.correct != ASKED:
            chance = 1 / (1 + np.exp(-logits[row]))
            values[information] += chance * (1 - chance)
            values[ability] += (step.correct - chance) / (1 / prior_variance + values[information])
    return logits


def fit(fitting: Fitting, params: BiasParams) -> Bias:
    student, correct = fitting.log["student"].copy(), fitting.log["correct"].astype(np.float64)
    questions, question = answered_questions(fitting.log)
    overall = float(np.log((correct.sum() + 1) / (len(correct) - correct.sum() + 1)))
    easiness = Pool(questions, fitting.catalogue, centre=overall, spread=1.0)
    ability, variance = np.zeros(student[-1] + 1), 1.0

    def slope_and_curvature(groups: Ints, size: int) -> tuple[Floats, Floats]:
        chance = sigmoid(ability[student] + easiness.value[question])
        return sums(groups, correct - chance, size), sums(groups, chance * (1 - chance), size)

    for done in range(_MOST_ROUNDS):
        fitting.progress(done / _MOST_ROUNDS)
        change = easiness.step(*slope_and_curvature(question, len(questions)))
        gradient, information = slope_and_curvature(student, len(ability))
        ability += np.clip((gradient - ability / variance) / (information + 1 / variance), -1, 1)
        ability -= ability.mean()  # only the priors tell a shift of all abilities from one of all questions, and slowly
        variance = learned_variance(ability, information / (information + 1 / variance), guess=1.0)
        fitting.stages.append((done + 1, Bias(easiness.result(), variance)))
        if done > 2 and np.sqrt(np.mean(change**2)) < _TOLERANCE:
            break
    return Bias(easiness.result(), variance)


def _cost(params: BiasParams, shape: Shape) -> Cost:
    return Cost(bytes=100 * shape.responses + 500 * shape.questions, seconds=8e-7 * shape.responses)


def _question_parameters(bias: Bias, catalogue: Catalogue) -> Parameters:
    return {"difficulty": -bias.easiness.value}


NEUTRAL = Bias(Pooled.constant(0.0), 1.0)
BIAS = Kind(
    "bias",
    "A shrunk bias per student and per question.",
    BiasParams,
    Learner(fit, _cost, [NEUTRAL], _question_parameters),
)
