"""A model that leans toward one outcome: a member that `ensemble` can add.

It is `irt`, fitted with the responses of that outcome counted three times, so it foretells more of them.
"""

from typing import Literal

import numpy as np

from knowtrace_models.blends.members import cost_of_members, fit_members
from knowtrace_models.irt import IRT
from knowtrace_models.irt.fitting import IrtParams
from knowtrace_models.protocol import Fitting, Kind, Learner, Params, Predictor, Recipe

type Outcome = Literal["correct", "wrong"]
_WEIGHT = 3
_MEMBER = Recipe(IRT, IrtParams(kind="2pl"))


class SensitiveParams(Params):
    to: Outcome


def fit(fitting: Fitting, params: SensitiveParams) -> Predictor:
    favoured = fitting.log["correct"] == (params.to == "correct")
    sample = np.repeat(np.arange(len(favoured)), np.where(favoured, _WEIGHT, 1))
    return fit_members(fitting, [_MEMBER], [sample])[0]


SENSITIVE = Kind(
    "sensitive",
    "A model that is weighted toward one outcome.",
    SensitiveParams,
    Learner(fit, lambda params, shape: cost_of_members([_MEMBER], shape._replace(responses=_WEIGHT * shape.responses))),
)
