"""Looking into a version: its decision thresholds, and what it has fitted for each question and skill."""

from collections.abc import Callable

from knowtrace.errors import ConflictError, InvalidError
from knowtrace.replies import Decision, QuestionParameters, QuestionParametersPage, SkillParameters, SkillParametersPage
from knowtrace.store import Database, catalogue, courses
from knowtrace.training.versions import get_version, load_version
from knowtrace_models import KINDS, Catalogue, TrainedModel
from knowtrace_models.protocol import Learner


def threshold_for(
    database: Database, course_name: str, version: int, sensitivity: float | None, specificity: float | None
) -> Decision:
    if (sensitivity is None) == (specificity is None):
        raise InvalidError("Give either sensitivity or specificity, as in ?sensitivity=0.9.")
    report = get_version(database, course_name, version)["report"]
    if not report or not report["roc"]:
        raise ConflictError(f"Version {version} was not validated on both right and wrong answers. Train on more.")
    # Thresholds rise along the curve, so sensitivity falls and specificity rises.
    if sensitivity is not None:
        return next(point for point in reversed(report["roc"]) if (point["sensitivity"] or 0) >= sensitivity)
    return next(point for point in report["roc"] if (point["specificity"] or 0) >= (specificity or 0))


def question_parameters(
    database: Database, course_name: str, version: int, cursor: int, limit: int
) -> QuestionParametersPage:
    """Of the questions that the version was trained on. A page with fewer than `limit` need not be the last."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        model = load_version(connection, course, version)
        rows = catalogue.page_of_questions(connection, course.id, cursor, limit + 1)
    if (columns := model.question_parameters(Catalogue())) is None:
        raise _has_none(version, model, lambda learner: learner.question_parameters)
    trained = model.seen.total
    questions = [
        QuestionParameters(
            question_id=row.name,
            responses=int(trained[row.number]),
            parameters={name: float(column[row.number]) for name, column in columns.items()},
        )
        for row in rows[:limit]
        if row.number < len(trained) and trained[row.number]
    ]
    return QuestionParametersPage(questions=questions, next=rows[limit].number if len(rows) > limit else None)


def skill_parameters(
    database: Database, course_name: str, version: int, cursor: int, limit: int
) -> SkillParametersPage:
    """Of the skills that the version was trained on."""
    with database.read() as connection:
        course = courses.get(connection, course_name)
        model = load_version(connection, course, version)
        trained = model.seen.skills
        numbers: list[int] = (cursor + trained[cursor:].nonzero()[0][: limit + 1]).tolist()
        names = catalogue.skill_names(connection, course.id, numbers)
    if (columns := model.skill_parameters()) is None:
        raise _has_none(version, model, lambda learner: learner.skill_parameters)
    skills = [
        SkillParameters(
            skill_id=names[number],
            responses=int(trained[number]),
            parameters={name: float(column[number]) for name, column in columns.items()},
        )
        for number in numbers[:limit]
    ]
    return SkillParametersPage(skills=skills, next=numbers[limit] if len(numbers) > limit else None)


def _has_none(version: int, model: TrainedModel, wanted: Callable[[Learner], object]) -> ConflictError:
    having = " or ".join(name for name, kind in KINDS.items() if kind.learner and wanted(kind.learner))
    return ConflictError(
        f"Version {version} is {model.recipe.kind.name}, which has no such parameters. Train {having}."
    )
