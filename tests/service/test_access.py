"""Keys, the API's description, and what the log leaves out."""

import logging
import re
import uuid

import pytest

from knowtrace import Client
from knowtrace.logs import _JsonFormatter
from knowtrace.store.schema import keys
from tests.courses import answer
from tests.deployment import bearer
from tests.waiting import until

OPEN = {"/healthz", "/readyz", "/v1/courses/{course}/xapi/about"}
SUBMIT = {"post_responses", "post_statements", "put_statement"}
WRITE = {*SUBMIT, "put_questions", "put_students"}
READ = {
    "predict",
    "predict_one",
    "predict_file",
    "choose_next_questions",
    "get_mastery",
    "list_groups",
    "get_group_mastery",
    "get_consistency",
    "analyse_questions",
    "rank_units",
    "get_learning_curves",
    "get_quality",
    "list_responses",
    "list_skills",
    "list_aliases",
    "list_imports",
    "get_statement_counts",
    "list_questions",
    "get_student",
    "get_threshold",
    "list_question_parameters",
    "list_skill_parameters",
    "list_model_kinds",
    "list_jobs",
    "get_job",
    "list_models",
    "get_model",
    "list_courses",
    "get_course",
}


def operations(server):
    document = server.http.get("/openapi.json", headers={"Authorization": ""}).json()
    return [(method, route, spec) for route, methods in document["paths"].items() for method, spec in methods.items()]


def status(server, method, route, course, headers):
    address = re.sub(r"\{\w+\}", "999999", route.replace("{course}", course))
    return server.http.request(method, address, headers=headers, content=b"[]").status_code


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic YTpi", b"Bearer \xe9"])
def test_every_route_but_the_probes_needs_a_key(server, header):
    for method, route, _ in operations(server):
        assert status(server, method, route, "any", {"Authorization": header}) == (200 if route in OPEN else 401), route


@pytest.mark.parametrize(
    ("scope", "allowed"), [("read", READ), ("write", WRITE), ("submit", SUBMIT), ("metrics", {"get_metrics"})]
)
def test_a_scope_opens_its_own_routes_only(server, scope, allowed):
    key = bearer(server.client.create_key("test", [scope])["key"])
    opened = {
        spec["operationId"]
        for method, route, spec in operations(server)
        if route not in OPEN and status(server, method, route, "any", key) != 403
    }
    assert opened == allowed


def test_a_limited_key_reaches_its_own_courses_only(server, course):
    other = server.new_course()
    other.post_response("ada", "q", correct=True)
    key = server.client.create_key("school", ["admin"], [course.name])["key"]
    for method, route, _ in operations(server):
        if route not in OPEN and route not in ("/v1/courses", "/v1/model-kinds", "/metrics"):
            assert status(server, method, route, other.name, bearer(key)) == 403, route
    with Client(server.url, key) as client:
        client.course(course.name).post_response("ada", "q", correct=True)
        assert [each["name"] for each in client.courses()] == [course.name]


def test_a_key_is_shown_once_stored_hashed_and_can_be_revoked(shared, server):
    made = server.client.create_key("tutor", ["write", "read"], ["a", "b"])
    secret = made.pop("key")
    listed = server.client.keys()
    assert made in listed
    assert (made["scopes"], made["courses"], secret.startswith(made["prefix"])) == (["read", "write"], ["a", "b"], True)
    with shared.database() as database, database.read() as connection:
        assert secret[10:] not in str(connection.execute(keys.select()).all())
    assert server.http.get("/v1/courses", headers=bearer(secret)).status_code == 200
    revoked = server.client.revoke_key(made["id"])
    assert server.http.get("/v1/courses", headers=bearer(secret)).status_code == 401
    assert revoked["revoked_at"]
    assert server.client.revoke_key(made["id"])["revoked_at"] == revoked["revoked_at"]


