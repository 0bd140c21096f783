"""The container files, without a container engine: the image's own commands, and the compose file's, as plain
processes."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.courses import fill
from tests.deployment import Deployment, Server, free_port
from tests.files import saved

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
KEY = "a-key-for-this-test-only"

pytestmark = pytest.mark.skipif(
    not os.environ.get("KNOWTRACE_TEST_IMAGE"), reason="it installs anew; set KNOWTRACE_TEST_IMAGE"
)


def compose(**variables):
    with tempfile.NamedTemporaryFile() as empty:  # in place of a developer's own .env
        command = ["docker-compose", "--env-file", empty.name, "--profile", "dask", "config"]
        return subprocess.run(
            command, cwd=ROOT, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True
        )


def test_compose_has_no_default_secret_and_publishes_only_the_api_on_loopback():
    for given, missing in (("POSTGRES_PASSWORD", "KNOWTRACE_ADMIN_KEY"), ("KNOWTRACE_ADMIN_KEY", "POSTGRES_PASSWORD")):
        refused = compose(**{given: "x"})
        assert (refused.returncode > 0, missing in refused.stderr) == (True, True)
    services = yaml.safe_load(compose(POSTGRES_PASSWORD="x", KNOWTRACE_ADMIN_KEY=KEY).stdout)["services"]
    assert {name: "127.0.0.1" in str(service["ports"]) for name, service in services.items() if "ports" in service} == {
        "api": True
    }


def test_compose_builds_the_image_once_and_pulls_no_other_of_its_name():
    services = yaml.safe_load(compose(POSTGRES_PASSWORD="x", KNOWTRACE_ADMIN_KEY=KEY).stdout)["services"]
    ours = {name: service for name, service in services.items() if service["image"] == "knowtrace"}
    assert [name for name, service in ours.items() if "build" in service] == ["api"]
    assert {service["pull_policy"] for name, service in ours.items() if name != "api"} == {"never"}


def build(folder):
    """Every COPY and RUN but those that set up the system, with the image's paths below `folder`."""
    source, environment = folder / "source", dict(os.environ)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"  # for the base image's `python`
    source.mkdir()
    for instruction, rest in re.findall(r"^(COPY|RUN|ENV) (?!--from|apt-get|useradd)(.*)", DOCKERFILE, re.MULTILINE):
        words = re.sub(r"(?<![\w$])/(opt|data|home)", rf"{folder}/\1", rest)
        if instruction == "COPY":
            for name in words.split()[:-1]:
                assert f"!{name}\n" in (ROOT / ".dockerignore").read_text()
                subprocess.run(["cp", "-R", ROOT / name, source], check=True)
        elif instruction == "ENV":
            environment |= dict(each.split("=") for each in words.replace("$PATH", environment["PATH"]).split())
        else:
            subprocess.run(words, shell=True, cwd=source, env=environment, check=True)
    shutil.rmtree(source)
    return environment


def test_the_images_steps_and_the_composed_services_work(cluster, tmp_path):
    image, url, ports = build(tmp_path), cluster.new_database(), {"8000": str(free_port()), "8786": str(free_port())}
    variables = {
        "POSTGRES_PASSWORD": cluster.password,
        "KNOWTRACE_ADMIN_KEY": KEY,
        "KNOWTRACE_DASK_SCHEDULER": "tcp://scheduler:8786",
    }
    services = yaml.safe_load(compose(**variables).stdout)["services"]

    def local(text):
        text = text.replace("postgresql://knowtrace@postgres:5432/knowtrace", url.replace(f":{cluster.password}", ""))
        return re.sub(
            "8000|8786" if "postgresql" not in text else "$^",
            lambda port: ports[port[0]],
            re.sub(r"0\.0\.0\.0|(?<=//)scheduler", "127.0.0.1", text),
        )

    def kernels():
        return sorted(Path(image["NUMBA_CACHE_DIR"]).rglob("*.nbc"))

    with closing(Deployment(tmp_path, url)) as deployment:
        started, compiled = {}, kernels()
        for name in ("api", "trainer", "scheduler", "dask-worker"):
            own = {variable: local(value or "") for variable, value in services[name].get("environment", {}).items()}
            deployment.environment = image | own | {"KNOWTRACE_DATA_DIR": str(tmp_path / name)}
            loopback = ["--dashboard-address", "127.0.0.1:0"] * (name in ("scheduler", "dask-worker"))
            started[name] = deployment.start(*map(local, services[name]["command"]), *loopback, kind=Server, program=[])
        course = fill(started["api"].connect(lambda: KEY).new_course())
        health = [local(each) for each in json.loads(re.search(r"HEALTHCHECK .*CMD (.*)", DOCKERFILE)[1])]
        assert subprocess.run(health, env=image).returncode == 0
        assert course.import_file(saved(tmp_path, "user,item,correct\nada,question-1,1\n"))["accepted"] == 1
        course.train()
        assert course.predict("ada", "question-2")["basis"] == "model"
        assert started["api"].http.get("/sign-in").is_success
        assert not [event for event in started["trainer"].events() if "Dask" in event["event"]]
        assert kernels() == compiled != []
        started["api"].kill()
        assert subprocess.run(health, env=image, capture_output=True).returncode == 1
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.MULTILINE)
