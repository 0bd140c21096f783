"""A bounded load on loopback: tutors who post, retry as a real one would, and note what came of it."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2

from tests.courses import answer, held
from tests.deployment import bearer
from tests.waiting import until

QUICK_S = 20


class Tutors:
    def __init__(self):
        self.acknowledged, self.refusals, self.stopping = {}, [], threading.Event()

    def send(self, https, method, address, **request):
        """Until one of the servers acknowledges it. Anything but success is a lost connection or a quick, clear 503."""
        deadline = time.monotonic() + 120
        for http in itertools.cycle(https):
            assert time.monotonic() < deadline
            try:
                reply = http.request(method, address, **request)
            except httpx2.NetworkError, httpx2.RemoteProtocolError:
                self.refusals.append(None)
            else:
                if reply.is_success:
                    return reply.json()
                assert (reply.status_code, "retry-after" in reply.headers) == (503, True), reply.text
                self.refusals.append(503)
            time.sleep(0.05)
        return None

    def work(self, server, path, student):
        with connected(server) as http:
            for turn in itertools.takewhile(lambda _: not self.stopping.is_set(), itertools.count()):
                body = answer(student, f"question-{turn % 30}", turn % 3 > 0, response_id=f"{student}/{turn}")
                self.send([http], "POST", f"{path}/responses", json=body)
                self.acknowledged.setdefault(student, []).append(body["response_id"])
                self.send(
                    [http], "GET", f"{path}/predictions", params={"student_id": student, "question_id": "question-1"}
                )
                time.sleep(0.01)

    def go_on(self):
        """Wait until every tutor has had more responses acknowledged."""
        then = {student: len(ids) for student, ids in self.acknowledged.items()}
        until(
            lambda: (
                len(self.acknowledged) == 4
                and all(len(ids) > then.get(name, 0) + 5 for name, ids in self.acknowledged.items())
            )
        )


def connected(server):
    return httpx2.Client(base_url=server.url, headers=bearer(server.key), timeout=QUICK_S, trust_env=False)


@contextmanager
def tutors_on(server, course_name):
    """At the end, each acknowledged response must be stored exactly once, and the counts must agree."""
    tutors = Tutors()
    with ThreadPoolExecutor(4) as threads:
        working = [threads.submit(tutors.work, server, f"/v1/courses/{course_name}", f"tutor-{n}") for n in range(4)]
        try:
            tutors.go_on()
            yield tutors
            tutors.go_on()
        finally:
            tutors.stopping.set()
            for each in working:
                each.result()


def assert_nothing_lost_or_doubled(tutors, course, others=1500):
    assert {
        student: [row["response_id"] for row in course.responses(student)] for student in tutors.acknowledged
    } == tutors.acknowledged
    total = others + sum(map(len, tutors.acknowledged.values()))
    assert held(course)["responses"] == sum(each["responses"] for each in course.questions()) == total
