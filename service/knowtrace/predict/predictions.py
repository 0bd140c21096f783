"""Predictions, in three lanes.

Small requests that arrive together are answered together on one thread: they share the check of the course's row and
one call of the model. When several of their students are not in the cache, as after an activation, those requests move
to a second such thread. Whatever turns out to need much reading, such as a long history or a model to load, moves to a
pool of other threads, where it holds up nobody.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from knowtrace import metrics, replies
from knowtrace.batching import Batcher
from knowtrace.errors import NotFoundError, UnavailableError
from knowtrace.inputs import Mention, Pair
from knowtrace.predict.context import ColdError, Context, Contexts, DamagedError, NotQuickError, Pace
from knowtrace.predict.rewind import rewind
from knowtrace.predict.students import Roll, Students
from knowtrace.store import Database
from knowtrace_models.forecast import Basis, Counts, Forecast, forecast, needs_counts
from knowtrace_models.log import make_asks

_QUICK_PAIRS, _COLD_PAIRS = 2000, 64
_QUICK, _COLD = Pace(rows=2000, cold_students=2), Pace(rows=20_000, cold_students=_COLD_PAIRS)
_MOST_WAITING_PAIRS = 500_000
_BASES = [cast(replies.Basis, basis.name.lower()) for basis in Basis]
_COUNTERS = [metrics.PREDICTIONS.labels(basis) for basis in _BASES]


class Request(NamedTuple):
    course: str
    pairs: Sequence[Pair]
    at: float | None = None
    version: int | None = None


class Predictions:
    def __init__(
        self, database: Database, cache_bytes: int, on_damage: Callable[[str, int], None] = lambda *_: None
    ) -> None:
        """`on_damage` hears the course and the number of an active version that cannot be loaded."""
        self._database, self._on_damage = database, on_damage
        self._contexts, self._students = Contexts(cache_bytes // 2), Students(cache_bytes)
        self._quick_lane = Batcher(partial(self._answer_together, _QUICK), _QUICK_PAIRS, _MOST_WAITING_PAIRS)
        self._cold_lane = Batcher(partial(self._answer_together, _COLD), _COLD_PAIRS, _MOST_WAITING_PAIRS)
        self._slow_lane, self._slow_pairs = ThreadPoolExecutor(4), 0

    async def predict(self, request: Request) -> replies.Predictions:
        weight = len(request.pairs) + 1
        try:
            if weight <= _QUICK_PAIRS:
                return await self._quick_lane.submit(request, weight)
        except ColdError:
            if weight <= _COLD_PAIRS:
                with suppress(NotQuickError):
                    return await self._cold_lane.submit(request, weight)
        except NotQuickError:
            pass
        if self._slow_pairs + weight > _MOST_WAITING_PAIRS:
            raise UnavailableError("The server has too many predictions waiting. Send the request again shortly.")
        self._slow_pairs += weight
        try:
            return await asyncio.get_running_loop().run_in_executor(self._slow_lane, self.answer_slowly, request)
        finally:
            self._slow_pairs -= weight

    def _answer_together(self, pace: Pace, requests: list[Request]) -> list[replies.Predictions | Exception]:
        groups: dict[tuple[str, int | None], list[int]] = {}
        for place, request in enumerate(requests):
            groups.setdefault((request.course, request.version), []).append(place)
        answers: dict[int, replies.Predictions | Exception] = {}
        with self._database.read() as connection:
            for (course, version), places in groups.items():
                try:
                    context = self._contexts.open(connection, course, version, pace)
                    answers |= self._answer_warm(context, {place: requests[place] for place in places})
                except (NotQuickError, NotFoundError) as error:
                    answers.update(dict.fromkeys(places, error))
        return [answers[place] for place in range(len(requests))]

    def _answer_warm(
        self, context: Context, requests: dict[int, Request]
    ) -> dict[int, replies.Predictions | Exception]:
        """A request about a student who is too much to read now gets a ColdError, and the others go on without it."""
        try:
            return dict(zip(requests, self.answer(context, list(requests.values())), strict=True))
        except ColdError as error:
            warm = {
                place: request
                for place, request in requests.items()
                if error.student_ids.isdisjoint(pair["student_id"] for pair in request.pairs)
            }
            if len(warm) == len(requests):  # they are asked about by their aliases
                raise
            return dict.fromkeys(requests, error) | self._answer_warm(context, warm)

    def answer_slowly(self, request: Request, questions: Mapping[str, Mention] | None = None) -> replies.Predictions:
        """On the caller's thread. `questions` places those that the course does not know."""
        with self.context(request.course, request.version) as context:
            return self.answer(context.with_questions(questions) if questions else context, [request])[0]

    @contextmanager
    def context(self, course: str, version: int | None = None) -> Iterator[Context]:
        try:
            with self._database.read() as connection:
                yield self._contexts.open(connection, course, version)
        except DamagedError as error:
            if not error.is_newer:  # during an upgrade, that one is sound and this server is out of date
                self._on_damage(error.course, error.version)
            raise

    def forget_erased(self) -> None:
        """No answer depends on it. It is so that an erased student does not linger in this process's memory."""
        with self._database.read() as connection:
            if stale := self._contexts.forget_erased(connection):
                self._students.forget(stale)

    def answer(self, context: Context, requests: list[Request]) -> list[replies.Predictions]:
        pairs = [pair for request in requests for pair in request.pairs]
        times = [request.at if (at := pair.get("at")) is None else at for request in requests for pair in request.pairs]
        student_ids, question_ids = [pair["student_id"] for pair in pairs], [pair["question_id"] for pair in pairs]
        rows: list[replies.Prediction] = []
        if pairs:
            result = self._forecast(context, context.main_ids(student_ids), question_ids, times)
            for counter, count in zip(_COUNTERS, np.bincount(result.basis).tolist(), strict=False):
                if count:
                    counter.inc(count)
            columns = zip(student_ids, question_ids, result.probability.tolist(), result.basis.tolist(), strict=True)
            rows = [{"student_id": s, "question_id": q, "probability": p, "basis": _BASES[b]} for s, q, p, b in columns]
        model, remaining = context.model_name, iter(rows)
        return [{"model": model, "predictions": list(itertools.islice(remaining, len(r.pairs)))} for r in requests]

    def _forecast(
        self, context: Context, student_ids: list[str], question_ids: list[str], times: list[float | None]
    ) -> Forecast:
        model, distinct = context.model, list(dict.fromkeys(student_ids))
        places = dict(zip(distinct, itertools.count()))
        students = Roll(self._students.current(context, distinct))
        who, now = np.array(list(map(places.__getitem__, student_ids))), time.time()
        at = np.array(times, np.float64) if times.count(None) < len(times) else np.full(len(times), np.nan)
        asks = make_asks(who, context.question_numbers(question_ids), np.where(np.isnan(at), now, at))

        logits = students.ask(model.predictor, asks, context.catalogue) if model else np.zeros(len(asks))
        student = np.array([students.right, students.total], np.float64).T[who]
        course = np.array([[context.course.correct_responses, context.course.responses]], np.float64).repeat(
            len(asks), 0
        )
        question = np.zeros((len(asks), 2))

        if len(past := np.flatnonzero(at < students.latest[who])):
            logits[past], later, later_on_question = rewind(context, distinct, asks.take(past))
            student[past] -= later
            course[past] -= later
            question[past] -= later_on_question
        if len(counted := np.flatnonzero(needs_counts(model, asks["question"]))):
            question[counted] += context.question_counts(asks["question"][counted])
        own, asked, whole = (Counts(*both.T) for both in (student, question, course))
        prior = students.group_prior[who]
        return forecast(model, context.catalogue, asks, logits, own, asked, whole, prior, context.for_newcomer)
