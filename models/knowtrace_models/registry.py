"""Every model, by name. Nothing else in the product branches on a model's name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from knowtrace_models.auto import AUTO
from knowtrace_models.bias import BIAS
from knowtrace_models.bkt import BKT
from knowtrace_models.blends.bagging import BAGGING
from knowtrace_models.blends.ensemble import ENSEMBLE
from knowtrace_models.catalogue import make_catalogue
from knowtrace_models.factorisation import BIASED_MF, MF
from knowtrace_models.forest import FOREST
from knowtrace_models.irt import IRT
from knowtrace_models.knn import KNN
from knowtrace_models.log import ASKED, make_log
from knowtrace_models.protocol import Kind, ModelError, Recipe, blank_states
from knowtrace_models.recurrent import RECURRENT
from knowtrace_models.svd import SVD
from knowtrace_models.tracer import TRACER

# `auto` tries them in this order while its budget lasts, and keeps the earlier of two that it cannot tell apart.
KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (AUTO, BIAS, IRT, TRACER, RECURRENT, BKT, BIASED_MF, FOREST, SVD, MF, KNN, ENSEMBLE, BAGGING)
}


def warm_kernels() -> None:
    """Compile every kernel that serving uses, or load it from the disk cache."""
    log, catalogue = make_log(student=[0, 0], question=[0, 1], correct=[0, ASKED]), make_catalogue()
    catalogue.skills.total(log["question"], np.zeros(0))
    for kind in KINDS.values():
        for example in kind.learner.examples if kind.learner else ():
            example.run(blank_states(example, np.array([2])), log, catalogue)


def recipe(model: str = "auto", params: Mapping[str, Any] | None = None) -> Recipe:
    """A model's name and parameters, checked. A parameter that is left out is chosen on validation data.

    >>> recipe("irt", {"kind": "2pl"}).as_json()
    {'model': 'irt', 'params': {'kind': '2pl'}}
    """
    if model not in KINDS:
        raise ModelError(f"There is no model {model[:80]!r}. Choose one of: {', '.join(KINDS)}.")
    kind, given = KINDS[model], {name: value for name, value in (params or {}).items() if value is not None}
    try:
        return Recipe(kind, kind.params.model_validate(given))
    except ValidationError as error:
        raise ModelError(" ".join(_sentence(kind, fault) for fault in error.errors()[:5])) from None


def _sentence(kind: Kind, fault: Mapping[str, Any]) -> str:
    field = ".".join(["params", *(repr(step).strip("'")[:80] for step in fault["loc"])])
    value = "" if isinstance(fault["input"], dict | list) else f" is {fault['input']!r:.80}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
        message = f"{kind.name} takes {', '.join(kind.params.model_fields) or 'no parameters'}"
    elif fault["type"] == "model_type":
        message = 'a member is written as {"model": "irt"}'
    if message.startswith("params"):  # a member's own fault
        return f"{field}.{message}."
    return f"{field}{value}: {message}."
