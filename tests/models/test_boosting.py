"""The tracer's boosted trees, against a plain version and against scikit-learn's."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from knowtrace_models.arrays import sigmoid
from knowtrace_models.losses import log_losses
from knowtrace_models.progress import silent
from knowtrace_models.tracer.boosting import MOST_TREES, TracerParams, grow
from knowtrace_models.tracer.growing import LEAST_IN_LEAF, MOST_LEAVES, SHRINKAGE, Binned, grow_tree


def planted(count, seed=0):
    """Column 0 is the logit to correct, and the last column has no effect."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 6)).astype(np.float32)
    rows[:, 3] = rows[:, 3] > 1
    logits = rows[:, 0] + rows[:, 1] * rows[:, 2] - 2 * rows[:, 3] + np.sin(2 * rows[:, 4])
    return rows, (random.random(count) < sigmoid(logits)).astype(np.int32)


def boosted(rows, correct, kept_back=0, **params):
    settings = TracerParams(learning_rate=0.1, **params)
    return grow(rows, correct, 0, np.arange(len(rows)) < kept_back, settings, 0, silent)


def plain_steps(bins, slope, curvature, depth):
    """Each row's step, from splitting one leaf at a time."""

    def score(rows):
        return slope[rows].sum() ** 2 / (curvature[rows].sum() + SHRINKAGE)

    def leaf(rows, level):
        sides = [(rows[own[rows] <= last], rows[own[rows] > last]) for own in bins for last in np.unique(own[rows])]
        least = LEAST_IN_LEAF * curvature.mean()
        sides = [both for both in sides if level < depth and min(curvature[side].sum() for side in both) > least]
        best = max(sides, key=lambda both: sum(map(score, both)), default=())
        return sum(map(score, best)) - score(rows), rows, level, best

    leaves = [leaf(np.arange(len(slope)), 0)]
    while len(leaves) < MOST_LEAVES and leaves[-1][0] > 0:
        _, _, level, sides = leaves.pop()
        leaves = sorted(leaves + [leaf(side, level + 1) for side in sides], key=lambda each: each[0])
    steps = np.empty(len(slope))
    for _, rows, _, _ in leaves:
        steps[rows] = slope[rows].sum() / (curvature[rows].sum() + SHRINKAGE)
    return steps


@pytest.mark.parametrize("depth", [1, 3, 8])
def test_a_tree_is_the_one_from_splitting_the_best_leaf_each_time(depth):
    rows, correct = planted(40_000)
    bins = Binned.of((3 * rows).round(), np.arange(len(rows)), np.random.default_rng(0)).bins
    chance = sigmoid(rows[:, 0])
    _, labels, steps = grow_tree(bins, np.arange(len(bins)), correct.astype(np.float32), chance, depth)
    plain = plain_steps(bins, correct - chance, np.float64(chance * (1 - chance)), depth)
    assert depth < 8 or len(np.unique(plain)) == MOST_LEAVES
    assert steps[labels] == pytest.approx(plain, abs=1e-4)


def test_bins_split_as_their_thresholds_do_and_a_common_value_takes_one():
    rows, _ = planted(5000)
    rows[:4000, 1], rows[:, 2] = 0, 7
    order = np.arange(len(rows))[::-1].copy()
    bins, thresholds = Binned.of(rows, order, np.random.default_rng(0))
    assert ((rows[order, :, None] > thresholds).sum(axis=2) == bins.T).all()
    assert [len(np.unique(each)) for each in bins[:4]] == [64, pytest.approx(64, abs=2), 1, 2]


def test_the_trees_are_as_accurate_as_scikit_learns():
    (rows, correct), (new, truth) = planted(30_000), planted(30_000, seed=1)
    trees, gains = boosted(rows, correct, kept_back=3000)
    reference = HistGradientBoostingClassifier(max_iter=MOST_TREES, random_state=0).fit(rows, correct)
    ours, theirs = sigmoid(new[:, 0] + trees.total(new)), reference.predict_proba(new)[:, 1]
    assert log_losses(truth, ours).mean() < log_losses(truth, theirs).mean() + 0.001
    assert 20 < len(trees.roots) < MOST_TREES
    assert np.argmin(gains) in (0, 5)


def test_rows_that_are_kept_back_are_not_learned_from():
    rows, correct = planted(6000)
    changed = np.where(np.arange(len(rows)) < 20, 1 - correct, correct)
    first, second = (boosted(rows, each, kept_back=2000, trees=5)[0] for each in (correct, changed))
    assert first.total(rows).tolist() == second.total(rows).tolist()


@pytest.mark.parametrize("rows", [np.ones((500, 3), np.float32), planted(150)[0], planted(1)[0]])
def test_there_are_no_trees_where_nothing_can_be_split(rows):
    trees, gains = boosted(rows, np.arange(len(rows)) % 2, trees=3)
    assert not len(trees.roots)
    assert not any(gains)
    assert not trees.total(rows).any()
