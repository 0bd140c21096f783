"""How long the routes for teaching decisions take, on a bank of 20,000 questions under the tracer.

python -m benchmarks.teaching
"""

import random
import secrets

from benchmarks.latency import server, timed
from benchmarks.tables import print_row, print_table
from knowtrace.demo import questions_of, responses_of
from knowtrace_models import simulate

STUDENTS, QUESTIONS = 1000, 20_000


def main() -> None:
    simulated, dice = simulate(STUDENTS, QUESTIONS, skills=100, responses=300_000), random.Random(0)

    def student() -> str:
        return f"student-{dice.randrange(STUDENTS)}"

    def question() -> str:
        return f"question-{dice.randrange(QUESTIONS)}"

    with server() as client:
        course = client.course(f"benchmark-{secrets.token_hex(4)}")
        course.put_questions(questions_of(simulated))
        course.put_students({"student_id": f"student-{n}", "groups": [n // 30]} for n in range(STUDENTS))
        course.post_responses(responses_of(simulated))
        course.train("tracer")
        course.predict_many((f"student-{n}", question()) for n in range(STUDENTS))
        actions = {
            "Predict 1,000 pairs": lambda: course.predict_many((student(), question()) for _ in range(1000)),
            "Predict 1,000 questions for one student": lambda: course.predict_many(
                ("student-1", question()) for _ in range(1000)
            ),
            "Next question for practice": lambda: course.next_questions(student()),
            "Next question of an assessment": lambda: course.next_questions(student(), purpose="assessment"),
            "One prediction with its reasons": lambda: course.predict(student(), question(), explain=True),
            "A student's mastery, with its history": lambda: course.mastery(student(), history=True),
            "A class of 30 by 100 skills": lambda: course.group_mastery(3),
            "1,000 questions of the analysis": lambda: next(course.analyse_questions()),
        }
        print_table("Students with 300 responses each", ["", "Median"])
        for name, action in actions.items():
            print_row(name, timed(action, 30))


if __name__ == "__main__":
    main()
