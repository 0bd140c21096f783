"""Imports: each response is stored once, however often and by whatever way it comes, and an import can be taken
back."""

import gzip
import socket
import threading

import polars as pl
import pytest
import sqlalchemy as sa

from knowtrace import KnowtraceError
from knowtrace.settings import Settings
from knowtrace.store import schema
from knowtrace.trainer import Trainer
from knowtrace.transfer import matching, storing
from knowtrace.transfer.steps import Steps
from tests.courses import answer, chance, chances, fill, held, marks
from tests.files import MOODLE, STEPS, saved
from tests.waiting import until

HEADER = "student,question,correct,timestamp\n"
WEEK_1 = HEADER + "ada,q,0,1000\nada,q,0,1000\nben,q,1,2000\n"
WEEK_2 = HEADER + "ada,q,1,1000\n" + WEEK_1.removeprefix(HEADER) + "cy,r,1,3000\n"
BARE = "student,question,correct\nada,q,0\nada,q,0\nada,q,1\n"


def counts(result):
    return tuple(result[name] for name in ("accepted", "duplicates", "updated", "rejected"))


def many(rows, students=500):
    numbers = pl.int_range(rows)
    columns = {
        "student": numbers % students,
        "question": numbers % 97,
        "correct": numbers % 3 > 0,
        "timestamp": 10**9 + numbers,
    }
    return pl.select(**columns).write_csv()


@pytest.mark.parametrize(
    "content", [WEEK_1, BARE, STEPS, MOODLE, "Item 1,Item 2\n1,0\n", "user,item,correct,response_id\na,q,1,x\n"]
)
def test_the_same_file_twice_adds_nothing_even_if_it_was_saved_again(course, load, content):
    first, stored = load(content), held(course)
    again = load(gzip.compress(content.replace("\n", "\r\n").encode()), "other.txt.gz")
    assert (counts(again), held(course)) == ((0, first["accepted"], 0, 0), stored)
    assert stored["responses"] == first["accepted"] > 0


def test_a_cumulative_export_adds_only_its_new_rows(course, load):
    load(WEEK_1)
    assert counts(load(WEEK_2)) == (2, 3, 0, 0)
    assert marks(course, "ada") == [0, 0, 1]
    assert held(course) == {
        "responses": 5,
        "correct_responses": 3,
        "students": 3,
        "questions": 2,
        "skills": 0,
        "q": (4, 2),
        "r": (1, 1),
    }


def test_rows_are_matched_against_what_was_posted(course, load):
    course.post_response("ada", "q", correct=False, answered_at=1000.25)
    course.post_responses(
        [answer("ben", "q", response_id="b1"), answer("cy", "q", answered_at=5000, response_id="made up")]
    )
    assert counts(load(WEEK_1)) == (2, 1, 0, 0)
    named = (
        HEADER.replace("\n", ",response_id\n") + "ben,q,1,9000,b1\ncy,q,1,5000,c1\ncy,q,1,6000,c2\nada,r,1,7000,b1\n"
    )
    result = load(named)
    assert (counts(result), result["rejected_lines"][0]["cause"]) == (
        (1, 2, 0, 1),
        "another response has this response_id",
    )
    assert course.post_response("cy", "q", correct=True, answered_at=6000, response_id="c2")["duplicates"] == 1
    with pytest.raises(KnowtraceError, match="other content"):
        course.post_response("cy", "q", correct=False, response_id="c2")


def test_two_files_ids_tell_attempts_of_one_day_apart(load):
    header = "student,question,correct,date,response_id\n"
    load(header + "ada,q,1,2021-03-04,1\n")
    assert counts(load(header + "ada,q,1,2021-03-04,2\n")) == (1, 0, 0, 0)


