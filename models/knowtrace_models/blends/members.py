"""What the blends share: how members are named and fitted, and the predictor that joins them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from knowtrace_models.arrays import Floats, Ints, bounded_logit, sigmoid
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log
from knowtrace_models.progress import Progress, side_by_side
from knowtrace_models.protocol import (
    Cost,
    Fitting,
    ModelError,
    Params,
    Predictor,
    Recipe,
    Shape,
    States,
    joint_size,
    run_each,
)
from knowtrace_models.storage import storable

_MOST_FITS = 200
_MOST_FITS_OF_AUTO = 3  # about as many as it ever blends


class Member(Params):
    model: str
    """Any model's name."""
    params: dict[str, Any] | None = None
    """One that is left out is chosen on validation data."""

    @model_validator(mode="after")
    def _is_a_recipe(self) -> Self:
        from knowtrace_models.registry import KINDS  # the registry lists the blends too

        inner = (self.params or {}).get("members")
        for each in inner if isinstance(inner, list) else ():
            if isinstance(each, dict) and (kind := KINDS.get(str(each.get("model")))) and kind.members:
                raise ValueError(f"blends nest two deep at most, and this would put {kind.name} a level deeper")
        try:
            self.recipe()
        except ModelError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return self

    def recipe(self) -> Recipe:
        from knowtrace_models.registry import recipe

        return recipe(self.model, self.params)


Members = Annotated[list[Member], Field(min_length=1, max_length=20)]


class BlendParams(Params):
    @abstractmethod
    def fitted_recipes(self) -> list[Recipe]:
        """A recipe for each model in the blend."""

    def fits(self) -> int:
        inner = (
            each.params.fits()
            if isinstance(each.params, BlendParams)
            else 1
            if each.kind.learner
            else _MOST_FITS_OF_AUTO
            for each in self.fitted_recipes()
        )
        return sum(inner)

    @model_validator(mode="after")
    def _is_of_a_sane_size(self) -> Self:
        if (fits := self.fits()) > _MOST_FITS:
            raise ValueError(f"this would be {fits:,} models in one, and the most is {_MOST_FITS}")
        return self


@storable("blend")
@dataclass(frozen=True)
class Blend:
    members: tuple[Predictor, ...]
    weights: Floats
    intercept: float
    of_probabilities: bool
    """Whether the weights apply to the members' probabilities, and not to their logits."""

    def state_size(self, capacity: Ints) -> Ints:
        return joint_size(self.members, capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        logits: Floats = np.array(list(run_each(self.members, states, steps, catalogue)))
        if self.of_probabilities:
            return bounded_logit(self.weights @ sigmoid(logits), 1e-12)
        blended: Floats = self.weights @ logits + self.intercept
        return blended


def fit_members(
    fitting: Fitting, recipes: Sequence[Recipe], samples: Sequence[Ints] | None = None
) -> tuple[Predictor, ...]:
    """Fit each recipe on the log, or on its own sample of the log's rows."""

    rows: Sequence[Ints | None] = [None] * len(recipes) if samples is None else samples
    known = {
        place: fitting.fitted[each] for place, each in enumerate(recipes) if samples is None and each in fitting.fitted
    }
    places = [place for place in range(len(recipes)) if place not in known]
    tasks = [
        partial(_fit, recipes[place], fitting.log, rows[place], fitting.catalogue, fitting.seed) for place in places
    ]
    known |= zip(places, side_by_side(tasks, fitting.progress), strict=True)
    return tuple(known[place] for place in range(len(recipes)))


def _fit(recipe: Recipe, log: Log, rows: Ints | None, catalogue: Catalogue, seed: int, progress: Progress) -> Predictor:
    assert recipe.kind.learner
    part = Fitting(log, catalogue, seed, progress).part(0, 1, None if rows is None else log.take(rows))
    return recipe.kind.learner.fit(part, recipe.params)


def cost_of_members(recipes: Sequence[Recipe], shape: Shape) -> Cost:
    costs = [recipe.kind.learner.cost(recipe.params, shape) for recipe in recipes if recipe.kind.learner]
    kept = sum(cost.bytes / 20 if cost.kept_bytes is None else cost.kept_bytes for cost in costs)
    # Each member has its sample, and what is kept stands three times in memory while the version is stored.
    memory = max((cost.bytes for cost in costs), default=0) + 3 * kept + (60 + 8 * len(costs)) * shape.responses
    return Cost(memory, sum(cost.seconds for cost in costs), kept)
