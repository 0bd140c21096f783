"""Faults under load, with real processes. Each must lose nothing, answer rightly or with 503, and heal unaided."""

import asyncio
import os
import resource
import signal
from collections import Counter
from contextlib import closing

import httpx2
import psutil
import pytest
import sqlalchemy as sa

from knowtrace.store import schema
from tests.courses import SLOW, answer, chance, fill, fill_for_slow_training
from tests.deployment import Deployment, bearer, free_port
from tests.operations.tutors import assert_nothing_lost_or_doubled, tutors_on
from tests.postgres import Cluster
from tests.waiting import has_ended, until


def trained(server):
    course = fill(server.new_course())
    course.train("irt")
    return course


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_a_server_is_stopped_with_requests_in_flight(deployment, how):
    server = deployment.serve(port=(port := free_port()))
    course = trained(server)
    with tutors_on(server, course.name) as tutors:
        children = server.descendants()
        server.popen.send_signal(how)
        assert server.popen.wait(60) == (0 if how == signal.SIGTERM else -how)
        until(lambda: all(map(has_ended, children)))
        deployment.serve("--no-trainer", port=port)
    assert tutors.refusals
    assert_nothing_lost_or_doubled(tutors, course)


def test_sigterm_lets_a_request_that_has_begun_finish(deployment):
    server = deployment.serve("--no-trainer")

    def body():
        yield b'{"student_id": "ada", '
        server.http.get("/healthz")  # by now the first part has been read
        server.popen.terminate()
        until(
            lambda: (
                not psutil.Process(server.popen.pid).net_connections()
                or "LISTEN" not in {c.status for c in psutil.Process(server.popen.pid).net_connections()}
            )
        )
        yield b'"question_id": "q", "correct": true}'

    assert server.http.post("/v1/courses/a/responses", content=body()).json() == {"accepted": 1, "duplicates": 0}
    assert server.popen.wait(60) == 0


def test_postgresql_is_killed(cluster, tmp_path):
    own = Cluster(cluster.binaries)
    try:
        with closing(Deployment(tmp_path, own.new_database())) as deployment:
            server = deployment.serve(lease_s=2)
            course = fill_for_slow_training(server.new_course())
            with tutors_on(server, course.name) as tutors:
                job = course.start_training(**SLOW)
                until(lambda: course.job(job["id"])["progress"])
                own.crash()
                until(lambda: tutors.refusals.count(503) > 8)
                assert server.http.get("/readyz").status_code == 503
                own.start()
            assert_nothing_lost_or_doubled(tutors, course, others=6000)
            assert course.wait(job)["state"] == "succeeded"
    finally:
        own.remove()


def test_a_trainer_is_killed_in_a_job(deployment):
    """As the kernel does when the machine runs out of memory."""
    server = deployment.serve(lease_s=2)
    course = fill_for_slow_training(server.new_course())
    with tutors_on(server, course.name) as tutors:
        trainer = psutil.Process(server.first("trainer started")["pid"])
        job = course.start_training(**SLOW)
        until(lambda: course.job(job["id"])["progress"] > 0.15)
        trainer.kill()
        until(lambda: has_ended(trainer))
        assert course.wait(job)["state"] == "succeeded"
    assert (tutors.refusals, len(server.events("trainer started"))) == ([], 2)
    assert_nothing_lost_or_doubled(tutors, course, others=6000)


def test_a_trainer_is_refused_memory(deployment):
    server = deployment.serve(lease_s=2)
    course = trained(server)
    course.train("biased_mf", params={"k": 1})  # loads the libraries
    course.post_responses([answer(f"extra-{n}", f"extra-{n}", n % 2 == 0) for n in range(100_000)])
    trainer, before = psutil.Process(server.first("trainer started")["pid"]), course.summary()["responses"]
    with tutors_on(server, course.name) as tutors:
        trainer.rlimit(resource.RLIMIT_AS, (trainer.memory_info().vms + 2**25, resource.RLIM_INFINITY))
        job = course.start_training("biased_mf", params={"k": 128})
        until(lambda: course.job(job["id"])["finished_at"])
        trainer.rlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert "ran out of memory" in course.job(job["id"])["error"]
        assert course.predict("student-1", "question-1")["model"]["version"] == 2
        assert course.train("bias")["activated"]
    assert tutors.refusals == []
    assert_nothing_lost_or_doubled(tutors, course, others=before)


