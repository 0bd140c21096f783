"""`irt`: item response theory.

    P(correct | ability) = guessing + (1 - guessing) * sigmoid(discrimination * ability + easiness)

Ability is standard normal in the population, and the classical difficulty is -easiness / discrimination. `1pl` has one
discrimination for all questions, `2pl` one for each, and only `3pl` has guessing.
Every attempt counts, repeats included.
"""

from collections.abc import Sequence

from knowtrace_models.irt.fitting import IrtParams, fit
from knowtrace_models.irt.predictor import Irt
from knowtrace_models.log import Log
from knowtrace_models.pooling import Pooled
from knowtrace_models.protocol import Kind, Learner, Recipe


def _candidates(params: IrtParams, log: Log, kinds: Sequence[Kind]) -> list[Recipe]:
    forms = [params.kind] if params.kind else ["1pl", "2pl", "3pl"]
    return [Recipe(IRT, params.model_copy(update={"kind": form})) for form in forms]


IRT = Kind(
    "irt",
    "Item response theory, fitted by marginal likelihood.",
    IrtParams,
    _candidates,
    Learner(fit, example=Irt(Pooled.constant(0.0), Pooled.constant(1.0), Pooled.constant(0.0))),
)
