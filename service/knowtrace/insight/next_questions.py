"""The next questions for a student."""

import time

import numpy as np

from knowtrace.errors import InvalidError
from knowtrace.inputs import NextIn, Pair
from knowtrace.predict.context import Context
from knowtrace.predict.predictions import Predictions
from knowtrace.predict.request import Request
from knowtrace.replies import Assessment, NextQuestion, NextQuestions
from knowtrace_models.arrays import Floats, Ints, look_up, sums
from knowtrace_models.insight.choosing import for_assessment, for_practice
from knowtrace_models.log import UNKNOWN, places_in_time

_ONLY_FOR = {"target": "practice", "avoid_last": "practice", "standard_error": "assessment", "since": "assessment"}


def next_questions(predictions: Predictions, course_name: str, wish: NextIn) -> NextQuestions:
    for name in wish.model_fields_set & _ONLY_FOR.keys():
        if _ONLY_FOR[name] != wish.purpose:
            raise InvalidError(f"{name} is for the purpose {_ONLY_FOR[name]}, and this request's is {wish.purpose}.")
    with predictions.context(course_name) as context:
        at, history = time.time() if wish.at is None else wish.at, context.history(wish.student_id, wish.at)
        skills = np.array([row.number for row in context.skills(wish.skills or ())], np.int64)
        numbers, unknown = _bank(context, wish, skills)
        asked: dict[int, NextQuestion] = {}

        def chance_of(places: Ints) -> Floats:
            rows = list(zip(places.tolist(), numbers[places].tolist(), strict=True))
            pairs = [Pair(student_id=wish.student_id, question_id=unknown.get(p) or context.names[n]) for p, n in rows]
            answers = predictions.answer(context, [Request.of(course_name, pairs, wish.at)])[0].reply()["predictions"]
            for (place, _), each in zip(rows, answers, strict=True):
                asked[place] = NextQuestion(
                    question_id=each["question_id"], probability=each["probability"], basis=each["basis"]
                )
            return np.array([each["probability"] for each in answers])

        gauge, assessment = context.gauge(), None
        if wish.purpose == "practice":
            random = np.random.default_rng(wish.seed)
            how = {"target": wish.target, "count": wish.count, "avoid_last": wish.avoid_last, "random": random}
            chosen, _ = for_practice(gauge, history, numbers, at, context.catalogue, chance_of, **how)  # type: ignore[arg-type]
        else:
            counted = places_in_time(history) >= (-np.inf if wish.since is None else wish.since)
            untimed = history["question"][~counted & np.logical_and.accumulate(np.isnan(history["time"])[::-1])[::-1]]
            history, repeated = history[counted], np.isin(numbers, untimed)
            chosen, ability, error = for_assessment(
                gauge, history, numbers, skills, at, context.catalogue, count=wish.count + int(repeated.sum())
            )
            chosen = chosen[~repeated[chosen]][: wish.count * (error > wish.standard_error)]
            chance_of(chosen)
            assessment = Assessment(
                ability=ability,
                standard_error=error,
                responses=len(history),
                untimed=len(untimed),
                done=not len(chosen),
            )
        return NextQuestions(
            model=context.model_name, questions=[asked[place] for place in chosen.tolist()], assessment=assessment
        )


def _bank(context: Context, wish: NextIn, skills: Ints) -> tuple[Ints, dict[int, str]]:
    """The numbers to choose from, and by their places the ids of candidates that the course does not know."""
    numbers, unknown = np.flatnonzero(context.offered), list[str]()
    if wish.candidates is not None:
        given = dict(zip(wish.candidates, context.question_numbers(wish.candidates), strict=True))
        numbers, unknown = (
            np.unique(np.array(list(given.values()), np.int64)),
            [name for name in given if given[name] == UNKNOWN],
        )
        numbers = numbers[look_up(context.offered, numbers, False)]
    if len(skills):
        return numbers[context.catalogue.skills.total(numbers, sums(skills, None, 0)) > 0], {}
    return np.append(numbers, np.full(len(unknown), UNKNOWN)), dict(enumerate(unknown, len(numbers)))
