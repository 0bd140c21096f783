"""Stored data lasts: through a backup, into either database, and into every later release."""

import json
import lzma
import sqlite3
import time
from contextlib import closing

import pytest

from knowtrace import Client, KnowtraceError
from knowtrace.backup import back_up
from knowtrace.settings import Settings
from knowtrace.store import database as store
from knowtrace_migrations import VERSION_TABLE
from knowtrace_models import KINDS
from tests.courses import answer, chances, fill, held
from tests.deployment import Deployment
from tests.files import saved
from tests.operations.stored.make import FOLDER, observed
from tests.operations.tutors import tutors_on

STORED = sorted(FOLDER.glob("*.db.xz"))


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.name)
def test_a_database_of_each_release_opens_with_the_same_predictions(deployment, file):
    backup = saved(deployment.folder, lzma.decompress(file.read_bytes()))
    if deployment.url.startswith("sqlite"):
        deployment.data_dir.mkdir()
        backup.rename(deployment.data_dir / "knowtrace.db")
    else:
        assert deployment.run("restore", backup).returncode == 0
    course = deployment.serve("--no-trainer").client.course("stored")
    now, then = observed(course), json.loads(file.with_name(file.name.replace(".db.xz", ".json")).read_text())
    assert now.pop("predictions") == {
        version: pytest.approx(each, abs=1e-5) for version, each in then.pop("predictions").items()
    }
    assert now == then
    assert course.post_responses([answer("erased", "q", answered_at=1)])["erased"] == 1
    assert file != STORED[-1] or {each["recipe"]["model"] for each in course.models()} == set(KINDS)


@pytest.mark.parametrize("into", ["sqlite", "postgresql"])
def test_a_backup_that_is_taken_while_serving_restores_whole(request, deployment, tmp_path, into):
    server = deployment.serve()
    course, key = fill(server.new_course()), server.client.create_key("kept", ["admin"])["key"]
    course.import_file(saved(tmp_path, "user,item,correct\nimported,q,1\n"))
    course.train("irt")
    with tutors_on(server, course.name) as tutors:
        acknowledged = {student: list(ids) for student, ids in tutors.acknowledged.items()}
        assert deployment.run("backup", tmp_path / "backup").returncode == 0
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600
    assert "exists already" in deployment.run("backup", tmp_path / "backup").stderr
    assert "Restore into an empty database" in deployment.run("restore", tmp_path / "backup").stderr

    url = request.getfixturevalue("cluster").new_database() if into == "postgresql" else None
    with closing(Deployment(tmp_path, url)) as elsewhere:
        assert elsewhere.run("restore", tmp_path / "backup", "--keep-keys").returncode == 0
        with Client(elsewhere.serve().url, key) as client:
            copy, pairs = client.course(course.name), [(f"student-{n}", f"question-{n}") for n in range(30)]
            assert chances(copy, pairs) == chances(course, pairs)
            for student, ids in acknowledged.items():
                assert [row["response_id"] for row in copy.responses(student)][: len(ids)] == ids
            assert held(copy)["responses"] == sum(each["responses"] for each in copy.questions())
            assert copy.undo_import(copy.imports()[0]["id"])["removed"] == 1
            assert copy.post_response("newcomer", "q", correct=True)["accepted"] == 1
            assert (copy.train("bias")["version"], client.course("another").update()["responses"]) == (2, 0)


