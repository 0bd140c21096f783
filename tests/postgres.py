"""A throwaway PostgreSQL cluster, from the binaries that are installed."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.deployment import free_port
from tests.waiting import has_ended, until


def find_binaries():
    """The folder with `initdb` and `postgres`, or None. Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian[-1] if debian else None)
    return initdb and Path(initdb).resolve().parent


class Cluster:
    def __init__(self, binaries):
        self.binaries, self.folder = binaries, Path(tempfile.mkdtemp(prefix="knowtrace-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self.password = uuid.uuid4().hex
        (self.folder / "password").write_text(self.password)
        options = ["--username=tester", "--auth=md5", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [binaries / "initdb", *options, "data"], cwd=self.folder, user=self.user, check=True, capture_output=True
        )
        self.port = free_port()
        self.start()

    def start(self):
        # With synchronous_commit off, the tests show that knowtrace turns it on for its own connections.
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", "synchronous_commit=off"]
        with (self.folder / "log").open("ab") as log:
            command = [self.binaries / "postgres", "-D", "data", *options]
            self.process = subprocess.Popen(command, cwd=self.folder, user=self.user, stdout=log, stderr=log)
        until(lambda: self.execute("SELECT 1"), ignoring=psycopg.OperationalError)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def crash(self):
        """kill -9 of all of its processes."""
        processes = [main := psutil.Process(self.process.pid), *main.children()]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        until(lambda: all(has_ended(process) for process in processes))

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            return connection.execute(statement).statusmessage

    def new_database(self, encoding="UTF8"):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
        return self.url(name)
