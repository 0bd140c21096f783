"""How long each operation takes through the Python client and the command line, on a small and a large course.

    python -m benchmarks.latency

It starts its own server. With KNOWTRACE_DATABASE_URL set, it adds two courses to that database.
"""

import os
import random
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from knowtrace import Client, KnowtraceError
from knowtrace.demo import questions_of, responses_of
from knowtrace_models import simulate

SIZES = {
    "30 students, 3,000 responses": (30, 200, 10, 3000),
    "10,000 students, 1,000,000 responses": (10_000, 5000, 200, 10**6),
}
KNOWTRACE = [sys.executable, "-m", "knowtrace"]


def timed(action: Callable[[], object], repeats: int = 1) -> str:
    """The median time."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds)
    return f"{median:.1f} s" if median >= 1 else f"{1000 * median:.{int(median < 0.01)}f} ms"


@contextmanager
def server() -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"KNOWTRACE_DATA_DIR": folder, "KNOWTRACE_AUTO_TRAIN": "false"}
        with Path(folder, "log").open("w") as log:
            process = subprocess.Popen([*KNOWTRACE, "serve", "--port", "0"], stderr=log)
        try:
            while not _is_ready(folder):
                if process.poll() is not None:
                    sys.exit(Path(folder, "log").read_text())
                time.sleep(0.05)
            with Client() as client:
                yield client
        finally:
            process.terminate()
            process.wait()


def _is_ready(folder: str) -> bool:
    if Path(folder, "server.url").exists():
        with suppress(KnowtraceError), Client() as client:
            return bool(client.request("GET", "/readyz", retry=False))
    return False


def measure(client: Client, students: int, questions: int, skills: int, responses: int) -> dict[str, str]:
    simulated, dice = simulate(students, questions, skills, responses), random.Random(0)
    course, rows = client.course(f"benchmark-{secrets.token_hex(4)}"), responses_of(simulated)
    past = float(statistics.median(simulated.log["time"]))

    def pair() -> tuple[str, str]:
        return f"student-{dice.randrange(students)}", f"question-{dice.randrange(questions)}"

    def tutor_turn() -> None:
        student, question = pair()
        course.post_response(student, question, correct=True)
        course.predict(student, question)

    def command(*arguments: str) -> None:
        subprocess.run([*KNOWTRACE, *arguments], check=True, capture_output=True)

    times = {
        "Put the catalogue": timed(lambda: course.put_questions(questions_of(simulated))),
        "Post all responses in batches": timed(lambda: course.post_responses(rows)),
    }
    course.train("irt")
    course.predict(*pair())
    everyone = [(f"student-{student}", "question-0") for student in range(students)]
    times["Predict for every student, none cached"] = timed(lambda: course.predict_many(everyone))
    course.post_responses({"student_id": "long", "question_id": pair()[1], "correct": n % 2} for n in range(5000))
    times["First prediction for a student with 5,000 responses"] = timed(lambda: course.predict("long", "question-0"))
    course.predict_many(everyone)
    return times | {
        "Predict one pair": timed(lambda: course.predict(*pair()), 200),
        "Predict 1,000 pairs": timed(lambda: course.predict_many(pair() for _ in range(1000)), 20),
        "Predict one pair `at` a past time": timed(lambda: course.predict(*pair(), at=past), 100),
        "Post one response": timed(lambda: course.post_response(*pair(), correct=True), 200),
        "Post one, then predict": timed(tutor_turn, 200),
        "Read the course's summary": timed(course.summary, 20),
        "Roll back": timed(lambda: course.activate(1), 5),
        "`knowtrace predict`": timed(lambda: command("predict", course.name, *pair()), 5),
        "`knowtrace --help`": timed(lambda: command("--help"), 5),
    }


def main() -> None:
    with server() as client:
        columns = [measure(client, *size) for size in SIZES.values()]
    print(f"| | {' | '.join(SIZES)} |\n|{'---|' * (len(SIZES) + 1)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