def test_a_changed_mark_is_a_conflict(course, load):
    load(WEEK_1)
    before, changed = chance(course, "ben", "r"), WEEK_1.replace("ben,q,1", "ben,q,0")
    refused = load(changed)
    assert (counts(refused), refused["rejected_lines"][0]["line"]) == ((0, 2, 0, 1), 4)
    assert counts(load(changed, on_conflict="keep")) == (0, 3, 0, 0)
    assert marks(course, "ben") == [1]
    assert counts(load(changed, on_conflict="replace")) == (0, 2, 1, 0)
    assert counts(load(WEEK_1, on_conflict="replace")) == (0, 3, 0, 0)  # an old export does not undo the regrade
    assert (marks(course, "ben"), held(course)["q"]) == ([0], (3, 0))
    assert chance(course, "ben", "r") < before
    assert counts(load(WEEK_1, on_conflict="force")) == (0, 2, 1, 0)


def test_another_file_without_ids_or_times_asks_where_it_goes_and_is_all_new(server, course, load):
    fill(course).train("tracer")
    load(BARE)
    chance(course, "ada", "q")
    other = "student,question,correct\nada,question-1,1\nada,q,0\n"
    with pytest.raises(KnowtraceError, match="option order to before or after"):
        load(other)
    assert counts(load(other, order="before")) == (2, 0, 0, 0)
    assert counts(load(other.replace("1,1", "1,0"), order="after")) == (2, 0, 0, 0)
    assert marks(course, "ada") == [1, 0, 0, 0, 1, 0, 0]
    course.post_responses(answer("twin", each["question_id"], each["correct"]) for each in course.responses("ada"))
    assert chance(course, "ada", "question-1") == pytest.approx(chance(course, "twin", "question-1"))
    course.train("bias")
    assert course.model(2)["responses"] == held(course)["responses"]
    assert counts(load("student,question,correct\nnewcomer,q,1\n")) == (1, 0, 0, 0)


@pytest.mark.parametrize(
    ("first", "second"),
    [(MOODLE, MOODLE.replace("February", "March")), ("id,A,B\na,1,0\n", "id,A,B\nb,1,1\n")],
)
def test_two_quizzes_never_merge_silently(course, load, first, second):
    load(first)
    with pytest.raises(KnowtraceError, match=r"question_prefix.*same_questions"):
        load(second)
    load(second, question_prefix="Quiz 2: ")
    assert held(course)["questions"] == 4
    assert load(second, same_questions=True, order="after")["accepted"] > 0
    assert held(course)["questions"] == 4


def test_a_later_report_of_the_same_quiz_needs_no_word(load):
    load(MOODLE)
    assert counts(load(MOODLE.replace("In progress", "Finished"))) == (1, 5, 0, 0)


def test_bad_rows_are_listed_and_a_dry_or_strict_run_stores_nothing(course, load):
    content = WEEK_1 + "cy,q,maybe,3000\ncy,q,,3000\n"
    dry = load(content, dry_run=True)
    assert [(row["line"], row["student_id"], row["answered_at"]) for row in dry["preview"]][-1] == (
        4,
        "ben",
        "1970-01-01T00:33:20.000Z",
    )
    with pytest.raises(KnowtraceError, match=r"Nothing was stored.*line 5 has 'maybe'"):
        load(content, strict=True)
    assert load("question,skills\nq,a\n", dry_run=True)["accepted"] == 1
    assert (set(held(course).values()), course.imports()) == ({0}, [])
    real = load(content)
    assert real == dry | {"dry_run": False, "preview": []}
    assert (real["accepted"], real["skipped_lines"][0]["line"], real["rejected_lines"][0]["line"]) == (3, 6, 5)
    with pytest.raises(KnowtraceError, match=r"Nothing was stored.*another mark"):
        load(WEEK_2.replace("ben,q,1", "ben,q,0"), strict=True)
    assert held(course)["responses"] == 3


def test_catalogues_and_lists(course, load):
    assert load("user,item,correct,skills\na,1,1,old\nb,1,1,older\n")["questions_with_differing_skills"] == 1
    assert counts(load('question_id,subject_id\n1,"[0, 5]"\n2,[5]\n')) == (1, 0, 1, 0)
    load("subject_id,name\n5,Algebra\n")
    assert list(course.skills()) == [
        {"skill_id": "0", "title": None, "questions": 1},
        {"skill_id": "5", "title": "Algebra", "questions": 2},
    ]
    load("student_id,group,alias\na,7b,b\n")
    assert (held(course)["students"], marks(course, "b")) == (1, [1, 1])


