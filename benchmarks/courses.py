"""Simulated courses on a server."""

import random
import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from benchmarks.servers import Server
from benchmarks.timing import seconds
from knowtrace import Course
from knowtrace.demo import questions_of
from knowtrace_models import simulate

CLASS_SIZE = 30


class Size(NamedTuple):
    students: int
    questions: int
    skills: int
    responses: int


SMALL, MEDIUM = Size(30, 200, 10, 3000), Size(10_000, 5000, 200, 10**6)
LARGE = Size(100_000, 50_000, 200, 10**7)


@dataclass(frozen=True)
class Filled:
    course: Course
    size: Size
    import_s: float
    dice: random.Random = field(default_factory=lambda: random.Random(0))

    @property
    def path(self) -> str:
        return f"/v1/courses/{self.course.name}"

    def student(self, among: int | None = None) -> str:
        return f"student-{self.dice.randrange(min(among or self.size.students, self.size.students))}"

    def question(self) -> str:
        return f"question-{self.dice.randrange(self.size.questions)}"

    def pairs(self, count: int, among: int | None = None) -> list[dict[str, Any]]:
        """Of the first so many students, or of all."""
        return [{"student_id": self.student(among), "question_id": self.question()} for _ in range(count)]

    def meet(self, students: int) -> None:
        """Bring the first so many students into the server's cache."""
        self.course.predict_many((f"student-{n}", "question-0") for n in range(min(students, self.size.students)))


def filled(server: Server, size: Size) -> Filled:
    """The responses come as a CSV file in the order of time, which mixes the students. Students are in classes."""
    simulated, course = simulate(*size), server.client.course(f"benchmark-{secrets.token_hex(4)}")
    file, log = server.folder / "responses.csv", simulated.log
    pl.DataFrame({name: log[name].copy() for name in ("student", "question", "correct", "time", "duration")}).sort(
        "time"
    ).select(
        student_id=pl.format("student-{}", "student"),
        question_id=pl.format("question-{}", "question"),
        correct="correct",
        answered_at=pl.col("time").cast(pl.Int64),
        duration_s="duration",
    ).write_csv(file)
    course.put_questions(questions_of(simulated))
    import_s = seconds(lambda: course.import_file(file))
    assert course.summary()["responses"] == size.responses
    course.put_students(
        {"student_id": f"student-{n}", "groups": [f"class-{n // CLASS_SIZE}"]} for n in range(size.students)
    )
    file.unlink()
    return Filled(course, size, import_s)
