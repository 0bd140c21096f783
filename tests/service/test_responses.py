"""Posting responses and questions."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa

from knowtrace import KnowtraceError
from knowtrace.store.schema import courses, responses
from tests.courses import answer, chance


def counts(course):
    summary = course.summary()
    return [summary[name] for name in ("responses", "correct_responses", "students", "questions", "skills")]


def stored(shared, course, *columns):
    query = sa.select(*responses.c[columns]).join(courses, courses.c.id == responses.c.course_id)
    with shared.database() as database, database.read() as connection:
        return [
            tuple(row)
            for row in connection.execute(query.where(courses.c.name == course.name).order_by(responses.c.stamp))
        ]


def test_the_first_write_creates_the_course(server, course, path):
    assert server.http.get(path).status_code == 404
    reply = server.http.post(f"{path}/responses", json=answer("ada", "q1", skills=["a", "b"]))
    assert (reply.status_code, reply.json()) == (200, {"accepted": 1, "duplicates": 0})
    assert counts(course) == [1, 1, 1, 1, 2]
    assert course.summary()["active_model"] is None


def test_a_number_and_its_text_are_one_id_and_other_spellings_are_not(course):
    long = 1234567890123456789012345
    course.post_responses([answer(student, 1) for student in (7, "7", "007", "7 ", long, str(long))])
    assert counts(course) == [6, 6, 4, 1, 0]
    assert course.predict(long, 1)["student_id"] == str(long)


@pytest.mark.parametrize(
    "text", ["2/300*X = 10", "José 李 😀", "a?b&c#d%41+", "'\"\\; --", "%(x)s :y $1 ?", "a\nb", "é" * 1000]
)
def test_any_text_is_an_id(server, course, path, text):
    course.post_responses([answer(text, text, response_id=text)])
    course.put_questions([{"question_id": text, "skills": [text], "path": [text, text]}])
    assert course.post_responses([answer(text, text, response_id=text)])["duplicates"] == 1
    prediction = server.http.get(f"{path}/predictions", params={"student_id": text, "question_id": text}).json()
    assert [prediction[name] for name in ("student_id", "question_id", "basis")] == [
        text,
        text,
        "student_question_bias",
    ]
    assert [(q["question_id"], q["skills"], q["path"]) for q in course.questions()] == [(text, [text], [text, text])]


def test_equal_posts_without_an_id_are_separate_attempts(course):
    course.post_responses([answer("ada", "q", outcome) for outcome in (0, 0, 1)])
    assert counts(course)[:2] == [3, 1]


def test_a_retry_is_a_duplicate_however_it_is_spelled(server, course, path):
    first = answer(
        7, "q", True, response_id=1, answered_at="2024-01-01T01:00:00+01:00", skills=["a", "b"], duration_s=3
    )
    again = {"student_id": "7", "question_id": "q", "score": 1, "response_id": "1", "answered_at": 1704067200000}
    assert course.post_responses([first, first]) == {"accepted": 1, "duplicates": 1}
    reply = server.http.post(
        f"{path}/responses", json=again | {"skills": ["b", "a"], "duration_s": 3.0, "hint_count": None}
    )
    assert reply.json() == {"accepted": 0, "duplicates": 1}


def test_a_retry_of_a_response_without_a_time_is_a_duplicate(course):
    receipts = [course.post_response("ada", "q", correct=True, response_id="r") for _ in range(2)]
    assert [receipt["duplicates"] for receipt in receipts] == [0, 1]


def test_other_content_under_one_id_is_refused_and_nothing_of_the_batch_is_stored(server, course, path):
    course.post_responses([answer("ada", "q", response_id="r")])
    batch = [answer("ben", "new", skills=["s"]), answer("ada", "q", False, response_id="r")]
    reply = server.http.post(f"{path}/responses", json={"responses": batch})
    assert reply.status_code == 409
    assert reply.json()["errors"][0]["field"] == "responses[1].response_id"
    assert "on_conflict" in reply.json()["detail"]
    assert counts(course) == [1, 1, 1, 1, 0]
    assert course.post_responses(batch, on_conflict="keep") == {"accepted": 1, "duplicates": 1}
    assert counts(course) == [2, 2, 2, 2, 1]


def test_a_refused_first_write_creates_no_course(server, path):
    batch = [answer("ada", "q", outcome, response_id="r") for outcome in (0, 1)]
    assert server.http.post(f"{path}/responses", json={"responses": batch}).status_code == 409
    assert server.http.get(path).status_code == 404


def test_a_regrade_replaces_the_outcome_and_the_first_content_stays_a_duplicate(shared, course):
    first = answer("ada", "q", False, response_id="r", answered_at=1000, hint_count=2)
    regrade = answer("ada", "q", True, response_id="r")
    course.post_responses([first])
    before = chance(course, "ada", "q")
    assert course.post_responses([regrade], on_conflict="replace") == {"accepted": 0, "duplicates": 0, "updated": 1}
    assert course.post_responses([first, regrade]) == {"accepted": 0, "duplicates": 2}
    assert course.post_responses([first], on_conflict="replace")["updated"] == 0
    assert stored(shared, course, "verdict", "answered_at", "hint_count") == [(True, 1000, 2)]
    assert counts(course)[:2] == [1, 1]
    assert chance(course, "ada", "q") > 0.5 > before


def test_force_undoes_a_regrade(course):
    for outcome, on_conflict in ((0, "error"), (1, "replace"), (0, "force"), (0, "force")):
        receipt = course.post_response("ada", "q", correct=outcome, response_id="r", on_conflict=on_conflict)
    assert (receipt, counts(course)[:2]) == ({"accepted": 0, "duplicates": 1, "updated": 0}, [1, 0])


def test_an_empty_batch_creates_no_course(server, course, path):
    assert course.post_responses([]) == {"accepted": 0, "duplicates": 0}
    assert server.http.get(path).status_code == 404


def test_a_query_that_is_not_utf_8_is_refused(server, path):
    assert server.http.get(f"{path}/predictions?student_id=Jos%E9&question_id=q").status_code == 400


def test_a_response_and_its_regrade_can_share_a_batch(course):
    batch = [answer("ada", "q", outcome, response_id="r") for outcome in (0, 1)]
    assert course.post_responses(batch, on_conflict="replace") == {"accepted": 1, "duplicates": 0, "updated": 1}
    assert counts(course)[:2] == [1, 1]


def test_a_regrade_cannot_take_over_another_students_response(course):
    course.post_responses([answer("ada", "q", response_id="r")])
    with pytest.raises(KnowtraceError, match="another student or question"):
        course.post_responses([answer("ben", "q", response_id="r")], on_conflict="replace")


def test_scores_are_kept_exactly_and_the_pass_score_decides(shared, course):
    scores = [0.8, 2 / 3, 1.0, 0.1 + 0.2]
    course.post_responses([{"student_id": "ada", "question_id": "q", "score": score} for score in scores])
    course.post_responses([answer("ben", "q", True, score=0.5)])
    assert stored(shared, course, "score") == [(score,) for score in [*scores, 0.5]]
    strict = chance(course, "ada", "q")
    for pass_score, correct in ((2 / 3, 4), (0.8, 3), (1, 2)):
        assert course.update(pass_score=pass_score)["correct_responses"] == correct
        assert next(course.questions())["correct_responses"] == correct
        assert (chance(course, "ada", "q") > strict) == (pass_score < 1)


def test_times_are_read_in_every_spelling(shared, course):
    spellings = ["2024-01-01T00:00:00Z", "2024-01-01T05:30:00+05:30", "2024-01-01 00:00:00", 1704067200, 1704067200000]
    course.post_responses([answer("ada", "q", answered_at=time) for time in spellings])
    assert stored(shared, course, "answered_at") == [(1704067200,)] * len(spellings)


def test_a_missing_time_is_now_for_one_response_and_unknown_in_a_batch(shared, course):
    course.post_response("ada", "q", correct=True)
    course.post_responses([answer("ada", "q")])
    assert stored(shared, course, "answered_at") == [(pytest.approx(time.time(), abs=60),), (None,)]


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"student_id": ""}, "student_id", "empty"),
        ({"student_id": "  "}, "student_id", "empty"),
        ({"student_id": "a\0b"}, "student_id", "NUL"),
        ({"student_id": "\ud800"}, "student_id", "surrogate"),
        ({"student_id": 7.5}, "student_id", "text or a whole number"),
        ({"student_id": True}, "student_id", "text or a whole number"),
        ({"student_id": None}, "student_id", "text or a whole number"),
        ({"question_id": "é" * 1001}, "question_id", "2,002 bytes"),
        ({"correct": "maybe"}, "correct", "true, false, 1 or 0"),
        ({"correct": 0.5}, "correct", "partial credit goes in score"),
        ({"correct": None}, "", "needs correct"),
        ({"score": 0}, "", "correct is true but score is 0"),
        ({"score": float("nan")}, "score", "finite"),
        ({"score": 80}, "score", "less than or equal to 1"),
        ({"duration_s": float("inf")}, "duration_s", "finite"),
        ({"duration_s": 10**400}, "duration_s", "number"),
        ({"hint_count": -1}, "hint_count", "greater than or equal to 0"),
        ({"wrong_attempts": 2**40}, "wrong_attempts", "less than or equal to"),
        ({"answered_at": "03/04/2021"}, "answered_at", "RFC 3339"),
        ({"answered_at": "2999-01-01T00:00:00Z"}, "answered_at", "more than a day ahead"),
        ({"answered_at": "0001-01-01T00:00:00Z"}, "answered_at", "before 1970"),
        ({"answered_at": float("nan")}, "answered_at", "RFC 3339"),
        ({"answered_at": 1e300}, "answered_at", "RFC 3339"),
        ({"answered_at": "20260304"}, "answered_at", "a date or epoch seconds"),
        ({"answered_at": "2026-03-04T09:30:00 01:00"}, "answered_at", "%2B"),
        ({"answered_at": True}, "answered_at", "RFC 3339"),
        ({"skills": "fractions"}, "skills", "JSON array"),
        ({"skills": ["a", ""]}, "skills[1]", "empty"),
        ({"corect": True}, "corect", "no such field"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_row_is_named_and_nothing_of_its_batch_is_stored(server, path, change, field, words):
    body = json.dumps({"responses": [answer("ada", "q"), answer("ben", "q") | change]})
    reply = server.http.post(f"{path}/responses", content=body)
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert reply.json()["errors"][0]["field"] == f"responses[1].{field}".rstrip(".")
    assert words in reply.json()["detail"]
    assert server.http.get(path).status_code == 404


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 422, "body: it is required"),
        (b"student,question\n1,2", 400, "not valid JSON"),
        (b'{"student_id": "Jos\xe9"}', 400, "UTF-8"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b'{"student_id": ' + b"1" * 5000 + b"}", 400, "digits"),
        (b"[]", 422, '{"responses": [...]}'),
        (b'{"responses": {}}', 422, "responses: it must be a JSON array"),
        (b'{"responses": [3]}', 422, "responses[0] is 3: it must be a JSON object"),
        (b'{"\\ud800": 1}', 422, ""),
        (json.dumps({"responses": [answer("a", "q")] * 10_001}).encode(), 422, "at most 10,000"),
        (json.dumps({"responses": [{}] * 5000}).encode(), 422, "And at least 197 more"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_body_is_named(server, path, body, status, words):
    reply = server.http.post(f"{path}/responses", content=body)
    assert (reply.status_code, reply.json()["status"]) == (status, status)
    assert words in reply.json()["detail"]
    assert len(reply.content) < 5000


@pytest.mark.parametrize(
    "label", ["application/x-www-form-urlencoded", "text/plain", "application/json; charset=utf-8"]
)
def test_json_is_read_whatever_it_is_labelled_and_after_a_byte_order_mark(server, path, label):
    body = json.dumps(answer("ada", "q")).encode("utf-8-sig")
    assert server.http.post(f"{path}/responses", content=body, headers={"Content-Type": label}).status_code == 200


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("/v1/courses/Algebra 1/responses", "a course's name is"),
        ("/v1/courses/a%00/responses", "a course's name is"),
        ("/v1/courses/a/responses?on_conflict=merge", "on_conflict is 'merge'"),
        ("/v1/courses/a/responses?onconflict=keep", "This route takes on_conflict"),
        ("/v1/courses/a/responses?on_conflict=keep&on_conflict=replace", "more than once"),
    ],
)
def test_a_bad_address_is_named(server, address, words):
    reply = server.http.post(address, json=answer("ada", "q"))
    assert reply.status_code == 422
    assert words in reply.json()["detail"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_above_16_mb_is_refused_before_it_has_all_come(server, path, chunked):
    length = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {16 * 2**20 + 1}"
    head = f"POST {path}/responses HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.key}\r\n{length}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30) as connection:
        connection.sendall(head.encode() + (b"100000\r\n" + b" " * 2**20 + b"\r\n") * (17 if chunked else 0))
        reply = connection.recv(4096)
    assert reply.startswith(b"HTTP/1.1 413")
    assert b"application/problem+json" in reply


def test_the_largest_batch_is_stored_whole(course):
    rows = [answer(f"s{n}", f"q{n}", n % 2, response_id=n, skills=[f"k{n}"], duration_s=1.5) for n in range(10_000)]
    assert course.post_responses(rows) == {"accepted": 10_000, "duplicates": 0}
    assert counts(course) == [10_000, 5000, 10_000, 10_000, 10_000]
    assert course.post_responses(rows)["duplicates"] == 10_000


def test_concurrent_posts_retries_and_conflicts_each_get_their_own_answer(server, course, path):
    course.post_responses([answer("ada", "q", response_id="taken")])

    def post(number):
        body = answer(f"s{number % 50}", "q", response_id="taken" if number % 10 == 9 else number % 100)
        return server.http.post(f"{path}/responses", json=body)

    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(post, range(300)))
    assert [reply.status_code for reply in replies] == [409 if number % 10 == 9 else 200 for number in range(300)]
    assert sum(reply.json().get("accepted", 0) for reply in replies) == 90
    assert counts(course)[:3] == [91, 91, 46]


def described(course):
    return {q["question_id"]: (q["skills"], q["path"], q["retired"]) for q in course.questions()}


def test_a_field_that_is_left_out_of_a_question_keeps_its_value(course):
    first = {"question_id": "q", "skills": ["a", "b", "a"], "path": ["unit/1", "2"]}
    assert course.put_questions([first]) == {"created": 1, "updated": 0, "unchanged": 0}
    assert course.put_questions([first]) == {"created": 0, "updated": 0, "unchanged": 1}
    assert course.put_questions([{"question_id": "q", "retired": True}])["updated"] == 1
    assert described(course) == {"q": (["a", "b"], ["unit/1", "2"], True)}
    course.put_questions([{"question_id": "q", "skills": ["c"]}, {"question_id": "q", "path": []}])
    assert described(course) == {"q": (["c"], [], True)}
    assert counts(course) == [0, 0, 0, 1, 1]


def test_responses_add_skills_unless_the_catalogue_has_set_them(course):
    course.put_questions([{"question_id": "set", "skills": []}, {"question_id": "open", "path": ["u"]}])
    for skill in "ab":
        course.post_responses([answer("ada", question, skills=[skill]) for question in ("set", "open", "new")])
    assert {name: skills for name, (skills, _, _) in described(course).items()} == {
        "set": [],
        "open": ["a", "b"],
        "new": ["a", "b"],
    }


def test_the_catalogue_is_listed_in_pages_or_by_id(server, course, path):
    course.put_questions({"question_id": number} for number in range(2500))
    assert list(described(course)) == [str(number) for number in range(2500)]
    page = server.http.get(f"{path}/questions", params={"question_id": 1234}).json()
    assert ([question["question_id"] for question in page["questions"]], page["next"]) == (["1234"], None)
