"""The batcher that group commit and shared reads stand on, and the cache."""

import asyncio
import time

from knowtrace.batching import Batcher
from knowtrace.errors import UnavailableError
from knowtrace.predict.cache import Cache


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
