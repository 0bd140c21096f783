"""The service starts, and keeps running, on the machines that people deploy to."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

import knowtrace_models
from knowtrace.errors import UnavailableError
from knowtrace.store import Database
from knowtrace.store.address import parse_address, shown_address
from tests.courses import answer
from tests.deployment import Deployment, free_port
from tests.postgres import Cluster
from tests.waiting import until

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()


def test_every_file_names_the_same_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["requires-python"] == f">={VERSION}"
    assert project["tool"]["mypy"]["python_version"] == VERSION
    assert project["tool"]["ruff"]["target-version"] == f"py{VERSION.replace('.', '')}"
    assert set(re.findall(r"FROM python:([\d.]+)", (ROOT / "Dockerfile").read_text())) == {VERSION}
    assert f"Python {VERSION} " in (ROOT / "README.md").read_text()


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    environment = {"PATH": os.environ["PATH"]}
    return lambda *words: subprocess.run(
        ["make", *words], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def test_make_says_how_to_get_a_missing_python(make, tmp_path):
    result = make("run", "PYTHON=no-such-python")
    assert result.returncode
    assert f"uv python install {VERSION}" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_make_keeps_a_fit_environment_and_rebuilds_one_of_another_python(make, tmp_path):
    assert make(".venv/pyvenv.cfg", f"PYTHON={sys.executable}").returncode == 0
    assert "venv --clear" not in make("--dry-run", "run").stdout
    assert "[dev]" not in make("--dry-run", "run").stdout
    (tmp_path / ".python-version").write_text("3.99\n")
    assert "python3.99 -m venv --clear" in make("--dry-run", "run").stdout


def locked_down(deployment):
    """Let the deployment run a copy of the models beside which nothing can be written, and give it no home folder.

    Files stand where the folders would go, since permissions do not hold for root.
    """
    install = deployment.folder / "install"
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(knowtrace_models.__file__).parent, install / "knowtrace_models", ignore=ignored)
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), "/dev/null/nowhere")
    deployment.environment |= nowhere | {"PYTHONPATH": str(install)}


def test_a_read_only_install_without_a_home_keeps_its_kernels_in_the_data_folder(tmp_path):
    with closing(Deployment(tmp_path, None)) as deployment:
        locked_down(deployment)
        subprocess.run([sys.executable, "-c", "import knowtrace_models"], env=deployment.environment, check=True)
        course = deployment.serve("--no-trainer").new_course()
        course.post_response("ada", "q1", correct=True)
        assert course.predict("ada", "q1")["probability"] > 0.5
    assert list(deployment.data_dir.glob("kernels/*/*.nbc"))
    assert deployment.data_dir.stat().st_mode & 0o777 == 0o700


def test_metrics_outlive_the_temporary_folder_and_a_killed_servers_are_removed(tmp_path):
    with closing(Deployment(tmp_path, None)) as deployment:
        (temporary := tmp_path / "temporary").mkdir()
        deployment.environment["TMPDIR"] = str(temporary)
        killed, running = (deployment.serve("--no-trainer") for _ in range(2))
        running.new_course().post_response("ada", "q1", correct=True)
        killed.kill()
        shutil.rmtree(temporary)
        deployment.serve("--no-trainer")
        assert len(list(deployment.data_dir.glob("metrics/*"))) == 2
        assert 'knowtrace_posted_responses_total{fate="accepted"} 1.0' in running.http.get("/metrics").text


@pytest.mark.parametrize(("quota", "threads"), [("max 100000", 15), ("400000 100000", 3), ("50000 100000", 1)])
def test_the_trainer_keeps_to_a_containers_cpu_quota(quota, threads):
    """The script stands in for a machine with 16 cores, and for the file in which a container finds its quota."""
    script = f"""
import builtins, io, os
QUOTA, real_open, real_exists = "/sys/fs/cgroup/cpu.max", builtins.open, os.path.exists
builtins.open = lambda path, *more, **options: (
    io.StringIO({quota!r}) if path == QUOTA else real_open(path, *more, **options)
)
os.path.exists = lambda path: path == QUOTA or real_exists(path)
os.cpu_count, os.sched_getaffinity = lambda: 16, lambda pid: set(range(16))
from knowtrace.settings import Settings
print(Settings().training_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{threads}\n"


@pytest.mark.parametrize(
    ("hosts", "names", "ports"),
    [("a:5432,b:5433", "a,b", "5432,5433"), ("a,b", "a,b", ","), ("[::1]:5432,b", "::1,b", "5432,")],
)
def test_an_address_can_list_hosts_as_libpq_does(hosts, names, ports):
    address = parse_address(f"postgres://me:hunter,2@{hosts}/db?sslmode=require")
    assert (address.password, address.database) == ("hunter,2", "db")
    assert address.query == {"host": names, "port": ports, "sslmode": "require"}
    assert names in shown_address(address)
    assert "hunter" not in shown_address(address)


def test_a_failover_gives_503_until_a_listed_host_can_be_written_to(cluster, tmp_path):
    """The promoted host is the same cluster, started again on the second port."""
    own, second_port = Cluster(cluster.binaries), free_port()
    url = own.new_database().replace(f":{own.port}/", f":{own.port},127.0.0.1:{second_port}/")

    def set_read_only(value):
        own.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        own.execute("SELECT pg_reload_conf()")

    try:
        with closing(Deployment(tmp_path, url)) as deployment:
            server = deployment.serve()
            course = server.new_course()
            course.post_response("ada", "q1", correct=True)
            set_read_only("on")
            until(lambda: server.http.get("/readyz").status_code == 503)
            assert server.http.post(f"/v1/courses/{course.name}/responses", json=answer("ada", "q2")).status_code == 503
            assert deployment.run("backup", tmp_path / "backup").returncode == 0
            set_read_only("off")
            own.stop()
            own.port = second_port
            own.start()
            until(lambda: server.http.get("/readyz").status_code == 200)
            course.post_response("ada", "q2", correct=False)
            assert course.train("bias")["activated"]
            assert len(server.events("trainer started")) == 1
    finally:
        own.remove()


def test_a_write_that_finds_the_server_read_only_is_unavailable_and_the_next_reconnects(cluster):
    with closing(Database(cluster.new_database())) as database:
        with pytest.raises(UnavailableError, match="25006"), database.write() as connection:  # noqa: PT012
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
            connection.exec_driver_sql("CREATE TABLE trial (n int)")
        with database.write() as connection:
            connection.exec_driver_sql("CREATE TABLE trial (n int)")
