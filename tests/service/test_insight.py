"""Next questions, mastery, reasons, analysis, live quality and teachers' keys, through the API."""

import numpy as np
import pytest

from knowtrace import Client, KnowtraceError
from knowtrace.demo import responses_of
from knowtrace_models import score, simulate
from tests.courses import SMALL, answer, chance, chances, fill
from tests.deployment import bearer
from tests.service.test_access import operations, status
from tests.waiting import until

NOW = 1_700_000_100
any_model = pytest.mark.parametrize("model", [None, "knn", "tracer"])


def ready(course, model):
    fill(course).put_students({"student_id": f"student-{n}", "groups": [f"class {n % 2}"]} for n in range(40))
    if model:
        course.train(model)
    return course


def picked(course, student="student-1", **options):
    return [each["question_id"] for each in course.next_questions(student, **options)["questions"]]


@any_model
def test_practice_is_near_the_target_by_the_serving_model(course, model):
    ready(course, model)
    bank = [f"question-{n}" for n in range(30)]
    served = dict(zip(bank, chances(course, [("student-1", q) for q in bank], at=NOW), strict=True))
    (best,) = course.next_questions("student-1", target=0.6, avoid_last=0, at=NOW)["questions"]
    assert best["probability"] == served[best["question_id"]]
    assert abs(best["probability"] - 0.6) <= min(abs(each - 0.6) for each in served.values()) + 0.03
    assert picked(course, "newcomer", seed=1, count=5) == picked(course, "newcomer", seed=1, count=5)


def test_the_bank_can_be_narrowed_and_never_offers_a_retired_or_a_fresh_question(course):
    ready(course, "irt").put_questions(
        [{"question_id": "question-2", "retired": True}, {"question_id": "new", "skills": ["skill-1"]}]
    )
    course.post_responses([answer("ada", "question-5"), answer("ada", "question-1")])
    everything = picked(course, "ada", count=100)
    assert (len(everything), everything[-2:], "question-2" in everything) == (30, ["question-5", "question-1"], False)
    with_skill = {"new", *(f"question-{n}" for n, skills in enumerate(SMALL.skills) if 1 in skills)}
    assert set(picked(course, "ada", skills=["skill-1"], count=100)) == with_skill - {"question-2"}
    assert set(picked(course, candidates=["question-2", "question-3", "unheard of"], count=9)) == {
        "question-3",
        "unheard of",
    }
    assert picked(course, candidates=[]) == []
    for options, words in (({"skills": ["typo"]}, "no skill 'typo'"), ({"since": 5}, "for the purpose assessment")):
        with pytest.raises(KnowtraceError, match=words):
            picked(course, **options)


@any_model
def test_an_assessment_stops_at_its_error_and_can_start_afresh(course, model):
    ready(course, model)
    asked, options = [], {"purpose": "assessment", "standard_error": 0.6, "since": NOW}
    while (reply := course.next_questions("student-1", **options))["questions"]:
        asked.append(reply["questions"][0]["question_id"])
        course.post_response("student-1", asked[-1], correct=len(asked) % 3 > 0)
    assert 0 < len(asked) == len(set(asked)) == reply["assessment"]["responses"] < 30
    assert (reply["assessment"]["done"], reply["assessment"]["standard_error"] <= 0.6) == (True, True)


@any_model
def test_mastery_follows_each_answer_and_the_groups_table_agrees(course, model):
    ready(course, model)
    course.put_students([{"student_id": "ada", "groups": ["class 0"]}])
    course.put_aliases(students={"ada": ["ada@x"]})
    values = [course.mastery("ada", "skill-0")["skills"][0]["mastery"]]
    for correct in (True, True, False):
        course.post_response("ada", "question-0", correct=correct)
        values.append(course.mastery("ada@x", "skill-0")["skills"][0]["mastery"])
    assert values[0]["value"] < values[1]["value"] < values[2]["value"] > values[3]["value"]
    assert all(each["low"] < each["value"] < each["high"] for each in values)
    (skill,) = course.mastery("ada", "skill-0", history=True)["skills"]
    assert (skill["responses"], skill["correct_responses"], [each["responses"] for each in skill["history"]]) == (
        3,
        2,
        [1, 2, 3],
    )
    assert skill["history"][-1]["value"] == skill["mastery"]["value"]
    assert course.mastery("ada", at=NOW)["skills"] == []

    table = course.group_mastery("class 0", limit=3)
    assert ([each["student_id"] for each in table["students"]], table["next"]) == (
        ["ada", "student-0", "student-10"],
        "student-12",
    )
    for row in table["students"]:
        cells = {each["skill_id"]: cell for each, cell in zip(table["skills"], row["skills"], strict=True)}
        for own in course.mastery(row["student_id"])["skills"]:
            assert cells[own["skill_id"]] == pytest.approx(own["mastery"] | {"responses": own["responses"]}, abs=2e-4)
    assert list(course.groups()) == [{"group": "class 0", "students": 21}, {"group": "class 1", "students": 20}]


