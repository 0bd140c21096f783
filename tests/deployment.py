"""Real knowtrace processes on a scratch data folder and database."""

import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import closing, suppress

import httpx2
import psutil

from knowtrace import Client
from knowtrace.store import Database
from tests.waiting import until

COMMAND = [sys.executable, "-m", "knowtrace"]


class Process:
    def __init__(self, arguments, environment, log_path, command=COMMAND):
        self.log_path = log_path
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(
                [*command, *arguments], env=environment, stdout=log, stderr=log, start_new_session=True
            )

    def events(self, name=None):
        lines = self.log_path.read_text().splitlines(keepends=True)
        events = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]
        return [event for event in events if name in (None, event["event"])]

    def first(self, name):
        def logged():
            assert self.popen.poll() is None, self.log_path.read_text()
            return self.events(name)

        return until(logged)[0]

    def descendants(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def kill(self):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()


class Server(Process):
    def connect(self, key):
        self.url = self.first("listening")["url"]
        self.key = key()
        self.client = Client(self.url, self.key)
        self.http = httpx2.Client(base_url=self.url, headers=bearer(self.key), timeout=60, trust_env=False)
        until(lambda: self.http.get("/readyz").status_code == 200)
        return self

    def new_course(self):
        return self.client.course(f"course-{uuid.uuid4().hex[:8]}")

    def kill(self):
        super().kill()
        if hasattr(self, "client"):
            self.client.close()
            self.http.close()


class Deployment:
    """A database, and the processes that a test starts on it. They all end with the test."""

    def __init__(self, folder, url):
        self.folder, self.data_dir = folder, folder / "knowtrace-data"
        self.url = url or f"sqlite:///{self.data_dir}/knowtrace.db"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("KNOWTRACE_")}
        self.environment |= {"KNOWTRACE_DATA_DIR": str(self.data_dir), "KNOWTRACE_DATABASE_URL": url or ""}
        self.environment |= {"KNOWTRACE_AUTO_TRAIN": "false", "TMPDIR": str(folder)}
        self.processes = []

    def _settings(self, settings):
        return self.environment | {f"KNOWTRACE_{name.upper()}": str(value) for name, value in settings.items()}

    def start(self, *arguments, kind=Process, program=COMMAND, **settings):
        process = kind(arguments, self._settings(settings), self.folder / f"{len(self.processes)}.log", program)
        self.processes.append(process)
        return process

    def serve(self, *options, command="serve", port=0, **settings):
        server = self.start(command, "--port", str(port), *options, kind=Server, **settings)
        return server.connect(lambda: settings.get("admin_key") or self.admin_key())

    def admin_key(self):
        return (self.data_dir / "admin.key").read_text().strip()

    def run(self, *arguments, **settings):
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, env=self._settings(settings), capture_output=True, text=True, timeout=120)

    def database(self):
        self.data_dir.mkdir(exist_ok=True)
        return closing(Database(self.url))

    def close(self):
        for process in self.processes:
            process.kill()


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
