"""Which embeddings stand for a question: its own, if it had enough responses, and those of its skills and its path."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Ints, kernel, sums
from knowtrace_models.catalogue import Catalogue
from knowtrace_models.recurrent.cell import Reals
from knowtrace_models.storage import storable

_LEAST_RESPONSES = 20
_MOST_OF_A_KIND = 10_000


class Bags(NamedTuple):
    """The embedding of step `i` is the weighted sum of the rows `rows[bounds[i]:bounds[i + 1]]`."""

    bounds: Ints
    rows: Ints
    weights: NDArray[np.float32]

    def gather(self, embeddings: Reals) -> Reals:
        result = np.zeros((len(self.bounds) - 1, embeddings.shape[1]), embeddings.dtype)
        _transfer(*self, result, embeddings, False)
        return result

    def scatter(self, by_step: Reals, by_embeddings: Reals) -> None:
        """The gradient of `gather`."""
        by_embeddings[:] = 0
        _transfer(*self, by_step, by_embeddings, True)


@storable("recurrent_vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """The row of each question, skill and path node in the embeddings, or -1."""

    questions: Ints
    skills: Ints
    nodes: Ints

    @classmethod
    def of(cls, questions: NDArray[Any], catalogue: Catalogue) -> Vocabulary:
        responses = sums(questions, None, 0)
        pairs = (tags.pairs(np.arange(len(responses))) for tags in (catalogue.skills, catalogue.path))
        tables, size = [], 0
        for counts in (responses, *(sums(tags, responses[owners], 0) for owners, tags in pairs)):
            kept = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= _LEAST_RESPONSES), _MOST_OF_A_KIND)]
            tables.append(np.full(len(counts), -1))
            tables[-1][kept], size = size + np.arange(len(kept)), size + len(kept)
        return cls(*tables)

    def __len__(self) -> int:
        return sum(int(np.sum(table >= 0)) for table in (self.questions, self.skills, self.nodes))

    def bags(self, questions: NDArray[Any], catalogue: Catalogue) -> Bags:
        tags = [(each.start, each.count, each.numbers) for each in (catalogue.skills, catalogue.path)]
        return Bags(*_bags(questions.astype(np.int64), self.questions, (*tags[0], self.skills), (*tags[1], self.nodes)))


type _Tagged = tuple[Ints, Ints, Ints, Ints]


@kernel
def _bags(questions: Ints, own: Ints, skills: _Tagged, path: _Tagged) -> tuple[Ints, Ints, NDArray[np.float32]]:
    """A step has a place for its question and for each of its tags. One without an embedding has the weight 0."""
    lengths = np.ones(len(questions), np.int64)
    for _, count, _, _ in (skills, path):
        for step, question in enumerate(questions):
            lengths[step] += count[question] if 0 <= question < len(count) else 0
    bounds = np.append(0, np.cumsum(lengths))
    rows, weights, free = np.zeros(bounds[-1], np.int64), np.zeros(bounds[-1], np.float32), bounds[:-1] + 1
    for step, question in enumerate(questions):
        if 0 <= question < len(own):
            rows[bounds[step]], weights[bounds[step]] = own[question], own[question] >= 0
    for start, count, numbers, table in (skills, path):
        for step, question in enumerate(questions):
            for place in range(count[question] if 0 <= question < len(count) else 0):
                tag = numbers[start[question] + place]
                if tag < len(table) and table[tag] >= 0:
                    rows[free[step]], weights[free[step]] = table[tag], 1 / np.sqrt(count[question])
                free[step] += 1
    return bounds, rows, weights


@kernel
def _transfer(bounds: Ints, rows: Ints, weights: Reals, steps: Reals, embeddings: Reals, back: bool) -> None:
    for step in range(len(steps)):
        for place in range(bounds[step], bounds[step + 1]):
            row, weight = rows[place], weights[place]
            if weight and back:
                for j in range(steps.shape[1]):
                    embeddings[row, j] += weight * steps[step, j]
            elif weight:
                for j in range(steps.shape[1]):
                    steps[step, j] += weight * embeddings[row, j]
