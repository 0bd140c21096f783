"""`recurrent`: the ability filter, corrected by a small GRU over embeddings of questions, skills and path nodes.

logit = what the filter expects + the network's correction
"""

import numpy as np

from knowtrace_models.ability.fitting import MOST_RESPONSES
from knowtrace_models.ability.reading import PLAIN_READER, READING
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.protocol import NEEDS_ORDER, Cost, Kind, Learner, Shape
from knowtrace_models.recurrent.fitting import MOST_EPOCHS, RecurrentParams, fit
from knowtrace_models.recurrent.network import Network
from knowtrace_models.recurrent.predictor import Recurrent, Standardiser
from knowtrace_models.recurrent.vocabulary import Vocabulary

_LEAST_TO_PAY_OFF = 10_000


def _cost(params: RecurrentParams, shape: Shape) -> Cost:
    rows, epochs = min(shape.responses, MOST_RESPONSES), MOST_EPOCHS if params.epochs is None else params.epochs
    kept = 2 * params.units * min(shape.questions, 30_000) + 60 * params.units**2 + 16 * shape.questions
    memory = 60e6 + 1e6 * params.units + 120 * shape.responses + 800 * rows + 4 * params.units * shape.students
    seconds = 2e-6 * shape.responses + epochs * rows * 3.5e-6 * (0.4 + 0.6 * (params.units / 64) ** 2)
    return Cost(memory + (epochs + 8) * kept, seconds, kept)


def _unpromising(shape: Shape) -> str | None:
    if shape.responses < _LEAST_TO_PAY_OFF:
        return f"A network needs {_LEAST_TO_PAY_OFF:,} responses to add anything."
    return None if shape.ordered else NEEDS_ORDER


def _example() -> Recurrent:
    shapes, ones = Network.shapes(0, len(READING) + 1, units=4), np.ones((1, len(READING)), np.float32)
    network = Network.within(np.zeros(np.prod(shapes, axis=1).sum(), np.float32), shapes)
    return Recurrent(PLAIN_READER, Vocabulary.of(np.zeros(0, np.int64), Catalogue()), Standardiser.of(ones), network)


RECURRENT = Kind(
    "recurrent",
    "A filter of ability per skill, and a small recurrent network.",
    RecurrentParams,
    Learner(fit, _cost, [_example()]),
    unpromising=_unpromising,
)
