"""The command line and the client under it."""

import json
import os
import pty
import subprocess
import uuid
from contextlib import closing, suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

import knowtrace
from knowtrace import Client, KnowtraceError
from knowtrace.errors import SetupError
from tests.courses import answer, chance, fill
from tests.deployment import COMMAND, Deployment


@pytest.fixture(scope="module")
def local(deploy):
    """A deployment with one server, which the commands must find by themselves."""
    with deploy() as deployment:
        deployment.server = deployment.serve()
        yield deployment


def succeed(deployment, *arguments, **settings):
    result = deployment.run(*arguments, **settings)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_an_admin_trains_inspects_and_rolls_back_without_flags(local):
    course = fill(local.server.new_course())
    name = course.name
    assert "1,500" in succeed(local, "courses", "list")
    assert "Version 1 (irt) is active" in succeed(local, "train", name, "--model", "irt", "-p", "kind=2pl")
    assert json.loads(succeed(local, "train", name, "-m", "biased_mf", "-p", "k=2", "--json"))["result"]["version"] == 2
    assert "Version 2 stays" in succeed(local, "train", name, "-m", "bias", "--activate", "if_better")
    assert succeed(local, "models", "show", name, 2).count("biased_mf") > 1
    succeed(local, "models", "activate", name, 1)
    assert succeed(local, "models", "list", name).splitlines()[-1].count("active, pinned") == 1
    succeed(local, "models", "unpin", name, 1)
    assert not course.model(1)["pinned"]
    row = succeed(local, "predict", name, "student-1", "question-1").splitlines()[1]
    assert row.split()[:4] == ["question-1", f"{chance(course, 'student-1', 'question-1'):.4f}", "model", "irt"]
    assert "SPECIFICITY" in succeed(local, "models", "threshold", name, 1, "--sensitivity", 0.9)
    assert succeed(local, "models", "questions", name, 1).count("question-") == 30
    assert "by=student k=5" in succeed(local, "evaluate", name, "-m", "bias", "-m", "knn:by=student,k=5")
    assert succeed(local, "jobs", "list", name).count("succeeded") == 4
    assert "by, k" in succeed(local, "models", "kinds")


def test_train_draws_a_progress_bar_on_a_terminal(local):
    course = fill(local.server.new_course())
    terminal, screen = pty.openpty()
    environment = local.environment | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, "train", course.name], env=environment, stdout=screen, stderr=screen):
        os.close(screen)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    assert all(part in shown.decode() for part in ("━", "%", "is active"))


def test_courses_are_set_up_but_not_created_by_a_typo(local):
    assert local.run("courses", "set", "typo", "--pass-score", "0.8").returncode == 1
    succeed(local, "courses", "set", "new", "--create", "--no-auto-train", "--description", "red\x1b[31m")
    assert "red\\x1b[31m" in succeed(local, "courses", "show", "new")
    assert json.loads(succeed(local, "courses", "show", "new", "--json"))["settings"]["auto_train"] is False


def test_keys_are_created_listed_and_revoked(local):
    key = succeed(local, "keys", "create", "teacher", "--scope", "read", "--course", "none").strip()
    (listed,) = json.loads(succeed(local, "keys", "list", "--json"))
    assert key[:9] in succeed(local, "keys", "list")
    assert "no courses" in succeed(local, "courses", "list", key=key)
    succeed(local, "keys", "revoke", listed["id"])
    assert "revoked" in local.run("courses", "list", key=key).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["predict", "nowhere", "a", "q"], "There is no course 'nowhere'"),
        (["train", "nowhere", "-m", "magic"], "Choose one of"),
        (["train", "nowhere", "-p", "k"], "NAME=VALUE"),
        (["keys", "create", "x", "--scope", "root"], "'read', 'write', 'submit', 'admin' or 'metrics'"),
        (["--url", "localhost:8000", "courses", "list"], "must start with http"),
        (["--url", "http://localhost:80x0", "courses", "list"], "HOST:PORT"),
        (["courses", "show", "."], "a course's name is"),
        (["evaluate", "no-such-file.csv"], "No such file"),
    ],
)
def test_an_error_is_one_message_and_a_failing_exit(local, arguments, words):
    result = local.run(*arguments)
    assert (result.returncode > 0, words in result.stderr, "Traceback" in result.stderr) == (True, True, False)


