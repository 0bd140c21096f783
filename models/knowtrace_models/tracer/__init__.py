"""`tracer`: the ability filter, corrected by boosted trees over named features of the student's history.

logit = what the filter expects + the sum of the trees
"""

from dataclasses import dataclass

import numpy as np

from knowtrace_models.ability.fitting import MOST_RESPONSES
from knowtrace_models.ability.reading import PLAIN_READER
from knowtrace_models.arrays import Floats, Ints
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import ASKED, Log
from knowtrace_models.progress import part_of
from knowtrace_models.protocol import Cost, Fitting, Kind, Learner, Parameters, Shape, States
from knowtrace_models.replay import to_stop_on
from knowtrace_models.storage import storable
from knowtrace_models.tracer.boosting import MOST_TREES, TracerParams, grow
from knowtrace_models.tracer.features import FEATURES, Features, blank_features, fit_features
from knowtrace_models.trees import NO_TREES, Trees

_BASE = FEATURES.index("expected")
_LEAST_FOR_TREES = 2000
_STAGES = 10


@storable("tracer")
@dataclass(frozen=True)
class Tracer:
    features: Features
    trees: Trees

    def state_size(self, capacity: Ints) -> Ints:
        return self.features.state_size(capacity)

    def run(self, states: States, steps: Log, catalogue: Catalogue) -> Floats:
        asked, logits = steps["correct"] == ASKED, np.zeros(len(steps))
        if not asked.any():
            self.features.advance(states, steps, catalogue)
            return logits
        rows = self.features.of(states, steps, catalogue)
        rows = rows if asked.all() else rows.compress(asked, axis=0)
        logits[asked] = rows[:, _BASE] + self.trees.total(rows)
        return logits


def fit(fitting: Fitting, params: TracerParams) -> Tracer:
    features, log, rows = fit_features(fitting.part(0, 0.25))
    rate = params.learning_rate or round(float(np.clip(np.sqrt(len(log)) / 6000, 0.04, 0.12)), 2)
    trees = NO_TREES
    if params.trees or (params.trees is None and len(log) >= _LEAST_FOR_TREES):
        kept_back = to_stop_on(log, fitting.random) & (params.trees is None)
        settled, progress = params.model_copy(update={"learning_rate": rate}), part_of(fitting.progress, 0.25, 1)
        trees, gains = grow(rows, log["correct"].copy(), _BASE, kept_back, settled, fitting.seed, progress)
        ranked = sorted(zip(gains, FEATURES, strict=True), reverse=True)
        fitting.findings["importances"] = [{"name": name, "share": gain / sum(gains)} for gain, name in ranked if gain]
    count = len(trees.roots)
    fitting.settled.update(trees=count if params.trees is None else params.trees, learning_rate=rate)
    steps = sorted({count * stage // (_STAGES - 1) for stage in range(_STAGES)})
    fitting.stages.extend((step, Tracer(features, trees.first(step))) for step in steps)
    return Tracer(features, trees)


def _cost(params: TracerParams, shape: Shape) -> Cost:
    rows, trees = min(shape.responses, MOST_RESPONSES), MOST_TREES if params.trees is None else params.trees
    memory = 120e6 + 120 * shape.responses + 1000 * rows + 1000 * shape.questions
    return Cost(memory, 0.1 + 2e-6 * shape.responses + (5e-6 + 6e-8 * trees) * rows, min(12e6, 100 * rows + 1e6))


def _question_parameters(tracer: Tracer, catalogue: Catalogue) -> Parameters:
    return {"difficulty": -tracer.features.reader.easiness.value}


_EXAMPLE = Tracer(blank_features(PLAIN_READER, Catalogue(), topics=0), NO_TREES)
TRACER = Kind(
    "tracer",
    "A filter of ability per skill, and boosted trees over the student's history.",
    TracerParams,
    Learner(fit, _cost, [_EXAMPLE], _question_parameters),
)
