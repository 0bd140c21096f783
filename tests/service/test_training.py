"""Trainings, versions and automatic retraining."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from knowtrace import KnowtraceError
from knowtrace.demo import responses_of
from knowtrace.store.schema import courses, version_arrays
from knowtrace_models import KINDS, simulate
from tests.courses import SLOW, SMALL, chance, fill, fill_for_slow_training
from tests.waiting import until

PAIR = ("student-0", "question-0")


def active(course):
    return course.predict(*PAIR)["model"]["version"]


def kept(course):
    return [version["version"] for version in course.models()]


def more_responses(count):
    """From students and questions that behave nothing like those of SMALL."""
    return responses_of(simulate(students=40, questions=30, skills=4, responses=count, end=1_750_000_000, seed=8))


def test_model_kinds_lists_each_model_with_its_parameters(server):
    kinds = {kind["name"]: kind["params_schema"] for kind in server.client.model_kinds()}
    assert list(kinds) == list(KINDS)
    assert kinds["irt"]["properties"]["kind"]["anyOf"][0]["enum"] == ["1pl", "2pl", "3pl"]
    assert all(field["description"] for schema in kinds.values() for field in schema["properties"].values())


def test_a_training_without_a_body_is_auto_and_serves_once_it_has_succeeded(server, course, path):
    fill(course)
    reply = server.http.post(f"{path}/trainings")
    assert (reply.status_code, reply.json()["state"]) == (202, "queued")
    job = course.wait(server.http.get(reply.headers["location"]).json())
    assert (job["state"], job["progress"], job["error"], job["result"]["activated"]) == ("succeeded", 1, None, True)
    (version,) = course.models()
    assert course.predict(*PAIR)["model"] == course.summary()["active_model"] == {"version": 1, "name": version["name"]}
    assert (version["recipe"]["model"], version["responses"], version["active"], version["pinned"]) == (
        "auto",
        1500,
        True,
        False,
    )
    assert version["validation"] == job["result"]["validation"]
    assert version["validation"]["auc"] > 0.65
    assert {trial["model"] for trial in version["trials"]} >= {"bias", "irt", "tracer"}
    assert course.model(1).items() > version.items()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"model": "nope"}, "Choose one of: auto"),
        ({"model": ""}, "Choose one of: auto"),
        ({"model": "irt", "params": {"kind": "4pl"}}, "params.kind is '4pl'"),
        ({"model": "irt", "params": {"k": 1}}, "irt takes kind"),
        ({"params": []}, "params: it must be a JSON object"),
        ({"activate": "sometimes"}, "activate is 'sometimes'"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_a_bad_training_is_refused_at_once(server, course, path, body, words):
    course.post_response("a", "q", correct=1)
    reply = server.http.post(f"{path}/trainings", json=body)
    assert reply.status_code == 422
    assert words in reply.json()["detail"]
    assert course.jobs() == []


def test_a_course_with_one_response_trains_and_one_with_none_says_so(course):
    course.put_questions([{"question_id": "q"}])
    with pytest.raises(KnowtraceError, match=r"failed\. There are no responses"):
        course.train()
    course.post_response("ada", "q", correct=True)
    assert course.train()["validation"] is None
    assert 0.5 < chance(course, "ada", "q") < 1


def test_jobs_and_versions_of_another_course_are_not_found(server, course, path):
    other = fill(server.new_course())
    job = other.wait(other.start_training("bias"))
    course.post_response("ada", "q", correct=True)
    for method, route in (
        ("GET", f"jobs/{job['id']}"),
        ("POST", f"jobs/{job['id']}/cancel"),
        ("POST", "models/1/activate"),
    ):
        assert server.http.request(method, f"{path}/{route}").status_code == 404


def test_a_version_that_is_not_activated_can_still_be_asked(course):
    fill(course).train("bias")
    before = chance(course, *PAIR)
    assert course.train("irt", activate="never")["activated"] is False
    assert (active(course), chance(course, *PAIR)) == (1, before)
    assert course.predict(*PAIR, version=2)["model"] == {"version": 2, "name": "irt"}
    assert chance(course, *PAIR, version=2) != before


def test_a_rollback_restores_the_predictions_and_pins_until_another_is_activated(course):
    fill(course).train("bias")
    first = chance(course, *PAIR)
    course.train("irt")
    assert course.activate(1)["pinned"]
    assert (active(course), chance(course, *PAIR)) == (1, first)
    course.post_responses(more_responses(1500))
    assert course.train("irt", activate="if_better")["reason"] == "Version 1 stays: it is pinned."
    assert course.train("irt")["activated"]
    assert not any(version["pinned"] for version in course.models())


def test_if_better_needs_enough_new_responses_and_a_lower_loss(course):
    fill(course)
    assert course.train("irt", activate="if_better")["activated"]
    few = course.train("irt", activate="if_better")
    assert (few["activated"], "only 0 responses" in few["reason"]) == (False, True)
    course.post_responses(more_responses(4000))
    better = course.train("irt", activate="if_better")
    assert (better["activated"], better["reason"].startswith("Better than version 1"), active(course)) == (
        True,
        True,
        3,
    )


def test_if_better_keeps_the_active_version_against_a_worse_one(course):
    simulated = simulate(students=150, questions=30, skills=4, responses=6000)
    rows = responses_of(simulated)
    course.post_responses(rows[:5000])
    course.train("irt")
    course.post_responses(rows[5000:])
    worse = course.train("biased_mf", {"k": 20, "l2": 0.01, "epochs": 10}, activate="if_better")
    assert (worse["activated"], worse["reason"].startswith("No better than version 1"), active(course)) == (
        False,
        True,
        1,
    )


def test_a_new_pass_score_leads_to_a_model_that_knows_it(deployment):
    course = deployment.serve(auto_train="true").new_course()
    course.update(retrain_interval_s=0, auto_train=False)
    course.post_responses({**row, "correct": None, "score": 0.8 * row["correct"]} for row in responses_of(SMALL))
    course.train("irt")
    assert chance(course, *PAIR) < 0.05
    course.update(pass_score=0.7, auto_train=True)
    assert course.wait(until(lambda: course.jobs()[:-1])[0])["result"]["activated"]
    assert chance(course, *PAIR) > 0.1


def test_the_report_gives_thresholds_for_a_wanted_sensitivity_or_specificity(server, course, path):
    fill(course).train("forest", {"trees": 10})
    report = course.model(1)["report"]
    assert report["features"][0]["information_gain"] > 0
    for wanted, other in (("sensitivity", "specificity"), ("specificity", "sensitivity")):
        for share in (0, 0.9, 1):
            decision = course.threshold(1, **{wanted: share})
            assert decision[wanted] >= share
            assert decision[other] == max(point[other] for point in report["roc"] if point[wanted] >= share)
    for query in ("", "?sensitivity=0.9&specificity=0.9", "?sensitivity=90", "?sensitivity=nan"):
        assert server.http.get(f"{path}/models/1/threshold{query}").status_code == 422
    assert [each["parameters"]["difficulty"] for each in course.question_parameters(1)] == [
        next(course.analyse_questions(question_id=f"question-{number}"))["difficulty"] for number in range(30)
    ]


def test_irts_parameters_are_listed_with_standard_errors(course):
    course.put_questions([{"question_id": "unanswered"}])
    fill(course).train("irt", {"kind": "2pl"})
    course.post_response("ada", "later", correct=True)
    listed = {each["question_id"]: each["parameters"] for each in course.question_parameters(1)}
    assert list(listed) == [f"question-{number}" for number in range(30)]
    assert np.corrcoef([each["difficulty"] for each in listed.values()], SMALL.difficulty)[0, 1] > 0.8
    assert all(0 < each["difficulty_se"] < 2 for each in listed.values())


def test_bkts_parameters_are_listed_by_skill(server, course, path):
    course.put_questions([{"question_id": "unanswered", "skills": ["unpractised"]}])
    fill(course).train("bkt")
    listed = list(course.skill_parameters(1))
    assert sorted(each["skill_id"] for each in listed) == sorted({f"skill-{n}" for each in SMALL.skills for n in each})
    assert all(0 < each["parameters"]["slip"] < 0.5 for each in listed)
    page = server.http.get(f"{path}/models/1/skills?limit=2").json()
    assert page["skills"] + server.http.get(f"{path}/models/1/skills?cursor={page['next']}").json()["skills"] == listed
    course.train("auto")
    assert {"bias", "tracer"} < {each["model"] for each in course.model(2)["report"]["choice"]["models"]}
    course.train("irt")
    with pytest.raises(KnowtraceError, match="Train bkt"):
        list(course.skill_parameters(3))


def test_an_evaluation_compares_models_and_stores_none(course):
    compared = fill(course).evaluate(["bias", {"model": "knn", "params": {"by": "question"}}])
    assert [(each["model"], sorted(each["params"])) for each in compared] == [("bias", []), ("knn", ["by", "k"])]
    assert (course.models(), course.jobs()[0]["kind"]) == ([], "evaluation")
    assert course.train("bias")["validation"] == compared[0]["validation"]
    with pytest.raises(KnowtraceError, match="no model 'magic'"):
        course.evaluate(["bias", "magic"])


def test_a_training_that_cannot_fit_in_memory_fails_at_once(deployment):
    course = fill(deployment.serve(trainer_memory_mb=100).new_course())
    with pytest.raises(KnowtraceError, match=r"forest would need about \d+ MB for 1,500 responses, and has 100 MB"):
        course.train("forest")


def test_pruning_spares_the_newest_the_pinned_the_active_and_the_one_before_it(course):
    fill(course).update(keep_versions=2)
    course.train("bias")
    course.pin(course.train("bias", activate="never")["version"])
    for activate in ("always", "always", "never", "never", "never"):
        course.train("bias", activate=activate)
        course.predict(*PAIR, version=kept(course)[0])
    assert (kept(course), active(course)) == ([7, 6, 4, 3, 2], 4)
    with pytest.raises(KnowtraceError, match="has been pruned"):
        course.predict(*PAIR, version=5)
    course.unpin(2)
    course.train("bias")
    assert kept(course) == [8, 7, 4]


def test_activations_drop_no_request(server, course, path):
    fill(course).update(keep_versions=1)
    course.train("bias")
    done = threading.Event()

    def ask(_):
        replies = []
        while not done.is_set():
            replies.append(
                server.http.get(f"{path}/predictions", params={"student_id": PAIR[0], "question_id": PAIR[1]})
            )
        return replies

    with ThreadPoolExecutor(3) as pool:
        askers = pool.map(ask, range(3))
        try:
            for model in ("irt", "bias", "irt"):
                assert active(course) < course.train(model)["version"] == active(course)
            course.activate(3)
        finally:
            done.set()
        replies = [reply for some in askers for reply in some]
    assert {reply.status_code for reply in replies} == {200}
    assert len({reply.json()["model"]["version"] for reply in replies}) >= 3


def test_a_damaged_version_is_neither_activated_nor_served(shared, course):
    fill(course).train("bias")
    course.train("irt", activate="never")
    with shared.database() as database, database.write() as connection:
        mine = courses.select().with_only_columns(courses.c.id).where(courses.c.name == course.name).scalar_subquery()
        second = version_arrays.update().where(version_arrays.c.course_id == mine, version_arrays.c.version == 2)
        connection.execute(second.values(arrays=b"junk"))
    with pytest.raises(KnowtraceError, match="damaged"):
        course.activate(2)
    assert active(course) == 1


def test_a_running_job_shows_progress_and_can_be_cancelled(course):
    fill_for_slow_training(course).train("bias")
    job = course.start_training(**SLOW)
    until(lambda: 0 < course.job(job["id"])["progress"] < 1)
    assert course.cancel(job["id"])["state"] == "cancelled"
    assert course.train("bias", activate="never")["version"] == 2
    assert (course.job(job["id"])["state"], active(course)) == ("cancelled", 1)
    with pytest.raises(KnowtraceError, match="already succeeded"):
        course.cancel(course.jobs()[0]["id"])


def test_waiting_requests_that_are_equal_become_one_job_and_the_queue_is_bounded(deployment):
    course = fill(deployment.serve("--no-trainer").new_course())
    assert course.start_training("irt")["id"] == course.start_training("irt")["id"]
    for seed in range(1, 20):
        course.start_training("irt", seed=seed)
    with pytest.raises(KnowtraceError, match="20 jobs are waiting") as refusal:
        course.start_training("bias")
    assert refusal.value.status == 429


def test_a_pin_outranks_a_training_that_was_asked_for_before_it(deployment):
    server, trainer = deployment.serve("--no-trainer"), deployment.start("worker")
    course = fill(server.new_course())
    course.train("bias")
    trainer.kill()
    job = course.start_training("irt")
    course.activate(1)
    deployment.start("worker")
    assert course.wait(job)["result"]["reason"] == "Version 1 stays: it is pinned."


def test_a_course_retrains_by_itself_with_the_active_recipe(deployment):
    course = deployment.serve(auto_train="true").new_course()
    course.update(retrain_after=1500, retrain_interval_s=0)
    rows = responses_of(SMALL)
    course.post_responses(rows[:-1])
    time.sleep(1.5)
    assert course.jobs() == []
    course.post_responses(rows[-1:])
    first = course.wait(until(course.jobs)[0])
    assert (first["automatic"], first["request"]["model"], first["result"]["activated"]) == (True, "auto", True)

    course.train("irt", {"kind": "2pl"})
    course.post_responses(more_responses(3000))
    again = course.wait(until(lambda: course.jobs()[:-2])[0])
    assert again["request"] == {"model": "irt", "params": {"kind": "2pl"}, "activate": "if_better", "seed": 0}
    assert active(course) == 3
