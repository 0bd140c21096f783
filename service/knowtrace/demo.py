"""A simulated course, trained and ready to be asked."""

import time
from contextlib import closing

import numpy as np

from knowtrace.courses import list_courses, update_course
from knowtrace.errors import SetupError
from knowtrace.fields import DAY_S
from knowtrace.ingest.ledger import Post
from knowtrace.ingest.questions import put_questions
from knowtrace.ingest.responses import commit
from knowtrace.ingest.students import put_students
from knowtrace.inputs import QuestionIn, ResponseIn
from knowtrace.replies import JobState
from knowtrace.settings import Settings
from knowtrace.store import Database
from knowtrace.trainer import Trainer
from knowtrace.training.queue import get_job, request_training
from knowtrace_models.log import student_bounds
from knowtrace_models.simulator import SimulatedCourse, simulate

COURSE = "simulated-demo"
_DESCRIPTION = "Simulated data: none of these students or questions is real."
_MISKEYED = (17, 42)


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
    """Fill and train the course, or do what an earlier run left undone. Its last weeks come after the training."""
    with closing(Database(settings.database())) as database:
        found = list_courses(database, [COURSE])
        if found and found[0]["active_model"]:
            return
        simulated = simulate(students=200, questions=200, responses=30_000, end=round(time.time()))
        simulated.log["correct"][np.isin(simulated.log["question"], _MISKEYED)] ^= 1
        for rows in np.split(
            np.arange(len(simulated.log)), student_bounds(simulated.log)[1:-1]
        ):  # all are at work lately
            simulated.log["time"][rows] += time.time() - simulated.log["time"][rows[-1]] - rows[0] % (3 * DAY_S) - 60
        responses = responses_of(simulated)
        later = len(responses) * 7 // 10
        if not found or not found[0]["responses"]:
            update_course(database, COURSE, {"description": _DESCRIPTION, "retrain_after": len(responses)})
            put_questions(database, COURSE, questions_of(simulated))
            put_students(
                database,
                COURSE,
                [{"student_id": f"student-{n}", "groups": [f"class-{n // 25 + 1}"]} for n in range(200)],
            )
            commit(database, [Post(COURSE, responses[:later])])
        job, trainer = request_training(database, COURSE, {}), Trainer(database, settings)
        while (job := get_job(database, COURSE, job["id"]))["state"] in (JobState.QUEUED, JobState.RUNNING):
            if not trainer.run_next():
                time.sleep(0.2)
        if job["error"]:
            raise SetupError(f"The simulated course could not be trained. {job['error']}")
        commit(database, [Post(COURSE, responses[later:])])
