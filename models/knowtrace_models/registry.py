"""Every model, by name. Nothing else in the product branches on a model's name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from knowtrace_models.auto import AUTO
from knowtrace_models.bias import BIAS
from knowtrace_models.biased_mf import BIASED_MF
from knowtrace_models.catalogue import make_catalogue
from knowtrace_models.irt import IRT
from knowtrace_models.log import make_log
from knowtrace_models.protocol import Kind, ModelError, Recipe, blank_states

# Simplest first: where validation data cannot tell models apart, the earlier one is chosen.
KINDS: dict[str, Kind] = {kind.name: kind for kind in (AUTO, BIAS, IRT, BIASED_MF)}


def warm_kernels() -> None:
    """Compile every kernel that serving uses, or load it from the disk cache."""
    log, catalogue = make_log(student=[0, 0], question=[0, 1], correct=[0, 1]), make_catalogue()
    catalogue.skills.total(log["question"], np.zeros(0))
    for kind in KINDS.values():
        if kind.learner:
            kind.learner.example.run(blank_states(kind.learner.example, np.array([2])), log, catalogue)


def recipe(model: str = "auto", params: Mapping[str, Any] | None = None) -> Recipe:
    """A model's name and parameters, checked. A parameter that is left out is chosen on validation data.

    >>> recipe("irt", {"kind": "2pl"}).as_json()
    {'model': 'irt', 'params': {'kind': '2pl'}}
    """
    if model not in KINDS:
        raise ModelError(f"There is no model {model[:80]!r}. Choose one of: {', '.join(KINDS)}.")
    kind = KINDS[model]
    try:
        return Recipe(kind, kind.params.model_validate(params or {}))
    except ValidationError as error:
        faults = [
            f"params.{'.'.join(map(str, fault['loc']))[:80]} is {fault['input']!r:.80}: {fault['msg']}."
            for fault in error.errors()[:5]
        ]
        names = ", ".join(kind.params.model_fields) or "no parameters"
        raise ModelError(f"{' '.join(faults)} {model} takes {names}.") from None
