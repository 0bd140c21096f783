"""A request for predictions and its answer, as columns. A dict for each pair, kept while the request waits its turn,
would crowd the processor's cache."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple, Self, cast

from knowtrace import replies
from knowtrace.inputs import Pair
from knowtrace_models.forecast import Basis, Forecast

BASES = [cast(replies.Basis, basis.name.lower()) for basis in Basis]


class Request(NamedTuple):
    course: str
    student_ids: list[str]
    question_ids: list[str]
    times: list[float]
    """NaN for now."""
    version: int | None

    @classmethod
    def of(cls, course: str, pairs: Sequence[Pair], at: float | None = None, version: int | None = None) -> Self:
        usual = math.nan if at is None else at
        times = [usual] * len(pairs)
        if sum(map(len, pairs)) > 2 * len(pairs):
            times = [usual if (own := pair.get("at")) is None else own for pair in pairs]
        student_ids, question_ids = map(itemgetter("student_id"), pairs), map(itemgetter("question_id"), pairs)
        return cls(course, list(student_ids), list(question_ids), times, version)


class Answer(NamedTuple):
    request: Request
    model: replies.ModelName | None
    forecast: Forecast

    def reply(self) -> replies.Predictions:
        pairs, (probability, basis) = (self.request.student_ids, self.request.question_ids), self.forecast
        rows = zip(*pairs, probability.tolist(), basis.tolist(), strict=True)
        return {
            "model": self.model,
            "predictions": [
                {"student_id": s, "question_id": q, "probability": p, "basis": BASES[b]} for s, q, p, b in rows
            ],
        }
