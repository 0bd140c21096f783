"""What a model has to be: settings (`Params`), fitted parameters (`Predictor`) and a student's state (`States`)."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict

from knowtrace_models.arrays import Floats, Ints
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log, renumbered
from knowtrace_models.progress import Progress, part_of


class ModelError(Exception):
    """A model cannot be chosen, fitted or loaded. The message says why, for the user."""


class Params(BaseModel):
    """A model's settings. One that is left as None is chosen on validation data."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class States(NamedTuple):
    """The states of several students, each from its `start` in `values`. A state of zeros is a student without
    responses."""

    values: Floats
    start: Ints
    capacity: Ints
    """How many responses each state has room for. One that outgrows its room is rebuilt with more."""

    def after(self, size: Ints | int) -> States:
        """What is left of each state after its first floats."""
        return States(self.values, self.start + size, self.capacity)

    def fetch(self, floats: int) -> None:
        """Bring the first floats of each state into the processor's cache. Loaded together, many states take hardly
        longer than one, whereas a kernel would wait for each in turn."""
        self.values.take(self.start[:, None] + np.arange(0, floats, 8))


class Stateful(Protocol):
    def state_size(self, capacity: Ints) -> Ints:
        """The number of floats in a state with room for so many responses."""


class Predictor(Stateful, Protocol):
    """Fitted parameters: a frozen dataclass marked `@storable`, with nothing under a student's id."""

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        """Take each student's steps in order: a response advances their state in place, and an ask reads it.

        `steps["student"]` indexes `states`. The result has a logit for each step; only those of asks count.
        Training, evaluation and serving all come through here, so they cannot disagree.
        """


def blank_states(owner: Stateful, capacity: Ints) -> States:
    sizes = owner.state_size(capacity)
    return States(np.zeros(sizes.sum()), np.cumsum(sizes) - sizes, capacity)


def states_in_place(addresses: Ints, sizes: Ints, capacity: Ints) -> States:
    """For asks: states that each have an array of their own, which the caller keeps alive. Copying them end to end
    would take longer than the predictions. So `values` spans the memory from the first to the last, and a predictor
    must touch nothing of it but the states, as it must anyway."""
    first = int(addresses.min())
    start = (addresses - first) >> 3
    span = {"data": (first, False), "shape": (int((start + sizes).max()),), "typestr": "f8", "version": 3}
    return States(np.asarray(SimpleNamespace(__array_interface__=span)), start, capacity)


def joint_size(parts: Sequence[Stateful], capacity: Ints) -> Ints:
    """The size of a state that holds one of each part, end to end."""
    return sum((part.state_size(capacity) for part in parts[1:]), parts[0].state_size(capacity))


def shares_of(parts: Sequence[Stateful], states: States) -> Iterator[States]:
    """Each part's own share of such states."""
    yield states
    for part in parts[:-1]:
        states = states.after(part.state_size(states.capacity))
        yield states


def run_each(parts: Sequence[Predictor], states: States, steps: Log, catalogue: Catalogue) -> Iterator[Floats]:
    return (part.run(share, steps, catalogue) for part, share in zip(parts, shares_of(parts, states), strict=True))


@dataclass(frozen=True)
class Fitting:
    """What a fit gets. The log is not empty, and its students are numbered from 0 without gaps."""

    log: Log
    catalogue: Catalogue
    seed: int
    progress: Progress
    fitted: Mapping[Recipe, Predictor] = field(default_factory=dict)
    """Fits of this very log and seed that exist already, which a blend need not repeat."""
    stages: list[tuple[int, Predictor]] = field(default_factory=list)
    """An iterative fit adds its predictor here after each round or so, with the round's number, for the loss curves."""
    findings: dict[str, Any] = field(default_factory=dict)
    """Whatever else the fit has for the report."""
    settled: dict[str, Any] = field(default_factory=dict)
    """Open parameters that the fit chose as it went, such as when to stop. They complete its recipe."""

    @property
    def random(self) -> np.random.Generator:
        """A new generator, from the seed."""
        return np.random.default_rng(self.seed)

    def part(self, start: float, stop: float, log: Log | None = None) -> Fitting:
        """For a fit within this one, on the same log or another, that takes a share of the progress."""
        rows = self.log if log is None else renumbered(log)
        return Fitting(rows, self.catalogue, self.seed, part_of(self.progress, start, stop))


