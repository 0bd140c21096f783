"""A simulated course, trained and ready to be asked."""

import time
from contextlib import closing

from knowtrace.courses import list_courses, update_course
from knowtrace.errors import SetupError
from knowtrace.ingest.ledger import Post
from knowtrace.ingest.questions import put_questions
from knowtrace.ingest.responses import commit
from knowtrace.inputs import QuestionIn, ResponseIn
from knowtrace.settings import Settings
from knowtrace.store import Database
from knowtrace.trainer import Trainer
from knowtrace.training.queue import get_job, request_training
from knowtrace_models.simulator import SimulatedCourse, simulate

COURSE = "simulated-demo"
_DESCRIPTION = "Simulated data: none of these students or questions is real."


def questions_of(course: SimulatedCourse) -> list[QuestionIn]:
    return [
        {
            "question_id": f"question-{number}",
            "skills": [f"skill-{skill}" for skill in skills],
            "path": [f"unit-{unit}"],
        }
        for number, (skills, unit) in enumerate(zip(course.skills, course.units.tolist(), strict=True))
    ]


def responses_of(course: SimulatedCourse) -> list[ResponseIn]:
    """In the order of time, as they would have been posted."""
    rows = course.log[course.log["time"].argsort(kind="stable")][["student", "question", "correct", "time", "duration"]]
    return [
        {
            "student_id": f"student-{student}",
            "question_id": f"question-{question}",
            "correct": bool(correct),
            "answered_at": moment,
            "duration_s": round(duration, 1),
        }
        for student, question, correct, moment, duration in rows.tolist()
    ]


def set_up_demo(settings: Settings) -> None:
    """Fill and train the course, or do what an earlier run left undone."""
    with closing(Database(settings.database())) as database:
        found = list_courses(database, [COURSE])
        if not found or not found[0]["responses"]:
            simulated = simulate(end=round(time.time()))
            update_course(database, COURSE, {"description": _DESCRIPTION})
            put_questions(database, COURSE, questions_of(simulated))
            commit(database, [Post(COURSE, responses_of(simulated))])
        if not found or not found[0]["active_model"]:
            job, trainer = request_training(database, COURSE, {}), Trainer(database, settings)
            while (job := get_job(database, COURSE, job["id"]))["state"] in ("queued", "running"):
                if not trainer.run_next():
                    time.sleep(0.2)
            if job["error"]:
                raise SetupError(f"The simulated course could not be trained. {job['error']}")
