"""What a model has to be: settings (`Params`), fitted parameters (`Predictor`) and a student's state (`States`)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict

from knowtrace_models.arrays import Floats, Ints
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log

Progress: TypeAlias = Callable[[float], None]
"""Hears what share of the work is done. It may raise, which abandons the work."""


class ModelError(Exception):
    """A model cannot be chosen, fitted or loaded. The message says why, for the user."""


class Params(BaseModel):
    """A model's settings. One that is left as None is chosen on validation data."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class States(NamedTuple):
    """The states of several students, end to end. A state of zeros is a student without responses."""

    values: Floats
    start: Ints
    capacity: Ints
    """How many responses each state has room for. One that outgrows its room is rebuilt with more."""


class Predictor(Protocol):
    """Fitted parameters: a frozen dataclass of arrays, floats and more such dataclasses, with nothing per student."""

    def state_size(self, capacity: Ints) -> Ints:
        """The number of floats in a state with room for so many responses."""

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        """Take each student's steps in order: a response advances their state in place, and an ask reads it.

        `steps["student"]` indexes `states`. The result has a logit for each step; only those of asks count.
        Training, evaluation and serving all come through here, so they cannot disagree.
        """


def blank_states(predictor: Predictor, capacity: Ints) -> States:
    sizes = predictor.state_size(capacity)
    return States(np.zeros(sizes.sum()), np.cumsum(sizes) - sizes, capacity)


@dataclass(frozen=True)
class Fitting:
    """What a fit gets. The log is not empty, and its students are numbered from 0 without gaps."""

    log: Log
    catalogue: Catalogue
    random: np.random.Generator
    progress: Progress


@dataclass(frozen=True)
class Learner:
    fit: Callable[[Fitting, Any], Predictor]
    example: Predictor
    """The smallest predictor of the type that `fit` returns. A server runs it at start to warm the kernels."""
    holds_student_rows: bool = False
    """Whether the fitted parameters contain students' own responses, so that erasing a student must delete them."""


@dataclass(frozen=True)
class Kind:
    """An entry of the registry."""

    name: str
    summary: str
    params: type[Params]
    candidates: Callable[[Any, Log, Sequence["Kind"]], list["Recipe"]]
    """Given the user's params, the log and every registered kind: the complete recipes to try, safest first."""
    learner: Learner | None
    """None for a kind that only proposes recipes of others."""


@dataclass(frozen=True)
class Recipe:
    kind: Kind
    params: Params

    def as_json(self) -> dict[str, Any]:
        return {"model": self.kind.name, "params": self.params.model_dump(mode="json", exclude_none=True)}
