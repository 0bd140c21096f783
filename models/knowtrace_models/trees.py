"""Decision trees as flat arrays, and the one kernel that serves them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, kernel
from knowtrace_models.storage import storable

_ROWS_AT_ONCE = 256


@storable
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
    def from_classifiers(cls, classifiers: Sequence[Any]) -> "Trees":
        """From scikit-learn's fitted trees. A leaf's value is its share of the second class."""
        trees = [classifier.tree_ for classifier in classifiers]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
        children = []
        for tree, root in zip(trees, roots, strict=True):
            both = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(both < 0, np.arange(len(both))[:, None], both))
        exact = np.concatenate([tree.threshold for tree in trees])
        nearest = exact.astype(np.float32)  # features are float32, so the float32 at or below a threshold splits alike
        return cls(
            roots,
            np.array([tree.max_depth for tree in trees]),
            np.concatenate([np.maximum(tree.feature, 0) for tree in trees]).astype(np.uint32),
            np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest),
            np.concatenate(children).astype(np.uint32),
            np.concatenate([tree.value[:, 0, 1] for tree in trees]).astype(np.float32),
        )

    def total(self, rows: NDArray[np.float32]) -> Floats:
        """The sum over the trees of each row's leaf."""
        nodes = (self.feature, self.threshold, self.children, self.value)
        return _walk(np.ascontiguousarray(rows), self.roots, self.depths, *nodes)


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
