"""Small courses for the tests of the service."""

from knowtrace.demo import questions_of, responses_of
from knowtrace_models import simulate

SMALL = simulate(students=40, questions=30, skills=4, responses=1500, seed=1)
SLOW = {"model": "biased_mf", "params": {"k": 128}}
"""A training that takes a few seconds on `fill_for_slow_training`, however fast the small ones become."""


def answer(student, question, correct=True, **fields):
    return {"student_id": student, "question_id": question, "correct": correct, **fields}


def fill(course, simulated=SMALL):
    course.put_questions(questions_of(simulated))
    course.post_responses(responses_of(simulated))
    return course


def fill_for_slow_training(course):
    return fill(course, simulate(students=200, questions=200, responses=6000))


def chance(course, student, question, **options):
    return course.predict(student, question, **options)["probability"]


def chances(course, pairs, **options):
    return [row["probability"] for row in course.predict_many(pairs, **options)["predictions"]]


def held(course):
    """The course's counts, and each question's responses and correct ones."""
    counts = {name: value for name, value in course.summary().items() if isinstance(value, int)}
    return counts | {each["question_id"]: (each["responses"], each["correct_responses"]) for each in course.questions()}


def marks(course, student):
    return [row["correct"] for row in course.responses(student)]
