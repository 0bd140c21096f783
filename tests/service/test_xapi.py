"""xAPI as Moodle, Open edX and H5P speak it. The statements are made up, in those senders' shapes."""

import json
import uuid
import warnings

import pytest

from tests.courses import held, marks
from tests.deployment import bearer
from tests.files import saved
from tests.statements import ADA, NOON, VERSION, statement, void

with warnings.catch_warnings(action="ignore"):
    import tincan


def test_the_tincan_client(server, course, path):
    key = server.client.create_key("lms", ["write"])["key"]
    store = tincan.RemoteLRS(endpoint=f"{server.url}{path}/xapi", version="1.0.3", username="anything", password=key)
    assert "1.0.3" in store.about().content.version

    def made(**more):
        return tincan.Statement.from_json(tincan.Statement(statement(**more)).to_json())

    known = made(id=str(uuid.uuid4()))
    assert store.save_statement(known).response.status == store.save_statement(known).response.status == 204
    assert store.save_statement(made()).content.id
    assert all(each.id for each in store.save_statements([made(), made(verb="attempted")]).content)
    assert marks(course, "ada@example.org") == [1, 1, 1]


def test_every_statement_gets_an_id_and_only_answers_count(server, course, path, send):
    child, counted = str(uuid.uuid4()), f"{path}/statement-counts"
    batch = [
        statement("completed"),
        statement("evaluated", {"id": "http://lms/problem", "objectType": "GroupActivity"}),
        statement("evaluated", id=child.upper()),
        statement(result={"completion": True}),
        statement(actor={"objectType": "Group", "member": [ADA]}),
        statement(result={"score": {"raw": 0, "max": 0}}),
    ]
    reply = send(batch)
    assert (reply.status_code, reply.headers[VERSION], reply.json()[2]) == (200, "1.0.3", child)
    assert len({uuid.UUID(each) for each in reply.json()}) == 6
    assert held(course)["responses"] == 1
    assert sorted(server.http.get(counted).json()["statements"].items(), key=lambda each: -each[1])[0] == (
        "it has neither success nor a score",
        2,
    )
    assert sum(server.http.get(counted).json()["statements"].values()) == 6


@pytest.mark.parametrize(
    ("actor", "student"),
    [
        ({"mbox_sha1sum": "ebd31e95"}, "ebd31e95"),
        ({"openid": "http://ada.example.org/"}, "http://ada.example.org/"),
        ({"name": "Ada L", "account": {"homePage": "http://lms", "name": "7"}}, "http://lms::7"),
    ],
)
def test_an_actor_is_their_one_identifier(course, send, actor, student):
    send(statement(actor=actor, thing="http://lms/h5p/3?subContentId=a1"))
    assert [row["question_id"] for row in course.responses(student)] == ["http://lms/h5p/3?subContentId=a1"]


@pytest.mark.parametrize(
    ("result", "stored"),
    [
        ({"score": {"raw": 3, "min": 2, "max": 6, "scaled": -0.5}}, (False, 0.25, None)),
        ({"success": True, "score": {"raw": 1, "max": 2}, "duration": "PT1M1.5S"}, (True, 0.5, 61.5)),
        ({"success": True, "score": {"raw": 0, "max": 0}}, (True, None, None)),
        ({"success": False, "score": {"raw": 1, "max": 1}}, (False, None, None)),
        ({"score": {"scaled": 1}}, (True, 1, None)),
    ],
)
def test_success_comes_before_the_score_and_partial_credit_is_kept(course, send, result, stored):
    send(statement(result=result))
    assert [(row["correct"], row["score"], row["duration_s"]) for row in course.responses("ada@example.org")] == [
        stored
    ]


def test_a_questions_path_comes_from_its_parents_without_the_attempt(course, send):
    attempt = {"id": "http://lms/attempt/9", "definition": {"type": "http://adlnet.gov/expapi/activities/attempt"}}
    send(statement(context={"contextActivities": {"parent": [attempt, {"id": "quiz"}, {"id": "course"}]}}))
    send(
        statement(
            thing="r", context={"contextActivities": {"parent": {"id": "problem"}, "grouping": [{"id": "course"}]}}
        )
    )
    send(statement(context={"contextActivities": {"parent": [{"id": "another quiz"}]}}))
    assert [each["path"] for each in course.questions()] == [["course", "quiz"], ["course", "problem"]]


