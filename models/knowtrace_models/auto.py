"""`auto`: tries the models that can pay off on this course within a budget, and blends those that add something."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from knowtrace_models.arrays import Floats, logit, sigmoid
from knowtrace_models.blends.ensemble import ENSEMBLE, EnsembleParams, learn_weights
from knowtrace_models.blends.members import Member
from knowtrace_models.costs import fits_of
from knowtrace_models.losses import gains_beyond_luck, log_losses
from knowtrace_models.protocol import Cost, Kind, Params, Recipe, Shape, Tried


class AutoParams(Params):
    budget_s: float = Field(default=240, ge=0)
    """About how many seconds of one core the search may take. It is estimated from the course's size, not timed, so a
    seed repeats. The simplest model is always tried."""


def _plan(params: AutoParams, shape: Shape, most_bytes: float) -> dict[Recipe, str | None]:
    """Each single model, with the reason for not trying it, if there is one."""
    from knowtrace_models.registry import KINDS  # the registry lists this kind too

    plan: dict[Recipe, str | None] = {}
    planned: dict[Recipe, Cost] = {}
    for recipe in (Recipe(kind, kind.params()) for kind in KINDS.values() if not kind.members):
        costs, reason = fits_of(recipe, shape, most_bytes), recipe.kind.unpromising(shape)
        seconds, memory = sum(cost.seconds for cost in costs.values()), max(cost.bytes for cost in costs.values())
        left = params.budget_s - sum(cost.seconds for cost in planned.values())
        if plan and not reason and memory > most_bytes:
            reason = f"It would need about {memory / 2**20:,.0f} MB, and the trainer has {most_bytes / 2**20:,.0f} MB."
        elif plan and not reason and seconds > left:
            reason = f"It would take about {seconds:,.1f} s, and {max(left, 0):,.1f} s of budget_s were left."
        plan[recipe] = reason
        planned |= {} if reason else costs
    return plan


def _members(params: AutoParams, shape: Shape, most_bytes: float) -> list[Recipe]:
    return [recipe for recipe, against in _plan(params, shape, most_bytes).items() if not against]


def _blended(members: Sequence[Tried]) -> Floats:
    logits = np.column_stack([logit(member.probability) for member in members])
    weights, intercept = learn_weights(logits, members[0].correct)
    return sigmoid(logits @ weights + intercept)


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    """Each member alone, and then a blend. That starts with the best, and takes in others while they lower the loss."""
    correct, alone = members[0].correct, [member.recipe for member in members]
    if not len(correct):
        return alone
    chosen = [min(members, key=lambda member: log_losses(correct, member.probability).sum())]
    probability = _blended(chosen)
    while others := [member for member in members if member not in chosen]:
        blends = ((_blended([*chosen, member]), member) for member in others)
        blend, member = min(blends, key=lambda each: log_losses(correct, each[0]).sum())
        if not gains_beyond_luck(correct, probability, blend):
            break
        chosen, probability = [*chosen, member], blend
    ensemble = Recipe(ENSEMBLE, EnsembleParams(members=[Member(**member.recipe.as_json()) for member in chosen]))
    return [*alone, *ENSEMBLE.candidates(ensemble, shape, chosen)]


def _explain(
    params: AutoParams, shape: Shape, most_bytes: float, members: Sequence[Tried], best: Tried
) -> dict[str, Any]:
    chosen, weights = best.recipe.params, {best.recipe: 1.0}
    if isinstance(chosen, EnsembleParams):
        weights = dict(zip(chosen.fitted_recipes(), chosen.weights or (), strict=True))
    tried, loss = iter(members), log_losses(best.correct, best.probability).mean()
    models = []
    for recipe, reason in _plan(params, shape, most_bytes).items():
        own, weight = None, 0.0
        if not reason:
            member = next(tried)
            own, weight = float(log_losses(member.correct, member.probability).mean()), weights.get(member.recipe, 0.0)
            if weight:
                reason = "It is part of the best blend." if len(weights) > 1 else "No other did clearly better."
            else:
                reason = (
                    "It added nothing to the choice." if own > loss else "Its lead was too small to tell from luck."
                )
        models.append({"model": recipe.kind.name, "log_loss": own, "weight": weight, "reason": reason})
    return {"choice": {"course": shape._asdict(), "models": models}}


AUTO = Kind(
    "auto",
    "Tries the models that suit the course, and blends the best.",
    AutoParams,
    None,
    _candidates,
    _members,
    explain=_explain,
)
