"""The database's settings, its migrations, and the job queue."""

import asyncio
import dataclasses
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from knowtrace.courses import get_course, update_course
from knowtrace.demo import responses_of
from knowtrace.errors import ConflictError, SetupError
from knowtrace.ingest.duplicates import Fate
from knowtrace.ingest.ledger import Post
from knowtrace.ingest.responses import commit
from knowtrace.inputs import Mention
from knowtrace.predict.context import Contexts
from knowtrace.predict.predictions import Predictions
from knowtrace.predict.request import Request
from knowtrace.predict.students import Students
from knowtrace.settings import Settings
from knowtrace.store import Database, jobs, schema
from knowtrace.store.migrate import migrate
from knowtrace.trainer import MOST_DEATHS, Trainer
from knowtrace.training import queue, versions
from knowtrace.training.job import run_training
from knowtrace.training.lease import LeaseLostError
from knowtrace_migrations import VERSION_TABLE
from knowtrace_models import KINDS
from knowtrace_models.groups import GroupEffects
from tests.courses import SMALL, answer


@pytest.fixture
def trainer(database):
    commit(database, [Post("maths", responses_of(SMALL))])
    return Trainer(database, Settings())


def claim(database, lease_s=60):
    with database.write() as connection:
        claimed = jobs.claim(connection, ["training"], lease_s)
    return claimed and claimed[0]


def test_a_live_connection_is_durable(database):
    with database.write() as connection:
        if database.is_sqlite:
            names = ("journal_mode", "synchronous")
            assert [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names] == ["wal", 2]  # 2 is FULL
        else:
            names = ("synchronous_commit", "fsync")
            assert [connection.exec_driver_sql(f"SHOW {name}").scalar() for name in names] == ["on", "on"]


def test_a_transaction_that_raises_leaves_nothing(database):
    def half_a_write():
        with database.write() as connection:
            connection.execute(schema.courses.insert().values(name="half"))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        half_a_write()
    with database.read() as connection:
        assert connection.execute(schema.courses.select()).all() == []


def test_posts_share_a_commit_and_fail_apart(database):
    commit(database, [Post("a", [answer("ada", "q", response_id="r")])])
    commits = []
    sa.event.listen(database._engine, "commit", commits.append)
    results = commit(
        database,
        [
            Post("b", [answer("ada", "q", response_id="r")]),
            Post("a", [answer("ben", "q"), answer("ada", "q", False, response_id="r")]),
            Post("a", [answer("cat", "q", response_id="s")]),
            Post("a", [answer("cat", "q", response_id="s")]),
        ],
    )
    assert isinstance(results.pop(1), ConflictError)
    assert [result.fates for result in results] == [[Fate.NEW], [Fate.NEW], [Fate.DUPLICATE]]
    assert (len(commits), get_course(database, "a")["students"]) == (1, 2)


def test_writers_that_name_courses_in_opposite_orders_do_not_deadlock(database):
    def write(names):
        for _ in range(25):
            commit(database, [Post(name, [answer("ada", "q")]) for name in names])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, ["ab", "ba", "ab", "ba"]))
    assert [get_course(database, name)["responses"] for name in "ab"] == [100, 100]


def test_the_largest_batch_stays_within_the_variables_that_any_sqlite_allows(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/limit.db")) as database:
        limit = lambda connection, _: connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 32_766)  # noqa: E731
        sa.event.listen(database._engine, "connect", limit)
        migrate(database)
        rows = [
            answer(str(n), str(n), response_id=str(n), skills=[f"{n}-{k}" for k in range(4)]) for n in range(10_000)
        ]
        assert commit(database, [Post("big", rows)])[0].fates == [Fate.NEW] * 10_000