def test_a_stopped_server_is_named(tmp_path):
    with closing(Deployment(tmp_path, None)) as deployment:
        assert "Found no usable key" in deployment.run("courses", "list").stderr
        deployment.serve("--no-trainer").kill()
        assert "Is the server running?" in deployment.run("courses", "list").stderr


def test_the_local_admin_key_is_not_offered_to_another_machine(tmp_path, monkeypatch):
    (tmp_path / "admin.key").write_text("local-key")
    monkeypatch.setenv("KNOWTRACE_DATA_DIR", str(tmp_path))
    monkeypatch.delenv("KNOWTRACE_KEY", raising=False)
    Client("http://localhost:9").close()  # making a client connects to nothing
    with pytest.raises(SetupError, match="Set KNOWTRACE_KEY"):
        Client("https://knowtrace.invalid")


def test_the_client_takes_what_a_program_has_at_hand(course):
    student, moment = uuid.uuid4(), datetime(2024, 1, 1, tzinfo=UTC)
    course.post_response(student, np.int64(7), correct=np.True_, answered_at=moment, skills=np.array(["a"]))
    assert course.predict(str(student), "7", at=moment)["basis"] == "student_question_bias"
    pairs = [(student, 7), {"student_id": student, "question_id": Decimal(7), "at": date(2020, 1, 1)}]
    assert [row["basis"] for row in course.predict_many(pairs)["predictions"]] == [
        "student_question_bias",
        "global_bias",
    ]
    with pytest.raises(KnowtraceError, match="not a pair"):
        course.predict_many(["ab"])
    with pytest.raises(KnowtraceError) as refusal:
        course.post_response("ada", "q", correct=True, duration_s=float("nan"))
    assert (refusal.value.status, refusal.value.faults[0]["field"]) == (422, "duration_s")


def test_the_client_splits_large_batches_and_says_how_far_it_came(course):
    rows = [answer(number % 50, number % 7) for number in range(10_001)]
    with pytest.raises(KnowtraceError, match="starts at item 10,000"):
        course.post_responses([*rows, answer("", "q")])
    assert course.post_responses(rows) == {"accepted": 10_001, "duplicates": 0}
    assert len(course.predict_many((row["student_id"], 0) for row in rows)["predictions"]) == 10_001


def test_the_public_names():
    assert [getattr(knowtrace, name).__name__ for name in knowtrace.__all__] == ["Client", "Course", "KnowtraceError"]


def test_files_in_and_out(local, tmp_path):
    (tmp_path / "in.csv").write_text("kid;item;correct\nada;q;1\nben;q;0\nben;q;maybe\n")
    reading = [tmp_path / "in.csv", "-c", "files", "--column", "student_id=kid"]
    dry = local.run("import", *reading, "--dry-run")
    assert (dry.returncode, "maybe" in dry.stdout, "nothing was stored" in dry.stdout) == (3, True, True)
    number = local.run("import", *reading).stdout.split()[-1]
    succeed(local, "predict-file", *reading, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().count("student_question_bias") == 3
    assert "moved: 1" in succeed(local, "aliases", "add", "files", "ada", "ben")
    first, second = json.loads(succeed(local, "responses", "list", "files", "ben", "--json"))
    assert "wrong" in succeed(local, "responses", "regrade", "files", first["number"], 0.5)
    succeed(local, "responses", "delete", "files", second["number"])
    succeed(local, "export", "files", "responses", "-o", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["score"] == 0.5
    assert "went back: 0" in succeed(local, "aliases", "undo", "files", "ben")
    assert "removed: 0" in succeed(local, "imports", "undo", "files", number)  # one is regraded, and one deleted
    assert "undone" in succeed(local, "imports", "list", "files")