class Shape(NamedTuple):
    responses: int
    students: int
    questions: int
    skills_per_response: float = 1.0
    ordered: bool = True
    """Whether the order of a student's responses carries information."""
    timed: bool = True


NEEDS_ORDER = "It learns from the order of the responses, which carries no information here."
IGNORES_ORDER = "It ignores the order of the responses, which carries information here."
FOR_COMPARISON = "It is there to repeat published work. Other models do its job better."


class Cost(NamedTuple):
    """Of one fit and its validation, estimated from the course's shape alone so that a seed repeats."""

    bytes: float
    seconds: float
    """On one core."""
    kept_bytes: float | None = None
    """What the fitted predictor holds. By default a twentieth of what the fit needs."""


class Tried(Protocol):
    """A complete recipe, with what it predicted for the held-out responses."""

    @property
    def recipe(self) -> Recipe: ...
    @property
    def probability(self) -> Floats: ...
    @property
    def correct(self) -> Floats: ...


type Parameters = dict[str, Floats]
"""Named arrays by the number of a question or a skill, with NaN where it has no such value."""


@dataclass(frozen=True)
class Learner:
    fit: Callable[[Fitting, Any], Predictor]
    cost: Callable[[Any, Shape], Cost]
    """A parameter that is still open counts at its dearest."""
    examples: Sequence[Predictor] = ()
    """The smallest predictors that between them use every kernel of this model. A server runs them at start."""
    question_parameters: Callable[[Any, Catalogue], Parameters] | None = None
    skill_parameters: Callable[[Any], Parameters] | None = None


@dataclass(frozen=True)
class Kind:
    """An entry of the registry."""

    name: str
    summary: str
    params: type[Params]
    learner: Learner | None
    """None for a kind that only proposes recipes of others."""
    candidates: Callable[[Recipe, Shape, Sequence[Tried]], list[Recipe]] = lambda recipe, shape, members: [recipe]
    """The complete recipes to try, safest first, given the user's recipe and the best trial of each of its members."""
    members: Callable[[Any, Shape, float], list[Recipe]] | None = None
    """For a kind that is made of others: the recipes that have to be searched before its own can be completed."""
    unpromising: Callable[[Shape], str | None] = lambda shape: None
    """Why `auto` should not spend its budget on this kind for such a course, if it should not."""
    explain: Callable[[Any, Shape, float, Sequence[Tried], Tried], dict[str, Any]] = lambda *_: {}
    """What the report says of the search, given the members' trials and the winner."""


@dataclass(frozen=True, eq=False)
class Recipe:
    kind: Kind
    params: Params

    def but(self, **params: object) -> Recipe:
        return Recipe(self.kind, self.params.model_copy(update=params))

    def members(self, shape: Shape, most_bytes: float) -> list[Recipe]:
        return self.kind.members(self.params, shape, most_bytes) if self.kind.members else []

    def as_json(self) -> dict[str, Any]:
        return {"model": self.kind.name, "params": self.params.model_dump(mode="json", exclude_defaults=True)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.as_json() == other.as_json()

    def __hash__(self) -> int:
        return hash(json.dumps(self.as_json()))

    def __repr__(self) -> str:
        return f"Recipe({self.as_json()})"

    def grid(self, **choices: Sequence[object]) -> list[Recipe]:
        """A recipe for each combination of choices. A parameter that the user has set keeps its value."""
        recipes = [self]
        for name, values in choices.items():
            if getattr(self.params, name) is None:
                recipes = [recipe.but(**{name: value}) for recipe in recipes for value in values]
        return recipes
