"""The report's figures against scikit-learn's."""

import json

import numpy as np
import pytest
from sklearn import metrics

from knowtrace_models import KINDS, compare, make_catalogue, make_log, recipe, simulate, train
from knowtrace_models.report import describe

COURSE = simulate(students=100, questions=40, responses=6000)
CORRECT, CHANCE = COURSE.log["correct"].astype(float), COURSE.probability
REPORT = describe(CORRECT, CHANCE, np.full(6000, 0.5), np.arange(6000) % 200)
CELLS = ("true_negatives", "false_positives", "false_negatives", "true_positives")


def test_each_decision_is_the_confusion_matrix_at_its_threshold():
    assert REPORT["confusion"]["threshold"] == 0.5
    for point in [REPORT["confusion"], *REPORT["roc"][::17]]:
        said = CHANCE >= point["threshold"]  # noqa: SIM300
        assert [point[cell] for cell in CELLS] == metrics.confusion_matrix(CORRECT, said).ravel().tolist()
        assert point["sensitivity"] == pytest.approx(metrics.recall_score(CORRECT, said))
        assert point["specificity"] == pytest.approx(metrics.recall_score(CORRECT, said, pos_label=0))


def test_the_roc_curve_has_the_area_and_the_best_threshold_of_the_whole_one():
    sensitivity, specificity = (
        np.array([point[name] for point in REPORT["roc"]]) for name in ("sensitivity", "specificity")
    )
    assert np.trapezoid(sensitivity, specificity) == pytest.approx(metrics.roc_auc_score(CORRECT, CHANCE), abs=1e-3)
    false, true, _ = metrics.roc_curve(CORRECT, CHANCE)
    best = REPORT["best_threshold"]
    assert best["sensitivity"] + best["specificity"] - 1 == pytest.approx((true - false).max(), abs=0.01)


def test_the_bands_of_history_divide_the_responses():
    bands = [
        (band["from_responses"], band["to_responses"], band["validation"]["responses"]) for band in REPORT["by_history"]
    ]
    assert bands == [(0, 0, 30), (1, 4, 120), (5, 19, 450), (20, 99, 2400), (100, None, 3000)]
    assert {band["baseline"]["brier"] for band in REPORT["by_history"]} == {0.25}


@pytest.mark.parametrize("name", KINDS)
def test_every_model_has_the_whole_report_as_plain_json(name):
    training = train(recipe(name), COURSE.log, COURSE.catalogue)
    report = json.loads(json.dumps(training.report, allow_nan=False))
    assert all(
        report[part] for part in ("confusion", "best_threshold", "roc", "calibration", "by_history", "loss_curve")
    )
    assert sum(report["confusion"][cell] for cell in CELLS) == training.validation["responses"]
    assert report["loss_curve"][-1]["validation"] == pytest.approx(training.validation["log_loss"])
    assert training.baseline == train(recipe("bias"), COURSE.log, COURSE.catalogue).validation


def test_the_loss_curves_show_overfitting():
    course = simulate(students=200, questions=300, responses=10_000)
    curve = train(recipe("mf", {"k": 25, "epochs": 40}), course.log, course.catalogue).report["loss_curve"]
    assert curve[-1]["step"] == 40
    gaps = [point["validation"] - point["training"] for point in curve]
    assert gaps[-1] > gaps[0] + 0.02


def test_a_course_with_one_outcome_has_no_roc_curve():
    report = train(recipe("bias"), make_log(np.arange(500) % 20, np.arange(500) % 7, 1), make_catalogue()).report
    assert (report["roc"], report["best_threshold"], report["confusion"]["specificity"]) == ([], None, None)


def test_a_comparison_gives_the_scores_that_each_training_would():
    recipes = [recipe("svd"), recipe("irt"), recipe("svd")]
    trainings = [train(each, COURSE.log, COURSE.catalogue, seed=3) for each in recipes]
    assert compare(recipes, COURSE.log, COURSE.catalogue, seed=3) == [
        (each.model.recipe, each.validation) for each in trainings
    ]