@any_model
def test_reasons_add_up_to_the_prediction(course, model):
    ready(course, model)
    course.post_responses([answer("ada", f"question-{n}", n % 4 > 0) for n in range(30) if SMALL.skills[n] == [n % 4]])
    hardest = f"question-{np.argmax(SMALL.difficulty)}"
    for student, question in (("ada", "question-0"), ("ada", hardest), ("student-3", "unknown"), ("nobody", hardest)):
        explained = course.predict(student, question, explain=True, at=NOW)
        why = explained.pop("why")
        assert explained == course.predict(student, question, at=NOW)
        assert why["start"] + sum(each["effect"] for each in why["reasons"]) == pytest.approx(
            explained["probability"], abs=1e-5
        )
    assert [(each["factor"], each["effect"] < 0) for each in why["reasons"]] == [("question_difficulty", True)]
    reasons = {each["factor"]: each for each in course.predict("ada", "question-0", explain=True)["why"]["reasons"]}
    assert reasons["overall_ability"]["effect"] > 0 > reasons["recent_work_on_skill"]["effect"]
    assert "lowers the chance" in reasons["recent_work_on_skill"]["text"]


def test_question_analysis(course):
    planted = simulate(students=200, questions=30, skills=8, responses=10_000)
    planted.log["correct"][planted.log["question"] == 7] ^= 1
    fill(course, planted)
    with pytest.raises(KnowtraceError, match="Train one"):
        next(course.analyse_questions())
    course.train("svd")
    (flagged,) = course.analyse_questions(flag="miskeyed")
    assert flagged == next(course.analyse_questions()) == next(course.analyse_questions(search="ION-7"))
    assert all(points[0]["correct"] > points[-1]["correct"] for points in (flagged["curve"], flagged["observed"]))
    assert (
        next(course.analyse_questions(order="hardest"))["correct"]
        < next(course.analyse_questions(order="easiest"))["correct"]
    )
    wrong = [1 - planted.log["correct"][planted.units[planted.log["question"]] == unit].mean() for unit in range(2)]
    assert [(each["path"], each["toughness"]) for each in course.units()] == [
        ([f"unit-{unit}"], pytest.approx(wrong[unit], abs=0.001)) for unit in np.argsort(wrong)[::-1]
    ]
    curves = course.learning_curves("skill-1")
    assert curves["by_opportunity"][0]["responses"] == len(
        {s for s, q in planted.log[["student", "question"]].tolist() if 1 in planted.skills[q]}
    )
    assert course.learning_curves()["by_problem_view"][0]["responses"] == len(
        set(planted.log[["student", "question"]].tolist())
    )
    assert sum(each["responses"] for each in course.consistency("student-1")["days"]) == np.sum(
        planted.log["student"] == 1
    )


def test_live_quality_scores_what_was_served_and_a_pinned_challenger(course):
    ready(course, "bias").train("tracer")
    course.pin(1)
    later = responses_of(simulate(students=6, questions=33, responses=60, end=1_750_000_000, seed=2))
    served = {1: [], 2: [], 3: []}
    for number, row in enumerate(later):
        if number == 40:
            course.train("irt")
        for version in (1, 2 if number < 40 else 3):
            served[version].append(
                chance(course, row["student_id"], row["question_id"], version=version, at=row["answered_at"] - 0.5)
            )
        course.post_responses([row])
        until(lambda: number % 20 < 19 or not course.quality()["waiting"])  # noqa: B023
    correct = np.array([row["correct"] for row in later], float)
    rows = course.quality("version", days=1000)["rows"]
    assert [(row["version"], row["served"], row["responses"]) for row in rows] == [
        (1, False, 60),
        (2, True, 40),
        (3, True, 20),
    ]
    for row, truth in zip(rows, (correct, correct[:40], correct[40:]), strict=True):
        assert row["log_loss"] == pytest.approx(score(truth, np.array(served[row["version"]]))["log_loss"], abs=0.002)
    by_group = course.quality("group", days=1000)["rows"]
    assert (
        sum(row["responses"] for row in by_group)
        == sum(row["responses"] for row in course.quality(days=1000)["rows"])
        == 60
    )
    assert (
        sum(row["responses"] for row in course.quality(days=1000, group="class 1")["rows"]) == by_group[1]["responses"]
    )


