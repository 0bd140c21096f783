"""The jobs. A training reads the course, trains, decides on activation, and publishes in one transaction."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from knowtrace.errors import ConflictError, NotFoundError
from knowtrace.replies import EvaluationResult, TrainingResult, Trial
from knowtrace.settings import Settings
from knowtrace.store import Connection, Database, courses, histories, jobs, versions
from knowtrace.store.courses import CourseRow
from knowtrace.store.jobs import JobRow
from knowtrace.training.lease import LeaseLostError, StoppingError
from knowtrace.training.versions import load_version, prune
from knowtrace_models import Catalogue, recipe, train
from knowtrace_models.costs import affordable_workers
from knowtrace_models.log import Log
from knowtrace_models.progress import Progress, part_of
from knowtrace_models.protocol import Recipe, Shape
from knowtrace_models.search import LEAST_TO_COMPARE
from knowtrace_models.storage import NewerFormatError
from knowtrace_models.training import Scored, compare, contest


class Decision(NamedTuple):
    activate: bool
    reason: str


def _read(
    database: Database, course_name: str, recipes: Sequence[Recipe], most_bytes: float, progress: Progress
) -> tuple[CourseRow, Log, Catalogue]:
    """A job that cannot fit in memory fails here, before it has read anything large."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        affordable_workers(recipes, Shape(course.responses, course.students, course.questions), most_bytes)
        return course, *histories.of_course(connection, course, part_of(progress, 0, 0.1))


def as_trial(scored: Scored) -> Trial:
    return Trial(model=scored.recipe.kind.name, params=scored.recipe.as_json()["params"], validation=scored.scores)


def run_evaluation(
    database: Database, job: JobRow, course_name: str, progress: Progress, settings: Settings
) -> EvaluationResult:
    most_bytes = settings.trainer_memory_mb * 2**20
    recipes = [recipe(**each) for each in job.request["models"]]
    _, log, questions = _read(database, course_name, recipes, most_bytes, progress)
    compared = compare(recipes, log, questions, job.request["seed"], part_of(progress, 0.1, 1), most_bytes)
    result = EvaluationResult(models=[as_trial(each) for each in compared])
    with database.write() as connection:
        if not jobs.succeed(connection, job, result):
            raise LeaseLostError
    return result


def run_training(
    database: Database, job: JobRow, course_name: str, progress: Progress, settings: Settings
) -> TrainingResult:
    most_bytes = settings.trainer_memory_mb * 2**20
    asked, seed, policy = (
        recipe(job.request["model"], job.request["params"]),
        job.request["seed"],
        job.request["activate"],
    )
    course, log, questions = _read(database, course_name, [asked], most_bytes, progress)
    training = train(asked, log, questions, seed, part_of(progress, 0.1, 0.9), most_bytes)

    decision = Decision(policy == "always", f"The request said to activate {policy}.")
    if policy == "if_better":
        decision = _compare(database, course, training.model.recipe, log, questions, seed, part_of(progress, 0.9, 0.99))
    summary: dict[str, Any] = {
        "params": training.model.recipe.as_json()["params"],
        "recipe": asked.as_json(),
        "seed": seed,
        "responses": len(log),
        "validation": training.validation,
        "baseline": training.baseline,
        "trials": [as_trial(trial) for trial in training.trials],
    }
    name, stored = training.model.recipe.kind.name, training.model.to_bytes()

    with database.write() as connection:
        now = courses.get(connection, course_name, lock=True)
        if training.model.holds_student_rows and now.erasures != course.erasures:
            raise StoppingError  # it may hold a student who has been erased meanwhile, so the job starts again
        if decision.activate:
            decision = _unless_overruled(connection, job, course, now) or decision
        version = versions.add(
            connection,
            now,
            stored,
            name=name,
            watermark=course.stamp,
            holds_student_rows=training.model.holds_student_rows,
            summary=summary,
            report=training.report,
        )
        if decision.activate:
            versions.activate(connection, now, version)
        if decision.activate or job.automatic:
            jobs.restart_retraining_clock(connection, now, course.stamp)
        prune(connection, courses.get(connection, course_name))
        result = TrainingResult(
            version=version,
            name=name,
            activated=decision.activate,
            reason=decision.reason,
            validation=training.validation,
        )
        if not jobs.succeed(connection, job, result):
            raise LeaseLostError
    return result


def _compare(
    database: Database, course: CourseRow, chosen: Recipe, log: Log, questions: Catalogue, seed: int, progress: Progress
) -> Decision:
    active = course.active_version
    if active is None:
        return Decision(True, "No version was active.")
    try:
        with database.read() as connection:
            watermark = versions.get(connection, course, active).watermark
            holder = load_version(connection, course, active)
    except (ConflictError, NotFoundError) as error:
        if isinstance(error.__cause__, NewerFormatError):
            return Decision(False, f"Version {active} stays: it is from a newer release, and cannot be compared here.")
        return Decision(True, f"The active version {active} cannot be loaded.")
    responses, new, old = contest(chosen, holder, watermark, log, questions, seed, progress)
    if new is None or old is None:
        return Decision(
            False,
            f"Version {active} stays: only {responses} responses that came after its training could be held out, "
            f"and a comparison needs {LEAST_TO_COMPARE}.",
        )
    better = new["log_loss"] < old["log_loss"]
    return Decision(
        better,
        f"{'Better' if better else 'No better'} than version {active} on {responses:,} responses that neither was "
        f"trained on: log loss {new['log_loss']:.4f} against {old['log_loss']:.4f}.",
    )


def _unless_overruled(connection: Connection, job: JobRow, before: CourseRow, now: CourseRow) -> Decision | None:
    """A pin outranks `if_better`, and any request that was made before the pin."""
    if now.active_version is None:
        return None
    conditional = job.request["activate"] == "if_better"
    pinned_at = versions.get(connection, now, now.active_version).pinned_at
    if pinned_at is not None and (conditional or pinned_at > job.created_at):
        return Decision(False, f"Version {now.active_version} stays: it is pinned.")
    if conditional and now.active_version != before.active_version:
        return Decision(False, f"Version {now.active_version} stays: it was activated during this training.")
    return None
