"""One fit of each model beside the library that one would otherwise use, on one thread.

[KNOWTRACE_BENCH_DATA=FOLDER] python -m benchmarks.fits

Both sides get the same responses. Penalties are chosen on training responses, and the test responses are only scored.
Imports, compiling and putting the data in each side's form are not timed.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import best_lr, data
from benchmarks.peers import environment
from benchmarks.peers.fitting import timed
from benchmarks.tables import print_row, print_table
from knowtrace_models import Catalogue, TrainedModel, make_catalogue, predict_held_out, recipe, simulate, train
from knowtrace_models.arrays import Floats, sigmoid
from knowtrace_models.calibration import fit_logistic
from knowtrace_models.log import Log, make_asks
from knowtrace_models.losses import log_losses
from knowtrace_models.protocol import Recipe
from knowtrace_models.replay import replay, thinned
from knowtrace_models.training import fit

_TARGET = 2
_PATIENCE_S = 2.0
_FACTORS = 25
_BKT_SKILLS, _BKT_RESPONSES = 10, 10_000
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_NUMERICS = ("numpy==2.4.6", "scipy==1.17.1")


class Split(NamedTuple):
    name: str
    train: Log
    test: Log
    catalogue: Catalogue


class Result(NamedTuple):
    seconds: float
    scores: Floats
    """Of the test responses. They are probabilities by the time that they are reported."""


class Peer(NamedTuple):
    name: str
    module: str
    requirements: Sequence[str] = ()
    """Without any, it runs in the project's own environment."""

    def run(self, log: Log, test: Log, settings: dict[str, Any], patience_s: float = _PATIENCE_S) -> Result:
        python = environment(self.module, *self.requirements) / "python" if self.requirements else sys.executable
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder) / "responses.npz", train=log, test=test)
            arguments = (self.module, folder, json.dumps(settings), str(patience_s))
            subprocess.run(
                [python, "-m", "benchmarks.peers.fitting", *arguments], env=os.environ | _ONE_THREAD, check=True
            )
            with np.load(Path(folder) / "result.npz") as result:
                return Result(float(result["seconds"]), result["scores"])

    def calibrated(self, split: Split, choices: Sequence[dict[str, Any]]) -> Result:
        """For a peer whose scores are no probabilities. A tenth of the training responses chooses its settings and
        gives it a logistic curve, like knowtrace's own. Only knowtrace's time includes fitting that curve."""
        held = np.random.default_rng(0).random(len(split.train)) < 0.1
        correct, trials = split.train["correct"][held].astype(np.float64), []
        for settings in choices:
            scores = self.run(split.train[~held], split.train[held], settings, patience_s=0).scores
            slope, intercept = fit_logistic(scores, correct, guess=[4, -2], firmness=0, least=0)
            trials.append((log_losses(correct, sigmoid(slope * scores + intercept)).mean(), slope, intercept, settings))
        _, slope, intercept, settings = min(trials, key=lambda trial: trial[0])
        seconds, scores = self.run(split.train, split.test, settings)
        return Result(seconds, sigmoid(slope * scores + intercept))


SURPRISE = Peer("Surprise 1.1.5, `SVD`", "surprise_svd", ("scikit-surprise==1.1.5", *_NUMERICS))
GIRTH = Peer("girth 0.8.0, `rasch_mml`", "girth_rasch", ("girth==0.8.0", *_NUMERICS))
IMPUTER = Peer("scikit-learn, `KNNImputer`", "knn_imputer")
PYBKT = Peer(
    "pyBKT 1.4.3, pure Python",
    "pybkt_model",
    ("pyBKT==1.4.3", "scikit-learn==1.5.2", "numpy==1.26.4", "pandas==2.2.3", "scipy==1.14.1"),
)


def simulated_matrix(students: int, questions: int, responses: int) -> Split:
    """A matrix has no place for order or repeats, so nothing is learned, and only first attempts are kept."""
    log = simulate(students, questions, responses=responses, learning_rate=0).log
    log = log[np.sort(np.unique(log["student"] * questions + log["question"], return_index=True)[1])]
    held = np.random.default_rng(0).random(len(log)) < 0.1
    return Split("simulated", log[~held], log[held], Catalogue())


def simulated_log(students: int, responses: int) -> Split:
    course = simulate(students, 1000, 40, responses)
    held = course.log["student"] >= 0.8 * students
    return Split("simulated", course.log[~held], course.log[held], course.catalogue)


def by_skill(split: Split) -> Split:
    """A sample that pyBKT can finish: some students' responses on the commonest skills. Since it takes one skill to a
    response, questions with several are left out, and the others are replaced by their skill."""
    logs, skills = [], split.catalogue.skills
    for whole in (split.train, split.test):
        logs.append(whole[skills.counts(whole["question"]) == 1])
        logs[-1]["question"] = skills.pairs(logs[-1]["question"])[1]
    counts = np.bincount(logs[0]["question"])
    log, test = (each[np.isin(each["question"], np.argsort(-counts, kind="stable")[:_BKT_SKILLS])] for each in logs)
    sample = log[thinned(log, np.ones(len(log), np.bool_), _BKT_RESPONSES, np.random.default_rng(0))]
    catalogue = make_catalogue([[skill] for skill in range(len(counts))])
    return Split(f"{_BKT_SKILLS} skills of {split.name}", sample, test, catalogue)


