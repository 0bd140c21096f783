"""Predictions and posts a second, beside plain FastAPI and MLServer. Each server has one core, and wrk has another."""

import os
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.courses import Filled, Size, filled
from benchmarks.peers import environment
from benchmarks.servers import free_port, knowtrace, running, scratch_folder
from benchmarks.tables import print_row, print_table
from benchmarks.timing import Load, on_one_core

_SIZE = Size(3000, 10_000, 100, 300_000)
_MLSERVER = ("mlserver==1.7.1", "mlserver-sklearn==1.7.1", "mlserver-lightgbm==1.7.1")
_TELEMETRY = [f"opentelemetry-instrumentation-{part}==0.54b1" for part in ("fastapi", "grpc")]  # or pip finds no match
_ROUNDS, _FEATURES = 3, 50


@contextmanager
def _plain_fastapi(folder: Path) -> Iterator[str]:
    port, database = free_port(), os.environ.get("KNOWTRACE_DATABASE_URL", f"sqlite:///{folder}/plain.db")
    command = [sys.executable, "-m", "uvicorn", "--factory", "benchmarks.peers.plain_fastapi:application"]
    url = f"http://127.0.0.1:{port}"
    with (
        running(
            [*command, "--port", str(port), "--no-access-log"], f"{url}/docs", {"PLAIN_DATABASE_URL": database}
        ) as peer,
        on_one_core(peer),
    ):
        yield url


@contextmanager
def _mlserver(folder: Path) -> Iterator[str]:
    """At its fastest on one core: without worker processes, metrics or a log."""
    programs, port = environment("mlserver", *_MLSERVER, *_TELEMETRY), free_port()
    script = Path(__file__).with_name("peers") / "boosted_trees.py"
    subprocess.run([programs / "python", "-P", script, folder / "trees", str(_FEATURES)], check=True)
    settings = {"HOST": "127.0.0.1", "HTTP_PORT": port, "GRPC_PORT": free_port(), "METRICS_ENDPOINT": ""}
    settings |= {"PARALLEL_WORKERS": 0, "DEBUG": "false", "GZIP_ENABLED": "false", "METRICS_DIR": folder / "metrics"}
    settings |= {"ENVIRONMENTS_DIR": folder / "environments"}
    variables = {f"MLSERVER_{name}": str(value) for name, value in settings.items()} | {"OMP_NUM_THREADS": "1"}
    url = f"http://127.0.0.1:{port}/v2/models"
    with (
        running([programs / "mlserver", "start", folder / "trees"], f"{url}/scikit-learn/ready", variables) as peer,
        on_one_core(peer),
    ):
        yield url


@contextmanager
def _posting(course: Filled) -> Iterator[None]:
    """After any post, the server has to look whether the students of a request have news."""
    done = threading.Event()

    def tutor() -> None:
        while not done.wait(0.02):
            course.course.post_response(course.student(), course.question(), correct=course.dice.random() < 0.65)

    with ThreadPoolExecutor(1) as beside:
        posts = beside.submit(tutor)
        try:
            yield
        finally:
            done.set()
    posts.result()


def _features(rows: int, output: str) -> dict[str, Any]:
    values = np.random.default_rng().normal(size=rows * _FEATURES).round(3).tolist()
    given = {"name": "features", "shape": [rows, _FEATURES], "datatype": "FP32", "data": values}
    return {"inputs": [given], "outputs": [{"name": output}]}


def _compare(work: str, ours: Load, peers: Mapping[str, tuple[Load, float]], per_request: int = 1) -> None:
    """Each peer has its target. A ratio is the median over rounds in which the servers take turns."""
    loads = [ours, *(load for load, _ in peers.values())]
    own, *others = per_request * np.array([[load.rate() for load in loads] for _ in range(_ROUNDS)]).T
    for (name, (_, target)), theirs in zip(peers.items(), others, strict=True):
        rates = (f"{statistics.median(each):,.0f}" for each in (own, theirs))
        print_row(work, next(rates), name, next(rates), f"{np.median(own / theirs):.2f}", f"{target:g}")


def main() -> None:
    on_postgres = os.environ.get("KNOWTRACE_DATABASE_URL", "").startswith("postgres")
    with (
        scratch_folder() as folder,
        knowtrace(folder) as server,
        _plain_fastapi(folder) as plain,
        _mlserver(folder) as trees,
    ):
        course = filled(server, _SIZE)
        chosen = course.course.train()["name"]
        course.meet(_SIZE.students)
        url, files = f"{server.client.url}{course.path}", (folder / f"load-{number}" for number in range(100))

        def load(address: str, bodies: list[Any], connections: int) -> Load:
            return Load(next(files), address, bodies, connections, server.key)

        def mlserver(rows: int, connections: int, target: float) -> dict[str, tuple[Load, float]]:
            return {
                f"MLServer, {name}": (load(f"{trees}/{name}/infer", [_features(rows, output)], connections), least)
                for name, output, least in (("scikit-learn", "predict_proba", target), ("LightGBM", "predict", 2))
            }

        singles = [{"pairs": [pair]} for pair in course.pairs(50_000)]
        batches = [{"pairs": course.pairs(1000)} for _ in range(200)]
        posts = [pair | {"correct": course.dice.random() < 0.65} for pair in course.pairs(50_000)]
        print_table(
            f"Serving `auto`, which chose `{chosen}`, a second",
            ["Work", "knowtrace", "Yardstick", "Its rate", "Ratio", "Target"],
        )
        with on_one_core(server.process):
            empty = {"An empty FastAPI route": (load(f"{plain}/nothing", singles, 32), 0.3 if on_postgres else 0.5)}
            _compare("Single predictions", load(f"{url}/predictions", singles, 32), empty | mlserver(1, 32, 10))
            _compare("Pairs, 1,000 a request", load(f"{url}/predictions", batches, 4), mlserver(1000, 4, 2), 1000)
            with _posting(course):
                _compare(
                    "The same while a tutor posts", load(f"{url}/predictions", batches, 4), mlserver(1000, 4, 2), 1000
                )
            commits = {"A commit per request": (load(f"{plain}/answers", posts, 32), 2 if on_postgres else 3)}
            _compare("Single durable posts", load(f"{url}/responses", posts, 32), commits)
