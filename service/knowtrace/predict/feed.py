"""Who has answered what lately. After a post, a large request need then not ask the database about each of its students
and questions."""

import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from knowtrace.store import Connection, responses
from knowtrace.store.courses import CourseRow
from knowtrace_models.arrays import Ints

_MOST_AT_ONCE = 2000
_MOST_POSTS = 20_000


@dataclass
class _Stretch:
    """Stamps that were all taken by posts of new responses."""

    since: int
    until: int
    latest: dict[Hashable, int] = field(default_factory=dict)
    """The last of them for each student's id, and for each question's number."""


class Feed:
    def __init__(self) -> None:
        self._stretch, self._lock = _Stretch(0, 0), threading.Lock()

    def last_changes(self, connection: Connection, course: CourseRow, keys: Iterable[Hashable]) -> Ints:
        """For each student's id or question's number, a stamp after which it has not changed, up to the course's."""
        with self._lock:
            stretch = self._stretch = self._extended(connection, course, self._stretch)
            found = np.fromiter(map(stretch.latest.get, keys, repeat(stretch.since)), np.int64)
        return np.minimum(found, course.stamp)

    @staticmethod
    def _extended(connection: Connection, course: CourseRow, stretch: _Stretch) -> _Stretch:
        """Any other change takes a stamp that no posted response has. The feed then starts afresh."""
        if (count := course.stamp - stretch.until) <= 0:
            return stretch
        if count > _MOST_AT_ONCE or course.stamp - stretch.since > _MOST_POSTS:
            return _Stretch(course.stamp, course.stamp)
        posts = responses.posted_between(connection, course.id, stretch.until, course.stamp)
        if len(posts) < count:
            return _Stretch(course.stamp, course.stamp)
        for stamp, student_id, question in posts:
            stretch.latest[student_id] = stretch.latest[question] = stamp
        stretch.until = course.stamp
        return stretch
