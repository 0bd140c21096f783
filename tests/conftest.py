import os
from contextlib import closing

import pytest

from knowtrace.store.migrate import migrate
from tests.deployment import Deployment
from tests.files import saved
from tests.postgres import Cluster, find_binaries
from tests.statements import VERSION


@pytest.fixture(scope="session")
def cluster():
    if not (binaries := find_binaries()):
        reason = "PostgreSQL is not installed (found no initdb), so these tests ran on SQLite only"
        (pytest.fail if os.environ.get("KNOWTRACE_REQUIRE_POSTGRES") else pytest.skip)(reason)
    cluster = Cluster(binaries)
    yield cluster
    cluster.remove()


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def deploy(request, tmp_path_factory):
    """Makes a deployment with an empty database. Every test that uses it runs on both kinds."""
    cluster = request.getfixturevalue("cluster") if request.param == "postgresql" else None
    return lambda: closing(Deployment(tmp_path_factory.mktemp("deployment"), cluster and cluster.new_database()))


@pytest.fixture
def deployment(deploy):
    with deploy() as deployment:
        yield deployment


@pytest.fixture
def database(deployment):
    with deployment.database() as database:
        migrate(database)
        yield database


@pytest.fixture(scope="session")
def shared(deploy):
    with deploy() as deployment:
        yield deployment


@pytest.fixture(scope="session")
def server(shared):
    """One server and trainer for all the tests that need only a course of their own."""
    return shared.serve()


@pytest.fixture
def course(server):
    return server.new_course()


@pytest.fixture
def path(course):
    return f"/v1/courses/{course.name}"


@pytest.fixture
def send(server, path):
    """Posts xAPI statements to the course."""
    return lambda body, version="1.0.3", headers=None: server.http.post(
        f"{path}/xapi/statements", json=body, headers={VERSION: version} | (headers or {})
    )


@pytest.fixture
def load(course, tmp_path):
    """Imports some text into the course."""
    return lambda content, name="file.csv", **options: course.import_file(saved(tmp_path, content, name), **options)
