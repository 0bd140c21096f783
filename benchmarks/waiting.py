"""How long tutors wait while the server has something else to do, and how long it takes to start."""

import http.client
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np

from benchmarks.courses import MEDIUM, Filled, filled
from benchmarks.servers import Server, knowtrace, scratch_folder
from benchmarks.tables import print_row, print_table
from benchmarks.timing import duration, seconds

_TUTORS, _LOOP_S, _ROUNDS = 8, 8, 3
_LONG_HISTORY, _LONG_STUDENTS = 5000, 7


def _tutor(server: Server, course: Filled, goes_on: Callable[[], bool], *, posts: bool = True) -> list[float]:
    """The time of each turn. The standard library's client adds less to it than knowtrace's own."""
    turns = []
    with closing(http.client.HTTPConnection(urlsplit(server.client.url).netloc)) as connection:

        def send(route: str, body: object) -> None:
            headers = {"Authorization": f"Bearer {server.key}"}
            connection.request("POST", f"{course.path}/{route}", json.dumps(body).encode(), headers)
            reply = connection.getresponse()
            assert reply.read()
            assert reply.status == 200

        while goes_on():
            start, (pair,) = time.perf_counter(), course.pairs(1, None if posts else 1)
            if posts:
                send("responses", pair | {"correct": course.dice.random() < 0.65})
            send("predictions", {"pairs": [pair | {"question_id": course.question()}]})
            turns.append(time.perf_counter() - start)
    return turns


def _loop_p99(server: Server, course: Filled) -> float:
    end = time.perf_counter() + _LOOP_S
    with ThreadPoolExecutor(_TUTORS) as tutors:
        turns = tutors.map(lambda _: _tutor(server, course, lambda: time.perf_counter() < end), range(_TUTORS))
        return float(np.quantile(np.concatenate(list(turns)), 0.99))


def _while_training(server: Server, course: Filled) -> None:
    rounds = []
    for done in range(_ROUNDS):
        idle, job = _loop_p99(server, course), course.course.start_training(activate="never")
        time.sleep(10 * done)  # so that the rounds meet different parts of the training
        rounds.append((idle, _loop_p99(server, course)))
        assert course.course.job(job["id"])["state"] == "running"
        course.course.wait(course.course.cancel(job["id"]))
        time.sleep(3)
    idle, busy = np.median(rounds, axis=0)
    figure = f"{duration(busy)} against {duration(idle)}: {busy / idle:.2f} times"
    print_row("A tutor's loop, 99th percentile, with a training and without", figure, "2 times")


def _long_history(server: Server, course: Filled) -> None:
    names = [f"long-{number}" for number in range(_LONG_STUDENTS)]
    for name in names:
        answers = (
            pair | {"student_id": name, "correct": course.dice.random() < 0.65} for pair in course.pairs(_LONG_HISTORY)
        )
        course.course.post_responses(answers)
    course.meet(1)
    done = threading.Event()
    with ThreadPoolExecutor(1) as beside:
        waits = beside.submit(_tutor, server, course, lambda: not done.is_set(), posts=False)
        try:
            first = seconds(lambda: course.course.predict(names.pop(), course.question()), _LONG_STUDENTS)
        finally:
            done.set()
    print_row("First prediction for a student with 5,000 responses", duration(first), "50 ms")
    print_row("The longest that another prediction takes meanwhile", duration(max(waits.result())), "")


def main() -> None:
    with scratch_folder() as folder:
        with knowtrace(folder) as server:
            course = filled(server, MEDIUM)
            course.course.train()
            course.meet(MEDIUM.students)
            print_table("Waiting, on a course of a million responses", ["Work", "Measured", "Target"])
            _long_history(server, course)
            _while_training(server, course)
        start = time.perf_counter()
        with knowtrace(folder) as server:
            print_row("Second start, to ready", duration(time.perf_counter() - start), "3 s")
            time.sleep(3)  # the trainer starts beside it
            print_row("`knowtrace --help`", duration(seconds(lambda: server.command("--help"), 9)), "300 ms")
