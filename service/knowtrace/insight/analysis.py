"""The questions, units and skills, as the active version's training found them."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from knowtrace import replies
from knowtrace.errors import ConflictError, NotFoundError, shown
from knowtrace.predict.context import Context
from knowtrace.predict.predictions import Predictions
from knowtrace.store import catalogue
from knowtrace_models import TrainedModel
from knowtrace_models.arrays import Ints, look_up, sigmoid, sums
from knowtrace_models.insight.survey import FLAGS, Survey

type Order = Literal["flagged", "hardest", "easiest", "most_answered", "least_discriminating"]
_STANDINGS = np.linspace(-3, 3, 13)
_PRIOR_RESPONSES = 6


def _trained(context: Context) -> tuple[TrainedModel, Survey, replies.ModelName]:
    if not (context.model and context.model.survey and context.model_name):
        raise ConflictError(
            f"{context.course.name!r} has no active model, and the analysis is made in a training. Train one."
        )
    return context.model, context.model.survey, context.model_name


def _answered(context: Context, model: TrainedModel) -> Ints:
    """The questions of the training that the course still has."""
    numbers = np.flatnonzero(model.seen.total)
    return numbers.compress(look_up(context.known, numbers, False))


def analyse_questions(
    predictions: Predictions,
    course_name: str,
    *,
    question_id: str | None = None,
    flag: replies.Flag | None = None,
    search: str = "",
    order: Order = "flagged",
    cursor: int = 0,
    limit: int = 100,
) -> replies.QuestionAnalysisPage:
    with predictions.context(course_name) as context:
        (model, survey, name), names = _trained(context), context.names
    numbers = _answered(context, model)
    flagged = np.bincount(survey.flags[numbers], minlength=len(FLAGS)).tolist()
    if question_id is not None and not len(numbers := numbers[numbers == context.question_numbers([question_id])[0]]):
        raise NotFoundError(f"Version {name['version']} has not seen {shown(question_id)}. If it is new, train again.")
    numbers = numbers[survey.flags[numbers] == FLAGS.index(flag)] if flag else numbers
    if words := search.casefold():
        numbers = numbers[np.array([words in names[number].casefold() for number in numbers.tolist()], np.bool_)]
    easiness, total = survey.gauge.easiness.value, model.seen.total
    keys = {
        "flagged": np.where(survey.flags > 0, survey.discrimination - 1e9, -total),
        "hardest": easiness,
        "easiest": -easiness,
        "most_answered": -total,
        "least_discriminating": survey.discrimination,
    }
    listed = [
        replies.QuestionAnalysis(
            question_id=names[number],
            responses=int(total[number]),
            correct=float(model.seen.right[number] / total[number]),
            difficulty=float(-easiness[number]),
            discrimination=float(survey.discrimination[number]),
            discrimination_se=float(survey.discrimination_se[number]),
            flag=FLAGS[survey.flags[number]],
            curve=[
                replies.CurvePoint(ability=x, correct=y)
                for x, y in np.round(
                    [_STANDINGS, sigmoid(survey.intercept[number] + survey.discrimination[number] * _STANDINGS)], 4
                ).T.tolist()
            ],
            observed=[
                replies.ObservedPoint(ability=x, correct=right / count, responses=count)
                for x, (right, count) in zip(
                    survey.band_standings.tolist(), survey.by_band[number].tolist(), strict=True
                )
                if count
            ],
        )
        for number in numbers[np.argsort(keys[order][numbers], kind="stable")][cursor : cursor + limit].tolist()
    ]
    following = cursor + limit if cursor + limit < len(numbers) else None
    return replies.QuestionAnalysisPage(
        model=name, questions=listed, total=len(numbers), miskeyed=flagged[1], uninformative=flagged[2], next=following
    )


def rank_units(predictions: Predictions, course_name: str, depth: int, cursor: int, limit: int) -> replies.UnitPage:
    """The nodes at a depth of the questions' paths, the toughest first."""
    with predictions.context(course_name) as context:
        (model, survey, name), path = _trained(context), context.catalogue.path
        numbers = _answered(context, model)
        numbers = numbers[path.counts(numbers) >= depth]
        nodes, first, node = np.unique(
            path.numbers[path.start[numbers] + depth - 1], return_index=True, return_inverse=True
        )
        right, total = (sums(node, each[numbers], 0) for each in (model.seen.right, model.seen.total))
        usual = 1 - model.seen.right.sum() / model.seen.total.sum()
        toughness = (total - right + _PRIOR_RESPONSES * usual) / (total + _PRIOR_RESPONSES)
        difficulty, questions = (
            -sums(node, (survey.gauge.easiness.value * model.seen.total)[numbers], 0) / total,
            np.bincount(node),
        )
        places = np.argsort(-toughness, kind="stable")[cursor : cursor + limit].tolist()
        paths = [path.pairs(numbers[first[[place]]])[1][:depth].tolist() for place in places]
        segments = catalogue.path_segments(
            context.connection, context.course.id, {each for some in paths for each in some}
        )
    units = [
        replies.Unit(
            path=[segments[each] for each in some],
            toughness=float(toughness[place]),
            difficulty=float(difficulty[place]),
            questions=int(questions[place]),
            responses=int(total[place]),
        )
        for place, some in zip(places, paths, strict=True)
    ]
    return replies.UnitPage(model=name, units=units, next=cursor + limit if cursor + limit < len(nodes) else None)


def learning_curves(predictions: Predictions, course_name: str, skill_id: str | None) -> replies.LearningCurves:
    with predictions.context(course_name) as context:
        (_, survey, name), skills = (
            _trained(context),
            np.array([row.number for row in context.skills([skill_id] if skill_id else [])]),
        )
    by_opportunity, by_view = survey.by_opportunity.sum(axis=0), survey.by_view[-1]
    if skill_id:
        by_opportunity, by_view = (
            look_up(table, skills, 0)[0] for table in (survey.by_opportunity, survey.by_view[:-1])
        )
    return replies.LearningCurves(
        model=name, skill_id=skill_id, by_opportunity=_points(by_opportunity), by_problem_view=_points(by_view)
    )


def _points(counts: NDArray[Any]) -> list[replies.LearningPoint]:
    return [
        replies.LearningPoint(turn=turn, correct=right / count, responses=count)
        for turn, (right, count) in enumerate(counts.tolist(), 1)
        if count
    ]
