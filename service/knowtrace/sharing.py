"""Sharing a process's memory and threads among senders, so that none can take the service from the others."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable

from anyio import to_thread

from knowtrace.errors import UnavailableError

type Sender = Hashable
"""A key's number, or None for whoever has shown no key."""


class Shares:
    """A resource of which a sender who is alone may hold all.

    What is held cannot be taken back. So when the capacity is used up, a sender who has less than an equal share of it
    may go beyond it, up to a ceiling. Only the event loop uses this.
    """

    def __init__(self, capacity: int, ceiling: int) -> None:
        self._capacity = capacity
        self._ceiling = ceiling
        self._held: dict[Sender, int] = {}
        self.total = 0

    def held_by(self, sender: Sender) -> int:
        return self._held.get(sender, 0)

    def has_room(self, sender: Sender, amount: int) -> bool:
        if self.total + amount <= self._capacity:
            return True
        held = self.held_by(sender)
        within_share = not held or held + amount <= self._capacity // len(self._held)
        return within_share and self.total + amount <= self._ceiling

    def take(self, sender: Sender, amount: int) -> None:
        if not self.has_room(sender, amount):
            raise UnavailableError("The server has too much work waiting. Nothing was done; send the request again.")
        self._held[sender] = self.held_by(sender) + amount
        self.total += amount

    def release(self, sender: Sender, amount: int) -> None:
        self.total -= amount
        if left := self._held.pop(sender, 0) - amount:
            self._held[sender] = left


class Threads:
    """Runs blocking work. Work that must wait is started in turn, the sender with the fewest threads first.

    Each thread may hold one connection to the database, so the ceiling leaves the rest of the pool to the batchers.
    """

    def __init__(self, capacity: int = 8, ceiling: int = 12) -> None:
        self._shares = Shares(capacity, ceiling)
        self._waiting: dict[Sender, deque[asyncio.Future[None]]] = {}

    async def run[Result](self, sender: Sender, work: Callable[[], Result]) -> Result:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(sender, deque()).append(turn)
        self._give_turns()
        try:
            await turn
            return await to_thread.run_sync(work)
        finally:
            if not turn.cancelled():
                self._shares.release(sender, 1)
                self._give_turns()

    def _give_turns(self) -> None:
        while self._waiting:
            sender = min(self._waiting, key=self._shares.held_by)
            if not self._shares.has_room(sender, 1):
                return
            queue = self._waiting.pop(sender)
            turn = queue.popleft()
            if queue:
                self._waiting[sender] = queue  # behind the others
            if not turn.cancelled():
                self._shares.take(sender, 1)
                turn.set_result(None)
