"""What a prediction needs besides its student: the course's row, its catalogue and a model, all up to date."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace.errors import ConflictError, NotFoundError, UnavailableError, shown
from knowtrace.inputs import Mention
from knowtrace.predict.cache import Cache, Memo
from knowtrace.predict.feed import Feed
from knowtrace.replies import ModelName
from knowtrace.store import Connection, aliases, catalogue, courses, erasures, histories, students, versions
from knowtrace.store.catalogue import SkillRow
from knowtrace.store.courses import CourseRow
from knowtrace_models import Catalogue, ModelError, TrainedModel
from knowtrace_models.arrays import Floats, Ints, Mask, look_up
from knowtrace_models.catalogue import Tags
from knowtrace_models.forecast import Counts, newcomers_chance
from knowtrace_models.insight.gauge import Gauge, Scale
from knowtrace_models.log import UNKNOWN, Log
from knowtrace_models.storage import NewerFormatError

_MOST_NEW_QUESTIONS = 2000
_BYTES_PER_QUESTION = 400
_LEAST_FOR_THE_FEED, _MOST_FEEDS = 64, 32
_RETIRED, _OFFERED = 1, 2


class NotQuickError(Exception):
    """The work would hold up the requests that share its thread."""


class ColdError(NotQuickError):
    def __init__(self, student_ids: set[str]) -> None:
        self.student_ids = student_ids


class Pace(NamedTuple):
    """How much may be read at once on a thread that requests share."""

    rows: int
    cold_students: int


class DamagedError(UnavailableError):
    def __init__(self, course: str, version: int, cause: ModelError) -> None:
        super().__init__(f"The active version {version} cannot be loaded. {cause} Send the request again shortly.")
        self.course, self.version, self.is_newer = course, version, isinstance(cause, NewerFormatError)


@dataclass(frozen=True)
class _Questions:
    stamp: int
    numbers: dict[str, int]
    """Shared with later snapshots, which only add to it."""
    names: dict[int, str]
    """Likewise."""
    catalogue: Catalogue
    status: NDArray[np.int8]
    size: int
    memos: dict[str, Memo] = field(default_factory=dict)

    def memo(self, name: str, key: object, width: int) -> Memo:
        memo = self.memos.get(name)
        if not memo or memo.key != key:
            memo = self.memos[name] = Memo(key, len(self.status), width)
        return memo


@dataclass(frozen=True)
class Context:
    connection: Connection
    course: CourseRow
    version: int | None
    model: TrainedModel | None
    catalogue: Catalogue
    numbers: dict[str, int]
    names: dict[int, str]
    status: NDArray[np.int8]
    """By question number: 0 if it has been removed, and else _RETIRED or _OFFERED."""
    counts: Memo
    chances: Memo
    """A newcomer's, under this version and catalogue."""
    feed: Feed
    pace: Pace | None

    @property
    def model_name(self) -> ModelName | None:
        return (
            ModelName(version=self.version, name=self.model.recipe.kind.name) if self.model and self.version else None
        )

    @property
    def known(self) -> Mask:
        return self.status > 0

    @property
    def offered(self) -> Mask:
        return self.status > _RETIRED

    def gauge(self) -> Gauge:
        if self.model and self.model.survey:
            gauge = self.model.survey.gauge
            new = np.flatnonzero(self.known & (look_up(self.model.seen.total, np.arange(len(self.status)), 0) == 0))[
                -_MOST_NEW_QUESTIONS:
            ]
            return gauge.with_new(new, Counts(*self.question_counts(new).T), self.catalogue) if len(new) else gauge
        right, total = self.question_counts(np.arange(max(len(self.status), 1))).T
        return Gauge.from_counts(right, total, self.catalogue)

    def scale(self, gauge: Gauge) -> Scale:
        return gauge.scale(np.flatnonzero(self.offered), self.catalogue)

    def skills(self, names: Sequence[str]) -> list[SkillRow]:
        found = catalogue.find_skills(self.connection, self.course.id, names) if names else {}
        if unknown := [name for name in names if name not in found]:
            course = self.course.name
            raise NotFoundError(
                f"{course!r} has no skill {shown(unknown[0])}. GET /v1/courses/{course}/skills lists them."
            )
        return list(found.values())

    def history(self, student_id: str, at: float | None) -> Log:
        """A student's responses up to a time, or all of them."""
        return self.whole_history(student_id).up_to(at)

    def whole_history(self, student_id: str) -> histories.News:
        return self.histories({self.main_ids([student_id])[0]: 0})

    def question_numbers(self, question_ids: Sequence[str]) -> list[int]:
        return list(map(self.numbers.get, question_ids, repeat(UNKNOWN)))

    def question_counts(self, questions: Ints) -> Floats:
        """A row of correct responses and all responses for each question."""

        def read(unread: Ints) -> Floats:
            found = catalogue.counts(self.connection, self.course.id, unread.tolist())
            return np.array([found.get(question, (0, 0)) for question in unread.tolist()], np.float64)

        return self.counts.of(questions, read, self.course.stamp, lambda some: self.last_changes(some.tolist()))

    def last_changes(self, keys: Sequence[str] | Sequence[int]) -> Ints | int:
        """For students' ids or questions' numbers, a stamp after which each has not changed."""
        few = len(keys) < _LEAST_FOR_THE_FEED
        return self.course.stamp if few else self.feed.last_changes(self.connection, self.course, keys)

    def for_newcomer(self, questions: Ints) -> Floats:
        model = self.model
        assert model
        return self.chances.of(questions, lambda new: newcomers_chance(model, self.catalogue, new)[:, None])[:, 0]

    def group_priors(self, student_ids: Sequence[str]) -> list[float] | None:
        """None where the model knows no groups."""
        if not self.model or not len(self.model.groups.effects):
            return None
        groups = students.groups_of(self.connection, self.course.id, student_ids)
        tags = Tags.of([groups.get(student_id, ()) for student_id in student_ids])
        priors: list[float] = self.model.groups.prior(tags, np.arange(len(student_ids))).tolist()
        return priors

    def main_ids(self, student_ids: list[str]) -> list[str]:
        mains = aliases.resolve(self.connection, self.course, "student", student_ids)
        return [mains.get(name, name) for name in student_ids] if mains else student_ids

    def histories(self, seen: dict[str, int]) -> histories.News:
        news = histories.of_students(self.connection, self.course, seen, self.pace.rows if self.pace else None)
        if news is None:
            raise NotQuickError
        return news

    def with_questions(self, mentions: Mapping[str, Mention]) -> Context:
        """As if the catalogue had those of the questions that it lacks."""
        new = {name: mention for name, mention in mentions.items() if name not in self.numbers}
        tags = [mention.skills or () for mention in new.values()]
        known = catalogue.find_skills(self.connection, self.course.id, {skill for each in tags for skill in each})
        skills = [sorted({known[skill].number for skill in each if skill in known}) for each in tags]
        paths = catalogue.number_paths(
            self.connection, self.course.id, [m.path or () for m in new.values()], create=False
        )
        first = max(self.course.next_question, len(self.catalogue.skills.count))
        numbers = {name: number for number, name in enumerate(new, first)}
        counts = Memo(None, first + len(new), 2)  # a question that is posted meanwhile takes one of these numbers
        counts.of(np.arange(first, first + len(new)), lambda unborn: np.zeros((len(unborn), 2)), self.course.stamp)
        return replace(
            self,
            catalogue=self.catalogue.updated(list(numbers.values()), skills, paths),
            numbers={name: self.numbers[name] for name in mentions if name not in new} | numbers,
            counts=counts,
            chances=Memo(None, first + len(new), 1),
        )