def test_the_disk_is_full(tmp_path):
    """A limit on the size of files stands in for the disk: writes fail in the same way."""
    with closing(Deployment(tmp_path, None)) as deployment:
        server = deployment.serve()
        course, processes = trained(server), [psutil.Process(server.popen.pid), *server.descendants()]
        with tutors_on(server, course.name) as tutors:
            for process in processes:
                process.rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
            until(lambda: tutors.refusals.count(503) > 8)
            assert course.predict("student-1", "question-1")["basis"] == "model"
            for process in processes:
                process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert_nothing_lost_or_doubled(tutors, course)
        assert course.train("bias")["activated"]


def test_the_active_version_is_corrupt(deployment):
    server = deployment.serve()
    course = trained(server)
    before = chance(course, "student-1", "question-1")
    course.train("bias")
    with deployment.database() as database, database.write() as connection:
        damage = schema.version_arrays.update().where(schema.version_arrays.c.version == 2)
        stored = connection.scalar(sa.select(schema.version_arrays.c.arrays).where(damage.whereclause))
        connection.execute(damage.values(arrays=stored[:900] + bytes(100) + stored[1000:]))
    os.kill(trainer := server.first("trainer started")["pid"], signal.SIGSTOP)
    assert chance(course, "student-1", "question-1") == before  # the client tries again after the 503
    os.kill(trainer, signal.SIGCONT)
    with tutors_on(server, course.name) as tutors:
        until(lambda: course.summary()["active_model"] == {"version": 3, "name": "bias"})
    assert_nothing_lost_or_doubled(tutors, course)


def test_two_trainers_race_for_the_same_jobs(deployment):
    server, trainers = deployment.serve("--no-trainer"), [deployment.start("worker") for _ in range(2)]
    courses = [fill(server.new_course()) for _ in range(3)]
    for trainer in trainers:
        trainer.first("trainer started")
    with tutors_on(server, courses[0].name) as tutors:
        jobs = [(course, course.start_training("bias", seed=seed)) for seed in range(6) for course in courses]
        ended = [course.wait(job) for course, job in jobs]
    assert [(job["attempts"], job["result"]["version"]) for job in ended] == [
        (1, seed + 1) for seed in range(6) for _ in courses
    ]
    started = [[event["job"] for event in trainer.events("training started")] for trainer in trainers]
    assert all(started)
    assert sorted(started[0] + started[1]) == [job["id"] for job in ended]
    assert_nothing_lost_or_doubled(tutors, courses[0])


def test_overload_is_refused_and_memory_stays_bounded(deployment):
    """The course's lock is held, so nothing can be stored while 300 MB of posts arrive."""
    server = deployment.serve("--no-trainer")
    course, process = fill(server.new_course()), psutil.Process(server.popen.pid)
    body = httpx2.Request("POST", "/", json={"responses": [answer("a" * 150, "q")] * 5000}).content
    before, statuses = process.memory_info().rss, Counter()

    async def flood(release):
        limits = httpx2.Limits(max_connections=300)
        async with httpx2.AsyncClient(
            base_url=server.url, headers=bearer(server.key), timeout=60, limits=limits, trust_env=False
        ) as http:
            for coming in asyncio.as_completed(
                [http.post(f"/v1/courses/{course.name}/responses", content=body) for _ in range(300)]
            ):
                reply = await coming
                statuses[reply.status_code, "retry-after" in reply.headers] += 1
                if statuses.total() == 220:
                    statuses["grown"] = process.memory_info().rss - before
                    release()

    with deployment.database() as database:
        writing = database.write()
        writing.__enter__().execute(schema.courses.update().values(description=""))
        asyncio.run(flood(lambda: writing.__exit__(None, None, None)))
    assert statuses.pop("grown") < 400 * 2**20
    assert statuses.keys() == {(200, False), (503, True)}
    assert course.summary()["responses"] == 1500 + 5000 * statuses[200, False]
