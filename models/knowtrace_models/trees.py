"""Decision trees as flat arrays, and the kernels that serve them: one for small trees, and one for any."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.storage import storable

_ROWS_AT_ONCE = 256
_LANES = 64
MOST_LEAVES = 32
"""Of a small tree."""


class _Sieves(NamedTuple):
    """A row for each small tree (QuickScorer; Lucchese et al., 2015). Its leaves are bits, from left to right. A split
    whose feature is above the threshold rules out those on its left, and the first bit that remains is the answer."""

    feature: NDArray[np.uint32]
    threshold: NDArray[np.float32]
    spared: NDArray[np.uint32]
    value: NDArray[np.float32]


@storable("trees")
@dataclass(frozen=True)
class Trees:
    """The nodes of many trees. A leaf is its own child, so a walk of fixed length needs no branch."""

    roots: Ints
    depths: Ints
    feature: NDArray[np.uint32]
    threshold: NDArray[np.float32]
    children: NDArray[np.uint32]
    """Two per node: where to go if the feature is at most the threshold, and where if it is above."""
    value: NDArray[np.float32]

    @classmethod
    def from_classifiers(cls, classifiers: Sequence[Any]) -> Trees:
        """From scikit-learn's fitted trees. A leaf's value is its share of the second class."""
        trees = [classifier.tree_ for classifier in classifiers]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = []
        for tree, root in zip(trees, roots, strict=True):
            both = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(both < 0, np.arange(len(both))[:, None], both))
        return cls(
            roots,
            np.array([tree.max_depth for tree in trees]),
            np.concatenate([np.maximum(tree.feature, 0) for tree in trees]).astype(np.uint32),
            _rounded_down(np.concatenate([tree.threshold for tree in trees])),
            np.concatenate(children).astype(np.uint32),
            np.concatenate([tree.value[:, 0, 1] for tree in trees]).astype(np.float32),
        )

    def first(self, count: int) -> Trees:
        return dataclasses.replace(self, roots=self.roots[:count], depths=self.depths[:count])

    def total(self, rows: NDArray[np.float32]) -> Floats:
        """The sum over the trees of each row's leaf."""
        if self._sieves:
            return _sift(np.ascontiguousarray(rows), *self._sieves)
        nodes = (self.feature, self.threshold, self.children, self.value)
        return _walk(np.ascontiguousarray(rows), self.roots, self.depths, *nodes)

    @cached_property
    def _sieves(self) -> _Sieves | None:
        """None if a tree has too many leaves."""
        splits, spared, leaves, fit = _flatten(self.roots, self.children)
        return _Sieves(self.feature[splits], self.threshold[splits], spared, self.value[leaves]) if fit else None


def _rounded_down(thresholds: Floats) -> NDArray[np.float32]:
    """Features are float32, so the float32 at or below a threshold splits alike."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@kernel
def _walk(
    rows: NDArray[np.float32],
    roots: Ints,
    depths: Ints,
    feature: NDArray[np.uint32],
    threshold: NDArray[np.float32],
    children: NDArray[np.uint32],
    value: NDArray[np.float32],
) -> Floats:
    """Level by level across a block of rows: their steps do not wait for each other, so the processor overlaps them."""
    totals, nodes = np.zeros(len(rows)), np.empty(_ROWS_AT_ONCE, np.uint32)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[first : first + _ROWS_AT_ONCE]
        for tree in range(len(roots)):
            nodes[: len(block)] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = children[node, np.uint32(block[row, feature[node]] > threshold[node])]
            for row in range(len(block)):
                totals[first + row] += value[nodes[row]]
    return totals


@kernel
def _flatten(roots: Ints, children: NDArray[np.uint32]) -> tuple[Ints, NDArray[np.uint32], Ints, bool]:
    """Each tree's splits, the bits that each spares, its leaves in order, and whether they all had room."""
    splits, leaves = np.zeros((len(roots), MOST_LEAVES), np.int64), np.zeros((len(roots), MOST_LEAVES), np.int64)
    spared, leftmost = np.full(splits.shape, 0xFFFFFFFF, np.uint32), np.zeros(MOST_LEAVES, np.int64)
    for tree, root in enumerate(roots):
        pending, split, leaf = [(root, -1)], 0, 0  # a node, and the split whose right child it is
        while pending:
            node, parent = pending.pop()
            if parent >= 0:
                spared[tree, parent] = ~((1 << leaf) - (1 << leftmost[parent]))
            if children[node, 0] == node:
                leaves[tree, leaf], leaf = node, leaf + 1
            elif split + 1 == MOST_LEAVES:
                return splits, spared, leaves, False
            else:
                splits[tree, split], leftmost[split] = node, leaf
                pending.extend([(np.int64(children[node, 1]), split), (np.int64(children[node, 0]), -1)])
                split += 1
    return splits, spared, leaves, True


@kernel
def _four(feature: Any, threshold: Any, spared: Any, tree: int, at: int) -> tuple[Any, ...]:
    a, b, c, d = (tree, at), (tree, at + 1), (tree, at + 2), (tree, at + 3)
    return (
        (feature[a], feature[b], feature[c], feature[d]),
        (threshold[a], threshold[b], threshold[c], threshold[d]),
        (spared[a], spared[b], spared[c], spared[d]),
    )


@kernel
def _sieved(left: Any, columns: NDArray[np.float32], row: int, splits: tuple[Any, ...]) -> Any:
    feature, threshold, spared = splits
    for split in range(4):
        bits = spared[split]
        left = np.uint32(left & bits) if columns[feature[split], row] > threshold[split] else left
    return left


@kernel
def _sift(
    rows: NDArray[np.float32],
    feature: NDArray[np.uint32],
    threshold: NDArray[np.float32],
    spared: NDArray[np.uint32],
    value: NDArray[np.float32],
) -> Floats:
    """Every split is tried on a block of rows at once, in vector instructions. Taken out of their arrays, eight
    splits stay in registers."""
    totals, left = np.zeros(len(rows)), np.empty(_LANES, np.uint32)
    columns = np.zeros((rows.shape[1], _LANES), np.float32)
    for first in range(0, len(rows), _LANES):
        block, total = rows[first : first + _LANES], totals[first : first + _LANES]
        for row in range(len(block)):
            for column in range(len(columns)):
                columns[column, row] = block[row, column]
        for tree in range(len(feature)):
            left[:] = 0xFFFFFFFF
            for at in range(0, MOST_LEAVES, 8):
                some, more = (
                    _four(feature, threshold, spared, tree, at),
                    _four(feature, threshold, spared, tree, at + 4),
                )
                for row in range(_LANES):
                    left[row] = _sieved(_sieved(left[row], columns, row, some), columns, row, more)
            for row in range(len(block)):
                total[row] += value[tree, trailing_zeros(left[row])]
    return totals


def _comb(leaves: int) -> Trees:
    """Each split has a leaf on its left."""
    nodes = np.arange(2 * leaves - 1)
    children = nodes[:, None] + np.outer((nodes % 2 == 0) & (nodes < nodes[-1]), [1, 2])
    zeros = np.zeros(len(nodes), np.float32)
    return Trees(nodes[:1], np.array([leaves - 1]), zeros.astype(np.uint32), zeros, children.astype(np.uint32), zeros)


NO_TREES = _comb(1).first(0)
LARGE_TREE = _comb(MOST_LEAVES + 1)
"""The smallest that is walked, for warming that kernel."""
