"""Optimal scaling, the features, their ranking, balancing, and the tree kernel."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import mutual_info_score, normalized_mutual_info_score

from knowtrace_models import hold_out, make_catalogue, make_log, predict_held_out, recipe, simulate, train
from knowtrace_models.forest.balancing import balanced
from knowtrace_models.forest.features import feature_names, features
from knowtrace_models.forest.ranking import measure
from knowtrace_models.forest.scaling import PRIOR, Scaling
from knowtrace_models.training import fit
from knowtrace_models.trees import Trees

QUICK = {"trees": 30, "leaf_size": 30}


def test_the_tree_kernel_equals_scikit_learn():
    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=(1500, 3)), random.integers(5, size=1500) / 10]).astype(np.float32)
    forest = RandomForestClassifier(20, min_samples_leaf=2, random_state=0).fit(
        rows, rows.sum(axis=1) > random.normal(size=1500)
    )
    thresholds = np.concatenate([tree.tree_.threshold for tree in forest.estimators_]).astype(np.float32)
    asked = np.concatenate([rows, random.choice(thresholds, (3000, 4))])  # on the very edges too
    assert Trees.from_classifiers(forest.estimators_).total(asked) / 20 == pytest.approx(
        forest.predict_proba(asked)[:, 1], abs=1e-6
    )


def test_toughness_is_shrunk_toward_the_level_above_and_rounded():
    catalogue = make_catalogue(paths=[[0, 1], [0, 1], [0, 2], [0, 1], [0, 9]])
    log = make_log(range(40), [0] * 20 + [1] * 2 + [2] * 18, [0] * 20 + [1] * 20)
    unit = (20 + PRIOR * 0.3) / (40 + PRIOR)
    section = (20 + PRIOR * unit) / (22 + PRIOR)
    scores = Scaling.of(log, catalogue, overall=0.3, levels=2).toughness(np.array([1, 3, 4, -1]), catalogue)
    expected = [
        [unit, section, 0.3, PRIOR * section / (2 + PRIOR)],
        [unit, section, 0.3, section],  # a question without responses
        [unit, unit, 0.3, unit],  # in a new section
        [0.3] * 4,
    ]
    assert np.array_equal(scores, np.round(expected, 2))


def test_the_features_count_earlier_responses_only():
    catalogue = make_catalogue(skills=[[0], [0, 1], [1]], paths=[[0, 1, 2], [0, 1, 2], [0, 3, 4]])
    details = {"hints": [2, 0, 0, 9], "wrong_attempts": [3, 0, 0, 9], "duration": [30, 10, 20, 999]}
    log = make_log([0] * 4, [0, 1, 2, 0], [0, 1, 1, 0], **details)
    rows = features(log, np.ones(4, bool), Scaling.of(log[:0], catalogue, 0.5, 3), catalogue, scaled=True)
    columns = dict(zip(feature_names(3), rows.T, strict=True))
    rate = (2 + PRIOR / 2) / (3 + PRIOR)
    unit = (2 + PRIOR * rate) / (3 + PRIOR)
    expected = {
        "competency": (2 + PRIOR / 2) / (2 + 3 + 2 / 2 + PRIOR),
        "hints": 2 / 4,
        "right_duration": np.log1p([10, 20]).mean(),
        "wrong_duration": np.log1p(30),
        "unit_learning_rate": unit,
        "section_learning_rate": (1 + PRIOR * unit) / (2 + PRIOR),
        "skill_opportunity": np.log1p(2),
    }
    assert {name: columns[name][3] for name in expected} == pytest.approx(expected)
    assert np.exp(columns["problem_view"]) == pytest.approx([1, 1, 1, 2])


def test_a_problem_that_is_begun_again_at_once_is_a_new_view():
    catalogue, log = make_catalogue(paths=[[0], [0], [0]]), make_log([0] * 6, [0, 1, 0, 1, 2, 0], 1)
    rows = features(log, np.ones(6, bool), Scaling.of(log, catalogue, 0.5, 1), catalogue, scaled=True)
    assert np.exp(rows[:, feature_names(1).index("problem_view")]) == pytest.approx([1, 1, 2, 2, 2, 3])


def test_a_students_features_do_not_depend_on_the_students_before():
    course = simulate(students=5, questions=20, responses=300)
    scaling, last = Scaling.of(course.log, course.catalogue, 0.4, 1), course.log["student"] == 4
    together = features(course.log, last, scaling, course.catalogue, scaled=True)
    assert np.array_equal(together, features(course.log[last], last[last], scaling, course.catalogue, scaled=True))


def test_an_attempts_own_hints_and_wrong_attempts_give_nothing_away():
    course = simulate(students=200, questions=50, responses=12_000)
    log = course.log
    log["correct"] = np.random.default_rng(0).integers(2, size=len(log))
    log["hints"] = log["wrong_attempts"] = log["duration"] = 1 - log["correct"]
    assert train(recipe("forest", QUICK), log, course.catalogue).validation["auc"] == pytest.approx(0.5, abs=0.03)


def test_toughness_is_out_of_fold():
    """Every question is answered once. In its own fold, its toughness would tell the outcome."""
    log = make_log(np.arange(4000) % 40, np.arange(4000), np.random.default_rng(0).integers(2, size=4000))
    ranking = train(recipe("forest", QUICK), log, make_catalogue()).report["features"]
    assert max(feature["information_gain"] for feature in ranking) < 0.01


def test_scaling_helps_where_there_are_many_categories():
    course = simulate(students=150, questions=800, responses=20_000)
    before, after = (
        train(recipe("forest", QUICK | {"scaling": on}), course.log, course.catalogue).validation
        for on in (False, True)
    )
    assert after["auc"] > before["auc"] + 0.02
    assert after["rmse"] < before["rmse"]


def test_the_measures_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    column = random.integers(4, size=5000)
    correct = random.random(5000) < 0.2 + 0.2 * column
    measures = measure(column.astype(np.float32), correct.astype(float))
    within = sum(np.mean(column == value) * 2 * correct[column == value].var() for value in range(4))
    assert measures == pytest.approx(
        {
            "information_gain": mutual_info_score(column, correct) / np.log(2),
            "gini": 2 * correct.var() - within,
            "gain_ratio": mutual_info_score(column, correct) / mutual_info_score(column, column),
            "symmetrical_uncertainty": normalized_mutual_info_score(column, correct),
        }
    )


def test_selection_uses_the_best_features_by_the_chosen_measure():
    course = simulate(students=100, questions=40, responses=5000)
    training = train(recipe("forest", QUICK | {"select": 3, "select_by": "gain_ratio"}), course.log, course.catalogue)
    ranking = training.report["features"]
    assert [feature["used"] for feature in ranking] == [True] * 3 + [False] * (len(ranking) - 3)
    assert (np.diff([feature["gain_ratio"] for feature in ranking]) <= 0).all()
    assert {feature_names(1)[column] for column in training.model.predictor.columns} == {f["name"] for f in ranking[:3]}


def test_smote_makes_rows_between_those_of_the_rare_outcome():
    random = np.random.default_rng(0)
    correct = (np.arange(1000) >= 100).astype(float)
    rows = (random.random((1000, 2)) + 5 * correct[:, None]).astype(np.float32)
    made, outcomes = balanced(rows, correct, random)
    assert (len(made), outcomes.mean(), len(np.unique(made, axis=0))) == (1000, 0.5, 1000)
    assert np.array_equal(made.max(axis=1) <= 1, outcomes == 0)


@pytest.mark.parametrize("learner", ["trees", "logistic"])
def test_probabilities_stay_true_after_smote(learner):
    course = simulate(students=300, questions=60, responses=20_000, guessing=0.6, learning_rate=0)
    held = hold_out(course.log, np.random.default_rng(0))
    model = fit(recipe("forest", QUICK | {"smote": True, "learner": learner}), course.log[~held], course.catalogue)
    assert model.predictor.intercept > 0.8  # the learner alone believes in even odds
    probability = predict_held_out(model, course.catalogue, course.log, held)
    assert probability.mean() == pytest.approx(course.log["correct"][held].mean(), abs=0.02)


@pytest.mark.parametrize("leaves", [2, 31, 32, 33])  # beyond 32, another kernel serves them
def test_small_trees_equal_scikit_learns(leaves):
    random = np.random.default_rng(0)
    rows = random.normal(size=(3001, 4)).round(1).astype(np.float32)
    forest = RandomForestClassifier(7, max_leaf_nodes=leaves, random_state=0)
    forest.fit(rows, rows[:, 0] * rows[:, 1] > random.normal(size=len(rows)))
    assert {tree.get_n_leaves() for tree in forest.estimators_} == {leaves}
    trees = Trees.from_classifiers(forest.estimators_)
    assert trees.total(rows) / 7 == pytest.approx(forest.predict_proba(rows)[:, 1], abs=1e-6)
    assert trees.first(1).total(rows) == pytest.approx(forest.estimators_[0].predict_proba(rows)[:, 1], abs=1e-6)