def test_a_retry_changes_nothing_and_other_content_is_a_conflict(course, send, tmp_path):
    known, moodle = statement(id=str(uuid.uuid4())), [statement(timestamp=NOON), statement(thing="r", timestamp=NOON)]
    assert send([known, *moodle]).json() == send([known, *moodle]).json()
    refusal = send([*moodle, known | {"result": {"success": False}}])
    assert (refusal.status_code, known["id"] in refusal.text) == (409, True)
    assert (
        course.import_file(saved(tmp_path, f"email,item,correct,timestamp\nada@example.org,r,1,{NOON}\n"))["duplicates"]
        == 1
    )
    assert held(course)["responses"] == 3


@pytest.mark.parametrize("order", ["after", "before", "together"])
def test_a_voided_answer_is_gone_whenever_it_arrives(course, send, order):
    target = statement(id=str(uuid.uuid4()))
    voiding = void(target["id"])
    send(statement(actor={"openid": "ben"}))
    for batch in {"after": [[target], [voiding]], "before": [[voiding], [target]], "together": [[voiding, target]]}[
        order
    ] * 2:
        assert send(batch).status_code == 200
        course.predict("ada@example.org", "r")
    assert course.predict("ada@example.org", "r")["basis"] == "global_bias"
    assert course.model(course.train("bias")["version"])["responses"] == held(course)["responses"] == 1


def test_what_breaks_the_specification_is_400_and_every_reply_has_the_version(server, path, send):
    address, twice = f"{path}/xapi/statements", statement(id=str(uuid.uuid4()))
    replies = [
        server.http.post(address, json=statement()),
        send(statement(), "0.95"),
        send({"actor": ADA}),
        send([statement("completed"), statement(actor=None)]),
        send("a statement"),
        server.http.post(f"{address}?method=PUT", json=statement(), headers={VERSION: "1.0.3"}),
        send(statement(actor=ADA | {"openid": "x"})),
        send(statement(id="7")),
        server.http.put(f"{address}?statementId={uuid.uuid4()}", json=twice, headers={VERSION: "1.0.3"}),
        server.http.put(address, json=twice, headers={VERSION: "1.0.3"}),
    ]
    assert {reply.status_code for reply in replies} == {400}
    replies += [server.http.post(address, headers=bearer("wrong")), server.http.get(address)]
    assert replies[-2].headers["www-authenticate"].startswith("Basic realm=")
    assert {reply.headers[VERSION] for reply in replies} == {"1.0.3"}
    assert server.http.get(path).status_code == 404
    assert send(statement(), "2.0.0").headers[VERSION] == "2.0.0"


def test_cors_is_off_unless_origins_are_configured(server, deployment):
    def allowed(at, origin):
        asking = {
            "Origin": origin,
            "Access-Control-Request-Method": "PUT",
            "Access-Control-Request-Headers": f"authorization,{VERSION}",
        }
        reply = at.http.options("/v1/courses/a/xapi/statements", headers=asking)
        return reply.is_success and reply.headers.get("access-control-allow-origin")

    open_server = deployment.serve("--no-trainer", cors_origins="https://lms.example.org/, http://localhost:8080")
    assert allowed(open_server, "https://lms.example.org") == "https://lms.example.org"
    assert not allowed(open_server, "https://other.example.org")
    assert not allowed(server, "https://lms.example.org")


def test_a_statement_that_lags_behind_an_import_is_not_doubled_and_outlives_its_undo(course, send, tmp_path):
    course.import_file(saved(tmp_path, f"email,item,correct,timestamp\nada@example.org,r,1,{NOON}\n"))
    send([statement(thing="r", timestamp=NOON, id=str(uuid.uuid4()))])
    assert held(course)["responses"] == 1
    send([statement(thing="r", timestamp=NOON, id=str(uuid.uuid4()))])
    course.undo_import(course.imports()[0]["id"])
    assert held(course)["responses"] == 2


def counted(server, path):
    return server.http.get(f"{path}/statement-counts").json()["statements"]


@pytest.mark.parametrize(
    "odd",
    [
        statement("completed", actor={}, result=[], timestamp="yesterday", id="7"),
        statement(result=[]),
        statement("voided", {"objectType": "StatementRef", "id": "no uuid"}),
        statement(actor={"mbox": "a", "openid": "b"}),
        statement(timestamp="2999-01-01T00:00:00Z"),
        statement(result={"score": {"raw": "many"}}),
        {"verb": "answered"},
        None,
    ],
    ids=range(8),
)
def test_an_odd_statement_is_counted_and_costs_no_answer_beside_it(server, course, path, send, odd):
    reply = send([statement(), odd, statement()])
    assert (reply.status_code, len(set(map(uuid.UUID, reply.json())))) == (200, 3)
    assert marks(course, "ada@example.org") == [1, 1]
    assert sorted(counted(server, path).values()) == [1, 2]


