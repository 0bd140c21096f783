"""In the manner of Jepsen: concurrent clients against two servers on PostgreSQL, which are killed in turn.

Each client owns its students, so it knows exactly what has been acknowledged of them. After each operation it asks the
other server, and compares the answer with what the models give offline for that history.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from knowtrace.store import courses, histories, versions
from knowtrace_models import TrainedModel, make_log
from knowtrace_models.arrays import sigmoid
from knowtrace_models.log import make_asks
from knowtrace_models.replay import replay
from tests.courses import answer, fill, held
from tests.deployment import Deployment, free_port
from tests.files import saved
from tests.operations.tutors import Tutors, connected
from tests.waiting import until


def test_every_prediction_reflects_all_that_was_acknowledged_before_it(cluster, tmp_path):
    with closing(Deployment(tmp_path, cluster.new_database())) as deployment:
        ports = [free_port(), free_port()]
        servers = [deployment.serve("--no-trainer", port=port) for port in ports]
        steady, undone = deployment.serve(), []
        course, tutors = fill(servers[0].new_course()), Tutors()
        course.train("tracer"), course.train("irt")
        with deployment.database() as database, database.read() as connection:
            row = courses.get(connection, course.name)
            catalogue = histories.of_course(connection, row, lambda share: None)[1]
            models = {n: TrainedModel.from_bytes(versions.arrays(connection, row, n)).predictor for n in (1, 2)}
        path, soon = f"/v1/courses/{course.name}", time.time() + 3600  # so that no response is from before an erasure
        known, begun, activated, checks = {}, [2], [2], []

        def expected(version, student, question):
            questions, outcomes, times = zip(*known[student], strict=True) if known[student] else ((), (), ())
            log = make_log([0] * len(times), questions, outcomes, time=times)
            asks = make_asks(0, [question], soon + 9000)
            return sigmoid(replay(models[version], catalogue, log, asks, np.array([len(log)])))[0]

        def predicted(https, student, question):
            pair = {"student_id": student, "question_id": f"question-{question}", "at": soon + 9000}
            return tutors.send(https, "GET", f"{path}/predictions", params=pair)

        def client(number):
            dice, students = random.Random(number), [f"{number}/{n}" for n in range(3)]
            known.update({student: [] for student in students})
            start = dict.fromkeys(students, soon)  # an erasure bars the times up to the student's last
            with connected(servers[0]) as first, connected(servers[1]) as second:
                while not tutors.stopping.is_set():
                    https, student, question = (
                        dice.sample([first, second], 2),
                        dice.choice(students),
                        dice.randrange(30),
                    )
                    if dice.random() < 0.04:
                        tutors.send(https, "POST", f"{path}/erasures", json={"student_id": student})
                        start[student] = max((each[2] for each in known[student]), default=start[student]) + 1
                        known[student] = []
                    else:
                        latest = max((each[2] for each in known[student]), default=start[student])
                        at, correct = (
                            round(dice.uniform(start[student], latest) if dice.random() < 0.25 else latest + 3, 3),
                            dice.random() < 0.6,
                        )
                        body = answer(
                            student,
                            f"question-{question}",
                            correct,
                            answered_at=at,
                            response_id=f"{dice.getrandbits(64)}",
                        )
                        for _ in range(dice.choice([1, 1, 2])):
                            tutors.send(https, "POST", f"{path}/responses", json=body)
                        known[student].append((question, correct, at))
                    settled = len(activated)
                    reply = predicted(https[::-1], student, question)
                    assert reply["model"]["version"] in begun[settled - 1 :]
                    assert reply["probability"] == pytest.approx(
                        expected(reply["model"]["version"], student, question), abs=1e-6
                    )
                    checks.append(reply["model"]["version"])

        def admin():
            with connected(servers[0]) as first, connected(servers[1]) as second:
                while not tutors.stopping.wait(0.3):
                    begun.append(3 - begun[-1])
                    tutors.send([first, second], "POST", f"{path}/models/{begun[-1]}/activate")
                    activated.append(begun[-1])

        def check(https, student):
            reply = predicted(https, student, 7)
            assert reply["probability"] == pytest.approx(expected(reply["model"]["version"], student, 7), abs=1e-6)

        def clerk():
            """Imports two cumulative files and a roster that merges their students, and undoes them in any order.

            A request that is repeated after a kill could do either twice, so these go to a server that stays up.
            """
            dice, steady_course = random.Random(0), steady.client.course(course.name)
            with connected(servers[0]) as first, connected(servers[1]) as second:
                while not tutors.stopping.is_set():
                    main, alias = (f"{len(undone)}/{role}" for role in ("main", "alias"))
                    rows = [(dice.choice([main, alias]), dice.randrange(30), n % 3 > 0, 1000 + n) for n in range(12)]
                    rows += [(name, 0, True, 2000 + n) for n, name in enumerate((main, alias))]
                    files = {"week 1": rows[6:], "week 2": rows, "roster": None}
                    imported = {}
                    for name in [*files, *dice.sample(list(files), 3)]:
                        if name in imported:
                            steady_course.undo_import(imported.pop(name))
                        else:
                            lines = [f"{s},question-{q},{c},{t}\n" for s, q, c, t in files[name] or ()]
                            content = (
                                f"user,item,correct,timestamp\n{''.join(lines)}"
                                if lines
                                else f"student_id,aliases\n{main},{alias}\n"
                            )
                            job = steady_course.wait(steady_course.start_import(saved(tmp_path, content)))
                            imported[name] = job["id"]
                        stored = sorted({row for each in imported for row in files[each] or ()}, key=lambda row: row[3])
                        for student in (main, alias):
                            known[student] = [row[1:] for row in stored if row[0] == student or "roster" in imported]
                            if known[student]:
                                check([first, second], student), check([second, first], student)
                            else:
                                assert predicted([first, second], student, 7)["basis"] == "question_bias"
                    del known[main], known[alias]
                    undone.append(main)

        def has_got_on(checked, rounds):
            return (len(checks) > checked + 150 and len(undone) > rounds) or any(each.done() for each in working)

        with ThreadPoolExecutor(6) as threads:
            working = [
                threads.submit(admin),
                threads.submit(clerk),
                *(threads.submit(client, number) for number in range(4)),
            ]
            try:
                for victim in (0, 1, 0, None):
                    until(partial(has_got_on, len(checks), len(undone)))
                    if victim is not None:
                        servers[victim].kill()
                        servers[victim] = deployment.serve("--no-trainer", port=ports[victim])
            finally:
                tutors.stopping.set()
            for each in working:
                each.result()

        assert (set(checks), bool(tutors.refusals)) == ({1, 2}, True)
        servers.append(deployment.serve("--no-trainer"))
        for student in known:
            answers = [predicted([server.http], student, 7) for server in servers]
            assert answers[0] == answers[1] == answers[2]
            assert answers[0]["probability"] == pytest.approx(expected(activated[-1], student, 7), abs=1e-6)
        counts = held(servers[2].client.course(course.name))
        assert (
            counts["responses"]
            == sum(counts[f"question-{n}"][0] for n in range(30))
            == 1500 + sum(map(len, known.values()))
        )