def test_the_revisions_build_the_schema_that_the_code_uses(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_a_database_from_a_newer_release_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer release"):
        migrate(database)


def test_a_database_that_cannot_hold_every_id_is_refused(cluster):
    with closing(Database(cluster.new_database("LATIN1"))) as database, pytest.raises(SetupError, match="UTF8"):
        migrate(database)


def test_a_job_is_claimed_once_and_a_courses_jobs_in_turn(database, trainer):
    commit(database, [Post("other", [answer("ada", "q")])])
    asked = [
        queue.request_training(database, *each)["id"] for each in (("maths", {}), ("maths", {"seed": 1}), ("other", {}))
    ]
    with ThreadPoolExecutor(6) as pool:
        claimed = [job.id for job in pool.map(claim, [database] * 6) if job]
    assert sorted(claimed) == [asked[0], asked[2]]


@pytest.mark.parametrize("loss", ["taken over", "cancelled"])
def test_a_trainer_that_lost_its_lease_cannot_publish(database, trainer, loss):
    job_id = queue.request_training(database, "maths", {"model": "bias"})["id"]
    stale = claim(database, lease_s=-1)
    if loss == "cancelled":
        queue.cancel_job(database, "maths", job_id)
    else:
        assert claim(database).attempts == 2
    with pytest.raises(LeaseLostError):
        run_training(database, stale, "maths", lambda share: None, Settings())
    assert (versions.list_versions(database, "maths"), get_course(database, "maths")["active_model"]) == ([], None)


def test_a_job_that_keeps_killing_its_trainer_fails(database, trainer):
    job_id = queue.request_training(database, "maths", {})["id"]
    for _ in range(MOST_DEATHS):
        assert claim(database, lease_s=-1)
    assert trainer.run_next()
    job = queue.get_job(database, "maths", job_id)
    assert (job["state"], job["error"].startswith("Its trainer died 3 times")) == ("failed", True)


@pytest.mark.parametrize(
    ("error", "words"), [(MemoryError, "ran out of memory"), (ZeroDivisionError, "ZeroDivisionError")]
)
def test_a_failed_fit_says_why_and_leaves_the_active_version(database, trainer, monkeypatch, error, words):
    def fail(*_):
        raise error

    queue.request_training(database, "maths", {"model": "bias"})
    trainer.run_next()
    kind = KINDS["irt"]
    monkeypatch.setitem(KINDS, "irt", dataclasses.replace(kind, candidates=fail))
    job_id = queue.request_training(database, "maths", {"model": "irt"})["id"]
    trainer.run_next()
    job = queue.get_job(database, "maths", job_id)
    assert (job["state"], words in job["error"]) == ("failed", True)
    assert [(each["version"], each["active"]) for each in versions.list_versions(database, "maths")] == [(1, True)]


def test_triggers_that_pile_up_become_one_job_and_the_interval_holds_the_next(database, trainer):
    def jobs_after_a_trigger():
        commit(database, [Post("maths", [answer("ada", "q")] * 500)])
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(queue.queue_due_trainings, [database] * 3))
        return len(queue.list_jobs(database, "maths", 10))

    update_course(database, "maths", {"retrain_interval_s": 0})
    assert [jobs_after_a_trigger() for _ in range(3)] == [1, 1, 1]
    trainer.run_next()
    update_course(database, "maths", {"retrain_interval_s": 3600})
    assert jobs_after_a_trigger() == 1
    update_course(database, "maths", {"retrain_interval_s": 1})
    time.sleep(1.1)
    assert jobs_after_a_trigger() == 2


def test_a_pin_or_the_courses_switch_pauses_retraining(database, trainer):
    def due():
        with database.read() as connection:
            return jobs.courses_due(connection)

    queue.request_training(database, "maths", {"model": "bias"})
    trainer.run_next()
    update_course(database, "maths", {"retrain_interval_s": 0, "retrain_after": 1})
    assert due() == []
    commit(database, [Post("maths", [answer("ada", "q")])])
    for pinned, auto_train, expected in ((True, True, []), (False, False, []), (False, True, ["maths"])):
        versions.pin_version(database, "maths", 1, pinned=pinned)
        update_course(database, "maths", {"auto_train": auto_train})
        assert due() == expected


class Diary:
    """A predictor whose state grows with the history: the count of responses, and then each one's question."""

    def state_size(self, capacity):
        return capacity + 1

    def run(self, states, steps, catalogue):
        for step in steps:
            start = states.start[step["student"]]
            states.values[start] += 1
            assert states.values[start] <= states.capacity[step["student"]]
            states.values[start + int(states.values[start])] = step["question"]


def test_a_state_that_outgrows_its_room_is_rebuilt(database):
    contexts, students, model = (
        Contexts(2**20),
        Students(2**20),
        dataclasses.make_dataclass("Model", ["predictor", "groups"])(Diary(), GroupEffects(np.zeros(0), 0)),
    )
    for count in range(1, 40):
        commit(database, [Post("maths", [answer("ada", str(count)), answer("ben", "1")][: 1 + count % 2])])
        with database.read() as connection:
            context = dataclasses.replace(contexts.open(connection, "maths", None), model=model)
            ada = students.current(context, ["ben", "ada"]).states[1]
        assert ada[: count + 1].tolist() == [count, *range(count)]


def test_a_question_that_is_only_asked_about_takes_no_counts_from_one_that_is_posted_meanwhile(database):
    commit(database, [Post("maths", [answer("ada", "old")])])
    predictions, request = (
        Predictions(database, 2**20),
        Request.of("maths", [{"student_id": "ada", "question_id": "x"}]),
    )
    with predictions.context("maths") as context:
        commit(database, [Post("maths", [answer("ben", "new")] * 40)])
        (found,) = predictions.answer(context.with_questions({"x": Mention()}), [request])
    assert found.reply()["predictions"][0]["basis"] == "student_bias"


def test_students_who_are_not_in_the_cache_are_answered_together_and_alike(database):
    commit(database, [Post("maths", [answer(f"s{n % 20}", f"q{n % 7}", n % 3 == 0) for n in range(300)])])
    requests = [Request.of("maths", [{"student_id": f"s{n}", "question_id": "q1"}]) for n in range(20)]
    expected, predictions = (
        list(map(Predictions(database, 2**20).answer_slowly, requests)),
        Predictions(database, 2**20),
    )
    predictions.answer_slowly(requests[0])
    predictions.answer_slowly = None  # the pool of threads has no part in it

    async def together():
        return await asyncio.gather(*map(predictions.predict, requests))

    assert asyncio.run(together()) == expected
