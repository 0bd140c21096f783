"""Decision trees as flat arrays, and the one kernel that serves them."""

import dataclasses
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
        return cls(
            roots,
            np.array([tree.max_depth for tree in trees]),
            np.concatenate([np.maximum(tree.feature, 0) for tree in trees]).astype(np.uint32),
            _rounded_down(np.concatenate([tree.threshold for tree in trees])),
            np.concatenate(children).astype(np.uint32),
            np.concatenate([tree.value[:, 0, 1] for tree in trees]).astype(np.float32),
        )

    @classmethod
    def from_booster(cls, dumped: Sequence[Any]) -> "Trees":
        """From the `tree_info` of a LightGBM model's dump."""
        nodes: list[tuple[int, float, int, int, float]] = []

        def add(node: Any) -> int:
            """Returns the depth."""
            place = len(nodes)
            nodes.append((0, 0.0, place, place, node.get("leaf_value", 0.0)))
            if "leaf_value" in node:
                return 0
            left, right = add(node["left_child"]), len(nodes)
            nodes[place] = (node["split_feature"], node["threshold"], place + 1, right, 0.0)
            return 1 + max(left, add(node["right_child"]))

        trees = np.array([(len(nodes), add(tree["tree_structure"])) for tree in dumped], np.int64).reshape(-1, 2)
        table = np.array(nodes).reshape(-1, 5)
        feature, children = table[:, 0].astype(np.uint32), table[:, 2:4].astype(np.uint32)
        roots, depths = trees.T.copy()
        return cls(roots, depths, feature, _rounded_down(table[:, 1]), children, table[:, 4].astype(np.float32))

    def first(self, count: int) -> "Trees":
        return dataclasses.replace(self, roots=self.roots[:count], depths=self.depths[:count])

    def total(self, rows: NDArray[np.float32]) -> Floats:
        """The sum over the trees of each row's leaf."""
        nodes = (self.feature, self.threshold, self.children, self.value)
        return _walk(np.ascontiguousarray(rows), self.roots, self.depths, *nodes)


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