def test_an_undo_leaves_the_course_as_it_was(server, course, path, load):
    fill(course).train("irt")
    load(WEEK_1)
    course.post_response("gone", "q", correct=True, answered_at=1)
    pairs = [(student, question) for student in ("ada", "ben", "cy", "twin") for question in ("q", "r", "question-1")]

    def everything():
        roster = server.http.get(f"{path}/exports/students").text
        return (
            held(course),
            list(course.questions()),
            list(course.skills()),
            roster,
            course.predict_many(pairs, at=10**9),
        )

    before = everything()
    load(
        WEEK_2.replace("ben,q,1", "ben,q,0").replace("timestamp", "timestamp,skills").replace("000\n", "000,new\n"),
        on_conflict="replace",
    )
    load("question_id,skills,retired\nquestion-1,other,1\nunasked,other,0\n")
    load("skill_id,name\nskill-1,One\n")
    load("student_id,groups,aliases\nada,7b,twin\nnobody,7b,\n")
    assert all(now != then for now, then in zip(everything(), before, strict=True))
    *mistakes, _ = course.imports()
    assert [course.undo_import(each["id"])["removed"] for each in mistakes] == [0, 0, 0, 2]
    assert everything() == before
    assert [each["state"] for each in course.imports()] == ["undone"] * 4 + ["stored"]
    with pytest.raises(KnowtraceError, match="undone already"):
        course.undo_import(mistakes[0]["id"])
    assert counts(load(WEEK_2)) == (2, 3, 0, 0)


def test_an_undo_takes_back_its_skills_and_leaves_those_that_came_later(course, load):
    course.post_response("ada", "q", correct=True)
    load("user,item,correct,skills\nben,q,1,mistaken\n")
    course.post_response("ada", "q", correct=True, skills=["right"])
    course.undo_import(course.imports()[0]["id"])
    assert next(course.questions())["skills"] == ["right"]


def test_a_version_that_learned_from_an_undone_import_is_replaced(deployment, tmp_path):
    course = fill(deployment.serve(auto_train="true").new_course())
    until(course.models)
    course.import_file(saved(tmp_path, WEEK_1))
    course.train("bias")
    course.undo_import(course.imports()[0]["id"])
    until(
        lambda: [
            each for each in course.models() if each["active"] and each["version"] == 3 and each["responses"] == 1500
        ]
    )


def test_a_killed_import_is_finished_by_a_trainer_elsewhere_while_posts_go_on(deployment, tmp_path):
    course = deployment.serve("--no-trainer").new_course()
    elsewhere = {"data_dir": tmp_path / "elsewhere", "database_url": deployment.url, "lease_s": 1}
    job, trainer = course.start_import(saved(tmp_path, many(200_000))), deployment.start("worker", **elsewhere)
    until(lambda: course.summary()["responses"])
    trainer.kill()
    assert 0 < course.summary()["responses"] < 200_000
    deployment.start("worker", **elsewhere)
    posts = 0
    while course.job(job["id"])["state"] == "running":
        posts += course.post_response("7", "5", correct=True)["accepted"]
    assert counts(course.job(job["id"])["result"]) == (200_000, 0, 0, 0)
    assert held(course)["responses"] == sum(each["responses"] for each in course.questions()) == 200_000 + posts
    assert len(marks(course, "7")) == 400 + posts
    assert list((tmp_path / "elsewhere").iterdir()) == []
    with deployment.database() as database, database.read() as connection:
        until(lambda: not connection.scalar(sa.select(sa.func.count()).select_from(schema.uploads)))


def test_a_cancelled_import_leaves_nothing(course, tmp_path):
    job = course.start_import(saved(tmp_path, many(200_000)))
    until(lambda: course.summary()["responses"])
    course.cancel(job["id"])
    until(lambda: course.imports()[0]["state"] == "undone")
    assert set(held(course).values()) == {0}


