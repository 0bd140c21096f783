"""A hash table inside each student's state, with a row for every skill, or question, that they have met."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Ints, kernel
from knowtrace_models.catalogue import Tags
from knowtrace_models.log import ASKED, Log
from knowtrace_models.protocol import States
from knowtrace_models.storage import storable

_MOST_PER_QUESTION = 12
_SPARE = 32


class Places(NamedTuple):
    """The tags of step `i` are `tags[bounds[i]:bounds[i + 1]]`, and `rows` has their places in the states."""

    bounds: Ints
    tags: Ints
    rows: Ints
    """Counted in 32-bit words. It is -1 where the student has no row, as for a skill that is only asked about."""


@storable("skill_slots")
@dataclass(frozen=True)
class Slots:
    """What a table keeps does not depend on the state's capacity, so a state that is rebuilt with more room agrees."""

    width: int
    """The float32 values in a row, which start as zeros."""
    per_step: int
    """A step's further tags are ignored."""
    most: int
    """A student's further tags get no row."""

    @classmethod
    def for_tags(cls, tags: Tags, width: int) -> Slots:
        """With room for some that are new since the training."""
        known = int(tags.numbers.max(initial=-1)) + 1
        return cls(width, int(np.clip(tags.count.max(initial=0), 1, _MOST_PER_QUESTION)), known + _SPARE)

    def state_size(self, capacity: Ints) -> Ints:
        return self._sizes.take(capacity, mode="clip")

    @cached_property
    def _rows(self) -> Ints:
        """By capacity, up to that from which it stays the same."""
        rows: Ints = np.append(np.arange(0, self.most, self.per_step), self.most) * 9 // 8 + 1
        return rows

    @cached_property
    def _sizes(self) -> Ints:
        return 1 + (self._rows * (1 + self.width) + 1) // 2

    def find(self, states: States, steps: Log, tags: Tags, owners: NDArray[Any]) -> Places:
        """The rows for the tags of each step's owner. A response takes a row for a tag that has none."""
        sizes = self._rows.take(states.capacity, mode="clip")
        table = (states.values.view(np.int32), states.start, sizes, self.width, self.most)
        lists = (tags.start, tags.count, tags.numbers, owners.astype(np.int64), self.per_step)
        return Places(*_find(*table, steps, *lists))


def each_its_own(numbers: NDArray[Any]) -> tuple[Tags, Ints]:
    """As `find` takes them, for one tag per step. A negative number is none."""
    steps = np.arange(len(numbers))
    return Tags(steps, (numbers >= 0).astype(np.int64), numbers.astype(np.int64)), steps


@kernel
def _find(
    words: NDArray[np.int32],
    start: Ints,
    sizes: Ints,
    width: int,
    most: int,
    steps: Log,
    first: Ints,
    count: Ints,
    numbers: Ints,
    owners: Ints,
    per_step: int,
) -> tuple[Ints, Ints, Ints]:
    """A table is the number of rows in use, a spare word, and rows that each begin with their tag plus one."""
    bounds = np.zeros(len(steps) + 1, np.int64)
    for row, owner in enumerate(owners):
        bounds[row + 1] = bounds[row] + (min(count[owner], per_step) if 0 <= owner < len(count) else 0)
    tags, rows = np.empty(bounds[-1], np.int64), np.empty(bounds[-1], np.int64)
    for row, step in enumerate(steps):
        for place in range(bounds[row], bounds[row + 1]):
            tag = tags[place] = numbers[first[owners[row]] + place - bounds[row]]
            slot = ((tag * 2654435761) & 0xFFFFFFFF) * sizes[step.student] >> 32
            rows[place] = 2 * start[step.student] + 2 + slot * (1 + width)
    # Without a branch, the loads from many students' states overlap.
    occupants = words[rows]
    for row, step in enumerate(steps):
        table, size = 2 * start[step.student], sizes[step.student]
        for place in range(bounds[row], bounds[row + 1]):
            tag, at = tags[place], rows[place]
            while occupants[place] != tag + 1 and words[at] != 0 and words[at] != tag + 1:
                at = at + 1 + width if at < table + 2 + (size - 1) * (1 + width) else table + 2
            if words[at] == 0 and step.correct != ASKED and words[table] < min(most, size - 1):
                words[at] = tag + 1
                words[table] += 1
            rows[place] = at + 1 if words[at] else -1
    return bounds, tags, rows
