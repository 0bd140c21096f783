"""The network around the cell, forward and backward.

    question   = the sum of its embeddings
    hidden'    = GRU(hidden, [question, question * surprise, features, surprise, outcome] @ inputs)
    correction = relu([hidden, question, features] @ head) @ output + (hidden @ match) . question

The features are what the ability filter and its tallies say just before the step, standardised, and a constant 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knowtrace_models.arrays import Ints, Mask, sigmoid
from knowtrace_models.recurrent.cell import Reals, advance, product, retreat
from knowtrace_models.recurrent.vocabulary import Bags
from knowtrace_models.storage import storable


class Inputs(NamedTuple):
    """A row for each step."""

    bags: Bags
    features: Reals
    outcomes: Reals
    """The surprise, and the outcome as 1 or -1."""
    starts: Ints
    """Where the student's hidden state is."""


class _Pass(NamedTuple):
    corrections: Reals
    question: Reals
    given: Reals
    gates: Reals
    before: Reals
    carried: Reals
    seen: Reals
    active: Reals
    matched: Reals


@storable("recurrent_network")
@dataclass(frozen=True)
class Network:
    embeddings: Reals
    inputs: Reals
    recurrence: Reals
    head: Reals
    output: Reals
    match: Reals

    @staticmethod
    def shapes(vocabulary: int, features: int, units: int) -> list[tuple[int, int]]:
        width = max(units // 2, 1)
        return [
            (vocabulary, width),
            (2 * width + features + 2, 3 * units),
            (units, 3 * units),
            (units + width + features, units),
            (units, 1),
            (units, width),
        ]

    @classmethod
    def within(cls, flat: Reals, shapes: list[tuple[int, int]]) -> Network:
        """Its arrays are views of one vector, which an optimiser can move at once."""
        parts = np.split(flat, np.cumsum(np.prod(shapes, axis=1))[:-1])
        return cls(*(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)))

    @classmethod
    def drawn(cls, shapes: list[tuple[int, int]], random: np.random.Generator) -> Reals:
        """The vector of a network to start from. It corrects nothing yet."""
        flat = np.zeros(np.prod(shapes, axis=1).sum(), np.float32)
        network = cls.within(flat, shapes)
        network.embeddings[:] = random.normal(0, 0.03, shapes[0])
        for matrix in (network.inputs, network.recurrence, network.head):
            matrix[:] = random.normal(0, 0.6 / np.sqrt(len(matrix)), matrix.shape)
        units = len(network.recurrence)
        network.inputs[-3, :units] = np.linspace(0, 4, units)  # the keep gates' biases, for memories of many lengths
        return flat

    def dropout_masks(self, count: int, share: float, random: np.random.Generator) -> Reals:
        """Factors for the head's inputs, which drop a share of the hidden units and of the question's embedding."""
        masks, dropped = np.ones((count, len(self.head)), self.head.dtype), sum(self.match.shape)
        masks[:, :dropped] = (random.random((count, dropped), np.float32) >= share) / (1 - share)
        return masks

    def run(self, states: Reals, steps: Inputs, answered: Mask) -> Reals:
        """Advance the states by the answered steps. Returns a correction for each of the others."""
        return self._forward(states, steps, answered).corrections

    def rehearse(self, states: Reals, steps: Inputs) -> Reals:
        """Advance the states by every step. Returns the correction just before each."""
        return self._forward(states, steps).corrections

    def learn(
        self, states: Reals, steps: Inputs, expected: Reals, correct: Reals, kept: Reals, gradient: Network
    ) -> Reals:
        """`rehearse` with dropout, where each state's steps lie together. Fills in the summed log loss's gradient."""
        done, (units, width) = self._forward(states, steps, kept=kept), self.match.shape
        by_correction = (sigmoid(expected + done.corrections) - correct)[:, None]

        np.matmul(done.active.T, by_correction, out=gradient.output)
        by_active = by_correction * self.output.T * (done.active > 0)
        np.matmul(done.seen.T, by_active, out=gradient.head)
        by_matched = by_correction * done.seen[:, units : units + width]
        np.matmul(done.seen[:, :units].T, by_matched, out=gradient.match)
        by_before = (by_active @ self.head[:units].T + by_matched @ self.match.T) * kept[:, :units]
        by_question = by_active @ self.head[units : units + width].T + by_correction * done.matched
        by_question *= kept[:, units : units + width]

        by_own = retreat(steps.starts, done.gates, done.before, done.carried, by_before, self.recurrence.T.copy())
        np.matmul(done.before.T, by_own, out=gradient.recurrence)
        np.matmul(done.given.T, done.gates, out=gradient.inputs)
        by_given = done.gates @ self.inputs[: 2 * width].T
        by_question += by_given[:, :width] + by_given[:, width:] * steps.outcomes[:, :1]
        steps.bags.scatter(by_question, gradient.embeddings)
        return done.corrections

    def _forward(self, states: Reals, steps: Inputs, answered: Mask | None = None, kept: Reals | None = None) -> _Pass:
        """Without `answered`, each step is first asked and then answered, and BLAS is exact enough."""
        multiply = np.matmul if answered is None else product
        learned_from, asked = (
            (slice(None), slice(None)) if answered is None else (answered, ~answered if answered.any() else slice(None))
        )
        answered = np.ones(len(steps.starts), np.bool_) if answered is None else answered
        question, (units, width) = steps.bags.gather(self.embeddings), self.match.shape
        own, outcomes = question[learned_from], steps.outcomes[learned_from]
        given = np.concatenate([own, own * outcomes[:, :1], steps.features[learned_from], outcomes], axis=1)
        gates = multiply(given, self.inputs)
        before, carried = advance(states, steps.starts, answered, gates, self.recurrence)
        seen = np.concatenate([before[asked], question[asked], steps.features[asked]], axis=1)
        if kept is not None:
            seen *= kept
        active, matched = np.maximum(multiply(seen, self.head), 0), multiply(seen[:, :units].copy(), self.match)
        corrections = np.vecdot(active, self.output[:, 0]) + np.vecdot(matched, seen[:, units : units + width])
        return _Pass(corrections, question, given, gates, before, carried, seen, active, matched)
