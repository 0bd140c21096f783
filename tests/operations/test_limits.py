"""No sender can take the service: hostile sizes under a cap on memory and time, and shares under contention."""

import gzip
import io
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
import xlsxwriter

from knowtrace import KnowtraceError
from knowtrace_models import simulate
from tests.courses import answer, fill, held
from tests.deployment import bearer
from tests.files import saved
from tests.statements import VERSION, statement
from tests.waiting import until

MB = 2**20


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@contextmanager
def capped(server, megabytes, seconds):
    """Neither the server nor its trainer may grow by more than so much at any moment, or take longer."""
    processes = [psutil.Process(pid) for pid in (server.popen.pid, server.first("trainer started")["pid"])]
    for process in processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # the peak starts afresh
    before, started = list(map(peak, processes)), time.monotonic()
    yield
    assert time.monotonic() - started < seconds
    assert max(peak(process) - then for process, then in zip(processes, before, strict=True)) < megabytes * MB


needs_proc = pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="it reads Linux's /proc")
BAD_ROW = answer("ada", "q", skills=[None] * 100)
BODIES = {
    "1.5 million unknown fields": lambda: ("responses", dict.fromkeys(map("{:x}".format, range(1_500_000)), 0), 413),
    "200,000 unknown fields": lambda: ("responses", dict.fromkeys(range(200_000), 0), 413),
    "unknown fields in every row": lambda: ("responses", {"responses": [dict.fromkeys(range(100), 0)] * 10_000}, 422),
    "a million bad skills": lambda: ("responses", {"responses": [BAD_ROW] * 10_000}, 422),
    "a million bad skills in one row": lambda: ("responses", answer("ada", "q", skills=[None] * 10**6), 422),
    "five million empty objects": lambda: ("predictions", {"pairs": [{}] * 5_000_000}, 413),
    "two million parents": lambda: ("xapi/statements", with_parents([{}] * 2_000_000), 413),
    "half a million parents": lambda: ("xapi/statements", with_parents([{"id": 1}] * 500_000), 200),
}


def with_parents(parents):
    return statement(context={"contextActivities": {"parent": parents}})


@needs_proc
@pytest.mark.parametrize("name", BODIES)
def test_a_hostile_body_takes_little_memory(server, path, name):
    route, body, status = BODIES[name]()
    content = json.dumps(body, separators=(",", ":"))
    assert len(content) < 16 * MB
    with capped(server, megabytes=150, seconds=10):
        assert server.http.post(f"{path}/{route}", content=content, headers={VERSION: "1.0.3"}).status_code == status


def with_stray_cell():
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["user", "item", "correct"])
        sheet.write_row(1, 0, ["ada", "q", 1])
        sheet.write("CQ1048576", "x")
    return content.getvalue()


@needs_proc
@pytest.mark.parametrize("route", ["import", "batch prediction"])
def test_a_workbook_with_a_stray_cell_is_refused_with_the_cause(server, course, load, tmp_path, route):
    load("user,item,correct\nben,q,1\n")
    file = saved(tmp_path, with_stray_cell(), "marks.xlsx")
    work = course.import_file if route == "import" else lambda file: course.predict_file(file, tmp_path / "out")
    with capped(server, megabytes=150, seconds=20), pytest.raises(KnowtraceError, match="stray cell"):
        work(file)


@needs_proc
@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("a.csv.gz", "user,item,correct\nada,q,1\n", "\n"),
        ("a.csv.gz", 'user,item,correct\r"ada",q,1\r', "\r"),
        ("a.jsonl.gz", '{"user": "ada", "item": "q", "correct": 1}\n', "\n"),
    ],
    ids=["csv", "quoted", "jsonl"],
)
def test_a_small_file_of_very_many_blank_lines_takes_little_memory(server, load, name, start, filler):
    load("user,item,correct\nben,q,1\n")
    with capped(server, megabytes=150, seconds=60):
        assert load(gzip.compress((start + filler * 32 * MB).encode()), name)["accepted"] == 1


