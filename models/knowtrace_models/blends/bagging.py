"""`bagging`: fit each member on a bootstrap sample of the responses, and average their probabilities."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from knowtrace_models.blends.members import Blend, BlendParams, Member, Members, cost_of_members, fit_members
from knowtrace_models.protocol import Cost, Fitting, Kind, Learner, Recipe, Shape, Tried

_PAPERS_MEMBERS: dict[str, dict[str, str]] = {"knn": {"by": "question"}, "irt": {"kind": "1pl"}, "mf": {}}


class BaggingParams(BlendParams):
    members: Members | None = None
    """By default `knn` by question, `irt` and `mf`."""
    samples: int = Field(default=1, ge=1, le=20)
    """The number of bootstrap samples for each member."""

    def recipes(self) -> list[Recipe]:
        members = self.members or [Member(model=model, params=params) for model, params in _PAPERS_MEMBERS.items()]
        return [member.recipe() for member in members]

    def fitted_recipes(self) -> list[Recipe]:
        return self.recipes() * self.samples


def fit(fitting: Fitting, params: BaggingParams) -> Blend:
    recipes, random, rows = params.fitted_recipes(), fitting.random, len(fitting.log)
    members = fit_members(fitting, recipes, [np.sort(random.integers(rows, size=rows)) for _ in recipes])
    for count in range(1, len(members) + 1):
        average = Blend(members[:count], np.full(count, 1 / count), 0.0, of_probabilities=True)
        fitting.stages.append((count, average))
    return average


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    return [recipe.but(members=[Member(**member.recipe.as_json()) for member in members])]


def _cost(params: BaggingParams, shape: Shape) -> Cost:
    return cost_of_members(params.fitted_recipes(), shape)


BAGGING = Kind(
    "bagging",
    "The average of models that are each fitted on a bootstrap sample.",
    BaggingParams,
    Learner(fit, _cost),
    _candidates,
    lambda params, shape, most_bytes: params.recipes(),
)