def test_details_that_cannot_be_read_do_not_cost_their_answer(course, send):
    odd = {"result": {"success": True, "score": [], "duration": "a while"}, "context": {"contextActivities": 3}}
    send([statement(timestamp=time, **odd) for time in ("20210304T120000Z", "2021-03-04T13:00:01+01")])
    times = [row["answered_at"] for row in course.responses("ada@example.org")]
    assert times == ["2021-03-04T12:00:00.000Z", "2021-03-04T12:00:01.000Z"]


def test_a_conflict_beside_new_statements_is_counted_and_they_are_stored(server, course, path, send):
    known = statement(id=str(uuid.uuid4()))
    send([known, known])
    assert send([known | {"result": {"success": False}}, statement(thing="new")]).status_code == 200
    assert marks(course, "ada@example.org") == [1, 1]
    assert counted(server, path) == {"answer": 3, "its id is stored with other content": 1}


def of_attempt(number, success, **more):
    attempt = {
        "id": f"http://lms/mod/quiz/attempt.php?attempt={number}",
        "definition": {"type": "http://adlnet.gov/expapi/activities/attempt"},
    }
    return statement(result={"success": success}, context={"contextActivities": {"parent": [attempt]}}, **more)


@pytest.mark.parametrize("time", [{"timestamp": NOON}, {}])
def test_a_moodle_attempt_that_is_resent_with_another_outcome_is_a_regrade(server, course, send, time):
    first, regraded = of_attempt(1, False, **time), of_attempt(1, True, **time)
    assert {send(each).status_code for each in (first, regraded, first, regraded)} == {200}
    assert marks(course, "ada@example.org") == [1]
    assert [each["action"] for each in server.client.audit(course.name)] == ["regrade_responses"]
    send(of_attempt(2, False, **time))
    assert marks(course, "ada@example.org") == [1, 0]


@pytest.mark.parametrize("together", [False, True])
def test_of_an_h5p_summary_only_the_parts_count(course, send, together):
    whole, library = "http://site/h5p/4", [{"id": "http://h5p.org/libraries/H5P.Summary-1.10"}] * (not together)
    parts = [
        statement(
            thing={"id": f"{whole}?subContentId={n}", "definition": {"interactionType": "choice"}},
            context={"contextActivities": {"parent": [{"id": whole}], "category": library}},
        )
        for n in range(2)
    ]
    batch = [*parts, statement(thing=whole, context={"contextActivities": {"category": library}})]
    for body in [batch] if together else batch:
        send(body)
    assert [each["question_id"] for each in course.questions()] == [each["object"]["id"] for each in parts]


def test_a_void_reaches_only_statements_and_is_on_record(server, course, path, send, load):
    posted, imported, stated, later = (str(uuid.uuid4()) for _ in range(4))
    course.post_response("ada@example.org", "http://lms/q?id=1", correct=True, response_id=posted)
    load(f"user,item,correct,timestamp,response_id\nada@example.org,r,1,{NOON},{imported}\n")
    send([statement(id=posted), statement(id=stated)])  # repeating a post does not make it a statement
    key = server.client.create_key("lms", ["write"])
    assert send(list(map(void, (posted, imported, stated, later))), headers=bearer(key["key"])).status_code == 200
    assert course.post_response("ada@example.org", "q", correct=True, response_id=later)["accepted"] == 1
    assert [row["response_id"] for row in course.responses("ada@example.org")] == [posted, imported, later]
    assert counted(server, path)["what it voids did not come as a statement"] == 2
    entry = server.client.audit(course.name)[0]
    assert (entry["action"], entry["key_id"], entry["details"]["responses"]) == ("void_statements", key["id"], 1)


def test_other_senders_attempts_and_follow_up_questions_lose_no_answer(course, send):
    attempt = {"id": "http://app/attempt/1", "definition": {"type": "http://adlnet.gov/expapi/activities/attempt"}}
    context = {"contextActivities": {"parent": [attempt]}}
    send([statement(result={"success": outcome}, context=context) for outcome in (False, False, True)])
    send(
        [statement(thing="first"), statement(thing="next", context={"contextActivities": {"parent": {"id": "first"}}})]
    )
    assert marks(course, "ada@example.org") == [0, 0, 1, 1, 1]


def test_half_a_surrogate_pair_costs_only_its_own_statement(server, course, path):
    batch = json.dumps([statement("\ud800/answered", timestamp=NOON), statement()])
    assert server.http.post(f"{path}/xapi/statements", content=batch, headers={VERSION: "1.0.3"}).status_code == 200
    assert held(course)["responses"] == 1