@pytest.mark.parametrize(
    "change", [{"scopes": []}, {"scopes": ["root"]}, {"courses": []}, {"courses": ["A b"]}, {"name": "\0"}]
)
def test_a_bad_key_request_is_refused(server, change):
    reply = server.http.post("/v1/keys", json={"name": "x", "scopes": ["read"]} | change)
    assert (reply.status_code, reply.json()["errors"][0]["field"].partition("[")[0]) == (422, *change)


@pytest.mark.parametrize(
    ("method", "address", "expected"),
    [
        ("GET", "/v1/nothing", 404),
        ("POST", "/v1/courses/a/responses/", 404),
        ("DELETE", "/v1/courses/a/responses", 405),
    ],
)
def test_a_wrong_route_is_a_problem_document(server, method, address, expected):
    reply = server.http.request(method, address)
    assert (reply.status_code, reply.headers["content-type"]) == (expected, "application/problem+json")


def test_every_request_example_in_the_description_works(server, course):
    schemas, tried = server.http.get("/openapi.json").json()["components"]["schemas"], set()
    course.post_response("ada", "q", correct=True)
    for method, route, spec in operations(server):
        if content := spec.get("requestBody", {}).get("content", {}).get("application/json"):
            named = schemas[re.search(r"schemas/(\w+)", str(content["schema"]))[1]]
            examples = [each["value"] for each in content.get("examples", {}).values()] or named["examples"]
            for example in examples:
                assert server.http.request(
                    method,
                    route.format(course=course.name, number=1),
                    json=example,
                    headers={"X-Experience-API-Version": "1.0.3"},
                    params={"statementId": str(uuid.uuid4())} if spec["operationId"] == "put_statement" else None,
                ).is_success, example
                tried.add(route)
    assert len(tried) == 14


def test_the_description_has_no_dangling_reference(server):
    reply = server.http.get("/openapi.json")
    assert set(re.findall(r"#/components/schemas/([\w-]+)", reply.text)) == set(reply.json()["components"]["schemas"])


def test_the_docs_page_loads_only_from_the_server(server):
    page = server.http.get("/docs", headers={"Authorization": ""}).text
    addresses = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(addresses) == 3
    for address in addresses:
        assert address.startswith((server.url, "/"))
        assert server.http.get(address, headers={"Authorization": ""}).status_code == 200


def test_the_log_is_json_and_holds_no_key_and_no_student(server, course, path):
    student, key = "secret-child", server.client.create_key("logged", ["admin"])
    for method, address, body in (
        ("POST", f"{path}/responses", answer(student, "q", response_id=student)),
        ("POST", f"{path}/responses", answer(student, "q", False, response_id=student)),
        ("POST", f"{path}/responses", answer(student + "\0", "q")),
        ("GET", f"{path}/predictions?student_id={student}&question_id=q", None),
        ("GET", f"{path}/students/{student}?key={key['key']}", None),
        ("GET", f"/v1/courses/{key['key']}", None),
        ("GET", f"{path}/jobs", None),
    ):
        server.http.request(method, address, json=body, headers=bearer(key["key"]))
    mine = until(lambda: [e for e in server.events("request") if e["key_id"] == key["id"]][5:])
    assert mine[0].items() >= {"route": "/v1/courses/{course}/jobs", "course": course.name, "status": 200}.items()
    text = server.log_path.read_text()
    assert all(line.startswith('{"time"') for line in text.splitlines())
    assert [secret for secret in (student, key["key"], server.key) if secret in text] == []


def test_a_logged_exception_shows_its_place_but_not_its_data():
    with pytest.raises(KeyError) as caught:
        {}["-".join(["secret", "child"])]
    record = logging.LogRecord("any", logging.ERROR, "", 0, "failed", (), (caught.type, caught.value, caught.tb))
    line = _JsonFormatter().format(record)
    assert ("KeyError" in line, "test_access.py" in line, "secret-child" in line) == (True, True, False)