def test_a_drop_is_flagged_and_starts_a_retraining_that_ends_it(deployment):
    course, simulated = (
        deployment.serve(auto_train="true").new_course(),
        simulate(students=100, questions=40, responses=9000),
    )
    course.update(retrain_after=10**6)
    rows = responses_of(simulated)
    course.post_responses(rows[:5000])
    course.train("bias")
    course.post_responses(rows[5000:6000])
    until(lambda: not course.quality()["waiting"])
    assert (course.quality()["drop"], len(course.jobs())) == (None, 1)
    course.post_responses(
        row | {"correct": row["correct"] ^ (row["question_id"] < "question-2")} for row in rows[6000:]
    )
    until(lambda: course.summary()["active_model"]["version"] == 2)
    assert "log loss" in course.quality(version=1)["drop"] or "less often" in course.quality(version=1)["drop"]
    assert course.quality()["drop"] is None


def test_a_teachers_key_sees_its_groups_and_no_other_student(server, course, path):
    ready(course, "bias").post_responses([answer("student-0", "q", response_id="theirs"), answer("student-1", "q")])
    course.put_students([{"student_id": "student-1", "groups": ["class 1", "confidential"]}])
    key = server.client.create_key("teacher", ["read"], [course.name], ["class 1"])["key"]
    until(lambda: not course.quality()["waiting"])
    with Client(server.url, key) as client:
        own = client.course(course.name)
        asking = (
            own.mastery,
            own.consistency,
            own.next_questions,
            lambda s: own.predict(s, "q"),
            lambda s: next(own.responses(s)),
        )
        for ask in (*asking, lambda s: client.request("GET", f"{path}/students", student_id=s)):
            assert ask("student-1")
            for other in ("student-0", "nobody"):
                with pytest.raises(KnowtraceError, match="outside them"):
                    ask(other)
        assert [each["group"] for each in (*own.groups(), *own.quality("group")["rows"])] == ["class 1"] * 2
        assert client.request("GET", f"{path}/students", student_id="student-1")["groups"] == ["class 1"]
        assert len(own.group_mastery("class 1")["students"]) == 20
    for address in (
        "groups/mastery?group=class 0",
        "quality?group=class 0",
        "responses?response_id=theirs",
        "predictions?student_id=student-0&question_id=q",
    ):
        assert server.http.get(f"{path}/{address}", headers=bearer(key)).status_code == 403
    opened = {
        spec["operationId"]
        for method, route, spec in operations(server)
        if spec["security"] and status(server, method, route, course.name, bearer(key)) != 403
    }
    assert not opened & {"list_aliases", "predict_file", "export", "get_job", "list_jobs", "list_imports"}
    with pytest.raises(KnowtraceError, match="read scope alone"):
        server.client.create_key("teacher", ["read", "write"], [course.name], ["class 1"])


def test_a_skill_that_is_new_since_the_training_follows_its_counts(course):
    ready(course, "irt").put_questions({"question_id": f"new-{n}", "skills": ["new"]} for n in range(5))
    course.post_responses(answer(f"student-{s}", f"new-{n}", False) for s in range(30) for n in range(5))
    assert course.mastery("student-35", "new")["skills"][0]["mastery"]["value"] < 0.25


def test_an_assessment_that_is_answered_without_times_says_so_and_repeats_nothing(course):
    ready(course, "irt").post_responses(
        [answer("ada", first := picked(course, "ada", purpose="assessment", since=NOW)[0])]
    )
    reply = course.next_questions("ada", purpose="assessment", since=NOW)
    assert (reply["assessment"]["untimed"], reply["questions"][0]["question_id"] == first) == (1, False)