@needs_proc
def test_explaining_many_pairs_of_a_long_history_takes_little_memory(server, course):
    fill(course).train("irt")
    course.post_responses(answer("ada", f"question-{n % 30}", n % 3 > 0, answered_at=10**9 + n) for n in range(100_000))
    pairs = [{"student_id": "ada", "question_id": f"question-{n % 30}", "at": 10**9 + 99_900 + n} for n in range(100)]
    with capped(server, megabytes=200, seconds=60):
        explained = course.predict_many(pairs, explain=True)["predictions"]
    for each in explained:
        effects = sum(reason["effect"] for reason in each["why"]["reasons"])
        assert each["why"]["start"] + effects == pytest.approx(each["probability"], abs=1e-5)


@needs_proc
def test_many_groups_over_many_days_are_scored_in_little_memory(deployment):
    server = deployment.serve()
    course = fill(server.new_course())
    course.put_students({"student_id": n, "groups": list(range(100))} for n in range(100))
    course.train("bias")
    with capped(server, megabytes=150, seconds=60):
        course.post_responses(answer(n % 100, "question-1", answered_at=10**9 + n * 31_536) for n in range(10_000))
        until(lambda: 0 < course.quality()["waiting"] < 9700)
    assert len(server.events("trainer started")) == 1
    assert sum(row["responses"] for row in course.quality(days=36_500, group="7")["rows"]) >= 300


def test_a_question_cannot_collect_skills_without_end(server, course, path, load):
    course.post_response("ada", "q", correct=True, skills=list(range(100)))
    assert course.post_response("ada", "q", correct=True, skills=[99])["accepted"] == 1
    many = [answer("ada", "r", skills=[f"{n}/{m}" for m in range(100)]) for n in range(1600)]
    for refused in (
        lambda: course.post_response("ada", "q", correct=True, skills=[100]),
        lambda: course.post_responses(many),
        lambda: load("user,item,correct,timestamp,skill\n" + "".join(f"ben,r,1,{n},{n}\n" for n in range(1, 200))),
    ):
        with pytest.raises(KnowtraceError, match="more than 100 skills"):
            refused()
    assert (held(course)["responses"], held(course)["skills"]) == (2, 100)


def begin_post(server, path, key, announced, sent):
    connection = socket.create_connection((server.http.base_url.host, server.http.base_url.port), timeout=60)
    head = f"POST {path}/responses HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
    connection.sendall(f"{head}Content-Length: {announced}\r\n\r\n".encode() + b" " * sent)
    return connection


def test_posts_that_stall_hold_up_nobody_and_are_ended(server, course, path):
    silent, full = (server.client.create_key(name, ["write"]) for name in ("silent", "full"))
    with ExitStack() as stack:
        stalled = [stack.enter_context(begin_post(server, path, silent["key"], 16 * MB, 0)) for _ in range(5)]
        assert server.http.post(f"{path}/responses", json=answer("a", "q"), headers=bearer(silent["key"])).is_success
        stalled += [stack.enter_context(begin_post(server, path, full["key"], 16 * MB, 16 * MB - 1)) for _ in range(4)]
        large = {"responses": [answer("a" * 900, "q")] * 10_000}
        assert server.http.post(f"{path}/responses", json=large, headers=bearer(full["key"])).status_code == 503
        assert server.http.post(f"{path}/responses", json=large).is_success
        assert server.http.delete(f"/v1/keys/{full['id']}").is_success
        assert {each.recv(100)[:12] for each in stalled} == {b"HTTP/1.1 408"}


def test_one_keys_class_tables_leave_room_for_another_key(server, course, path):
    fill(course, simulate(students=200, questions=100, responses=30_000))
    course.put_students({"student_id": f"student-{n}", "groups": ["all"]} for n in range(200))
    other, key = server.new_course(), bearer(server.client.create_key("school", ["read"])["key"])
    other.post_response("ada", "q", correct=True)
    with ThreadPoolExecutor(40) as threads:
        address = f"{path}/groups/mastery?group=all&limit=200"
        tables = [threads.submit(server.http.get, address, headers=key) for _ in range(40)]
        until(lambda: any(each.done() for each in tables))
        for route in ("", "/mastery?student_id=ada", "/predictions?student_id=ada&question_id=q"):
            assert server.http.get(f"/v1/courses/{other.name}{route}").status_code == 200
        assert not all(each.done() for each in tables)
    assert {each.result().status_code for each in tables} == {200}
