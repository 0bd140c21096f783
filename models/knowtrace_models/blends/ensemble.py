"""`ensemble`: a weighted sum of the members' logits.

The weights and an intercept come from a logistic regression on the members' held-out predictions. No weight is
negative, and a member whose weight would be next to nothing is left out.
"""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from knowtrace_models.arrays import Floats, logit
from knowtrace_models.blends.clusters import CLUSTERS, ClustersParams
from knowtrace_models.blends.members import Blend, BlendParams, Member, Members, cost_of_members, fit_members
from knowtrace_models.blends.sensitive import SENSITIVE, Outcome, SensitiveParams
from knowtrace_models.calibration import fit_logistic
from knowtrace_models.protocol import Fitting, Kind, Learner, Recipe, Shape, Tried

_DEFAULT_MEMBERS = ("irt", "biased_mf", "forest")
_LEAST_SHARE = 0.03
_FIRMNESS = 30.0  # on a few hundred responses, weights stay near equal


class EnsembleParams(BlendParams):
    members: Members | None = None
    """By default `irt`, `biased_mf` and `forest`."""
    clusters: int = Field(default=1, ge=1, le=20)
    """Above 1, adds a member that has a model for each of so many clusters of similar students."""
    sensitive_to: Outcome | None = None
    """Adds a member that is weighted toward this outcome. Left out, there is none."""
    weights: list[Annotated[float, Field(ge=0, le=100)]] | None = None
    """One for each member, then for the clusters, then for the sensitive member. Without an intercept, only their
    proportions count, and their common scale is learned with it."""
    intercept: float | None = Field(default=None, ge=-100, le=100)
    """Added to the weighted logits. It needs `weights`, which then hold exactly."""

    @model_validator(mode="after")
    def _has_a_weight_for_each_member(self) -> Self:
        if self.weights is not None and (len(self.weights) != len(self.fitted_recipes()) or not any(self.weights)):
            raise ValueError(f"weights needs {len(self.fitted_recipes())} numbers, one for each member, and not all 0")
        if self.intercept is not None and self.weights is None:
            raise ValueError("an intercept needs weights; leave both out to have them learned")
        return self

    def fitted_recipes(self) -> list[Recipe]:
        recipes = [member.recipe() for member in self.members or [Member(model=name) for name in _DEFAULT_MEMBERS]]
        if self.clusters > 1:
            recipes.append(Recipe(CLUSTERS, ClustersParams(clusters=self.clusters)))
        if self.sensitive_to:
            recipes.append(Recipe(SENSITIVE, SensitiveParams(to=self.sensitive_to)))
        return recipes


def fit(fitting: Fitting, params: EnsembleParams) -> Blend:
    assert params.weights
    assert params.intercept is not None
    weights, recipes = np.array(params.weights), params.fitted_recipes()
    heaviest = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    members = fit_members(fitting, [recipes[place] for place in heaviest])
    for count in range(1, len(members) + 1):
        some = weights[heaviest[:count]]
        blend = Blend(members[:count], some * weights.sum() / some.sum(), params.intercept, of_probabilities=False)
        fitting.stages.append((count, blend))
    return blend


def learn_weights(logits: Floats, correct: Floats) -> tuple[Floats, float]:
    """A weight for each column, and the intercept."""
    count = logits.shape[1]
    line = fit_logistic(logits, correct, [1 / count] * count + [0], _FIRMNESS, least=0.001)
    return line[:-1], float(line[-1])


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    params = recipe.params
    assert isinstance(params, EnsembleParams)
    named = members[: len(params.members or _DEFAULT_MEMBERS)]
    recipe = recipe.but(members=[Member(**member.recipe.as_json()) for member in named])
    if params.intercept is not None:
        return [recipe]
    logits, correct = np.column_stack([logit(member.probability) for member in members]), members[0].correct
    if params.weights:
        weights = np.array(params.weights) / sum(params.weights)
        scale, intercept = fit_logistic(logits @ weights, correct, [1, 0], _FIRMNESS, least=0.1)
        weights *= scale
    else:
        weights = np.ones(len(members))
        for _ in range(2):  # the second time without the members that add nothing
            kept = weights >= _LEAST_SHARE * weights.sum()
            weights[~kept], (weights[kept], intercept) = 0, learn_weights(logits[:, kept], correct)
    return [recipe.but(weights=weights.round(3).tolist(), intercept=round(float(intercept), 3))]


ENSEMBLE = Kind(
    "ensemble",
    "Any models, with weights that are learned on held-out predictions.",
    EnsembleParams,
    Learner(fit, lambda params, shape: cost_of_members(params.fitted_recipes(), shape)),
    _candidates,
    lambda params, shape, most_bytes: params.fitted_recipes(),
)
