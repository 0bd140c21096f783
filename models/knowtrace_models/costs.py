"""What a training will take, worked out before it starts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from knowtrace_models.progress import on_a_cluster
from knowtrace_models.protocol import Cost, ModelError, Recipe, Shape

_BYTES_AT_REST = 350e6  # the interpreter and the libraries
_BYTES_PER_RESPONSE = 200  # the log, its training part, and the evaluator's copies


def _held_bytes(shape: Shape) -> float:
    return _BYTES_AT_REST + _BYTES_PER_RESPONSE * shape.responses


def own_cost(recipe: Recipe, shape: Shape) -> Cost:
    """Of one fit, in a trainer that holds the log."""
    fit = recipe.kind.learner.cost(recipe.params, shape) if recipe.kind.learner else Cost(0, 0)
    survey = 100 * shape.responses + 150 * min(shape.responses, 3_600_000)  # it follows the last fit
    return Cost(_held_bytes(shape) + max(fit.bytes, survey), fit.seconds)


def fits_of(recipe: Recipe, shape: Shape, most_bytes: float) -> dict[Recipe, Cost]:
    """Every fit that the search for a recipe makes."""
    members = recipe.members(shape, most_bytes)
    fits = {each: cost for member in members for each, cost in fits_of(member, shape, most_bytes).items()}
    return fits | {
        each: own_cost(each, shape) for each in ([recipe] if members else recipe.kind.candidates(recipe, shape, []))
    }


def affordable_workers(recipes: Sequence[Recipe], shape: Shape, most_bytes: float) -> float:
    """How many fits the memory can hold at once. Raises where a training has no chance."""
    if not shape.responses:
        raise ModelError("There are no responses to train on. Post some first.")
    needs = {recipe: max(cost.bytes for cost in fits_of(recipe, shape, most_bytes).values()) for recipe in recipes}
    dearest = max(needs, key=needs.__getitem__)
    if needs[dearest] > most_bytes:
        raise ModelError(
            f"{dearest.kind.name} would need about {needs[dearest] / 2**20:,.0f} MB for {shape.responses:,} responses, "
            f"and has {most_bytes / 2**20:,.0f} MB. Choose a smaller model, or give the trainer more memory."
        )
    return (most_bytes - _held_bytes(shape)) / (needs[dearest] - _held_bytes(shape))


def within_memory(recipes: Sequence[Recipe], shape: Shape, most_bytes: float) -> AbstractContextManager[object]:
    """Inside it, joblib runs no more fits at once than the memory can hold."""
    from joblib import effective_n_jobs, parallel_config

    affordable = affordable_workers(recipes, shape, most_bytes)
    if on_a_cluster():  # its workers have their own memory
        return nullcontext()
    workers = min(effective_n_jobs(None), affordable)
    limit: AbstractContextManager[object] = parallel_config(n_jobs=int(workers))
    return limit
