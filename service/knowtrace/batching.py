"""Lets concurrent requests share one trip to the database."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from knowtrace.errors import UnavailableError

_IDLE_TURNS, _MOST_TURNS = 3, 12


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
        self._handle, self._most_at_once, self._most_waiting = handle, most_at_once, most_waiting
        self._waiting: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._weight, self._patience_s = 0, patience_s
        self._thread = ThreadPoolExecutor(1)
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, item: Item, weight: int = 1) -> Result:
        if self._weight + weight > self._most_waiting:
            raise UnavailableError("The server has too much work waiting. Nothing was done; send the request again.")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((item, weight, future))
        self._weight += weight
        self._draining = self._draining or loop.create_task(self._drain())
        return await future

    async def _gather(self) -> None:
        """Let the requests that the server is reading join. Each takes the event loop a few turns to get here."""
        idle = 0
        for _ in range(_MOST_TURNS):
            before = self._weight
            await asyncio.sleep(0)
            idle = idle + 1 if self._weight == before else 0
            if idle == _IDLE_TURNS or self._weight >= self._most_at_once:
                return

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            items: list[Item] = []
            futures, taken = [], 0
            while self._waiting and (not items or taken + self._waiting[0][1] <= self._most_at_once):
                item, weight, future = self._waiting.popleft()
                items.append(item)
                futures.append(future)
                taken += weight
            self._weight -= taken
            try:
                async with asyncio.timeout(self._patience_s):
                    results = await asyncio.get_running_loop().run_in_executor(self._thread, self._handle_apart, items)
            except TimeoutError:
                futures += [future for _, _, future in self._waiting]
                self._waiting.clear()
                self._weight = 0
                results = [UnavailableError("The database does not answer. Send the request again shortly.")] * len(
                    futures
                )
            for future, result in zip(futures, results, strict=True):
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
