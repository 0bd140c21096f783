"""Stored versions that a release cannot read."""

import io
import json

import numpy as np
import pytest
import sqlalchemy as sa

from knowtrace.store import schema
from tests.courses import chance, fill

UNKNOWN = {
    "tag": lambda header: header["content"]["predictor"].update(tag="transformer"),
    "class": lambda header: header.update(format=1, content={"predictor": {"class": "Transformer", "fields": {}}}),
    "field": lambda header: header["content"]["predictor"]["fields"].update(dropout=0.1),
    "part": lambda header: header["content"].update(calendar=[]),
    "model": lambda header: header["recipe"].update(model="transformer"),
    "format": lambda header: header.update(format=99),
}


def rewrite(deployment, course, version, change):
    """Replace a version's bytes with what `change` makes of them. Returns them as they were."""
    its_course = sa.select(schema.courses.c.id).where(schema.courses.c.name == course.name).scalar_subquery()
    it = (schema.version_arrays.c.course_id == its_course, schema.version_arrays.c.version == version)
    with deployment.database() as database, database.write() as connection:
        stored = connection.scalar(sa.select(schema.version_arrays.c.arrays).where(*it))
        connection.execute(schema.version_arrays.update().where(*it).values(arrays=change(stored)))
    return stored


def with_header(stored, edit):
    with np.load(io.BytesIO(stored)) as archive:
        arrays = dict(archive)
    edit(header := json.loads(arrays["header"].tobytes()))
    np.savez(changed := io.BytesIO(), **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return changed.getvalue()


@pytest.mark.parametrize("what", UNKNOWN)
def test_a_version_from_a_newer_release_is_left_alone(shared, server, course, path, what):
    fill(course).train("bias")
    stored = rewrite(shared, course, 1, lambda stored: with_header(stored, UNKNOWN[what]))
    reply = server.http.get(f"{path}/predictions?student_id=student-1&question_id=question-1")
    assert (reply.status_code, "Upgrade knowtrace" in reply.text) == (503, True)
    assert "newer release" in course.train("bias", activate="if_better")["reason"]
    rewrite(shared, course, 1, lambda _: stored)
    assert course.predict("student-1", "question-1")["model"]["version"] == 1


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda stored: stored[:-50], "damaged"),
        (lambda stored: with_header(stored, lambda h: h.update(format=0)), "older"),
    ],
    ids=["damaged", "older"],
)
def test_versions_that_cannot_be_read_are_replaced_and_kept(deployment, damage, words):
    server = deployment.serve()
    course = fill(server.new_course())
    for _ in range(3):
        course.train("bias")
    for version in (2, 3):
        rewrite(deployment, course, version, damage)
    assert 0 < chance(course, "student-1", "question-1") < 1
    assert {1, 2, 3} <= {each["version"] for each in course.models()}
    assert sum(job["automatic"] for job in course.jobs()) == 1
    assert words in server.http.post(f"/v1/courses/{course.name}/models/3/activate").text
