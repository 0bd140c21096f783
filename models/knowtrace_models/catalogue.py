"""What is known apart from the responses: questions' skills and place in the course, and students' groups."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel, look_up


def _no_numbers() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Tags:
    """A list of numbers per question: those of question `q` are `numbers[start[q]:start[q] + count[q]]`."""

    start: Ints = field(default_factory=_no_numbers)
    count: Ints = field(default_factory=_no_numbers)
    numbers: Ints = field(default_factory=_no_numbers)

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> Tags:
        return cls().updated(range(len(lists)), lists)

    def updated(self, questions: Sequence[int], lists: Sequence[Sequence[int]]) -> Tags:
        added = max(0, max(questions, default=-1) + 1 - len(self.start))
        start, count = np.pad(self.start, (0, added)), np.pad(self.count, (0, added))
        rows, lengths = np.array(questions, np.int64), np.array([len(tags) for tags in lists], np.int64)
        start[rows], count[rows] = len(self.numbers) + np.cumsum(lengths) - lengths, lengths
        tags = Tags(start, count, np.append(self.numbers, np.fromiter(itertools.chain.from_iterable(lists), np.int64)))
        if len(tags.numbers) > 2 * count.sum():  # mostly lists that have been replaced
            return Tags(np.cumsum(count) - count, count, tags.pairs(np.arange(len(count)))[1])
        return tags

    def counts(self, questions: NDArray[Any]) -> Ints:
        return look_up(self.count, questions, 0)

    def pairs(self, questions: NDArray[Any]) -> tuple[Ints, Ints]:
        """Every tag of `questions`, as the position of its question among them and its own number."""
        counts = self.counts(questions)
        owners = np.repeat(np.arange(len(questions)), counts)
        offsets = look_up(self.start, questions, 0) - (np.cumsum(counts) - counts)
        return owners, self.numbers[offsets[owners] + np.arange(len(owners))]

    def total(self, questions: NDArray[Any], weights: Floats) -> Floats:
        """The sum of `weights` over each question's tags. A tag beyond the weights counts nothing."""
        return _total(self.start, self.count, self.numbers, questions.astype(np.int64), weights)


@kernel
def _total(start: Ints, count: Ints, numbers: Ints, questions: Ints, weights: Floats) -> Floats:
    totals = np.zeros(len(questions))
    for row, question in enumerate(questions):
        if 0 <= question < len(start):
            for tag in numbers[start[question] : start[question] + count[question]]:
                if tag < len(weights):
                    totals[row] += weights[tag]
    return totals


@dataclass(frozen=True)
class Catalogue:
    """Skills and path by question number. It never changes in place, so threads can share it.

    A path lists its nodes from the top down. Two sections of one name in different units are different nodes.
    """

    skills: Tags = field(default_factory=Tags)
    path: Tags = field(default_factory=Tags)
    groups: Tags = field(default_factory=Tags)
    """By the student's number in the log that is being trained on or evaluated."""

    def updated(
        self, questions: Sequence[int], skills: Sequence[Sequence[int]], paths: Sequence[Sequence[int]]
    ) -> Catalogue:
        return Catalogue(self.skills.updated(questions, skills), self.path.updated(questions, paths), self.groups)


def make_catalogue(
    skills: Sequence[Sequence[int]] = (), paths: Sequence[Sequence[int]] = (), groups: Sequence[Sequence[int]] = ()
) -> Catalogue:
    """A catalogue from a list of skills and of path nodes for each question, and of groups for each student."""
    return Catalogue(*(Tags.of(lists) for lists in (skills, paths, groups)))
