"""Metrics and request ids."""

from contextlib import ExitStack

from prometheus_client.parser import text_string_to_metric_families

from tests.courses import answer, fill
from tests.deployment import bearer
from tests.service.test_processes import one_connection_to_each_worker
from tests.waiting import until


def test_metrics_count_all_workers_and_name_no_student(deployment):
    server = deployment.serve("--workers", "2")
    key = bearer(server.client.create_key("prometheus", ["metrics"])["key"])
    with ExitStack() as stack:
        workers, course = one_connection_to_each_worker(server, stack), fill(server.new_course())
        course.train("bias")
        for worker in workers:
            worker.post(
                f"/v1/courses/{course.name}/responses", json=answer("zelda", "question-1", worker is workers[0])
            )
        for worker in workers * 3:
            worker.get(f"/v1/courses/{course.name}/predictions?student_id=zelda&question_id=question-2")
        until(lambda: not course.quality()["waiting"])
        for worker in workers:
            text = worker.get("/metrics", headers=key).text
            values = {
                (s.name.removeprefix("knowtrace_"), *s.labels.values()): s.value
                for f in text_string_to_metric_families(text)
                for s in f.samples
            }
            assert (
                values["request_seconds_count", "GET", "/v1/courses/{course}/predictions", "200"]
                == values["predictions_total", "model"]
                == 6
            )
            assert (values["student_states_total", "hit"], values["student_states_total", "miss"]) == (4, 2)
            assert values["posted_responses_total", "accepted"] == values["stored_responses", course.name] == 1502
            assert (values["jobs", course.name, "succeeded"], values["quality_dropped", course.name]) == (1, 0)
            assert min(values["model_age_seconds", course.name], values["live_log_loss", course.name]) > 0
            assert "zelda" not in text


def test_an_error_and_its_log_line_share_a_request_id(server):
    proxys = "0123456789abcdef0123456789abcdef"
    replies = [
        server.http.get("/v1/courses/nowhere", headers={"X-Request-ID": given})
        for given in (proxys, "ada@example.org", "")
    ]
    ids = [reply.headers["x-request-id"] for reply in replies]
    assert (ids, ids[0], len(set(ids)), "ada" in ids[1] and "@" in ids[1]) == (
        [reply.json()["request_id"] for reply in replies],
        proxys,
        3,
        False,
    )
    until(lambda: set(ids) <= {event["request_id"] for event in server.events("request")})
