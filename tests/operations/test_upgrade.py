"""What release 0.1.0 knew of imports, merges and voids goes on working after the migration.

`stored/imports-of-0.1.0.sqlite.xz` is a backup that the release made after `history` had run against it.
"""

import lzma
import uuid

import pytest

from knowtrace import KnowtraceError
from tests.courses import answer, held, marks
from tests.files import saved
from tests.operations.stored.make import FOLDER
from tests.statements import NOON, VERSION, statement, void

STATED, EARLY = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))
ATTEMPT = {"id": "http://lms/attempt/1", "definition": {"type": "http://adlnet.gov/expapi/activities/attempt"}}
MOODLE = statement(timestamp=NOON, context={"contextActivities": {"parent": [ATTEMPT]}})


def history(course, send, load):
    course.post_responses(
        [answer("ada", "q", False, answered_at=10, skills=["old"]), answer("ben", "r", answered_at=10)]
    )
    course.put_students([{"student_id": "ada", "groups": ["7a"]}])
    send([statement(id=STATED), MOODLE, void(EARLY), void("an id of a tutor's")])
    load(
        "user,item,correct,timestamp,skills,path,response_id\nada,q,1,10,new,unit,\ncy,q,1,20,,,c\ndi,q,1,20,,,d\n",
        on_conflict="replace",
    )
    course.post_response("di", "q", correct=False, response_id="d", on_conflict="replace")
    load("question_id,skills,retired\nr,stated,1\n")
    load("skill_id,name\nold,Old\n")
    load("student_id,groups,aliases\nada,7b,a@x\n")
    course.put_aliases(students={"ben": ["b@x"]})


def test_imports_merges_and_voids_of_the_first_release(deployment):
    backup = saved(deployment.folder, lzma.decompress((FOLDER / "imports-of-0.1.0.sqlite.xz").read_bytes()))
    deployment.run("restore", backup).check_returncode()
    server = deployment.serve()
    course = server.client.course("stored")

    def send(body):
        server.http.post("/v1/courses/stored/xapi/statements", json=body, headers={VERSION: "1.0.3"}).raise_for_status()

    send([MOODLE, statement(id=EARLY), void(STATED)])
    assert marks(course, "ada@example.org") == [1]
    assert course.post_response("ed", "q", correct=True, response_id="an id of a tutor's")["accepted"] == 1
    with pytest.raises(KnowtraceError, match="cannot be undone"):
        course.delete_alias("b@x", undo=True)

    assert [course.undo_import(each["id"])["removed"] for each in course.imports()] == [0, 0, 0, 1]
    assert [marks(course, name) for name in ("ada", "di", "b@x")] == [[0], [0], [1]]
    assert [(each["skills"], each["path"], each["retired"]) for each in course.questions()][:2] == [
        (["old"], [], False),
        ([], [], False),
    ]
    assert [each["title"] for each in course.skills()] == [None]
    assert server.http.get("/v1/courses/stored/students?student_id=ada").json() == {
        "student_id": "ada",
        "groups": ["7a"],
        "aliases": [],
    }
    assert held(course)["responses"] == sum(each["responses"] for each in course.questions()) == 5
