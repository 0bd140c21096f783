"""Predictions, in three lanes.

Small requests that arrive together are answered together on one thread: they share the check of the course's row and
one call of the model. When several of their students are not in the cache, as after an activation, those requests move
to a second such thread. Whatever turns out to need much reading, such as a long history or a model to load, moves to a
pool of other threads, where it holds up nobody.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from knowtrace import metrics, replies
from knowtrace.batching import Batcher
from knowtrace.errors import NotFoundError
from knowtrace.inputs import Mention
from knowtrace.predict.context import ColdError, Context, Contexts, DamagedError, NotQuickError, Pace
from knowtrace.predict.request import BASES, Answer, Request
from knowtrace.predict.rewind import rewind
from knowtrace.predict.students import Students
from knowtrace.sharing import Sender, Threads
from knowtrace.store import Database
from knowtrace_models.arrays import Floats
from knowtrace_models.forecast import Counts, Forecast, forecast, needs_counts
from knowtrace_models.log import make_asks

_QUICK_PAIRS, _COLD_PAIRS = 2000, 64
_PAIRS_AT_ONCE = 5000  # large requests gain by sharing a call too: they load the same tables into the cache
_QUICK, _COLD = Pace(rows=2000, cold_students=2), Pace(rows=20_000, cold_students=_COLD_PAIRS)
_MOST_WAITING_PAIRS = 500_000
_COUNTERS = [metrics.PREDICTIONS.labels(basis) for basis in BASES]


class Predictions:
    def __init__(
        self,
        database: Database,
        cache_bytes: int,
        on_damage: Callable[[str, int], None] = lambda *_: None,
        threads: Threads | None = None,
    ) -> None:
        """`on_damage` hears the course and the number of an active version that cannot be loaded."""
        self._database, self._on_damage = database, on_damage
        self._contexts, self._students = Contexts(cache_bytes // 2), Students(cache_bytes)
        self._quick_lane = Batcher(partial(self._answer_together, _QUICK), _PAIRS_AT_ONCE, _MOST_WAITING_PAIRS)
        self._cold_lane = Batcher(partial(self._answer_together, _COLD), _COLD_PAIRS, _MOST_WAITING_PAIRS)
        self._slow_lane = threads or Threads()

    async def predict(self, request: Request, sender: Sender = None) -> replies.Predictions:
        weight = len(request.times) + 1
        try:
            if weight <= _QUICK_PAIRS:
                return (await self._quick_lane.submit(request, weight, sender)).reply()
        except ColdError:
            if weight <= _COLD_PAIRS:
                with suppress(NotQuickError):
                    return (await self._cold_lane.submit(request, weight, sender)).reply()
        except NotQuickError:
            pass
        return await self._slow_lane.run(sender, partial(self.answer_slowly, request))

    def _answer_together(self, pace: Pace, requests: list[Request]) -> list[Answer | Exception]:
        groups: dict[tuple[str, int | None], list[int]] = {}
        for place, request in enumerate(requests):
            groups.setdefault((request.course, request.version), []).append(place)
        answers: dict[int, Answer | Exception] = {}
        with self._database.read() as connection:
            for (course, version), places in groups.items():
                try:
                    context = self._contexts.open(connection, course, version, pace)
                    answers |= self._answer_warm(context, {place: requests[place] for place in places})
                except (NotQuickError, NotFoundError) as error:
                    answers.update(dict.fromkeys(places, error))
        return [answers[place] for place in range(len(requests))]

    def _answer_warm(self, context: Context, requests: dict[int, Request]) -> dict[int, Answer | Exception]:
        """A request about a student who is too much to read now gets a ColdError, and the others go on without it."""
        try:
            return dict(zip(requests, self.answer(context, list(requests.values())), strict=True))
        except ColdError as error:
            warm = {
                place: request
                for place, request in requests.items()
                if error.student_ids.isdisjoint(request.student_ids)
            }
            if len(warm) == len(requests):  # they are asked about by their aliases
                raise
            return dict.fromkeys(requests, error) | self._answer_warm(context, warm)

    def answer_slowly(self, request: Request, questions: Mapping[str, Mention] | None = None) -> replies.Predictions:
        """On the caller's thread. `questions` places those that the course does not know."""
        with self.context(request.course, request.version) as context:
            return self.answer(context.with_questions(questions) if questions else context, [request])[0].reply()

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

    def answer(self, context: Context, requests: list[Request]) -> list[Answer]:
        student_ids: list[str] = []
        question_ids: list[str] = []
        times: list[float] = []
        bounds = [0]
        for request in requests:
            student_ids += request.student_ids
            question_ids += request.question_ids
            times += request.times
            bounds.append(len(times))
        probability, basis = np.zeros(0), np.zeros(0, np.int64)
        if times:
            probability, basis = self._forecast(
                context, context.main_ids(student_ids), question_ids, np.array(times, np.float64)
            )
        for counter, count in zip(_COUNTERS, np.bincount(basis).tolist(), strict=False):
            if count:
                counter.inc(count)
        model = context.model_name
        return [
            Answer(request, model, Forecast(probability[start:stop], basis[start:stop]))
            for request, (start, stop) in zip(requests, itertools.pairwise(bounds), strict=True)
        ]

    def _forecast(self, context: Context, student_ids: list[str], question_ids: list[str], at: Floats) -> Forecast:
        model, distinct = context.model, list(dict.fromkeys(student_ids))
        places = dict(zip(distinct, itertools.count()))
        students = self._students.current(context, distinct)
        who, now = np.fromiter(map(places.__getitem__, student_ids), np.int64), time.time()
        asks = make_asks(who, context.question_numbers(question_ids), np.where(np.isnan(at), now, at))

        logits = students.ask(model.predictor, asks, context.catalogue) if model else np.zeros(len(asks))
        facts = students.facts.take(who)
        student = np.array([facts["right"], facts["total"]], np.float64).T
        course = np.array([[context.course.correct_responses, context.course.responses]], np.float64).repeat(
            len(asks), 0
        )
        question = np.zeros((len(asks), 2))

        if len(past := np.flatnonzero(at < np.fmax(facts["latest"], facts["all_known_from"]))):
            logits[past], later, later_on_question = rewind(context, distinct, asks.take(past))
            student[past] -= later
            course[past] -= later
            question[past] -= later_on_question
        if len(counted := np.flatnonzero(needs_counts(model, asks["question"]))):
            question[counted] += context.question_counts(asks["question"][counted])
        own, asked, whole = (Counts(*both.T) for both in (student, question, course))
        prior = facts["group_prior"]
        return forecast(model, context.catalogue, asks, logits, own, asked, whole, prior, context.for_newcomer)