class Contexts:
    def __init__(self, most_bytes: int) -> None:
        self._questions: Cache[_Questions] = Cache(most_bytes)
        self._models: Cache[TrainedModel] = Cache(most_bytes)
        self._feeds: Cache[Feed] = Cache(_MOST_FEEDS)
        self._loading = threading.Lock()  # of many requests that miss together, one loads
        self._erasures: dict[int, int] = {}

    def forget_erased(self, connection: Connection) -> set[int]:
        """Drop what is cached of the courses of which something has been erased since they were opened. Returns
        those."""
        counters = erasures.counters(connection) if self._erasures else {}
        stale = {course for course, seen in list(self._erasures.items()) if counters.get(course) != seen}
        for course in stale:
            del self._erasures[course]
        if stale:
            self._models.drop(lambda key: key[0] in stale)
            self._questions.drop(stale.__contains__)
            self._feeds.drop(stale.__contains__)
        return stale

    def open(self, connection: Connection, course_name: str, version: int | None, pace: Pace | None = None) -> Context:
        """With a `pace`, anything that needs more reading raises NotQuickError, now or in the context's methods."""
        course = courses.get(connection, course_name)
        self._erasures.setdefault(course.id, course.erasures)
        if version and version != course.active_version:
            versions.get(connection, course, version)  # it may be cached, and pruned since
        version = version or course.active_version
        model = self._models.get((course.id, version)) if version else None
        if pace:
            if version and not model:
                raise NotQuickError
            questions = self._current_questions(connection, course, pace.rows)
        else:
            with self._loading:
                model = self._load(connection, course, version) if version else None
                questions = self._current_questions(connection, course, None)
        if not (feed := self._feeds.get(course.id)):
            self._feeds.put(course.id, feed := Feed(), 1)
        return Context(
            connection,
            course,
            version,
            model,
            questions.catalogue,
            questions.numbers,
            questions.names,
            questions.status,
            questions.memo("counts", None, 2),
            questions.memo("chances", version, 1),
            feed,
            pace,
        )

    def _load(self, connection: Connection, course: CourseRow, version: int) -> TrainedModel:
        if model := self._models.get((course.id, version)):
            return model
        stored = versions.arrays(connection, course, version)
        try:
            model = TrainedModel.from_bytes(stored)
        except ModelError as error:
            if version != course.active_version:
                raise ConflictError(f"Version {version} cannot be loaded. {error}") from None
            raise DamagedError(course.name, version, error) from None
        self._models.put((course.id, version), model, len(stored))
        return model

    def _current_questions(self, connection: Connection, course: CourseRow, limit: int | None) -> _Questions:
        known = self._questions.get(course.id)
        if not known or known.stamp < course.catalogue_reset:
            known = _Questions(0, {}, {}, Catalogue(), np.zeros(0, np.int8), 0)
        if known.stamp >= course.catalogue_stamp:
            return known
        rows = catalogue.changed_questions(connection, course.id, known.stamp, limit)
        if len(rows) == limit:
            raise NotQuickError
        size = known.size + sum(_BYTES_PER_QUESTION + len(row.name) for row in rows if row.name not in known.numbers)
        known.numbers.update((row.name, row.number) for row in rows)
        if course.aliases and not known.stamp:
            size += _BYTES_PER_QUESTION * course.aliases
            mains = aliases.page(connection, course.id, "question")
            known.numbers.update({alias: known.numbers[main] for alias, main in mains.items() if main in known.numbers})
        elif course.aliases:
            others = aliases.leading_to(connection, course, "question", (row.name for row in rows))
            known.numbers.update({alias: known.numbers[main] for main in others for alias in others[main]})
        known.names.update((row.number, row.name) for row in rows)
        tags = catalogue.applied(rows, known.catalogue)
        status = np.pad(known.status, (0, len(tags.skills.count) - len(known.status)))
        status[[row.number for row in rows]] = [_RETIRED if row.retired else _OFFERED for row in rows]
        current = _Questions(course.catalogue_stamp, known.numbers, known.names, tags, status, size)
        self._questions.put(course.id, current, size)
        return current