def test_a_file_that_is_no_backup_or_from_a_newer_release_is_refused(tmp_path):
    deployment, newer = Deployment(tmp_path, None), saved(tmp_path, lzma.decompress(STORED[-1].read_bytes()))
    with closing(sqlite3.connect(newer, isolation_level=None)) as connection:
        connection.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    assert "holds nothing" in deployment.run("backup", tmp_path / "backup").stderr
    whole = lzma.decompress(STORED[-1].read_bytes())
    with closing(sqlite3.connect(newer)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'responses'").fetchone()
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    for file, words in (
        (saved(tmp_path, whole[: (page - 1) * size] + b"\xff" * size + whole[page * size :]), "is damaged"),
        (newer, "from a newer release"),
        (saved(tmp_path, "a,b\n" * 99), "not a database"),
        (saved(tmp_path, ""), "not a database"),
    ):
        assert words in deployment.run("restore", file).stderr


@pytest.mark.parametrize("damage", ["none", "index", "table", "row"])
def test_a_backup_of_a_damaged_database_is_sound_or_refused(tmp_path, damage):
    deployment, backup = Deployment(tmp_path, None), tmp_path / "backup"
    deployment.data_dir.mkdir()
    file = saved(tmp_path, lzma.decompress(STORED[-1].read_bytes())).rename(deployment.data_dir / "knowtrace.db")
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute("INSERT INTO sessions VALUES ('token', 'key', 1e12)")
        if damage == "row":  # one that breaks a constraint
            edit = "UPDATE sqlite_master SET sql = replace(sql, 'question INTEGER{}', 'question INTEGER{}')"
            edit += " WHERE name = 'responses'"
            connection.executescript(
                f"PRAGMA writable_schema = ON; {edit.format(' NOT NULL,', ',')}; PRAGMA writable_schema = RESET"
            )
            connection.execute("UPDATE responses SET question = NULL WHERE stamp = 5")
            connection.executescript(f"PRAGMA writable_schema = ON; {edit.format(',', ' NOT NULL,')}")
        pages = dict(connection.execute("SELECT name, rootpage FROM sqlite_master"))
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    if name := {"index": "ix_responses_course_id_response_id", "table": "responses"}.get(damage):
        with file.open("r+b") as content:
            content.seek((pages[name] - 1) * size)
            content.write(bytes(size))
    result = deployment.run("backup", backup)
    if damage in ("table", "row"):
        assert ("responses" in result.stderr, "is damaged" in result.stderr, backup.exists()) == (True, True, False)
    else:
        with closing(sqlite3.connect(backup)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert connection.execute("SELECT count(*) FROM sessions").fetchone() == (0,)
            assert connection.execute("SELECT count(*) FROM responses").fetchone()[0] > 1500


@pytest.mark.parametrize("source", ["the database", "a later backup"])
def test_a_restore_revives_no_key_and_repeats_later_erasures(deployment, tmp_path, source):
    server = deployment.serve("--no-trainer")
    course, dropped, young = fill(server.new_course()), fill(server.new_course()), server.new_course()
    course.put_aliases(students={"student-1": ["one@x"], "student-4": ["student-5"], "student-6": ["student-7"]})
    server.client.erase_student("student-3", course.name)
    course.post_response("student-3", "q", correct=True)  # they have come back, and must stay
    kept, revoked = (server.client.create_key(name, ["admin"]) for name in ("kept", "revoked"))
    deployment.run("backup", tmp_path / "monday").check_returncode()
    server.client.revoke_key(revoked["id"])
    server.client.erase_student("one@x")
    server.client.erase_student("student-2", course.name)
    for alias, erased in (("student-5", "student-5"), ("student-7", "student-6")):  # these merges were mistakes
        course.delete_alias(alias, undo=True)
        server.client.erase_student(erased, course.name)
    young.post_response("late", "q", correct=True)
    server.client.erase_student("late", young.name)
    dropped.erase()
    deployment.run("backup", tmp_path / "friday").check_returncode()

    newer = deployment.url if source == "the database" else tmp_path / "friday"
    with closing(Deployment(tmp_path, None)) as elsewhere:
        assert "There is no file" in elsewhere.run("restore", tmp_path / "monday", "--erasures-from", "typo").stderr
        restoring = elsewhere.run("restore", tmp_path / "monday", "--erasures-from", newer)
        assert "Students erased again: 4. Courses erased again: 1. Keys revoked again: 1." in restoring.stderr
        restored = elsewhere.serve("--no-trainer")
        assert held(restored.client.course(course.name)) == held(course)
        assert {each["name"] for each in restored.client.courses()} == {course.name, young.name}
        for name, student in ((course.name, "student-1"), (course.name, "student-2"), (young.name, "late")):
            assert restored.client.course(name).post_responses([answer(student, "q", answered_at=1)])["erased"] == 1
        with Client(restored.url, kept["key"]) as client, Client(restored.url, revoked["key"]) as thief:
            with pytest.raises(KnowtraceError, match="suspended"):
                client.courses()
            elsewhere.run("keys", "confirm", kept["id"], revoked["id"]).check_returncode()
            assert client.courses()
            with pytest.raises(KnowtraceError, match="revoked"):
                thief.courses()
    (tmp_path / "again").mkdir()
    again = Deployment(tmp_path / "again", None).run("restore", tmp_path / "monday", "--erasures-from", elsewhere.url)
    assert "Students erased again: 4. Courses erased again: 1." in again.stderr


def test_a_backup_may_pause_for_longer_than_a_transaction_may_idle(cluster, tmp_path, monkeypatch):
    url = cluster.new_database()
    assert (
        Deployment(tmp_path, url).run("restore", saved(tmp_path, lzma.decompress(STORED[-1].read_bytes()))).returncode
        == 0
    )
    monkeypatch.setattr(store, "_POSTGRES_SETUP", ["SET idle_in_transaction_session_timeout = '500ms'"])
    settings = Settings(database_url=url, data_dir=tmp_path)
    back_up(settings, tmp_path / "backup", lambda table: time.sleep(table == "responses"))
    with closing(sqlite3.connect(tmp_path / "backup")) as connection:
        assert connection.execute("SELECT count(*) FROM responses").fetchone()[0] > 1500
