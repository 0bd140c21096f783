"""Handing over and erasing a student's data, retention, and the audit trail."""

import gzip
import json
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from knowtrace import Client, KnowtraceError
from knowtrace.privacy import erasure
from knowtrace.settings import Settings
from knowtrace.store import schema
from knowtrace.trainer import Trainer
from knowtrace.training import job as training_job
from knowtrace.transfer import matching
from tests.courses import answer, chance, fill, held, marks
from tests.files import saved
from tests.waiting import until

DAY_S = 86_400
SECRET, ALIAS = "zelda-9f3k", "zelda-9f3k@example.org"
EXPORT = (
    "user,item,correct,timestamp,response_id\nben,q,1,2000,b\n"
    f"{SECRET},q,1,1000,{SECRET}-1\n{ALIAS},r,0,1500,{SECRET}-2\n"
)


def everything_stored(deployment):
    """Every table as text, the logs, and the bytes of every file in the data folder."""
    with deployment.database() as database, database.read() as connection:
        rows = str([connection.execute(table.select()).all() for table in schema.metadata.sorted_tables])
        assert not connection.scalar(sa.select(sa.func.count()).select_from(schema.upload_chunks))
    files = [*filter(Path.is_file, deployment.data_dir.rglob("*")), *deployment.folder.glob("*.log")]
    return rows.encode() + b"".join(file.read_bytes() for file in files)


def with_zelda(course, tmp_path):
    course.import_file(saved(tmp_path, f"student_id,groups,aliases\n{SECRET},7b,{ALIAS}\n"))
    course.import_file(saved(tmp_path, EXPORT + f"ben,q,{SECRET},1,\n"), dry_run=True)
    course.import_file(saved(tmp_path, EXPORT + f"ben,q,{SECRET},1,\n"))
    return course


def test_an_erased_student_leaves_no_trace_and_no_old_data_brings_them_back(deployment, tmp_path):
    server = deployment.serve()
    course = fill(server.new_course())
    course.import_file(saved(tmp_path, EXPORT.rsplit("\n", 3)[0]))
    before = held(course) | {"questions": 32, "r": (0, 0)}
    with_zelda(course, tmp_path).train("irt")
    course.post_responses(answer(SECRET, f"question-{n % 30}", response_id=f"{SECRET}/{n}") for n in range(500))
    record = server.client.export_student(ALIAS, course.name)
    assert (record["ids"], record["courses"][0]["groups"], len(record["courses"][0]["responses"])) == (
        [SECRET, ALIAS],
        ["7b"],
        502,
    )
    assert course.predict(SECRET, "q")["basis"] == "model"

    assert server.client.erase_student(ALIAS, course.name)["responses"] == 502
    assert (held(course), list(course.groups()), course.predict(SECRET, "q")["basis"]) == (before, [], "question_bias")
    assert SECRET.encode() not in everything_stored(deployment)
    with pytest.raises(KnowtraceError, match="Nothing is held"):
        server.client.export_student(SECRET)

    again = course.import_file(saved(tmp_path, EXPORT))
    assert (again["accepted"], again["causes"]) == (
        0,
        [{"kind": "skipped", "cause": "its student has been erased", "rows": 2}],
    )
    assert course.import_file(saved(tmp_path, f"student_id,groups,aliases\n{SECRET},7b,{ALIAS}\n"))["skipped"] == 1
    assert course.import_file(saved(tmp_path, f"user,item,correct\n{ALIAS},q,1\n"))["skipped"] == 1
    assert course.post_responses([answer(SECRET, "q", answered_at=1000)]) == {
        "accepted": 0,
        "duplicates": 0,
        "erased": 1,
    }
    assert held(course) == before
    course.post_response(SECRET, "q", correct=False)  # a new start is not barred
    course.post_response("twin", "q", correct=False)
    assert chance(course, SECRET, "question-1") == chance(course, "twin", "question-1")


def test_erasing_everywhere_takes_an_alias_only_in_its_own_course_and_holds_for_later_ones(deployment, tmp_path):
    server = deployment.serve()
    first, second, third = with_zelda(server.new_course(), tmp_path), server.new_course(), server.new_course()
    second.post_responses([answer(ALIAS, "q"), answer("ben", "q")])
    third.post_responses([answer(SECRET, "q"), answer("ben", "q")])  # another school's pupil, with the same number
    record = json.loads(deployment.run("students", "export", ALIAS).stdout)
    assert {each["course"] for each in record["courses"]} == {first.name, second.name}
    preview = deployment.run("students", "erase", ALIAS, "--dry-run").stdout
    assert ("Would erase a student in 2 courses" in preview, third.name in preview) == (True, False)
    assert [held(course)["students"] for course in (first, second, third)] == [2, 2, 2]
    assert deployment.run("students", "erase", ALIAS, "--yes").returncode == 0
    assert [held(course)["students"] for course in (first, second, third)] == [1, 1, 2]
    assert third.post_responses([answer(SECRET, "q", answered_at=1000)])["accepted"] == 1
    assert server.new_course().import_file(saved(tmp_path, EXPORT))["skipped"] == 1
    server.client.erase_student("ben", second.name)
    assert marks(third, "ben") == [1]
    assert "Found nobody" in deployment.run("students", "erase", "typo", "--yes").stdout


