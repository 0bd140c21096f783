"""Training on a real Dask scheduler with two workers."""

import sys
from contextlib import closing
from pathlib import Path

import pytest
from distributed import Client

from knowtrace_models import simulate
from tests.courses import chances, fill
from tests.deployment import Deployment, free_port
from tests.waiting import until

DASK = [Path(sys.executable).with_name("dask")]
PAIRS = [(f"student-{n}", f"question-{n}") for n in range(30)]


@pytest.fixture
def deployment(tmp_path):
    with closing(Deployment(tmp_path, None)) as deployment:
        yield deployment


def test_fits_run_on_the_workers_and_survive_the_loss_of_one(deployment):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    quiet = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler = deployment.start("scheduler", "--port", str(port), *quiet, program=DASK)
    workers = {
        name: deployment.start("worker", address, "--name", name, "--nthreads", "1", "--no-nanny", *quiet, program=DASK)
        for name in "ab"
    }
    course = fill(deployment.serve(dask_scheduler=address).new_course(), simulate(150, 40, 4, 12_000))
    with Client(address, timeout=60) as cluster:
        cluster.wait_for_workers(2, timeout=60)
        names = {worker: info["name"] for worker, info in cluster.scheduler_info()["workers"].items()}
        job = course.start_training()
        workers[until(lambda: [names[worker] for worker, tasks in cluster.processing().items() if tasks])[0]].kill()
        assert course.wait(job)["state"] == "succeeded"
        (finished,) = cluster.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert finished >= 5

    scheduler.kill()
    course.train()  # without the cluster, the trainer does it alone
    assert chances(course, PAIRS, version=1, at=2e9) == pytest.approx(
        chances(course, PAIRS, version=2, at=2e9), abs=1e-6
    )
