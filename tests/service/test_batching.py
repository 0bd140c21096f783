"""The batcher that group commit and shared reads stand on, and the cache."""

import asyncio
import threading
import time

import numpy as np

from knowtrace.batching import Batcher
from knowtrace.errors import UnavailableError
from knowtrace.predict.cache import Cache, Memo
from knowtrace.sharing import Threads
from tests.waiting import until


def submit_together(handle, items, **limits):
    batches = []

    def noting(batch):
        batches.append(batch)
        return handle(batch)

    async def run():
        batcher = Batcher(noting, **{"most_at_once": 100, "most_waiting": 100} | limits)
        return await asyncio.gather(*map(batcher.submit, items), return_exceptions=True)

    return asyncio.run(run()), batches


def test_items_that_wait_together_share_a_batch_up_to_its_size():
    results, batches = submit_together(lambda batch: [-item for item in batch], range(5), most_at_once=3)
    assert (results, batches) == ([0, -1, -2, -3, -4], [[0, 1, 2], [3, 4]])


def test_items_that_come_a_turn_of_the_loop_apart_share_a_batch():
    async def run():
        batcher = Batcher(lambda batch: [len(batch)] * len(batch), most_at_once=100, most_waiting=100)

        async def after(turns):
            for _ in range(turns):
                await asyncio.sleep(0)
            return await batcher.submit(turns)

        return await asyncio.gather(*map(after, range(0, 8, 2)))

    assert asyncio.run(run()) == [4] * 4


def test_one_items_fault_is_not_the_others():
    results, _ = submit_together(lambda batch: [6 // item for item in batch], [2, 0, 3])
    assert (results[0], type(results[1]), results[2]) == (3, ZeroDivisionError, 2)


def test_a_batch_is_not_repeated_after_an_outage():
    def lose_the_connection(batch):
        raise UnavailableError("the commit may have got through")

    results, batches = submit_together(lose_the_connection, [1, 2])
    assert ([type(result) for result in results], batches) == ([UnavailableError] * 2, [[1, 2]])


def test_a_database_that_does_not_answer_is_an_outage_for_all_who_wait():
    results, batches = submit_together(lambda batch: time.sleep(0.5), [1, 2], most_at_once=1, patience_s=0.05)
    assert ([type(result) for result in results], batches) == ([UnavailableError] * 2, [[1]])


def test_too_much_waiting_work_is_refused():
    results, _ = submit_together(lambda batch: batch, range(4), most_waiting=3)
    assert (results[:3], type(results[3])) == ([0, 1, 2], UnavailableError)


def test_the_cache_drops_what_was_used_least_recently():
    cache = Cache(most_bytes=30)
    for key in "abc":
        cache.put(key, key.upper(), 10)
    cache.get("a")
    cache.put("d", "D", 10)
    assert (cache.get_many("abcd"), cache.bytes) == (["A", None, "C", "D"], 30)
    cache.put("a", "huge", 99)
    assert cache.get_many("acd") == ["huge", None, None]


def test_a_memo_works_each_question_out_once_and_takes_those_that_came_after_it():
    memo, asked = Memo("key", questions=3, width=1), []

    def tenfold(questions):
        asked.append(questions.tolist())
        return 10.0 * questions[:, None]

    answers = [memo.of(np.array(some), tenfold).ravel().tolist() for some in ([2, -1, 2], [0, 2, -1], [3, 0], [-1])]
    assert answers == [[20, -10, 20], [0, 20, -10], [30, 0], [-10]]
    memo.of(np.array([0, 2]), tenfold, now=5, changed=lambda some: 2 * some)
    memo.of(np.array([0, 2]), tenfold, now=7, changed=lambda _: 5)
    assert asked == [[-1, 2], [0], [3, 0], [2], [0]]


def test_a_sender_with_a_long_queue_neither_shuts_out_nor_holds_up_another():
    batches = []

    async def run():
        batcher = Batcher(lambda batch: batches.append(batch) or batch, most_at_once=2, most_waiting=6)
        posts = [batcher.submit(item, sender=item[0]) for item in ["a1", "a2", "a3", "a4", "a5", "a6", "a7", "b1"]]
        return await asyncio.gather(*posts, return_exceptions=True)

    assert isinstance(asyncio.run(run())[6], UnavailableError)
    assert batches == [["a1", "b1"], ["a2", "a3"], ["a4", "a5"], ["a6"]]


def test_a_sender_who_is_alone_gets_every_thread_and_another_still_gets_one_at_once():
    started, release = [], threading.Event()

    async def run():
        threads = Threads(capacity=4, ceiling=6)
        work = [
            asyncio.create_task(threads.run("a", lambda: (started.append("a"), release.wait(30)))) for _ in range(9)
        ]
        await asyncio.to_thread(until, lambda: len(started) == 4)
        work.pop().cancel()
        assert await threads.run("b", started.copy) == ["a"] * 4
        release.set()
        await asyncio.gather(*work)

    asyncio.run(run())
    assert started == ["a"] * 8
