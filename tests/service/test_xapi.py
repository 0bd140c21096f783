"""xAPI as Moodle, Open edX and H5P speak it. The statements are made up, in those senders' shapes."""

import uuid
import warnings

import pytest

from tests.courses import held, marks
from tests.deployment import bearer
from tests.files import saved

with warnings.catch_warnings(action="ignore"):
    import tincan

VERSION = "X-Experience-API-Version"
ADA = {"mbox": "mailto:ada@example.org"}
NOON = "2021-03-04T12:00:00Z"


def statement(verb="answered", thing="http://lms/q?id=1", actor=ADA, **more):
    about = thing if isinstance(thing, dict) else {"id": thing}
    return {
        "actor": actor,
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": about,
        "result": {"success": True},
    } | more


@pytest.fixture
def send(server, path):
    return lambda body, version="1.0.3": server.http.post(
        f"{path}/xapi/statements", json=body, headers={VERSION: version}
    )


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
    refusal = send([statement(thing="new"), known | {"result": {"success": False}}])
    assert (refusal.status_code, known["id"] in refusal.text) == (409, True)
    assert (
        course.import_file(saved(tmp_path, f"email,item,correct,timestamp\nada@example.org,r,1,{NOON}\n"))["duplicates"]
        == 1
    )
    assert held(course)["responses"] == 3


@pytest.mark.parametrize("order", ["after", "before", "together"])
def test_a_voided_answer_is_gone_whenever_it_arrives(course, send, order):
    target = statement(id=str(uuid.uuid4()))
    void = statement("voided", {"objectType": "StatementRef", "id": target["id"]})
    send(statement(actor={"openid": "ben"}))
    for batch in {"after": [[target], [void]], "before": [[void], [target]], "together": [[void, target]]}[order] * 2:
        assert send(batch).status_code == 200
        course.predict("ada@example.org", "r")
    assert course.predict("ada@example.org", "r")["basis"] == "global_bias"
    assert course.model(course.train("bias")["version"])["responses"] == held(course)["responses"] == 1


def test_what_breaks_the_specification_is_400_and_every_reply_has_the_version(server, path, send):
    address, twice = f"{path}/xapi/statements", statement(id=str(uuid.uuid4()))
    replies = [
        server.http.post(address, json=statement()),
        send(statement(), "0.95"),
        send([statement(), {"verb": {"id": "x"}}]),
        send(statement(actor=ADA | {"openid": "x"})),
        send(statement(id="7")),
        send([twice, twice]),
        server.http.put(f"{address}?statementId={uuid.uuid4()}", json=twice, headers={VERSION: "1.0.3"}),
        server.http.put(address, json=twice, headers={VERSION: "1.0.3"}),
    ]
    assert {reply.status_code for reply in replies} == {400}
    replies += [server.http.post(address, headers=bearer("wrong")), server.http.get(address)]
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
