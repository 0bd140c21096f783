"""Lets concurrent requests share one trip to the database."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from knowtrace.errors import UnavailableError
from knowtrace.sharing import Sender, Shares

_IDLE_TURNS, _MOST_TURNS = 3, 12

type _Waiting[Item, Result] = tuple[Item, int, asyncio.Future[Result]]
"""An item, its weight, and where its result goes."""


class Batcher[Item, Result]:
    """Hands all the items that are waiting to `handle` at once, on a thread of its own.

    Nothing waits for a batch to fill: items gather while the last batch is being handled, and while more are coming in.
    A batch therefore starts after each of its items arrived, and sees every commit that was acknowledged before them.
    `handle` returns a result or an exception for each item.
    """

    def __init__(
        self,
        handle: Callable[[list[Item]], Sequence[Result | Exception]],
        most_at_once: int,
        most_waiting: int,
        patience_s: float = 15,
    ) -> None:
        self._handle = handle
        self._most_at_once = most_at_once
        self._patience_s = patience_s
        self._waiting: dict[Sender, deque[_Waiting[Item, Result]]] = {}
        self._room = Shares(most_waiting, 2 * most_waiting)
        self._thread = ThreadPoolExecutor(1)
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, item: Item, weight: int = 1, sender: Sender = None) -> Result:
        self._room.take(sender, weight)
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.setdefault(sender, deque()).append((item, weight, future))
        self._draining = self._draining or loop.create_task(self._drain())
        return await future

    async def _gather(self) -> None:
        """Let the requests that the server is reading join. Each takes the event loop a few turns to get here."""
        idle = 0
        for _ in range(_MOST_TURNS):
            before = self._room.total
            await asyncio.sleep(0)
            idle = idle + 1 if self._room.total == before else 0
            if idle == _IDLE_TURNS or self._room.total >= self._most_at_once:
                return

    def _take(self, most: float) -> list[_Waiting[Item, Result]]:
        """Take an item of each sender in turn, so that none waits behind another's long queue."""
        batch: list[_Waiting[Item, Result]] = []
        taken = 0
        while self._waiting:
            sender, queue = next(iter(self._waiting.items()))
            weight = queue[0][1]
            if batch and taken + weight > most:
                break
            batch.append(queue.popleft())
            taken += weight
            self._room.release(sender, weight)
            del self._waiting[sender]
            if queue:
                self._waiting[sender] = queue
        return batch

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            batch = self._take(self._most_at_once)
            items = [item for item, _, _ in batch]
            try:
                async with asyncio.timeout(self._patience_s):
                    results = await asyncio.get_running_loop().run_in_executor(self._thread, self._handle_apart, items)
            except TimeoutError:
                batch += self._take(math.inf)
                results = [UnavailableError("The database does not answer. Send the request again shortly.")] * len(
                    batch
                )
            for (_, _, future), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        self._draining = None

    def _handle_apart(self, items: list[Item]) -> Sequence[Result | Exception]:
        """One item's failure must not be the others'. An outage is everyone's, and a commit may have got through it."""
        try:
            return self._handle(items)
        except Exception as error:
            if len(items) == 1 or isinstance(error, UnavailableError):
                return [error] * len(items)
        return [self._handle_apart([item])[0] for item in items]
