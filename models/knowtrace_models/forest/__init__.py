"""`forest`: a random forest over optimally scaled categories and the student's earlier work.

After Mangal and Shankar, "Prediction Improvement using Optimal Scaling on Random Forest Models for Highly Categorical
Data". `scaling.py` defines toughness, and `features.py` the rest. Every attempt counts, repeats included.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from knowtrace_models.arrays import Floats, Mask, bounded_logit
from knowtrace_models.calibration import fit_logistic
from knowtrace_models.forest.balancing import balanced
from knowtrace_models.forest.features import feature_names, features
from knowtrace_models.forest.predictor import Forest, Linear, Votes
from knowtrace_models.forest.ranking import Measure, measure
from knowtrace_models.forest.scaling import Scaling
from knowtrace_models.log import first_copies
from knowtrace_models.protocol import Cost, Fitting, Kind, Learner, Params, Recipe, Shape, Tried
from knowtrace_models.trees import LARGE_TREE, Trees

_FOLDS = 10
_MOST_ROWS = 1_000_000
_MOST_ROWS_PER_TREE = 15_000  # four times as many gained 0.002 AUC at most, for five times the work
_MOST_DEPTH = 14
_STAGES = 10
_CALIBRATION_SHARE = 0.2


class ForestParams(Params):
    scaling: bool = True
    """Whether categories become toughness scores. Off, each is an arbitrary number."""
    learner: Literal["trees", "logistic"] = "trees"
    """A random forest, or logistic regression on the same features."""
    trees: int = Field(default=100, ge=1, le=1000)
    """The number of trees."""
    leaf_size: int | None = Field(default=None, ge=1, le=100_000)
    """The fewest responses in a leaf."""
    smote: bool = False
    """Whether to balance the outcomes by SMOTE and undersampling. The probabilities are then recalibrated."""
    select: int = Field(default=0, ge=0, le=100)
    """Use only this many of the best features. 0 uses all."""
    select_by: Measure = "information_gain"
    """What ranks the features for `select`."""


def fit(fitting: Fitting, params: ForestParams) -> Forest:
    log, catalogue, random = fitting.log, fitting.catalogue, fitting.random
    levels = int(catalogue.path.counts(log["question"]).max())
    scaling = Scaling.of(log, catalogue, (len(log) - log["correct"].sum() + 1) / (len(log) + 2), levels)
    rows, correct = _out_of_fold(fitting.part(0, 0.1), scaling, random.random(len(log)) * len(log) < _MOST_ROWS, params)

    names, measures = feature_names(levels), [measure(column, correct) for column in rows.T]
    ranking = sorted(range(len(names)), key=lambda column: -measures[column][params.select_by])
    # Without hints, durations or a path, some features are constant and others are copies of each other.
    distinct = {
        hash(column.tobytes()): c for c, column in reversed(list(enumerate(rows.T))) if column.min() < column.max()
    }
    columns = np.sort(([c for c in ranking if c in distinct.values()] or ranking[:1])[: params.select or None])
    fitting.findings["features"] = [{"name": names[c], **measures[c], "used": c in columns} for c in ranking]

    rows = rows[:, columns]
    # Balancing makes the learner's probabilities false. Rows that are kept from it put them right.
    kept = random.random(len(rows)) < _CALIBRATION_SHARE * params.smote
    kept[0] = False
    learned = balanced(rows[~kept], correct[~kept], random) if params.smote else (rows, correct)
    learner = _learn(fitting.part(0.1, 1), *learned, params)
    slope, intercept = fit_logistic(learner.logits(rows[kept]), correct[kept], [1, 0], firmness=1, least=0.01)
    forest = Forest(scaling, params.scaling, columns, learner, slope, intercept)
    if isinstance(learner, Votes):
        for count in _stage_sizes(params.trees):
            fewer = dataclasses.replace(learner.trees, roots=learner.trees.roots[:count])
            fitting.stages.append((count, dataclasses.replace(forest, learner=Votes(fewer))))
    return forest


def _out_of_fold(
    fitting: Fitting, scaling: Scaling, wanted: Mask, params: ForestParams
) -> tuple[NDArray[np.float32], Floats]:
    """Each student's rows are scaled by other students' responses. A step's toughness would otherwise hold the very
    outcome that it is to predict."""
    log, rows, correct = fitting.log, [], []
    folds = (fitting.random.permutation(log["student"][-1] + 1) % _FOLDS)[log["student"]]
    first = first_copies(log)
    copies = np.diff(np.flatnonzero(first), append=len(log))
    for fold in np.unique(folds):
        fitting.progress(fold / _FOLDS)
        own = folds == fold
        others = scaling.without(Scaling.of(log[own], fitting.catalogue, scaling.overall, scaling.levels))
        once = features(log[own & first], wanted[own & first], others, fitting.catalogue, scaled=params.scaling)
        rows.append(once.repeat(copies[(own & wanted)[first]], axis=0))
        correct.append(log["correct"][first].repeat(copies * (own & wanted)[first]))
    return np.concatenate(rows), np.concatenate(correct).astype(np.float64)


def _stage_sizes(trees: int) -> list[int]:
    return sorted({-(-trees * stage // _STAGES) for stage in range(1, _STAGES + 1)})


def _learn(fitting: Fitting, rows: NDArray[np.float32], correct: Floats, params: ForestParams) -> Votes | Linear:
    from sklearn.ensemble import RandomForestClassifier

    assert params.leaf_size or params.learner == "logistic"
    if params.learner == "logistic" or correct.min() == correct.max() or len(rows) < 2 * (params.leaf_size or 0):
        # That is also for a course where no tree could split, and each would say the same, perhaps 0 or 1.
        centre, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        unit = np.where(spread > 1e-6, spread, np.inf)
        guess = np.append(np.zeros(len(centre)), bounded_logit(np.array((correct.sum() + 1) / (len(correct) + 2))))
        line = fit_logistic((rows - centre) / unit, correct, guess, firmness=10, least=-np.inf)
        return Linear(line[:-1] / unit, float(line[-1] - centre @ (line[:-1] / unit)))
    forest = RandomForestClassifier(
        min_samples_leaf=params.leaf_size,
        max_depth=_MOST_DEPTH,
        max_features=0.35,
        max_samples=min(len(rows), _MOST_ROWS_PER_TREE),
        warm_start=True,
        random_state=fitting.seed,
    )
    for count in _stage_sizes(params.trees):
        fitting.progress(count / params.trees)
        forest.set_params(n_estimators=count).fit(rows, correct)
    return Votes(Trees.from_classifiers(forest.estimators_))


def _candidates(recipe: Recipe, shape: Shape, members: Sequence[Tried]) -> list[Recipe]:
    assert isinstance(recipe.params, ForestParams)
    return [recipe] if recipe.params.learner == "logistic" else recipe.grid(leaf_size=[100, 25])


def _cost(params: ForestParams, shape: Shape) -> Cost:
    rows, per_tree = min(shape.responses, _MOST_ROWS), min(shape.responses, _MOST_ROWS_PER_TREE)
    trees = params.trees * (params.learner == "trees")
    nodes = trees * min(2 * per_tree / (params.leaf_size or 25), 2 ** (_MOST_DEPTH + 1))
    memory = 120 * shape.responses + 600 * rows + 150 * nodes
    return Cost(
        memory, trees * (1.8e-6 * per_tree + 1e-8 * shape.responses) + 2e-6 * shape.responses + 3 * params.smote
    )


_NO_COUNTS = np.zeros((0, 2))
_EXAMPLE = Forest(Scaling(_NO_COUNTS, _NO_COUNTS, _NO_COUNTS, 0.5, 0), True, np.arange(2), Votes(LARGE_TREE), 1.0, 0.0)
FOREST = Kind(
    "forest",
    "A random forest over toughness scores and the student's earlier work.",
    ForestParams,
    Learner(fit, _cost, [_EXAMPLE]),
    _candidates,
    unpromising=lambda shape: "The tracer reads ordered histories better, and faster." if shape.ordered else None,
)
