"""Real processes: starting together, sharing a database, and dying."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack, closing

import httpx2
import psutil
import pytest

from tests.courses import SLOW, answer, chance, fill, fill_for_slow_training
from tests.deployment import Deployment, Server, bearer
from tests.waiting import has_ended, until


def start_slow_job(course):
    job = fill_for_slow_training(course).start_training(**SLOW)
    until(lambda: course.job(job["id"])["progress"] > 0.15)
    return job


def one_connection_to_each_worker(server, stack):
    """A kept connection stays with the worker that accepted it, and the log says which that was."""
    workers = {}

    def connect():
        http = stack.enter_context(httpx2.Client(base_url=server.url, headers=bearer(server.key), trust_env=False))
        seen = len(server.events("request"))
        http.get("/v1/courses")
        workers[until(lambda: server.events("request")[seen:])[0]["pid"]] = http
        return len(workers) == 2

    first = connect() or psutil.Process(next(iter(workers)))
    first.suspend()  # so that the other one accepts the next connection
    try:
        until(connect)
    finally:
        first.resume()
    return list(workers.values())


def test_with_two_workers_each_reads_what_the_other_wrote(deployment):
    server = deployment.serve("--workers", "2")
    with ExitStack() as stack:
        workers = one_connection_to_each_worker(server, stack)
        course = fill(server.new_course())
        path, pair = f"/v1/courses/{course.name}", {"student_id": "newcomer", "question_id": "question-20"}

        def predictions():
            return [worker.get(f"{path}/predictions", params=pair).json() for worker in workers]

        for version, model in enumerate(["irt", "bias"], 1):
            course.train(model)
            assert [each["model"]["version"] for each in predictions()] == [version, version]
            for turn in range(20):
                before, writer, reader = predictions()[0]["probability"], workers[turn % 2], workers[1 - turn % 2]
                writer.post(
                    f"{path}/responses", json=answer("newcomer", f"question-{turn}", turn % 3 > 0)
                ).raise_for_status()
                after = reader.get(f"{path}/predictions", params=pair).json()
                assert after["probability"] != before
                assert (after["probability"] > before) == (turn % 3 > 0)
                assert predictions() == [after, after]

        key = server.client.create_key("short-lived", ["read"])
        assert [worker.get(path, headers=bearer(key["key"])).status_code for worker in workers] == [200, 200]
        workers[0].delete(f"/v1/keys/{key['id']}").raise_for_status()
        assert [worker.get(path, headers=bearer(key["key"])).status_code for worker in workers[::-1]] == [401, 401]


def test_a_job_finishes_although_its_trainer_is_killed(deployment):
    server = deployment.serve(lease_s=2)
    course = server.new_course()
    job = start_slow_job(course)
    os.kill(server.first("training started")["pid"], signal.SIGKILL)
    assert course.predict("student-0", "question-0")["model"] is None
    job = course.wait(job)
    assert (job["state"], job["attempts"], job["result"]["version"]) == ("succeeded", 2, 1)
    assert course.predict("student-0", "question-0")["basis"] == "model"


def test_a_trainer_runs_at_low_priority_and_hands_its_job_back_when_it_is_stopped(deployment):
    server, trainer = deployment.serve("--no-trainer"), deployment.start("worker", lease_s=600)
    course = server.new_course()
    job = start_slow_job(course)
    assert psutil.Process(trainer.popen.pid).nice() > psutil.Process(server.popen.pid).nice()
    trainer.popen.terminate()
    assert trainer.popen.wait(60) == 0
    assert course.job(job["id"])["state"] == "queued"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_the_trainer_ends_with_its_server_and_a_restart_loses_nothing(deployment, how):
    server = deployment.serve()
    course = fill(server.new_course())
    course.train("irt")
    course.post_response("newcomer", "question-1", correct=True)
    before, children = chance(course, "newcomer", "question-2"), server.descendants()
    server.popen.send_signal(how)
    assert server.popen.wait(60) == (0 if how == signal.SIGTERM else -how)
    assert children
    until(lambda: all(map(has_ended, children)))
    again = deployment.serve("--no-trainer")
    assert (again.key, chance(again.client.course(course.name), "newcomer", "question-2")) == (server.key, before)


def test_workers_end_with_their_parent(deployment):
    server = deployment.serve("--workers", "2", "--no-trainer")
    children = server.descendants()
    server.popen.kill()
    assert len(children) >= 2
    until(lambda: all(map(has_ended, children)))


def test_processes_that_start_together_migrate_once_and_agree_on_the_key(deployment):
    trainers = [deployment.start("worker") for _ in range(2)]
    servers = [deployment.start("serve", "--port", "0", "--no-trainer", kind=Server) for _ in range(3)]
    for number, server in enumerate(servers, 1):
        course = server.connect(deployment.admin_key).client.course("maths")
        course.post_response("ada", "q", correct=True)
        assert course.summary()["responses"] == number
    assert all(trainer.first("trainer started") for trainer in trainers)


def test_only_the_owner_can_read_the_data_and_the_key(deployment):
    deployment.serve("--no-trainer").new_course().post_response("ada", "q", correct=True)
    private = [deployment.data_dir, deployment.data_dir / "admin.key", *deployment.data_dir.glob("knowtrace.db*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o700, 0o600}


def test_an_admin_key_from_the_environment_holds_only_while_it_is_set(deployment):
    chosen = deployment.serve("--no-trainer", admin_key="a-key-that-the-admin-chose")
    assert chosen.client.courses() == []
    assert not (deployment.data_dir / "admin.key").exists()
    assert deployment.serve("--no-trainer").http.get("/v1/courses", headers=bearer(chosen.key)).status_code == 401


def test_the_demo_is_trained_labelled_as_simulated_and_made_once(deployment):
    for _ in range(2):
        server = deployment.serve(command="demo")
        (summary,) = server.client.courses()
        assert (summary["responses"], summary["active_model"]["version"]) == (30_000, 1)
        assert "Simulated" in summary["description"]
        assert server.client.course(summary["name"]).predict("student-1", "question-1")["basis"] == "model"
        server.kill()


def test_an_outage_is_a_503_and_the_server_recovers(cluster, tmp_path):
    url = cluster.new_database()
    name = url.rpartition("/")[2]
    with closing(Deployment(tmp_path, url)) as deployment:
        server = deployment.serve()
        course = fill(server.new_course())
        cluster.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        cluster.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")
        path = f"/v1/courses/{course.name}"
        replies = [
            server.http.get("/readyz"),
            server.http.post(f"{path}/responses", json=answer("ada", "q")),
            server.http.get(f"{path}/predictions?student_id=a&question_id=q"),
        ]
        assert [(reply.status_code, reply.headers["retry-after"]) for reply in replies] == [(503, "1")] * 3
        assert server.http.get("/healthz").status_code == 200
        cluster.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert course.train("bias")["activated"]
        assert cluster.password not in server.log_path.read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"auto_train": "perhaps"}, "KNOWTRACE_AUTO_TRAIN is 'perhaps'"),
        ({"database_url": "hunter2"}, "is not a URL"),
        ({"database_url": "mysql://me:hunter2@localhost/db"}, "names no database that knowtrace can use"),
        ({"database_url": "postgres://me:hunter2@/db?host=/no/such/folder"}, "Cannot set up the database"),
        ({"database_url": "postgres://me:a@hunter2@localhost/db"}, "%40"),
        ({"admin_key": "hunter2 with spaces"}, "without spaces"),
        ({"data_dir": "/dev/null/data"}, "KNOWTRACE_DATA_DIR"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_setting_stops_the_start_with_its_cause_and_shows_no_secret(tmp_path, settings, words):
    result = Deployment(tmp_path, None).run("serve", "--port", "0", **settings)
    assert result.returncode == 1
    assert words in result.stderr
    assert "Traceback" not in result.stderr
    assert "hunter2" not in result.stderr


def test_a_taken_port_is_named_and_the_first_server_stays_findable(shared, server):
    result = shared.run("serve", "--port", server.url.rpartition(":")[2])
    assert (result.returncode, "Try another --port" in result.stderr) == (1, True)
    shared.serve("--no-trainer").kill()
    assert (shared.data_dir / "server.url").read_text().strip() == server.url


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("knowtrace.app", ["sklearn", "scipy.sparse", "joblib"]),
        ("knowtrace.cli", ["numpy", "fastapi", "httpx2"]),
        ("knowtrace.client", ["numpy", "pydantic"]),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(module, heavy):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert set(heavy) & set(loaded) == set()