def _from_training(model: TrainedModel, split: Split) -> Floats:
    """Each test response from its student's training responses alone, as the matrix peers predict it."""
    asks = make_asks(split.test["student"], split.test["question"])
    after = split.train["student"].searchsorted(split.test["student"], "right")
    return sigmoid(replay(model.predictor, split.catalogue, split.train, asks, after))


def _from_earlier(model: TrainedModel, split: Split) -> Floats:
    """Each response of the test students, who are new, from their earlier ones."""
    return predict_held_out(model, split.catalogue, split.test, np.ones(len(split.test), np.bool_))


def _timed_fit(chosen: Recipe, split: Split) -> tuple[float, TrainedModel]:
    fit(chosen, split.train[:5000], split.catalogue)  # so that no time includes compiling
    return timed(lambda: fit(chosen, split.train, split.catalogue), _PATIENCE_S)


def _report(work: str, split: Split, ours: Result, peer: str, theirs: Result) -> None:
    losses, their_losses = (log_losses(split.test["correct"], each.scores) for each in (ours, theirs))
    loss, their_loss, excess = float(losses.mean()), float(their_losses.mean()), losses - their_losses
    ratio = theirs.seconds / ours.seconds
    missed = [name for name, met in (("time", ratio >= _TARGET), ("log loss", loss <= their_loss)) if not met]
    print_row(
        work,
        f"{split.name}, {len(split.train):,} responses",
        f"{ours.seconds:.3g} s",
        loss,
        peer,
        f"{theirs.seconds:.3g} s",
        their_loss,
        f"{excess.mean():+.4f} ± {excess.std() / np.sqrt(len(excess)):.4f}",
        f"{ratio:,.1f}",
        f"{_TARGET}: " + (f"missed on {' and '.join(missed)}" if missed else "met"),
    )


def factorisation(split: Split) -> None:
    chosen = train(recipe("biased_mf", {"k": _FACTORS}), split.train, split.catalogue).model.recipe
    seconds, model = _timed_fit(chosen, split)
    theirs = SURPRISE.calibrated(split, [{"n_factors": _FACTORS, "reg_all": each} for each in (0.02, 0.05, 0.1)])
    _report(f"`biased_mf k={_FACTORS}`", split, Result(seconds, _from_training(model, split)), SURPRISE.name, theirs)


def item_response(split: Split) -> None:
    seconds, model = _timed_fit(recipe("irt", {"kind": "1pl"}), split)
    ours = Result(seconds, _from_training(model, split))
    _report("`irt kind=1pl`", split, ours, GIRTH.name, GIRTH.run(split.train, split.test, {}))


def neighbours(split: Split, by: str, k: int) -> None:
    """Its fit mostly stores, so the time includes predicting."""
    settings = {"by": by, "k": k}

    def work() -> Floats:
        return _from_training(fit(recipe("knn", settings), split.train, split.catalogue), split)

    work()
    ours = Result(*timed(work, _PATIENCE_S))
    _report(f"`knn by={by} k={k}`, and predicting", split, ours, IMPUTER.name, IMPUTER.calibrated(split, [settings]))


def knowledge_tracing(split: Split) -> None:
    """Both sides start EM once. By default pyBKT starts five times."""
    seconds, model = _timed_fit(recipe("bkt", {"forgetting": False, "by_question": False}), split)
    theirs = PYBKT.run(split.train, split.test, {"num_fits": 1})
    _report("`bkt`", split, Result(seconds, _from_earlier(model, split)), PYBKT.name, theirs)


def tracer(split: Split) -> None:
    seconds, model = _timed_fit(recipe("tracer"), split)
    their_seconds, regression = timed(lambda: best_lr.fit(split.train, split.catalogue), _PATIENCE_S)
    theirs = Result(their_seconds, best_lr.predict(regression, split.test, split.catalogue))
    _report("`tracer`", split, Result(seconds, _from_earlier(model, split)), "scikit-learn, Best-LR", theirs)


def main() -> None:
    if data.available():
        # The matrix peers cannot use the questions' subjects, so knowtrace does not get them either.
        matrix = Split("Eedi", *data.eedi()[:2], Catalogue())
        short, long = (Split(name, *data.tutoring_log(name)) for name in ("assist09", "assist17"))
    else:
        matrix = simulated_matrix(500, 1500, 65_000)
        short, long = simulated_log(1000, 100_000), simulated_log(2000, 900_000)
    larger = simulated_matrix(4000, 1000, 500_000)

    print_table(
        "One fit on one thread, and the log loss of held-out responses. The difference has its standard error.",
        ["Work", "Data", "Time", "Log loss", "Peer", "Its time", "Its log loss", "Difference", "Speed-up", "Target"],
    )
    with threadpool_limits(1):
        for split in (matrix, larger):
            factorisation(split)
            item_response(split)
            neighbours(split, "student", 11)
        neighbours(matrix, "question", 21)
        knowledge_tracing(by_skill(short))
        tracer(long)


if __name__ == "__main__":
    main()
