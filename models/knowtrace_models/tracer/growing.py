"""Growing one tree from histograms of the log loss's slope and curvature.

    gain of a split = score(left) + score(right) - score(both),  score = slope ** 2 / (curvature + shrinkage)

The tree is the one that comes of splitting the leaf that gains most, until there are enough leaves. But a whole level
is split at a time, so that the features are read once per level and in order. Surplus splits are dropped afterwards.
"""

from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.trees import MOST_LEAVES

LEAST_IN_LEAF = 100  # rows of average curvature
SHRINKAGE = 100.0
_BINS = 64
_MOST_TO_BIN_ON = 30_000
_ROWS_AT_ONCE = 8192
_LOW_HALF = 2**32 - 1


class Binned(NamedTuple):
    bins: NDArray[np.uint8]
    """By feature and row: how many of the feature's thresholds the value is above."""
    thresholds: NDArray[np.float32]
    """By feature, rising. Those that are not needed are infinite."""

    @classmethod
    def of(cls, rows: NDArray[np.float32], order: Ints, random: np.random.Generator) -> Binned:
        sample = rows[random.choice(len(rows), min(len(rows), _MOST_TO_BIN_ON), replace=False)]
        thresholds = np.full((rows.shape[1], _BINS), np.inf, np.float32)
        for own, column in zip(thresholds, sample.T, strict=True):
            found = _thresholds(column)
            own[: len(found)] = found
        return cls(_bin(rows, order, thresholds), thresholds)


