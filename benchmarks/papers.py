"""The two source papers' results beside knowtrace's.

KNOWTRACE_BENCH_DATA=FOLDER python -m benchmarks.papers

Every parameter that a row leaves open is chosen within the training data. The test responses are only scored.
"""

import json
import time
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.tables import print_row, print_table
from knowtrace.files.contents import read_log
from knowtrace_models import make_catalogue, make_log, predict_held_out, recipe, score, train
from knowtrace_models.arrays import sigmoid
from knowtrace_models.log import make_asks, student_bounds
from knowtrace_models.replay import replay
from knowtrace_models.training import fit

type Row = tuple[str, dict[str, Any], str]
"""A model, its parameters, and what the paper reports."""

FIRST: list[Row] = [
    ("knn", {"by": "student", "k": 11}, "0.6842"),
    ("knn", {"by": "question", "k": 21}, "0.6816"),
    ("irt", {"kind": "1pl"}, "0.6952"),
    ("svd", {"k": 9}, "0.6588"),
    ("mf", {"k": 25}, "0.6861"),
    ("bagging", {}, "0.688 to 0.697"),
    ("biased_mf", {}, "0.7042"),
    ("forest", {}, ""),
    ("ensemble", {}, ""),
]
_PLAIN: dict[str, Any] = {"l2": 0, "biases": False}
ABLATION: list[Row] = [
    ("biased_mf", {"k": 25, "epochs": 30, "solver": "sgd", **_PLAIN}, "0.6861"),
    ("biased_mf", {"k": 25, "epochs": 30, "solver": "minibatch", **_PLAIN}, "about the first"),
    ("biased_mf", {"k": 25, "epochs": 30, "solver": "sgd"}, "about the last"),
    ("biased_mf", {"k": 25, "epochs": 30, "solver": "minibatch"}, "0.7042"),
]
SECOND: list[Row] = [
    ("forest", {"scaling": False}, "0.7650"),
    ("forest", {}, "0.9337"),
    ("forest", {"learner": "logistic", "scaling": False}, ""),
    ("forest", {"learner": "logistic"}, ""),
    ("forest", {"smote": True}, ""),
]


def _label(model: str, params: dict[str, Any]) -> str:
    return (
        "`"
        + " ".join([model, *(f"{name}={json.dumps(value)}".replace('"', "") for name, value in params.items())])
        + "`"
    )


def first_paper(title: str, rows: list[Row]) -> None:
    """As in the paper, each test response is predicted from the student's training responses alone."""
    log, test, catalogue = data.eedi()
    asks, after = (
        make_asks(test["student"], test["question"]),
        np.searchsorted(log["student"], test["student"], "right"),
    )
    print_table(title, ["Model", "Paper's accuracy", "Accuracy", "AUC", "Log loss", "Training"])
    for model, params, paper in rows:
        start = time.perf_counter()
        predictor = train(recipe(model, params), log, catalogue).model.predictor
        seconds = time.perf_counter() - start
        scores = score(test["correct"], sigmoid(replay(predictor, catalogue, log, asks, after)))
        print_row(
            _label(model, params), paper, scores["accuracy"], scores["auc"], scores["log_loss"], f"{seconds:.1f} s"
        )


def second_paper() -> None:
    log, catalogue = read_log(data.folder() / "files/kdd_algebra.tsv")
    bounds = student_bounds(log)
    held = np.arange(len(log)) >= np.repeat(bounds[1:] - np.diff(bounds) // 5, np.diff(bounds))
    print_table(
        "KDD Cup 2010, the last fifth of each student", ["Model", "Paper's accuracy", "Accuracy", "AUC", "RMSE"]
    )
    for model, params, paper in SECOND:
        trained = train(recipe(model, params), log[~held], catalogue).model
        scores = score(log["correct"][held], predict_held_out(trained, catalogue, log, held))
        print_row(_label(model, params), paper, scores["accuracy"], scores["auc"], scores["rmse"])
    leak = (log["hints"] + log["wrong_attempts"] == 0) == log["correct"]
    print_row("No model: the attempt's own hints and incorrects are 0", "", float(leak[held].mean()), "", "")


def lsat() -> None:
    matrix = np.loadtxt(data.folder() / "files/lsat6.csv", delimiter=",", skiprows=1)
    reference = json.loads((data.folder() / "files/lsat6_reference.json").read_text())
    student, question = np.indices(matrix.shape).reshape(2, -1)
    log, catalogue = make_log(student, question, matrix.ravel()), make_catalogue()
    print_table("LSAT section 6: the largest difference from R's ltm", ["Model", "Difficulty", "Discrimination"])
    for kind in ("1pl", "2pl"):
        params = {"kind": kind, "priors": False}
        ours = fit(recipe("irt", params), log, catalogue).question_parameters(catalogue)
        assert ours
        names = {"difficulty": "b", "discrimination": "a"}
        print_row(
            _label("irt", params), *(np.abs(ours[our] - reference[kind][their]).max() for our, their in names.items())
        )


def main() -> None:
    log, _, catalogue = data.eedi()
    train(recipe(), log[:3000], catalogue)  # so that no row's time includes loading the libraries
    first_paper("Eedi, the test file", FIRST)
    first_paper("The ablation", ABLATION)
    second_paper()
    lsat()


if __name__ == "__main__":
    main()
