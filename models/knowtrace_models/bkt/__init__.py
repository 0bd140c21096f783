"""`bkt`: Bayesian knowledge tracing (Corbett and Anderson, 1995). A student either knows a skill or does not.

    P(correct) = P(known) * (1 - slip) + (1 - P(known)) * guess

P(known) starts at `prior`. A response updates it by Bayes' rule, and then the skill is learned with the chance `learn`,
or lost with the chance `forget`. A question with several skills takes the mean of their chances, and updates each.
Questions without a skill share one.
"""

from collections.abc import Sequence

import numpy as np

from knowtrace_models.bkt.fitting import BktParams, fit
from knowtrace_models.bkt.predictor import FIRST_SKILL, PARAMETERS, Bkt
from knowtrace_models.catalogue import Tags
from knowtrace_models.protocol import NEEDS_ORDER, Cost, Kind, Learner, Parameters, Recipe, Shape, Tried
from knowtrace_models.slots import Slots


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    return recipe.grid(by_question=[False, True], forgetting=[False, True])


def _cost(params: BktParams, shape: Shape) -> Cost:
    links = shape.responses * max(shape.skills_per_response, 1)
    return Cost(bytes=60 * shape.responses + 120 * links + 500 * shape.questions, seconds=1.5e-6 * links)


def _unpromising(shape: Shape) -> str | None:
    return "The questions have no skills." if not shape.skills_per_response else None if shape.ordered else NEEDS_ORDER


def _skill_parameters(bkt: Bkt) -> Parameters:
    return dict(zip(PARAMETERS, bkt.skills[FIRST_SKILL:].T, strict=True))


_EXAMPLE = Bkt(np.full((FIRST_SKILL, len(PARAMETERS)), 0.2), np.zeros((0, 2)), Slots.for_tags(Tags(), 1))
BKT = Kind(
    "bkt",
    "Bayesian knowledge tracing: whether the student knows each skill yet.",
    BktParams,
    Learner(fit, _cost, [_EXAMPLE], skill_parameters=_skill_parameters),
    _candidates,
    unpromising=_unpromising,
)
