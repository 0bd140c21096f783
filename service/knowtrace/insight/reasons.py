"""Predictions with their reasons, in words."""

import time
from functools import lru_cache

import numpy as np

from knowtrace import replies
from knowtrace.errors import InvalidError
from knowtrace.predict.predictions import Predictions
from knowtrace.predict.request import Request
from knowtrace_models.forecast import Counts
from knowtrace_models.insight.reasons import FACTORS, reasons_for
from knowtrace_models.log import make_asks

_MOST_PAIRS = 100
_NOTICEABLE = 0.005


def explained(predictions: Predictions, request: Request) -> replies.Predictions:
    if len(request.times) > _MOST_PAIRS:
        raise InvalidError(
            f"With explain, a request can hold {_MOST_PAIRS} pairs, and this has {len(request.times):,}."
        )
    with predictions.context(request.course, request.version) as context:
        answer, course = predictions.answer(context, [request])[0].reply(), context.course
        if not request.times:
            return answer
        times = [None if np.isnan(at) else at for at in request.times]
        whole_history = lru_cache(1)(context.whole_history)
        places: dict[tuple[str, float | None], list[int]] = {}
        for place in sorted(range(len(times)), key=request.student_ids.__getitem__):
            places.setdefault((request.student_ids[place], times[place]), []).append(place)
        histories = ((whole_history(name).up_to(at), some) for (name, at), some in places.items())
        numbers = context.question_numbers(request.question_ids)
        asks = make_asks(0, numbers, [time.time() if at is None else at for at in times])
        question = Counts(*context.question_counts(asks["question"]).T)
        overall = Counts(*(np.full(len(asks), float(count)) for count in (course.correct_responses, course.responses)))
        served = np.array([each["probability"] for each in answer["predictions"]])
        found = reasons_for(context.model, context.catalogue, asks, histories, question, overall, served)
    tagged = context.catalogue.skills.counts(asks["question"]).tolist()
    for prediction, skills, effects, evidence in zip(
        answer["predictions"], tagged, found.effects.tolist(), found.evidence.astype(int).tolist(), strict=True
    ):
        reasons = [
            replies.Reason(
                factor=factor, effect=effect, text=_sentence(place, effect, evidence, "skill" if skills else "question")
            )
            for place, (factor, effect) in enumerate(zip(FACTORS, effects, strict=True))
            if abs(effect) > 1e-6
        ]
        prediction["why"] = replies.Why(
            start=found.start, reasons=sorted(reasons, key=lambda each: -abs(each["effect"]))
        )
    return answer


def _sentence(place: int, effect: float, evidence: list[list[int]], topic: str) -> str:
    points = round(100 * abs(effect))
    change = f"{'raises' if effect > 0 else 'lowers'} the chance by {points} point{'s' * (points != 1)}"
    change = change if abs(effect) >= _NOTICEABLE else "makes little difference"
    if place == 0:
        way = "easier" if effect > 0 else "harder"
        return f"For a new student this question is {way} than the course's usual one, which {change}."
    if place > len(evidence):
        return f"How the student's groups have done {change}."
    subject = (
        f"Their work on other {topic}s",
        f"Their earlier work on this {topic}",
        f"Their latest work on this {topic}",
    )[place - 1]
    return f"{subject}, {evidence[place - 1][0]:,} right of {evidence[place - 1][1]:,}, {change}."
