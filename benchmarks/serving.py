"""What each model costs to train and to serve, through the Python client, on the two courses of `latency`.

python -m benchmarks.serving
"""

import random
import secrets

from benchmarks.latency import SIZES, server, timed
from knowtrace import Client, Course
from knowtrace.demo import questions_of, responses_of
from knowtrace_models import KINDS, simulate


def filled(client: Client, size: tuple[int, int, int, int]) -> Course:
    simulated, course = simulate(*size), client.course(f"benchmark-{secrets.token_hex(4)}")
    course.put_questions(questions_of(simulated))
    course.post_responses(responses_of(simulated))
    return course


def measure(course: Course, model: str, students: int, questions: int) -> list[str]:
    dice = random.Random(0)

    def pairs(count: int) -> list[tuple[str, str]]:
        return [(f"student-{dice.randrange(students)}", f"question-{dice.randrange(questions)}") for _ in range(count)]

    training = timed(lambda: course.train(model))
    course.predict_many((f"student-{student}", "question-0") for student in range(students))
    return [
        training,
        timed(lambda: course.predict_many(pairs(1)), 100),
        timed(lambda: course.predict_many(pairs(1000)), 10),
    ]


def main() -> None:
    with server() as client:
        filled(client, (30, 20, 2, 1000)).train()  # so that the trainer has loaded its libraries
        courses = [(filled(client, size), *size[:2]) for size in SIZES.values()]
        columns = [f"{size}: {work}" for size in ("Small", "Large") for work in ("train", "1 pair", "1,000 pairs")]
        print(f"| Model | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        for model in KINDS:
            cells = [cell for course, *size in courses for cell in measure(course, model, *size)]
            print(f"| `{model}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
