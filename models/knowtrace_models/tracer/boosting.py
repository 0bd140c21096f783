"""Gradient boosting for log loss. LightGBM's trees measured no more accurate, and took three times as long to grow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from knowtrace_models.arrays import Mask, sigmoid, sums
from knowtrace_models.losses import log_losses
from knowtrace_models.progress import Progress
from knowtrace_models.protocol import Params
from knowtrace_models.tracer.growing import Binned, Node, grow_tree, take_steps
from knowtrace_models.trees import Trees

MOST_TREES = 400
_PATIENCE = 25
_FEATURES_PER_TREE = 20


class TracerParams(Params):
    trees: int | None = Field(default=None, ge=0, le=2000)
    """Left out, trees are added for as long as they help on responses that are kept back."""
    depth: int = Field(default=6, ge=1, le=8)
    """Of each tree at most."""
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    """Left out, it is from 0.04 for a small course to 0.12 for a large one."""


def grow(
    rows: NDArray[np.float32],
    correct: Any,
    base: int,
    kept_back: Mask,
    params: TracerParams,
    seed: int,
    progress: Progress,
) -> tuple[Trees, list[float]]:
    """Trees that correct the logit in the column `base`, and what the splits on each column gained."""
    assert params.learning_rate
    random, order, count = np.random.default_rng(seed), np.argsort(kept_back, kind="stable"), int((~kept_back).sum())
    bins, thresholds = Binned.of(rows, order, random)
    varied = np.flatnonzero(np.isfinite(thresholds[:, 0]))
    outcomes, logits = correct[order].astype(np.float32), rows[order, base]
    chance, rounds = _chance(logits), params.trees or MOST_TREES
    roots: list[Node] = []
    best, least_loss = 0, np.inf
    for done in range(rounds if len(varied) else 0):
        progress(done / rounds)
        features = random.permutation(varied)[:_FEATURES_PER_TREE]
        root, labels, steps = grow_tree(bins, features, outcomes[:count], chance[:count], params.depth)
        roots.append(root)
        take_steps(logits, labels, params.learning_rate * steps)
        chance = _chance(logits)
        loss = log_losses(outcomes[count:], chance[count:]).sum(dtype=np.float64)
        if loss < least_loss or count == len(rows):
            best, least_loss = len(roots), loss
        elif len(roots) - best >= _PATIENCE:
            break
    roots = [root for root in roots[:best] if root.children]
    splits = [node for root in roots for node in root.walk() if node.children]
    gains = sums(
        np.array([node.feature for node in splits], np.int64), np.array([node.gain for node in splits]), len(bins)
    )
    return _as_trees(roots, thresholds, params.learning_rate), gains.tolist()


def _chance(logits: Any) -> Any:
    """In single precision, which would round a sure answer's chance to 1."""
    return sigmoid(np.clip(logits, -14, 14))


def _as_trees(roots: Sequence[Node], thresholds: NDArray[np.float32], rate: float) -> Trees:
    def depth(node: Node) -> int:
        return max((1 + depth(child) for child in node.children), default=0)

    nodes = [node for root in roots for node in root.walk()]
    place = {node: number for number, node in enumerate(nodes)}
    return Trees(
        np.array([place[root] for root in roots], np.int64),
        np.array([depth(root) for root in roots], np.int64),
        np.array([node.feature for node in nodes], np.uint32),
        np.array([thresholds[node.feature, node.last_bin] for node in nodes], np.float32),
        np.array([place[child] for node in nodes for child in node.children or (node, node)], np.uint32).reshape(-1, 2),
        np.array([rate * node.step for node in nodes], np.float32),
    )
