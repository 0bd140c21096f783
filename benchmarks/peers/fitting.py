"""What both sides of `benchmarks.fits` share. It needs only NumPy, so that it runs in every peer's environment.

python -m benchmarks.peers.fitting MODULE FOLDER SETTINGS PATIENCE_S
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Responses: TypeAlias = NDArray[Any]
"""Rows with a `student`, a `question` and `correct`."""

_MOST_RUNS = 15
_Result = TypeVar("_Result")


class Job(NamedTuple):
    """What a peer's `prepare` returns, once the data is in the form that the peer takes."""

    work: Callable[[], Any]
    """Only this is timed."""
    scores: Callable[[Any], NDArray[np.float64]]
    """Of the test responses, given the work's result."""


def timed(work: Callable[[], _Result], patience_s: float) -> tuple[float, _Result]:
    """The median seconds of as many runs as start within the patience, and the last run's result."""
    seconds: list[float] = []
    while not seconds or (len(seconds) < _MOST_RUNS and sum(seconds) < patience_s):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def as_matrix(train: Responses, test: Responses, missing: float) -> NDArray[Any]:
    """The training outcomes, with a row for every student and a column for every question."""
    matrix = np.full([max(train[side].max(), test[side].max()) + 1 for side in ("student", "question")], missing)
    matrix[train["student"], train["question"]] = train["correct"]
    return matrix


def main(module: str, folder: str, settings: str, patience_s: str) -> None:
    with np.load(Path(folder) / "responses.npz") as given:
        job = import_module(f"benchmarks.peers.{module}").prepare(given["train"], given["test"], **json.loads(settings))
    seconds, result = timed(job.work, float(patience_s))
    np.savez(Path(folder) / "result.npz", seconds=seconds, scores=job.scores(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
