"""What a server remembers between requests."""

import random
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from knowtrace_models.arrays import Floats, Ints

_MOST_NOTED = 128


class Cache[Value]:
    """It is bounded in bytes, and drops what was used least recently."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self.bytes = most_bytes, 0
        self._values: dict[Hashable, Value] = {}
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[Hashable]) -> list[Value | None]:
        """Noting a use costs more than the look-up, so of very many keys only a random sample is noted."""
        step = 1 + len(keys) // _MOST_NOTED
        with self._lock:
            for key in keys[random.randrange(step) :: step] if step > 1 else keys:
                if key in self._values:
                    self._sizes.move_to_end(key)
            return list(map(self._values.get, keys))

    def put(self, key: Hashable, value: Value, size: int) -> None:
        """The newest entry stays even if it is over the bound alone, or it would be loaded for every request."""
        with self._lock:
            self.bytes += size - self._sizes.pop(key, 0)
            self._values[key], self._sizes[key] = value, size
            while self.bytes > self._most_bytes and len(self._sizes) > 1:
                self._remove(next(iter(self._sizes)))

    def drop(self, unwanted: Callable[[Any], bool]) -> None:
        """The entries whose keys are unwanted."""
        with self._lock:
            for key in list(filter(unwanted, self._sizes)):
                self._remove(key)

    def _remove(self, key: Hashable) -> None:
        self.bytes -= self._sizes.pop(key)
        del self._values[key]


class Memo:
    """Rows by question number, each worked out when it is wanted and missing or out of date."""

    def __init__(self, key: Hashable, questions: int, width: int) -> None:
        self.key, self._lock = key, threading.Lock()
        self._rows, self._as_of = np.empty((questions + 1, width)), np.full(questions + 1, -1)  # -1 has a row too

    def of(
        self,
        questions: Ints,
        work_out: Callable[[Ints], Floats],
        now: int = 0,
        changed: Callable[[Ints], Ints | int] | None = None,
    ) -> Floats:
        """`now` is the present stamp. `changed` gives, for older rows, one after which each has not changed."""
        if questions.max(initial=-1) >= len(self._rows) - 1:  # added since this was made
            return work_out(questions)
        missing = questions[self._as_of[questions] < now]
        if changed and len(missing):
            missing = missing[self._as_of[missing] < changed(missing)]
        if len(missing):
            missing = np.unique(missing)
            found = work_out(missing)
            with self._lock:
                newer = self._as_of[missing] <= now
                self._rows[missing[newer]], self._as_of[missing[newer]] = found[newer], now
        with self._lock:
            return self._rows.take(questions, axis=0)
