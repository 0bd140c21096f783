"""Servers to measure, each in processes of its own on loopback. KNOWTRACE_DATABASE_URL, if set, is passed on."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil

from knowtrace import Client

KNOWTRACE = str(Path(sys.executable).with_name("knowtrace"))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(command: Sequence[str | Path], ready_url: str, settings: Mapping[str, str]) -> Iterator[psutil.Process]:
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env={**os.environ, **settings}, stdout=log, stderr=log) as process,
        httpx2.Client(trust_env=False) as probe,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx2.TransportError):
                    if probe.get(ready_url).is_success:
                        break
                time.sleep(0.02)
            else:
                log.seek(0)
                sys.exit(f"{log.read()}\n{command[0]} did not start.")
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


@dataclass(frozen=True)
class Server:
    client: Client
    key: str
    folder: Path
    process: psutil.Process
    settings: Mapping[str, str]

    def command(self, *arguments: object) -> None:
        line = [KNOWTRACE, *map(str, arguments)]
        subprocess.run(line, env={**os.environ, **self.settings}, check=True, capture_output=True)


@contextmanager
def knowtrace(folder: Path) -> Iterator[Server]:
    """With default settings, but that it trains only when it is asked to."""
    key, port = secrets.token_urlsafe(), free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {"KNOWTRACE_DATA_DIR": str(folder / "data"), "KNOWTRACE_AUTO_TRAIN": "false"}
    settings |= {"KNOWTRACE_ADMIN_KEY": key, "KNOWTRACE_KEY": key, "KNOWTRACE_URL": url}
    with (
        running([KNOWTRACE, "serve", "--port", str(port)], f"{url}/readyz", settings) as process,
        Client(url, key) as client,
    ):
        yield Server(client, key, folder, process, settings)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the project's own disk: the system's folder for such files may be in memory, where a commit costs nothing."""
    build = Path(__file__).resolve().parents[1] / "build"
    build.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=build) as folder:
        yield Path(folder)


@contextmanager
def peak_memory(processes: Callable[[], list[psutil.Process]]) -> Iterator[list[int]]:
    """Its list ends with the most bytes that any of the processes held, without files' pages, which can be dropped."""
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):
                held = (each.memory_info() for each in processes())
                peak[0] = max(peak[0], *(each.rss - getattr(each, "shared", 0) for each in held), 0)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
