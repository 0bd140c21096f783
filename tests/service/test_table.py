"""Reading a file for `knowtrace evaluate`."""

import json

import numpy as np
import pytest

from knowtrace.errors import InvalidError
from knowtrace.ingest.table import read_table
from knowtrace_models import compare, recipe
from tests.courses import SMALL
from tests.deployment import Deployment

CLEAN = "student_id,question_id,correct,skills\nJosé,q1,1,a~~b\nben,q2,0,b\nJosé,q2,0,\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        log, catalogue = read_table(tmp_path / "file.csv")
        return log, [catalogue.skills.counts(log["question"]).tolist(), catalogue.path.counts(log["question"]).tolist()]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Results, term 1\n\n" + CLEAN.replace("\nben", "\n,,,\n\nben"),
        CLEAN.replace("student_id,question_id,correct", "User ID, ItemId ,IS_CORRECT"),
        CLEAN.replace(",1,", ",TRUE,").replace(",0,b", ",no,b").replace(",0,", ',"0,5",'),
        ",correct,skills,question_id,student_id\n0,1.0,a~~b,q1,José\n1,0.0,b,q2,ben\n2,0.0,,q2,José\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    log, tags = read(content)
    assert log[["student", "question", "correct"]].tolist() == [(0, 0, 1), (0, 1, 0), (1, 1, 0)]
    assert tags == [[2, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "needs the columns"),
        ("student,question,correct\n", "no responses"),
        ("pupil,task,mark\na,b,1\n", r"has \['pupil', 'task', 'mark'\]"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("ben,q2,0", "ben,q2,80"), "on line 3, correct is '80'"),
        (CLEAN.replace("ben", ""), "on line 3, student_id is '': an id cannot be empty"),
        (CLEAN.replace("ben", "Smith, Ben"), "line 3 has 5 cells"),
        (CLEAN.replace("ben", '"ben'), "unexpected end of data"),
        ("student,question,correct,timestamp\na,q,1,03/04/2021\n", "on line 2, timestamp is '03/04/2021'"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, words):
    with pytest.raises(InvalidError, match=words):
        read(content)


def test_times_give_the_order(read):
    log, _ = read("student,question,correct,answered_at\na,x,1,2024-01-02\na,y,0,1704067200\n")
    assert log["correct"].tolist() == [0, 1]


def test_a_response_that_is_repeated_for_each_skill_is_one(read):
    log, tags = read("order_id,user_id,problem_id,correct,skill_id\n10,a,x,1,1.0\n9,a,y,0,1.0\n10,a,x,1,2.0\n")
    assert (log["correct"].tolist(), tags[0]) == ([0, 1], [1, 2])


def test_a_student_step_file_has_paths_skills_and_details(read):
    header = "Anon Student Id\tProblem Hierarchy\tProblem Name\tStep Name"
    header += "\tStep Duration (sec)\tFirst Attempt\tHints\tKC (A)\tKC (B)\n"
    log, tags = read(
        header
        + 's\tUnit 1, Section 1\tP1\t"x\t1.2E+01\thint\t2\ta~~b\tc\ns\tUnit 1, Section 1\tP2\t"x\t.\tcorrect\t0\t\tc\n'
    )
    assert log[["question", "correct", "hints"]].tolist() == [(0, 0, 2), (1, 1, 0)]
    assert np.array_equal(log["duration"], [12, np.nan], equal_nan=True)
    assert tags == [[2, 0], [3, 3]]


def test_the_command_evaluates_a_file_without_a_server(tmp_path):
    rows = SMALL.log[["student", "question", "correct"]].tolist()
    (tmp_path / "log.csv").write_text("student,question,correct\n" + "".join(f"{s:03},{q},{c}\n" for s, q, c in rows))
    deployment = Deployment(tmp_path, None)
    printed = json.loads(deployment.run("evaluate", tmp_path / "log.csv", "-m", "irt:kind=2pl", "--json").stdout)
    (expected,) = compare([recipe("irt", {"kind": "2pl"})], *read_table(tmp_path / "log.csv"))
    assert printed == [{"model": "irt", "params": {"kind": "2pl"}, "validation": pytest.approx(expected.scores)}]
    assert not deployment.data_dir.exists()
