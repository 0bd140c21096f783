"""Listing and correcting stored responses, and aliases."""

import pytest

from knowtrace import KnowtraceError
from tests.courses import answer, chance, chances, fill, held, marks
from tests.files import saved


def test_a_students_responses_are_listed_a_page_at_a_time(server, course, path):
    course.post_responses(answer("ada" if n % 2 else "ben", f"q{n}", response_id=n) for n in range(10))
    first = server.http.get(f"{path}/responses?student_id=ada&limit=3").json()
    rest = server.http.get(f"{path}/responses?student_id=ada&limit=3&cursor={first['next']}").json()
    assert [row["question_id"] for row in first["responses"] + rest["responses"]] == ["q1", "q3", "q5", "q7", "q9"]
    assert rest["next"] is None
    assert server.http.get(f"{path}/responses?response_id=3").json()["responses"] == first["responses"][1:2]
    assert [server.http.get(f"{path}/responses{query}").status_code for query in ("", "?student_id=cy")] == [422, 404]


@pytest.mark.parametrize("model", [None, "tracer"])
def test_a_regrade_or_a_deletion_shows_in_the_next_prediction_and_training(course, model):
    fill(course)
    if model:
        course.train(model)
    course.post_responses(
        [
            answer("ada", "question-1", False),
            answer("ada", "question-2"),
            answer("twin", "question-1", score=0.5, correct=None),
        ]
    )
    chance(course, "ada", "question-3")
    first, second = course.responses("ada")
    assert course.regrade(first["number"], score=0.5) == first | {"score": 0.5}
    assert course.delete_response(second["number"]) == second
    assert chance(course, "ada", "question-3") == chance(course, "twin", "question-3")
    course.delete_response(first["number"])
    assert course.predict("ada", "question-3")["basis"] == "question_bias"
    assert course.model(course.train("bias")["version"])["responses"] == held(course)["responses"] == 1501
    with pytest.raises(KnowtraceError, match="may have been deleted"):
        course.regrade(first["number"], correct=True)


def test_a_deleted_response_does_not_come_back_with_a_retry_or_an_export(course, tmp_path):
    sent = answer("ada", "q", answered_at=1000, response_id="1")
    course.post_responses([sent])
    course.delete_response(next(course.responses("ada"))["number"])
    assert course.post_responses([sent]) == {"accepted": 0, "duplicates": 1}
    assert course.import_file(saved(tmp_path, "user,item,correct,timestamp\nada,q,1,1000\n"))["duplicates"] == 1
    with pytest.raises(KnowtraceError, match="has been deleted"):
        course.post_responses([sent | {"correct": False}], on_conflict="replace")
    assert (held(course)["responses"], held(course)["q"]) == (0, (0, 0))


def test_a_retry_does_not_undo_a_regrade_by_number(course):
    sent = answer("ada", "q", response_id="1")
    course.post_responses([sent])
    course.regrade(next(course.responses("ada"))["number"], correct=False)
    assert (course.post_responses([sent])["duplicates"], marks(course, "ada")) == (1, [0])
    assert (course.post_responses([sent], on_conflict="force")["updated"], marks(course, "ada")) == (1, [1])


def test_a_students_histories_merge_and_every_route_honours_the_alias(server, course, path, tmp_path):
    fill(course).train("tracer")
    history = [
        answer(name, f"question-{n}", n % 3 == 0, answered_at=100 + n, response_id=n)
        for n, name in enumerate(["42", "ada@x", "lms::7"] * 3)
    ]
    course.post_responses([*history, answer("ada@x", "question-0", answered_at=100.5)])
    course.post_responses(row | {"student_id": "twin", "response_id": None} for row in history)
    course.put_students([{"student_id": "42", "groups": ["a"]}, {"student_id": "ada@x", "groups": ["b"]}])
    pairs = [(name, "question-9") for name in ("twin", "42", "ada@x", "lms::7")]
    assert len(set(chances(course, pairs, at=200))) == 4

    assert course.put_aliases(students={"ada@x": ["lms::7"]}) == {
        "created": 1,
        "unchanged": 0,
        "moved": 3,
        "duplicates": 0,
    }
    assert course.put_aliases(students={42: ["ada@x"]}) == {"created": 1, "unchanged": 0, "moved": 7, "duplicates": 1}
    assert len(set(chances(course, pairs, at=200))) == len(set(chances(course, pairs, at=104))) == 1
    assert (held(course)["students"], held(course)["responses"]) == (42, 1518)
    assert course.post_responses(history) == {"accepted": 0, "duplicates": 9}
    assert (
        course.import_file(saved(tmp_path, "user,item,correct,timestamp\nlms::7,question-0,1,100\nlms::7,q,1,9\n"))[
            "accepted"
        ]
        == 1
    )
    course.post_response("ada@x", "q", correct=True)
    course.put_students([{"student_id": "lms::7", "groups": ["a", "b", "c"]}])
    assert len(marks(course, "lms::7")) == len(marks(course, "42")) == 11
    student = server.http.get(f"{path}/students?student_id=ada@x").json()
    assert student == {"student_id": "42", "groups": ["a", "b", "c"], "aliases": ["ada@x", "lms::7"]}


def test_a_questions_responses_merge_and_every_route_honours_the_alias(server, course, path):
    fill(course).train("irt")
    course.post_responses(
        [answer("ada", "copy", skills=["extra"]), answer("twin", "question-1"), answer("ben", "other")]
    )
    before, _ = held(course), chance(course, "ada", "copy")
    assert (
        course.put_aliases(questions={"question-1": ["copy"], "renamed": ["question-2"], "unborn": ["later"]})["moved"]
        == 1
    )
    after = held(course)
    assert (after["questions"], after["question-1"][0], after["renamed"]) == (
        31,
        before["question-1"][0] + 1,
        before["question-2"],
    )
    assert len(set(chances(course, [("ada", "copy"), ("twin", "question-1")]))) == 1
    assert course.predict("ada", "renamed")["probability"] == chance(course, "ada", "question-2")
    course.post_response("ada", "later", correct=True)
    assert (held(course)["unborn"], course.predict("ben", "later")["basis"]) == ((1, 1), "student_question_bias")
    course.put_questions([{"question_id": "copy", "retired": True}])
    assert server.http.get(f"{path}/questions?question_id=copy").json()["questions"][0]["retired"]
    assert course.train("irt")["activated"]


def test_an_alias_of_one_student_is_not_taken_by_another_until_it_is_deleted(course):
    course.put_aliases(students={"ada": ["shared@x"]})
    course.post_response("shared@x", "q", correct=True)
    with pytest.raises(KnowtraceError, match="alias of 'ada' already"):
        course.put_aliases(students={"cy": ["c@x"], "ben": ["shared@x"]})
    assert (
        list(course.aliases())
        == [course.delete_alias("shared@x")]
        == [{"of": "student", "id": "ada", "alias": "shared@x"}]
    )
    assert [course.predict(name, "q")["basis"] for name in ("ada", "shared@x")] == [
        "student_question_bias",
        "question_bias",
    ]
    assert course.put_aliases(students={"ben": ["shared@x", "ben"], "shared@x": ["ben"]})["created"] == 1