def _thresholds(column: NDArray[np.float32]) -> NDArray[np.float32]:
    """Between bins that are about equally full. A very common value, such as zero, uses up only one."""
    values, counts = np.unique(column, return_counts=True)
    bins = np.arange(len(values))
    if len(values) > _BINS:
        for _ in range(20):
            counts = np.minimum(counts, -(-counts.sum() // _BINS))
        bins = (np.cumsum(counts) - counts // 2 - 1) * _BINS // counts.sum()
    last = np.flatnonzero(np.diff(bins))
    return (values[last] + values[last + 1]) / 2


@kernel
def _bin(rows: NDArray[np.float32], order: Ints, thresholds: NDArray[np.float32]) -> NDArray[np.uint8]:
    bins, values = np.zeros((len(thresholds), len(order)), np.uint8), np.empty((len(thresholds), 256), np.float32)
    for first in range(0, len(order), 256):
        for place, row in enumerate(order[first : first + 256]):
            for feature in range(len(thresholds)):
                values[feature, place] = rows[row, feature]
        for feature in range(len(thresholds)):
            found, own = bins[feature, first : first + 256], values[feature]
            for threshold in thresholds[feature]:  # in vector instructions, this beats a binary search
                if threshold == np.inf:
                    break
                for place in range(len(found)):
                    found[place] += own[place] > threshold
    return bins


@dataclass(eq=False)
class Node:
    """A leaf, with the best split that it offers, until it has children."""

    label: int
    """Marks its rows. The heavier child takes over its parent's, so only the other's rows need a new histogram."""
    step: float
    """The Newton step for its rows, in logits."""
    gain: float = 0.0
    feature: int = 0
    last_bin: int = 0
    """Of those that go left."""
    children: list[Node] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        """Parents first, and left before right."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.children[::-1]


def grow_tree(
    bins: NDArray[np.uint8], features: Ints, correct: NDArray[np.float32], chance: NDArray[np.float32], depth: int
) -> tuple[Node, NDArray[np.uint8], Floats]:
    """The root, each row's label, and each label's step. Rows of `bins` beyond the outcomes are not learned from."""
    features = np.resize(features, -(-len(features) // 4) * 4)  # `_count` takes four at a time
    unit = len(correct) / 2**30
    terms, labels = _terms(correct, chance, unit), np.zeros(bins.shape[1], np.uint8)
    histograms = np.empty((MOST_LEAVES * depth, len(features), _BINS), np.int64)
    least = LEAST_IN_LEAF * _halves(int(terms.sum()), unit)[1] / len(terms)
    root, moves, new = Node(0, 0.0), np.zeros((0, 5), np.int64), range(1)
    level = [root]
    for _ in range(depth):
        _count(bins, features, terms, labels, new.start, new.stop, histograms)
        histograms[moves[:, 0]] -= histograms[moves[:, 1]]
        offers = {}
        for node in level:
            node.gain, column, node.last_bin, *offers[node] = _best_split(histograms[node.label], unit, least)
            node.feature = int(features[column])
        chosen = [node for node in _best_first(root) if node in offers]
        if not chosen:
            break
        new, moved = range(new.stop, new.stop + len(chosen)), []
        for label, node in zip(new, chosen, strict=True):
            left_step, right_step, right_is_lighter = offers[node]
            left, right = (node.label, label) if right_is_lighter else (label, node.label)
            node.children = [Node(left, left_step), Node(right, right_step)]
            moved.append((node.label, label, node.feature, node.last_bin, right_is_lighter))
        level, moves = [child for node in chosen for child in node.children], np.array(moved, np.int64)
        _relabel(bins, moves, labels)

    steps, kept = np.zeros(new.stop), set(_best_first(root))
    for node in root.walk():
        if node not in kept:
            steps[[each.label for each in node.walk()]], node.children = node.step, []
    return root, labels, steps


def _best_first(root: Node) -> list[Node]:
    """The splits that there is room for, of those known. Deeper ones can push some out, but bring none back."""
    taken: list[Node] = []
    offered = [root]
    while offered and offered[-1].gain > 0 and len(taken) < MOST_LEAVES - 1:
        taken.append(offered.pop())
        for child in taken[-1].children:
            insort(offered, child, key=attrgetter("gain"))
    return taken


@kernel
def take_steps(logits: NDArray[np.float32], labels: NDArray[np.uint8], steps: Floats) -> None:
    for row, label in enumerate(labels):
        logits[row] += steps[label]


@kernel
def _terms(correct: NDArray[np.float32], chance: NDArray[np.float32], unit: float) -> Ints:
    """Each row's slope and curvature in whole units, as the halves of one integer: one addition then sums both."""
    terms, scale, half = np.empty(len(correct), np.int64), np.float32(1 / unit), np.float32(0.5)
    for row in range(len(correct)):
        slope = np.int32(np.floor((correct[row] - chance[row]) * scale + half))
        curvature = np.int32(chance[row] * (np.float32(1) - chance[row]) * scale + half)
        terms[row] = (np.int64(slope) << 32) + curvature
    return terms


@kernel
def _halves(total: int, unit: float) -> tuple[float, float]:
    return (total >> 32) * unit, (total & _LOW_HALF) * unit


@kernel
def _count(
    bins: NDArray[np.uint8],
    features: Ints,
    terms: Ints,
    labels: NDArray[np.uint8],
    new: int,
    stop: int,
    histograms: Ints,
) -> None:
    """Fill the histograms of the labels from `new` on. Unsigned indices spare the check for negative ones."""
    histograms[new:stop] = 0
    cells, width = histograms.reshape(-1), len(features) * _BINS
    rows, starts = np.empty(_ROWS_AT_ONCE, np.uint32), np.empty(_ROWS_AT_ONCE, np.uint32)
    for first in range(0, len(terms), _ROWS_AT_ONCE):
        block, marks, found = terms[first : first + _ROWS_AT_ONCE], labels[first:], np.uint64(0)
        for row in range(len(block)):
            rows[found], starts[found] = row, marks[row] * width
            found += np.uint64(marks[row] >= new)
        for at in range(0, len(features), 4):
            a, b = bins[features[at], first:], bins[features[at + 1], first:]
            c, d = bins[features[at + 2], first:], bins[features[at + 3], first:]
            some = cells[at * _BINS :]
            for place in range(found):
                row, start = rows[place], np.uint64(starts[place])
                term, own = block[row], (a[row], b[row], c[row], d[row])
                for column in range(4):
                    some[start + own[column] + np.uint64(column * _BINS)] += term


@kernel
def _best_split(histogram: Ints, unit: float, least: float) -> tuple[float, int, int, float, float, bool]:
    """Its gain, column and last bin, the two sides' steps, and whether the right is the lighter."""
    slope, curvature = _halves(histogram[0].sum(), unit)
    whole, best = slope**2 / (curvature + SHRINKAGE), (0.0, 0, 0, 0.0, 0.0, False)
    for column in range(len(histogram)):
        total = 0
        for last in range(_BINS - 1):
            total += histogram[column, last]
            left, weight = _halves(total, unit)
            if min(weight, curvature - weight) > least:
                steps = left / (weight + SHRINKAGE), (slope - left) / (curvature - weight + SHRINKAGE)
                gain = left * steps[0] + (slope - left) * steps[1] - whole
                if gain > best[0]:
                    best = (gain, column, last, steps[0], steps[1], 2 * weight > curvature)
    return best


@kernel
def _relabel(bins: NDArray[np.uint8], moves: Ints, labels: NDArray[np.uint8]) -> None:
    """Trying every split on every row is faster than finding each row's own, since it vectorises."""
    for first in range(0, len(labels), _ROWS_AT_ONCE):
        block = labels[first : first + _ROWS_AT_ONCE]
        for move in moves:
            old, new, column, last = np.uint8(move[0]), np.uint8(move[1]), bins[move[2], first:], np.uint8(move[3])
            above = move[4] != 0
            for row in range(len(block)):
                block[row] = new if (block[row] == old) & ((column[row] > last) == above) else block[row]