def test_no_list_recreates_an_erased_student_and_one_who_is_back_is_a_student_again(server, course, load):
    old = f"user,item,correct,response_id\n{SECRET},q,1,old\n"
    load(old)
    server.client.erase_student(SECRET, course.name)
    roster = [{"student_id": name, "groups": ["7b"]} for name in (SECRET, "ben")]
    assert course.put_students(roster) == {"created": 1, "updated": 0, "unchanged": 0, "erased": 1}
    assert course.put_aliases(students={SECRET: [ALIAS]})["erased"] == 1
    assert not server.client.erase_student(SECRET, course.name, dry_run=True)["found"]
    assert load(f"user,item,correct\nben,q,1\nben,q,1\nben,q,{SECRET}\n")["rejected_lines"][0]["value"] is None
    course.post_response(SECRET, "q", correct=False)
    assert course.put_students(roster)["updated"] == 1
    assert load(f"user,item,correct\n{SECRET},r,0\n", order="after")["accepted"] == 1
    assert (load(old)["skipped"], marks(course, SECRET)) == (1, [0, 0])


def test_neither_a_retry_nor_a_time_ahead_nor_a_files_name_keeps_a_student(deployment, tmp_path):
    server = deployment.serve()
    course, untimed = server.new_course(), [answer(SECRET, "q", response_id="first")]
    ahead = f"user,item,correct,timestamp\n{SECRET},q,1,{int(time.time()) + 7200}\n"
    course.post_responses(untimed)
    course.import_file(saved(tmp_path, ahead, f"{SECRET}.csv"))
    assert [server.client.erase_student(SECRET)["responses"] for _ in range(2)] == [2, 0]
    assert course.post_responses(untimed) == {"accepted": 0, "duplicates": 0, "erased": 1}
    assert SECRET.encode() not in everything_stored(deployment)
    assert course.import_file(saved(tmp_path, ahead))["accepted"] == 0


def test_an_erased_courses_keys_do_not_open_the_next_of_its_name(server, course):
    course.update()
    for name, courses in (("own", [course.name]), ("shared", [course.name, "other"])):
        server.client.create_key(f"{course.name} {name}", ["read"], courses)
    course.erase()
    listed = server.client.keys()
    keys = [key for key in listed if key["name"].startswith(course.name)]
    assert [(key["courses"], bool(key["revoked_at"])) for key in keys] == [([course.name], True), (["other"], False)]


def test_an_import_that_waits_goes_on_without_the_student(deployment, tmp_path):
    server = deployment.serve("--no-trainer")
    course = server.new_course()
    content = gzip.compress(EXPORT.encode())
    jobs = [course.start_import(saved(tmp_path, content, f"{SECRET}.csv.gz"), dry_run=dry) for dry in (True, False)]
    for name in ("nobody", SECRET, ALIAS):
        assert server.client.erase_student(name, course.name)["unfinished_imports"] == 2
    deployment.start("worker")
    assert [course.wait(job)["result"]["accepted"] for job in jobs] == [1, 1]
    until(lambda: SECRET.encode() not in everything_stored(deployment), ignoring=AssertionError)


def test_a_student_who_is_erased_while_their_import_stores_is_left_out(deployment, database, tmp_path, monkeypatch):
    course, match = deployment.serve("--no-trainer").new_course(), matching.Matcher.match
    job = course.start_import(saved(tmp_path, f"user,item,correct\nben,q,1\n{SECRET},q,1\n"))
    erasures = iter([lambda: erasure.erase_student(database, course.name, SECRET)])

    def match_and_then_erase(*arguments):
        matched = match(*arguments)
        next(erasures, lambda: None)()
        return matched

    monkeypatch.setattr(matching.Matcher, "match", match_and_then_erase)
    assert Trainer(database, Settings(data_dir=tmp_path)).run_next()
    assert (course.job(job["id"])["result"]["accepted"], held(course)["students"]) == (1, 1)


