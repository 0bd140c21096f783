"""`mf` and `biased_mf`: matrix factorisation. They minimise

    1/2 sum (outcome - score)^2 + l2/2 (sum |factors|^2 + sum biases^2)
    score = factors(student) . factors(question) + bias(student) + bias(question)

`mf` has neither biases nor a penalty, so only stopping early keeps it from memorising. With the `als` solver and a
penalty, the biases' own penalties are learned, and a question's bias borrows from its skills and path.
Every attempt counts, repeats included.
"""

from collections.abc import Sequence

import numpy as np

from knowtrace_models.calibration import example_link, fit_linked
from knowtrace_models.factorisation.fitting import BiasedMfParams, MfParams, fit_factors
from knowtrace_models.factorisation.predictor import Factors
from knowtrace_models.pooling import Pooled
from knowtrace_models.protocol import (
    FOR_COMPARISON,
    IGNORES_ORDER,
    Cost,
    Fitting,
    Kind,
    Learner,
    Predictor,
    Recipe,
    Shape,
    Tried,
)

_MF_FACTORS, _BIASED_FACTORS = [5, 25], [2, 12]
_EPOCHS = [2, 5, 12]


def _fit_biased(fitting: Fitting, params: BiasedMfParams) -> Predictor:
    return fit_linked(fitting, lambda part: fit_factors(part, params))


def _biased_candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    """Penalties around the largest singular value that pure noise would have in a matrix this full."""
    assert isinstance(recipe.params, BiasedMfParams)
    noise_edge = 0.42 * (np.sqrt(shape.responses / shape.students) + np.sqrt(shape.responses / shape.questions))
    penalties = [round(float(noise_edge * share), 2) for share in (2.0, 1.2, 0.7)]
    epochs = _EPOCHS if recipe.params.l2 == 0 else [8] if recipe.params.solver == "als" else [30]
    return recipe.grid(k=_BIASED_FACTORS, l2=penalties, epochs=epochs)


def _biased_cost(params: BiasedMfParams, shape: Shape) -> Cost:
    width, rows = (params.k or _BIASED_FACTORS[-1]) + 1, shape.students + shape.questions
    if params.solver == "als":
        epoch = shape.responses * (8e-8 + 4e-9 * width + 1e-10 * width**2) + rows * 2e-10 * (width + 10) ** 3
    else:
        epoch = shape.responses * (4e-8 + 2e-9 * width)
    memory = 250 * shape.responses + 8 * width * (4 * rows + 15 * shape.questions)
    return Cost(memory, 2 * (params.epochs or 12) * epoch + 1e-6 * shape.responses)


def _as_biased(params: MfParams) -> BiasedMfParams:
    return BiasedMfParams(**params.model_dump(), l2=0, biases=False, solver="sgd")


MF = Kind(
    "mf",
    "Plain matrix factorisation, without biases or regularisation.",
    MfParams,
    Learner(
        lambda fitting, params: _fit_biased(fitting, _as_biased(params)),
        lambda params, shape: _biased_cost(_as_biased(params), shape),
    ),
    lambda recipe, shape, members: recipe.grid(k=_MF_FACTORS, epochs=_EPOCHS),
    unpromising=lambda shape: FOR_COMPARISON,
)
BIASED_MF = Kind(
    "biased_mf",
    "Matrix factorisation with biases and L2 regularisation.",
    BiasedMfParams,
    Learner(_fit_biased, _biased_cost, [example_link(Factors(Pooled.constant(0.5), np.zeros((2, 2)), np.ones(2)))]),
    _biased_candidates,
    unpromising=lambda shape: IGNORES_ORDER if shape.ordered and shape.skills_per_response else None,
)
