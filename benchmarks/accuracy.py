"""Every model on every public data set, with its training time.

KNOWTRACE_BENCH_DATA=FOLDER python -m benchmarks.accuracy [--models auto best-lr] [--data statics eedi]

Every parameter is chosen within the training data. The test responses are only scored.
"""

import argparse
import time
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import best_lr, data
from benchmarks.tables import print_row, print_table
from knowtrace_models import KINDS, Catalogue, predict_held_out, recipe, score, simulate, train
from knowtrace_models.arrays import Floats, Ints, sigmoid, sums
from knowtrace_models.history import response_matrix
from knowtrace_models.log import ASKED, Log, in_order, make_asks
from knowtrace_models.replay import replay

DATA = ("statics", "assist09", "assist17", "algebra05", "eedi")
YARDSTICK = "best-lr"
_RESAMPLES = 500


class Result(NamedTuple):
    auc: str
    log_loss: str
    seconds: str


def auc_interval(correct: Floats, probability: Floats, student: Ints) -> Floats:
    """The middle 95% of the AUCs of samples of the students, drawn with replacement."""
    rank, student = np.unique(probability, return_inverse=True)[1], np.unique(student, return_inverse=True)[1]
    random, students, aucs = np.random.default_rng(0), student.max() + 1, []
    for _ in range(_RESAMPLES):
        weight = np.bincount(random.integers(students, size=students), minlength=students)[student]
        right, wrong = sums(rank, weight * correct, 0), sums(rank, weight * (1 - correct), 0)
        aucs.append(right @ (np.cumsum(wrong) - wrong / 2) / (right.sum() * wrong.sum()))
    return np.quantile(aucs, [0.025, 0.975])


def without_twins(log: Log, test: Log, catalogue: Catalogue) -> tuple[Log, Log, Catalogue]:
    """Leave out the test students who are in the training under another id: one training student answered nine tenths
    of their questions, and 20 at least, with the same outcome on 97% of those."""
    signs = response_matrix(np.concatenate([log, test]))
    signs.data = np.where(signs.data >= 0.5, 1.0, -1.0)
    training, testing = signs[: test["student"][0]], signs[test["student"][0] :]
    shared, agreement = (abs(testing) @ abs(training).T).toarray(), (testing @ training.T).toarray()
    twin = (shared >= np.maximum(20, 0.9 * abs(testing).sum(axis=1))[:, None]) & (agreement >= 0.94 * shared)
    kept = ~twin.any(axis=1)[test["student"] - test["student"][0]]
    print(f"{twin.any(axis=1).sum()} of {len(twin)} students, with {1 - kept.mean():.0%} of the test, are twins.")
    return log, test[kept], catalogue


def measure(model: str, log: Log, test: Log, catalogue: Catalogue, live: bool) -> Result:
    """`live`: the test students are new, and each response is revealed once it is predicted. Otherwise they are the
    training's, and every test response is predicted from their training responses."""
    start = time.perf_counter()
    fitted = best_lr.fit(log, catalogue) if model == YARDSTICK else train(recipe(model), log, catalogue).model
    seconds = time.perf_counter() - start

    test = test.copy()
    test["stamp"] += len(log)
    both = in_order(np.concatenate([log, test]))
    held = both["stamp"] > len(log)
    test = both[held]
    if model == YARDSTICK:
        both["correct"][held] = test["correct"] if live else ASKED
        probability = best_lr.predict(fitted, both, catalogue)[held]
    elif live:
        probability = predict_held_out(fitted, catalogue, both, held)
    else:
        asks, after = (
            make_asks(test["student"], test["question"]),
            log["student"].searchsorted(test["student"], "right"),
        )
        probability = sigmoid(replay(fitted.predictor, catalogue, log, asks, after))
    correct = test["correct"].astype(np.float64)
    scores, (least, most) = score(correct, probability), auc_interval(correct, probability, test["student"])
    return Result(f"{scores['auc']:.3f} ({least:.3f} to {most:.3f})", f"{scores['log_loss']:.3f}", f"{seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*KINDS, YARDSTICK], default=[*KINDS, YARDSTICK])
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--without-twins", action="store_true", help="Drop test students who are in the training too.")
    chosen = parser.parse_args()
    sets = {name: data.eedi() if name == "eedi" else data.tutoring_log(name) for name in chosen.data}
    if chosen.without_twins:
        sets = {name: each if name == "eedi" else without_twins(*each) for name, each in sets.items()}
    small, results = simulate(responses=3000), {}
    with threadpool_limits(1):
        print_table("AUC, with its 95% interval", ["Model", *sets])
        for model in chosen.models:
            measure(model, small.log, small.log, small.catalogue, True)  # so that no time includes compiling
            results[model] = [measure(model, *each, live=name != "eedi") for name, each in sets.items()]
            print_row(f"`{model}`", *(each.auc for each in results[model]))
    print_table("Log loss, and seconds of training on one thread", ["Model", *sets])
    for model, row in results.items():
        print_row(f"`{model}`", *(f"{each.log_loss}, {each.seconds} s" for each in row))


if __name__ == "__main__":
    main()
