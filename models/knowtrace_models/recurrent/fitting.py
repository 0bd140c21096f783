"""Training the network, by truncated backpropagation through time.

Histories are cut into chunks, which are drawn in random order. A chunk starts from the hidden state in which the one
before it last ended, so the network carries a long history though the gradient stops at the cut.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from knowtrace_models.ability.filter import EXPECTED
from knowtrace_models.ability.fitting import fit_filter, folds_of, sample_of
from knowtrace_models.ability.reading import READING, Reader
from knowtrace_models.arrays import Ints, Mask, sigmoid
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.log import Log, student_bounds
from knowtrace_models.progress import Progress, part_of
from knowtrace_models.protocol import Fitting, Params
from knowtrace_models.recurrent.cell import Reals
from knowtrace_models.recurrent.network import Inputs, Network
from knowtrace_models.recurrent.optimiser import Optimiser
from knowtrace_models.recurrent.predictor import Recurrent, Standardiser, outcomes_of
from knowtrace_models.recurrent.vocabulary import Vocabulary
from knowtrace_models.replay import batches, to_stop_on

MOST_EPOCHS = 14
_PATIENCE = 3
_LEAST_FOR_A_NETWORK = 2000
_CHUNK, _BATCH = 32, 768  # responses
_DECAY, _EMBEDDING_DECAY = 0.15, 0.5


class RecurrentParams(Params):
    units: int = Field(default=64, ge=2, le=256)
    """The size of the hidden state. Embeddings are half as wide."""
    epochs: int | None = Field(default=None, ge=0, le=100)
    """Left out, it trains for as long as that helps on responses that are kept back."""


class _Lessons:
    """The responses to learn from, as the network takes them."""

    def __init__(self, log: Log, readings: Reals, catalogue: Catalogue) -> None:
        self.vocabulary, self.standardiser = Vocabulary.of(log["question"], catalogue), Standardiser.of(readings)
        self.expected, self.correct = readings[:, EXPECTED].copy(), log["correct"].astype(np.float32)
        self._features, self._outcomes = self.standardiser.apply(readings), outcomes_of(log, sigmoid(self.expected))
        self._questions, self._catalogue = log["question"].copy(), catalogue
        lengths = np.diff(student_bounds(log))
        self.student = np.repeat(np.arange(len(lengths)), lengths)

    def inputs(self, rows: Ints, starts: Ints) -> Inputs:
        bags = self.vocabulary.bags(self._questions[rows], self._catalogue)
        return Inputs(bags, self._features[rows], self._outcomes[rows], starts)

    def loss(self, network: Network, counted: Mask) -> float:
        units, needed = len(network.recurrence), np.flatnonzero(np.isin(self.student, self.student[counted]))
        states, total = np.zeros(units * (self.student[-1] + 1), np.float32), 0.0
        for rows in np.array_split(needed, len(needed) // _BATCH + 1):
            logits = self.expected[rows] + network.rehearse(states, self.inputs(rows, units * self.student[rows]))
            total += float(counted[rows] @ (np.logaddexp(0, logits) - self.correct[rows] * logits))
        return total


def fit(fitting: Fitting, params: RecurrentParams) -> Recurrent:
    reader, log, readings = _out_of_fold(fitting.part(0, 0.1))
    lessons, random = _Lessons(log, readings, fitting.catalogue), fitting.random
    del readings
    searching = params.epochs is None and len(log) >= _LEAST_FOR_A_NETWORK
    kept_back, epochs = to_stop_on(log, random) & searching, MOST_EPOCHS if searching else params.epochs or 0

    best, least = 0, np.inf
    networks = _epochs(lessons, ~kept_back, params.units, epochs, random, part_of(fitting.progress, 0.1, 1))
    for epoch, network in enumerate(networks):
        fitting.stages.append((epoch, Recurrent(reader, lessons.vocabulary, lessons.standardiser, network)))
        loss = lessons.loss(network, kept_back) if searching else -epoch
        if loss < least:
            best, least, model = epoch, loss, Recurrent(reader, lessons.vocabulary, lessons.standardiser, network)
        elif epoch - best >= _PATIENCE:
            break
    fitting.settled["epochs"] = best
    del fitting.stages[best + 1 :]
    return model


def _epochs(
    lessons: _Lessons, taught: Mask, units: int, epochs: int, random: np.random.Generator, progress: Progress
) -> Iterator[Network]:
    """The network at the start, where it corrects nothing, and after each epoch."""
    shapes = Network.shapes(len(lessons.vocabulary), len(READING) + 1, units)
    weights = Network.drawn(shapes, random)
    yield Network.within(weights.copy(), shapes)

    order = np.flatnonzero(taught)
    position = np.arange(len(order)) - np.searchsorted(lessons.student[order], lessons.student[order])
    firsts = np.flatnonzero(position % _CHUNK == 0)
    lengths, continues = np.diff(firsts, append=len(order)), np.append(position[firsts[1:]] > 0, False)
    entering, steps = np.zeros((len(firsts) + 1, units), np.float32), len(order) // _BATCH + 1

    decay = np.where(np.arange(len(weights)) < np.prod(shapes[0]), _EMBEDDING_DECAY, _DECAY)
    optimiser = Optimiser(weights, decay, steps)
    network, gradient = Network.within(weights, shapes), Network.within(optimiser.gradient, shapes)
    dropout = np.interp(np.log(len(order)), np.log([100_000, 600_000]), [0.45, 0.15])
    masks = network.dropout_masks(
        (_CHUNK + 8) * _BATCH, dropout, random
    )  # drawing them afresh would take a tenth longer
    for epoch in range(epochs):
        for step, chunks in enumerate(np.array_split(random.permutation(len(firsts)), min(steps, len(firsts)))):
            sizes = lengths[chunks]
            rows = order[np.arange(sizes.sum()) + np.repeat(firsts[chunks] - np.cumsum(sizes) + sizes, sizes)]
            inputs, states = lessons.inputs(rows, np.repeat(units * np.arange(len(chunks)), sizes)), entering[chunks]
            kept = masks[random.integers(len(masks) - len(rows)) :][: len(rows)]
            network.learn(states.reshape(-1), inputs, lessons.expected[rows], lessons.correct[rows], kept, gradient)
            optimiser.step()
            entering[chunks + 1] = states * continues[chunks, None]
            progress((epoch + step / steps) / epochs)
        yield Network.within(optimiser.average.copy(), shapes)


def _out_of_fold(fitting: Fitting) -> tuple[Reader, Log, Reals]:
    """The filter, some responses to learn from, and what it says before each when it has not seen their student."""
    whole, random, fitted = fitting.log, fitting.random, fit_filter(fitting)
    sample, log = sample_of(whole, random)
    readings = np.empty((len(log), len(READING)), np.float32)
    for fold in folds_of(whole, random):
        without, places = Reader(fitted.filter, fitted.refit(~fold)[0]), np.flatnonzero(fold[sample])
        for rows, states, steps in batches(without, log[places]):
            readings[places[rows]] = np.concatenate(without.read(states, steps, fitting.catalogue).columns, axis=1)
    return Reader(fitted.filter, fitted.easiness), log, readings
