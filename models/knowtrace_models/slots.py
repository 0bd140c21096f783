"""A hash table inside each student's state, with a row for every skill, or question, that they have met."""

from dataclasses import dataclass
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


@storable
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
    def for_tags(cls, tags: Tags, width: int) -> "Slots":
        """With room for some that are new since the training."""
        known = int(tags.numbers.max(initial=-1)) + 1
        return cls(width, int(np.clip(tags.count.max(initial=0), 1, _MOST_PER_QUESTION)), known + _SPARE)

    def state_size(self, capacity: Ints) -> Ints:
        return 1 + (self._rows(capacity) * (1 + self.width) + 1) // 2

    def _rows(self, capacity: Ints) -> Ints:
        rows: Ints = np.minimum(self.per_step * capacity, self.most) * 9 // 8 + 1
        return rows

    def find(self, states: States, steps: Log, tags: Tags, owners: NDArray[Any]) -> Places:
        """The rows for the tags of each step's owner. A response takes a row for a tag that has none."""
        table = (states.values.view(np.int32), 2 * states.start, self._rows(states.capacity), self.width, self.most)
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
        table, size = start[step.student], sizes[step.student]
        for place in range(bounds[row], bounds[row + 1]):
            tag = tags[place] = numbers[first[owners[row]] + place - bounds[row]]
            slot = ((tag * 2654435761) & 0xFFFFFFFF) * size >> 32
            at = table + 2 + slot * (1 + width)
            while words[at] != 0 and words[at] != tag + 1:
                slot = slot + 1 if slot + 1 < size else 0
                at = table + 2 + slot * (1 + width)
            if words[at] == 0 and step.correct != ASKED and words[table] < min(most, size - 1):
                words[at] = tag + 1
                words[table] += 1
            rows[place] = at + 1 if words[at] else -1
    return bounds, tags, rows
