"""`irt`: item response theory.

    P(correct | ability) = guessing + (1 - guessing) * sigmoid(discrimination * ability + easiness)

Ability is standard normal in the population, and the classical difficulty is -easiness / discrimination. `1pl` has one
discrimination for all questions, `2pl` one for each, and only `3pl` has guessing.
Every attempt counts, repeats included.
"""

from collections.abc import Sequence

import numpy as np

from knowtrace_models.catalogue import Catalogue
from knowtrace_models.irt.fitting import IrtParams, fit
from knowtrace_models.irt.predictor import Irt
from knowtrace_models.pooling import Pooled
from knowtrace_models.protocol import Cost, Kind, Learner, Parameters, Recipe, Shape, Tried


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    return recipe.grid(kind=["1pl", "2pl", "3pl"])


def _cost(params: IrtParams, shape: Shape) -> Cost:
    memory = 100 * shape.responses + 1200 * shape.students + 5000 * shape.questions
    return Cost(memory, seconds=(1e-6 * shape.responses + 2e-5 * shape.questions) * (1 if params.priors else 5))


def _question_parameters(irt: Irt, catalogue: Catalogue) -> Parameters:
    easiness = irt.easiness.value
    questions, fitted = np.arange(len(easiness)), np.where(np.isnan(easiness), np.nan, 1)
    discrimination = irt.discrimination.of(questions, catalogue) * fitted
    return {
        "difficulty": -easiness / discrimination,
        "difficulty_se": irt.standard_errors[:, 0],
        "discrimination": discrimination,
        "discrimination_se": irt.standard_errors[:, 1],
    } | ({"guessing": irt.guessing.value, "guessing_se": irt.standard_errors[:, 2]} if len(irt.guessing.value) else {})


_EXAMPLE = Irt(Pooled.constant(0.0), Pooled.constant(1.0), Pooled.constant(0.0), np.zeros((0, 3)))
IRT = Kind(
    "irt",
    "Item response theory, fitted by marginal likelihood.",
    IrtParams,
    Learner(fit, _cost, [_EXAMPLE], _question_parameters),
    _candidates,
)
