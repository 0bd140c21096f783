"""What a key in a browser can do, keys that expire, wrong keys, and what is on record whatever the key."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from knowtrace import Client, KnowtraceError
from tests.courses import answer, marks
from tests.deployment import bearer
from tests.statements import NOON, statement, void
from tests.waiting import until


def test_a_submit_key_only_appends_and_learns_nothing(server, course, path, send):
    stated, key = str(uuid.uuid4()), bearer(server.client.create_key("browser", ["submit"])["key"])
    course.post_response("ada", "q", correct=False, response_id="known")
    send(statement(id=stated))
    server.client.erase_student("gone", course.name)
    guesses = [answer("ada", "q", outcome, response_id="known") for outcome in (True, False)]
    guesses += [answer("gone", "q", answered_at=1), answer("ben", "q", skills=["x"]), answer("ben", "r", skills=["y"])]
    replies = [server.http.post(f"{path}/responses", json=body, headers=key) for body in guesses]
    assert {(reply.status_code, reply.text) for reply in replies} == {(200, '{"accepted":1,"duplicates":0}')}
    assert server.http.post(f"{path}/responses?on_conflict=replace", json=guesses[0], headers=key).status_code == 403
    others = [statement(id=stated), statement(id=stated, result={"success": False}), void(stated), statement()]
    assert {send(body, headers=key).status_code for body in others} == {200}
    assert [marks(course, name) for name in ("ada", "ben", "ada@example.org")] == [[0], [1, 1], [1, 1]]
    assert [each["skills"] for each in course.questions()] == [[], [], ["y"]]


def test_regrades_and_changes_of_groups_by_a_write_key_are_on_record(server, course):
    key = server.client.create_key("tutor", ["write"])
    with Client(server.url, key["key"]) as client:
        own = client.course(course.name)
        for outcome in (False, True, True):
            own.post_response("ada", "q", correct=outcome, response_id="r", on_conflict="replace")
            own.put_students([{"student_id": "ada", "groups": ["7b"]}])
    assert [(each["action"], each["key_id"], each["details"]) for each in server.client.audit(course.name)] == [
        ("regrade_responses", key["id"], {"responses": 1, "numbers": [next(course.responses("ada"))["number"]]}),
        ("put_students", key["id"], {"created": 0, "updated": 1, "unchanged": 0}),
    ]


def test_a_key_shows_its_last_use_and_stops_when_it_expires(server):
    with pytest.raises(KnowtraceError, match="has passed"):
        server.client.create_key("late", ["read"], expires_at="2020-01-01")
    key = server.client.create_key("for a while", ["read"], expires_at=time.time() + 3)
    assert (key["last_used_at"], server.http.get("/v1/courses", headers=bearer(key["key"])).status_code) == (None, 200)
    until(lambda: server.client.keys()[-1]["last_used_at"], seconds=10)
    until(lambda: "expired" in server.http.get("/v1/courses", headers=bearer(key["key"])).text, seconds=10)


def test_wrong_keys_are_slowed_down_and_a_valid_one_is_not(deployment):
    server = deployment.serve("--no-trainer")
    key = server.client.create_key("unused so far", ["read"])["key"]

    def guess(number):
        if number % 2:
            return server.http.post("/sign-in", data={"key": f"guess-{number}"})
        return server.http.get("/v1/courses", headers=bearer(f"guess-{number}"))

    assert {guess(number).status_code for number in range(20)} == {401}
    with ThreadPoolExecutor(20) as threads:
        replies = list(threads.map(guess, range(20, 60)))
    slowed = [reply for reply in replies if reply.status_code == 429 and "retry-after" in reply.headers]
    assert len(slowed) > 35
    assert server.http.get("/v1/courses", headers=bearer(key)).status_code == 200
    assert server.http.post("/sign-in", data={"key": key}).status_code == 303


def test_a_submit_key_neither_takes_over_an_imported_row_nor_probes_with_skills(server, course, path, send, load):
    key, stated = bearer(server.client.create_key("browser", ["submit"])["key"]), str(uuid.uuid4())
    load(f"user,item,correct,timestamp,response_id\nada@example.org,q,1,{NOON},first\nben,q,1,{NOON},second\n")
    before = list(course.responses("ada@example.org"))
    guess = answer("ben", "q", False, answered_at=NOON, response_id="other")
    probe = {"responses": [answer("cy", "new", skills=[f"{n}/{m}" for m in range(60)]) for n in range(2)]}
    assert all(server.http.post(f"{path}/responses", json=body, headers=key).is_success for body in (guess, probe))
    send(statement(thing="q", timestamp=NOON, id=stated), headers=key)
    send(void(stated))
    assert course.undo_import(course.imports()[0]["id"])["removed"] == 1  # ada did give hers, so it stays
    assert list(course.responses("ada@example.org")) == before