def test_versions_that_hold_their_rows_go_and_a_clean_one_takes_over(server, course):
    fill(course).train("knn", {"by": "student", "k": 5}, activate="never")
    course.post_responses(answer(SECRET, f"question-{n}") for n in range(9))
    course.train("irt")
    course.train("knn", {"by": "student", "k": 5})
    assert server.client.erase_student(SECRET, course.name)["deleted_versions"] == 1
    assert course.predict("student-1", "question-1")["model"]["version"] in (2, 4)
    until(lambda: course.summary()["active_model"] == {"version": 4, "name": "knn"})
    assert [(each["version"], each["responses"]) for each in course.models()] == [(4, 1500), (2, 1509), (1, 1500)]


def test_a_training_that_has_read_the_student_starts_again(deployment, database, monkeypatch):
    course, train = fill(deployment.serve("--no-trainer").new_course()), training_job.train

    def erase_meanwhile(*arguments):
        erasure.erase_student(database, course.name, "student-1")
        return train(*arguments)

    monkeypatch.setattr(training_job, "train", erase_meanwhile)
    course.start_training("knn", {"by": "student", "k": 5})
    while Trainer(database, Settings()).run_next():
        pass
    assert [each["responses"] for each in course.models()] == [held(course)["responses"]]


def test_an_erased_course_leaves_nothing_and_its_name_starts_afresh(deployment, tmp_path):
    server = deployment.serve()
    course, other = with_zelda(fill(server.new_course()), tmp_path), fill(server.new_course())
    course.post_responses(answer(SECRET, "q") for _ in range(25_000))
    course.train("bias")
    chance(course, SECRET, "q")
    assert server.http.delete(f"/v1/courses/{course.name}").status_code == 422
    assert course.erase()["responses"] == 26_503
    assert ([each["name"] for each in server.client.courses()], held(other)["responses"]) == ([other.name], 1500)
    assert SECRET.encode() not in everything_stored(deployment)
    with deployment.database() as database, database.read() as connection:
        tables = (table for table in schema.metadata.sorted_tables if "course_id" in table.c)
        assert {each for table in tables for each in connection.scalars(sa.select(table.c.course_id))} == {2}
    course.post_response("ada", "q", correct=True)
    assert (course.predict(SECRET, "q")["basis"], course.models()) == ("question_bias", [])


def test_responses_and_students_expire_with_the_retention_period(deployment, tmp_path):
    course, now = with_zelda(deployment.serve().new_course(), tmp_path), time.time()
    course.post_responses([answer("ben", "q", False, answered_at=now - 29 * DAY_S), answer("ben", "untimed")])
    course.train("knn", {"by": "student", "k": 1})
    course.update(retention_days=30)
    expiry = until(lambda: [job["result"] for job in course.jobs() if job["kind"] == "expiry" and job["result"]])
    assert (expiry, marks(course, "ben"), held(course)["q"]) == ([{"responses": 3, "students": 1}], [0, 1], (1, 0))
    assert 1 not in [each["version"] for each in course.models()]
    assert (list(course.aliases()), course.import_file(saved(tmp_path, EXPORT))["skipped"]) == ([], 3)
    with deployment.database() as database, database.write() as connection:  # a month passes
        connection.execute(schema.stamp_marks.update().values(at=schema.stamp_marks.c.at - 31 * DAY_S))
        connection.execute(schema.responses.update().values(arrived_at=schema.responses.c.arrived_at - 31 * DAY_S))
    course.import_file(saved(tmp_path, "user,item,correct\nben,today,1\n"), order="before")
    with deployment.database() as database, database.write() as connection:
        connection.execute(schema.courses.update().values(expired_at=now - 31 * DAY_S))
    until(lambda: len(marks(course, "ben")) < 3)
    assert [row["question_id"] for row in course.responses("ben")] == ["today", "q"]


def test_what_admins_do_is_on_record_without_students(server, course, tmp_path):
    key = server.client.create_key("auditee", ["admin"], [course.name])
    with Client(server.url, key["key"]) as client:
        own = fill(client.course(course.name))
        own.update(pass_score=0.5)
        own.export("responses", tmp_path / "a.csv")
        client.erase_student("student-1", course.name)
        with pytest.raises(KnowtraceError):
            own.activate(7)
    entries = server.client.audit(course.name)[::-1]
    assert [(each["action"], each["details"], each["succeeded"], each["key_id"]) for each in entries] == [
        ("update_course", {"pass_score": 0.5}, True, key["id"]),
        ("export", {"what": "responses"}, True, key["id"]),
        ("erase_student", {}, True, key["id"]),
        ("activate_model", {"version": 7}, False, key["id"]),
    ]
    assert (
        until(
            lambda: [event for event in server.events("request") if event["request_id"] == entries[-1]["request_id"]]
        )[0]["status"]
        == 404
    )
