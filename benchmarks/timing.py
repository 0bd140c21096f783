"""Timing an action, and putting a server under load with wrk."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

_SCRIPT = """
local bodies, turn = {}, math.floor(os.time() * 7919)
for line in io.lines(os.getenv("BODIES")) do table.insert(bodies, line) end
function request()
  turn = turn + 1
  return wrk.format("POST", nil, nil, bodies[1 + turn % #bodies])
end
"""


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def duration(time_s: float) -> str:
    return f"{time_s:.{int(time_s < 100)}f} s" if time_s >= 1 else f"{1000 * time_s:.{int(time_s < 0.01)}f} ms"


@contextmanager
def on_one_core(process: psutil.Process) -> Iterator[None]:
    """The first, with all its threads and children. `Load` runs on the last."""
    cores = sorted(os.sched_getaffinity(0))

    def allow(some: list[int]) -> None:
        for each in (process, *process.children(recursive=True)):
            for thread in each.threads():
                os.sched_setaffinity(thread.id, some)

    allow(cores[:1])
    yield
    allow(cores)


class Load:
    """Posts the bodies in turn, as fast as so many connections are answered."""

    def __init__(self, file: Path, url: str, bodies: Iterable[object], connections: int, key: str = "none") -> None:
        self._file, script = file, file.with_suffix(".lua")
        file.write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
        script.write_text(_SCRIPT)
        self._command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), "wrk", "-t1", f"-c{connections}", url]
        self._command += ["--script", str(script), "--timeout", "20s"]
        self._command += ["-H", "Content-Type: application/json", "-H", f"Authorization: Bearer {key}"]

    def rate(self, duration_s: int = 3) -> float:
        """Requests a second."""
        command, settings = [*self._command, f"-d{duration_s}s"], os.environ | {"BODIES": str(self._file)}
        report = subprocess.run(command, env=settings, capture_output=True, text=True, check=True).stdout
        if "Non-2xx" in report or "Socket errors" in report:
            sys.exit(f"{report}\nSome requests failed.")
        time.sleep(0.5)  # for the requests that were left unanswered
        return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])
