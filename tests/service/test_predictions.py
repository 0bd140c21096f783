"""Predictions, before and after training."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from knowtrace.demo import questions_of, responses_of
from knowtrace.predict.predictions import Predictions
from knowtrace.predict.request import Request
from knowtrace.store import Database, courses, histories, versions
from knowtrace_models import KINDS, TrainedModel, predict_held_out, simulate
from tests.courses import SMALL, answer, chance, chances, fill
from tests.files import saved

PAIRS = [(f"student-{student}", f"question-{question}") for student in range(0, 40, 3) for question in range(0, 30, 7)]
every_model = pytest.mark.parametrize("model", [None, *(name for name in KINDS if name != "auto")])


def trained(course, model):
    fill(course).put_students(
        {"student_id": f"student-{n}", "groups": [f"set-{int(a > 0)}"]} for n, a in enumerate(SMALL.ability)
    )
    if model:
        course.train(model, {"trees": 10} if model == "forest" else {})
    return course


def bases(course, pairs):
    return [row["basis"] for row in course.predict_many(pairs)["predictions"]]


def test_an_unknown_course_or_version_is_404(server, course, path):
    body = {"pairs": [{"student_id": "a", "question_id": "q"}]}
    assert server.http.post(f"{path}/predictions", json=body).status_code == 404
    course.post_response("a", "q", correct=1)
    assert server.http.post(f"{path}/predictions", json=body | {"version": 1}).status_code == 404


def test_a_course_without_responses_says_one_half(course):
    course.put_questions([{"question_id": "q", "skills": ["a"]}])
    prediction = course.predict("ada", "q")
    assert prediction == {
        "student_id": "ada",
        "question_id": "q",
        "probability": 0.5,
        "basis": "global_bias",
        "model": None,
    }
    assert course.predict_many([]) == {"model": None, "predictions": []}


def test_bias_estimates_work_from_the_first_response_and_are_shrunk(course):
    course.post_response("ada", "q", correct=True)
    pairs = [("ada", "q"), ("new", "q"), ("ada", "new"), ("new", "new")]
    assert bases(course, pairs) == ["student_question_bias", "question_bias", "student_bias", "global_bias"]
    both, question, student, neither = chances(course, pairs)
    assert 0.8 > both > max(question, student) >= min(question, student) > neither > 0.5


def test_more_evidence_is_shrunk_less(course):
    course.post_responses([answer("few", "a")] * 2 + [answer("many", "a")] * 40 + [answer("other", "b", False)] * 42)
    assert 0.5 < chance(course, "few", "new") < 0.7 < 0.9 < chance(course, "many", "new") < 1


def test_every_basis_after_training(course):
    trained(course, "irt")
    course.put_questions(
        [{"question_id": "by skill", "skills": ["skill-0"]}, {"question_id": "by path", "path": ["unit-0", "x"]}]
    )
    course.put_questions([{"question_id": "unplaced", "skills": ["new skill"], "path": ["new unit"]}])
    course.post_response("newcomer", "answered", correct=True)
    expected = {
        ("student-0", "question-0"): "model",
        ("newcomer", "question-0"): "model",
        ("student-0", "by skill"): "model",
        ("student-0", "by path"): "model",
        ("student-0", "answered"): "student_question_bias",
        ("nobody", "question-0"): "question_bias",
        ("nobody", "by skill"): "question_bias",
        ("nobody", "answered"): "question_bias",
        ("student-0", "unplaced"): "student_bias",
        ("student-0", "nothing"): "student_bias",
        ("nobody", "nothing"): "global_bias",
    }
    assert dict(zip(expected, bases(course, expected), strict=True)) == expected


@every_model
def test_responses_move_the_predictions_of_a_newcomer(course, model):
    trained(course, model)
    for student, correct in (("strong", True), ("weak", False)):
        pairs = [(student, f"question-{question}") for question in range(30)]
        seen = [np.mean(chances(course, pairs))]
        for question in range(8):
            course.post_response(student, f"question-{question}", correct=correct)
            seen.append(np.mean(chances(course, pairs)))
        assert len(set(seen)) > 4
        assert (seen[-1] > seen[0]) == correct


def test_a_newcomer_starts_from_their_groups_and_then_leaves_them_behind(server, course, path):
    trained(course, "irt")
    students, question = ["strong set", "no set", "new set", "weak set"], "question-3"
    alike = chances(course, [(student, question) for student in students])
    groups = {"strong set": ["set-1"], "new set": ["set-9"], "weak set": ["set-0", "set-0"]}
    receipt = course.put_students({"student_id": student, "groups": names} for student, names in groups.items())
    assert receipt == {"created": 3, "updated": 0, "unchanged": 0}
    strong, none, new, weak = chances(course, [(student, question) for student in students])
    assert strong - 0.05 > none == new == alike[0] > weak + 0.05

    course.post_responses(answer(student, f"question-{n % 30}", n % 3 > 0) for student in students for n in range(90))
    assert np.ptp(chances(course, [(student, question) for student in students])) < (strong - weak) / 10
    assert course.put_students([{"student_id": "strong set", "groups": []}])["updated"] == 1
    assert chance(course, "strong set", question) == chance(course, "no set", question)
    assert server.http.get(f"{path}/students", params={"student_id": "weak set"}).json()["groups"] == ["set-0"]
    assert server.http.get(f"{path}/students", params={"student_id": "nobody"}).status_code == 404


def test_a_new_questions_own_responses_move_it_without_a_retraining(course):
    trained(course, "irt")
    course.put_questions([{"question_id": "new", "skills": ["skill-0"]}])
    pairs = [("student-0", "new"), ("nobody", "new"), ("student-0", "question-0")]
    before = chances(course, pairs)
    course.post_responses([answer(f"other-{number}", "new", False) for number in range(20)])
    known, newcomer, untouched = chances(course, pairs)
    assert (known < before[0] - 0.1, newcomer < before[1] - 0.1, untouched) == (True, True, before[2])


@every_model
def test_responses_out_of_order_give_the_same_predictions(server, course, model):
    shuffled, rows = server.new_course(), responses_of(SMALL)
    random.Random(0).shuffle(rows)
    shuffled.put_questions(questions_of(SMALL)[::-1])
    shuffled.post_responses(rows)
    fill(course)
    for each in (course, shuffled) if model else ():
        each.train(model)
    later = [answer("student-0", f"question-{n}", n % 3 > 0, answered_at=1_750_000_000 + n) for n in range(12)]
    course.post_responses(later)
    for row in later[::-1]:
        shuffled.post_responses([row])
        chance(shuffled, "student-0", "question-0")  # so that each late response meets a cached state
    assert chances(shuffled, PAIRS) == pytest.approx(chances(course, PAIRS), abs=1e-6)


@every_model
def test_a_cached_state_equals_a_fresh_one_after_any_change(course, model):
    """Two students get the same history. One is asked after every change, and the other only at the end."""
    trained(course, model)
    dice, asked = random.Random(4), [f"question-{number}" for number in range(5)] + ["extra"]
    for _ in range(60):
        change, question = dice.random(), dice.choice(asked)
        if change < 0.1:
            course.put_questions([{"question_id": "extra", "skills": [f"skill-{dice.randrange(4)}"]}])
        elif change < 0.15:
            course.update(pass_score=dice.choice([0.5, 1]))
        else:
            slot = dice.randrange(30)
            fields = {"score": dice.choice([0, 0.7, 1]), "answered_at": dice.choice([None, dice.randrange(1000)])}
            question = asked[slot % len(asked)]
            rows = [
                {"student_id": s, "question_id": question, "response_id": f"{s}{slot}", **fields}
                for s in ("cached", "fresh")
            ]
            course.post_responses(rows, on_conflict="replace")
        cached = chances(course, [("cached", question) for question in asked])
    assert chances(course, [("fresh", question) for question in asked]) == pytest.approx(cached, abs=1e-9)


def test_changing_the_skills_of_an_unseen_question_reaches_cached_states(course):
    trained(course, "irt")
    course.put_questions([{"question_id": "extra", "skills": ["skill-0"]}])
    course.post_responses([answer(student, "extra") for student in ("cached", "fresh")])
    before = chance(course, "cached", "question-0")
    course.put_questions([{"question_id": "extra", "skills": ["skill-1"]}])
    assert before != chance(course, "cached", "question-0") == chance(course, "fresh", "question-0")


@every_model
def test_at_leaves_out_the_students_later_responses(server, course, path, model):
    trained(course, model)
    history = [
        answer("ada", question, n % 3 > 0, answered_at=100 * n)
        for n, question in enumerate(["question-1", "new"] * 3, 1)
    ]
    questions, then = ["question-1", "new", "nothing"], []
    for row in history:
        then += course.predict_many([("ada", question) for question in questions], at=row["answered_at"] - 100)[
            "predictions"
        ]
        course.post_responses([row])
    pairs = [
        {"student_id": "ada", "question_id": q, "at": row["answered_at"] - 100} for row in history for q in questions
    ]
    now = server.http.post(f"{path}/predictions", json={"pairs": pairs[::-1], "at": 1e9}).json()["predictions"][::-1]
    assert [row["basis"] for row in now] == [row["basis"] for row in then]
    assert [row["probability"] for row in now] == pytest.approx([row["probability"] for row in then])
    assert chance(course, "ada", "question-1", at=250) == pytest.approx(then[6]["probability"])


@every_model
def test_the_evaluator_and_the_service_give_the_same_probabilities(shared, course, model):
    trained(course, model)
    course.put_questions([{"question_id": "question-30", "skills": ["skill-1"]}])
    course.put_students([{"student_id": "newcomer", "groups": ["set-1"]}])
    later, served = responses_of(simulate(students=5, questions=33, responses=80, end=1_750_000_000, seed=2)), {}
    for number, row in enumerate(later):
        row["student_id"] = row["student_id"].replace("student-0", "newcomer")
        served[number] = chance(course, row["student_id"], row["question_id"], at=row["answered_at"] - 0.5)
        course.post_responses([row])

    with shared.database() as database, database.read() as connection:
        row = courses.get(connection, course.name)
        log, questions = histories.of_course(connection, row, lambda share: None)
        version = model and TrainedModel.from_bytes(versions.arrays(connection, row, 1))
    arrival = np.argsort(np.argsort(log["stamp"])) - len(SMALL.log)
    held = arrival >= 0
    assert predict_held_out(version, questions, log, held) == pytest.approx([served[s] for s in arrival[held]])


def test_the_largest_batch_comes_back_in_order_and_equals_single_pairs(server, course, path):
    fill(course, simulate(students=700, questions=30, responses=7000)).train("biased_mf", {"k": 2, "l2": 5})
    dice = random.Random(0)
    pairs = [(f"student-{dice.randrange(720)}", f"question-{dice.randrange(32)}") for _ in range(10_000)]
    for at in (None, SMALL.log["time"].max() - 86_400 * 10):
        rows = course.predict_many(pairs, at=at)["predictions"]
        assert [(row["student_id"], row["question_id"]) for row in rows] == pairs
        for row in rows[::400]:
            query = {"student_id": row["student_id"], "question_id": row["question_id"]} | ({"at": at} if at else {})
            single = server.http.get(f"{path}/predictions", params=query).json()
            assert single == row | {
                "probability": pytest.approx(row["probability"]),
                "model": {"version": 1, "name": "biased_mf"},
            }


def test_concurrent_requests_get_their_own_answers(server, course):
    others = [trained(course, "irt"), trained(server.new_course(), "bias")]
    course.post_responses(
        [answer("student-3", f"question-{number % 30}") for number in range(3000)]
    )  # too long to be quick
    asked = [(others[number % 2], PAIRS[number : number + 1 + number % 3]) for number in range(60)]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda ask: chances(*ask), asked))
    assert together == [pytest.approx(chances(*ask)) for ask in asked]


def test_predicting_stores_nothing(course):
    before = fill(course).summary()
    chances(course, [("nobody", "nothing"), *PAIRS])
    assert course.summary() == before


def test_a_cache_too_small_for_the_students_gives_the_same_answers(shared, course):
    fill(course, simulate(students=1500, questions=30, responses=9000)).train("irt")
    small = shared.serve("--no-trainer", cache_mb=1)
    pairs = [(f"student-{student}", "question-0") for student in range(1500)]
    for _ in range(2):
        assert chances(small.client.course(course.name), pairs) == chances(course, pairs)
    small.kill()


def test_a_large_request_sees_every_kind_of_change(shared, server, course, tmp_path):
    fill(course, simulate(students=80, questions=150, responses=1500)).train("irt")
    pairs = [(f"student-{n % 81}", f"question-{n % 151}") for n in range(162)]
    request = Request.of(course.name, [{"student_id": s, "question_id": q} for s, q in pairs])
    rows = "".join(f"student-{n},question-{n},0\n" for n in range(20, 40))

    def first_of(student):
        return next(course.responses(student))["number"]

    changes = [
        lambda: course.post_responses([answer("student-80", "question-3"), answer("student-2", "question-4")]),
        lambda: course.post_response("student-3", "question-150", correct=False, answered_at=5),
        lambda: course.post_response("student-4", "question-4", correct=False, response_id="twice"),
        lambda: course.post_response(
            "student-4", "question-4", correct=True, response_id="twice", on_conflict="replace"
        ),
        lambda: course.delete_response(first_of("student-5")),
        lambda: course.import_file(saved(tmp_path, f"user,item,correct\n{rows}"), order="after"),
        lambda: course.undo_import(course.imports()[0]["id"]),
        lambda: course.put_aliases(students={"student-6": ["student-7"]}),
        lambda: server.client.erase_student("student-8", course.name),
    ]
    before = chances(course, pairs)
    for change in changes:
        change()
        course.post_response("bystander", "question-9", correct=True)
        together = chances(course, pairs)
        with closing(Database(shared.url)) as database:
            afresh = Predictions(database, 2**20).answer_slowly(request)["predictions"]
        assert together == pytest.approx([each["probability"] for each in afresh])
        assert together != pytest.approx(before)
        before = together


@pytest.mark.parametrize("backdated", [False, True])
def test_a_response_that_was_posted_without_a_time_counts_from_a_day_before_it_came(course, load, backdated):
    trained(course, "irt")
    old = [answer(name, "question-1", False, answered_at=1_500_000_000) for name in ("ada", "twin")]
    course.post_responses(old + [answer("ada", "question-2")] * 20)
    if backdated:
        course.post_responses(each | {"answered_at": 1_550_000_000, "question_id": "question-4"} for each in old)
    for at, counts in (
        (1_600_000_000, False),
        (time.time() - 90_000, False),
        (time.time() - 80_000, True),
        (None, True),
    ):
        ada, twin = course.predict_many([("ada", "question-3"), ("twin", "question-3")], at=at, explain=True)[
            "predictions"
        ]
        assert ada["probability"] > twin["probability"] if counts else ada == twin | {"student_id": "ada"}
        assert course.mastery("ada", at=at)["responses"] == 1 + backdated + 20 * counts
    load("user,item,correct\n" + "cy,question-2,1\n" * 20)
    assert course.predict("cy", "question-3", at=1_600_000_000)["basis"] == "model"
