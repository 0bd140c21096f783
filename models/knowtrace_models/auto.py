"""`auto`: tries every registered model that the course can afford, and keeps the best on validation data."""

from collections.abc import Sequence

from pydantic import Field

from knowtrace_models.costs import fits_of
from knowtrace_models.protocol import Cost, Kind, Params, Recipe, Shape, Tried


class AutoParams(Params):
    budget_s: float = Field(default=120, ge=0)
    """About how many seconds of one core the search may take. It is estimated from the course's size, not timed, so a
    seed repeats. The simplest model is always tried."""


def _affordable(params: AutoParams, shape: Shape, most_bytes: float) -> list[Recipe]:
    from knowtrace_models.registry import KINDS  # the registry lists this kind too

    chosen: list[Recipe] = []
    planned: dict[Recipe, Cost] = {}
    for recipe in (Recipe(kind, kind.params()) for kind in KINDS.values() if kind.learner):
        costs = planned | fits_of(recipe, shape, most_bytes)
        in_time = sum(cost.seconds for cost in costs.values()) <= params.budget_s
        if not chosen or (in_time and all(cost.bytes <= most_bytes for cost in costs.values())):
            chosen.append(recipe)
            planned = costs
    return chosen


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    return [member.recipe for member in members]


AUTO = Kind(
    "auto", "Tries the other models and keeps the best for this course.", AutoParams, None, _candidates, _affordable
)
