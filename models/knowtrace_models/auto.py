"""`auto`: tries the candidates of every registered model and keeps the best on validation data."""

from collections.abc import Sequence

from knowtrace_models.log import Log
from knowtrace_models.protocol import Kind, Params, Recipe


class AutoParams(Params):
    """This model has no settings."""


def _candidates(params: AutoParams, log: Log, kinds: Sequence[Kind]) -> list[Recipe]:
    return [recipe for kind in kinds if kind.learner for recipe in kind.candidates(kind.params(), log, kinds)]


AUTO = Kind("auto", "Tries the other models and keeps the best for this course.", AutoParams, _candidates, None)