@pytest.mark.parametrize("posted", [{"answered_at": 10**9 + 5}, {"response_id": "5"}])
def test_a_response_that_is_posted_during_the_import_is_not_doubled(
    deployment, database, tmp_path, monkeypatch, posted
):
    course, once = deployment.serve("--no-trainer").new_course(), threading.Lock()
    content = pl.read_csv(many(20, students=2).encode()).with_row_index("response_id").write_csv()
    job, match = course.start_import(saved(tmp_path, content)), matching.Matcher.match

    def match_and_then_post(*arguments):
        matched = match(*arguments)
        if once.acquire(blocking=False):
            course.post_responses([answer("1", "5", **posted)])
        return matched

    monkeypatch.setattr(matching.Matcher, "match", match_and_then_post)
    monkeypatch.setattr(storing, "ROWS_PER_STEP", 4)
    assert Trainer(database, Settings(data_dir=tmp_path)).run_next()
    assert (counts(course.job(job["id"])["result"]), held(course)["responses"]) == ((19, 1, 0, 0), 20)


def test_an_import_does_not_wait_for_a_training_and_a_training_waits_for_an_import(deployment, database, tmp_path):
    course, trainer = (
        fill(deployment.serve("--no-trainer").new_course()),
        Trainer(database, Settings(data_dir=tmp_path)),
    )
    course.start_training("bias")
    job = course.start_import(saved(tmp_path, WEEK_1))
    course.start_training("irt")
    with pytest.raises(KnowtraceError, match=f"Job {job['id']} is importing"):
        course.put_aliases(students={"ada": ["ben"]})
    assert [trainer.run_next(kinds) for kinds in (["training"], ["training"], ["import"], ["training"])] == [
        True,
        False,
        True,
        True,
    ]
    course.start_training("bias")
    course.start_import(saved(tmp_path, WEEK_2))
    assert trainer.run_next(["import"])


def test_a_bad_request_is_refused_before_the_file_is_read(server, path):
    for query, words in {
        "": "filename: it is required",
        "filename=a.csv&encoding=klingon": "no such encoding",
        "filename=a.csv&timezone=Mars": "no such time zone",
        'filename=a.csv&columns={"pupil":"x"}': "'student_id'",
        "filename=a.csv&dryrun=1": "takes filename",
    }.items():
        assert words in server.http.post(f"{path}/imports?{query}", content=b"x").json()["detail"]
    assert "empty" in server.http.post(f"{path}/imports?filename=a.csv").json()["detail"]
    assert "--data-binary" in server.http.post(f"{path}/imports?filename=a.csv", files={"file": b"x"}).json()["detail"]
    with socket.create_connection((server.http.base_url.host, server.http.base_url.port), timeout=10) as raw:
        head = f"POST {path}/imports?filename=a.csv HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.key}\r\n"
        raw.sendall(f"{head}Content-Length: {9 * 2**30}\r\n\r\n".encode())
        assert raw.recv(100).startswith(b"HTTP/1.1 413")
    assert server.http.get(path).status_code == 404


def test_tagging_questions_while_their_import_stores_reaches_a_warm_server(deployment, database, tmp_path, monkeypatch):
    course, trainer = (
        fill(deployment.serve("--no-trainer").new_course()),
        Trainer(database, Settings(data_dir=tmp_path)),
    )
    course.start_training("tracer")
    trainer.run_next()
    course.start_import(saved(tmp_path, HEADER + "".join(f"ada,new-{n},1,{1000 + n}\n" for n in range(30))))
    settle, pairs = Steps.settle, [("ada", f"question-{n}") for n in range(30)]

    def tag_and_then_settle(steps):
        chances(course, pairs, at=2000)
        course.put_questions({"question_id": f"new-{n}", "skills": ["skill-1"]} for n in range(30))
        settle(steps)

    monkeypatch.setattr(Steps, "settle", tag_and_then_settle)
    assert trainer.run_next()
    fresh = deployment.serve("--no-trainer").client.course(course.name)
    assert chances(course, pairs, at=2000) == chances(fresh, pairs, at=2000)
