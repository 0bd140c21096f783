"""How much better or worse than the filter expects students do in each context, in logits.

    effect = sum(strength * surprise) / (sum(strength ** 2 * chance * (1 - chance)) + shrinkage)

That is one Newton step under a normal prior. Each context has this effect on its own, and a joint one, which is taken
from what the more general contexts have left unexplained, so that the joint effects of a step can be added up.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace_models.arrays import Floats, Ints, Mask, kernel
from knowtrace_models.storage import storable
from knowtrace_models.tracer.contexts import CONTEXTS, KEYS

_COUNTED = tuple(
    CONTEXTS.index(name)
    for name in ("topic_after_two_topics", "question_after_question", "question_after_first_attempt")
)
EFFECTS = (*CONTEXTS, "all_contexts", *(f"{CONTEXTS[context]}_seen" for context in _COUNTED))

_LEAST_SEEN = 2
_MOST_KEPT = 400_000
_OWN_SHRINKAGE, _JOINT_SHRINKAGE = 3.0, 12.0
_KEYS_AT_ONCE = 2048
_LAST = len(CONTEXTS) - 1


@storable("tracer_effects")
@dataclass(frozen=True)
class Effects:
    keys: Ints
    """A hash table with linear probing. It has a free place, which holds 0."""
    values: NDArray[np.float32]
    """For each place: the own effect, the joint one, and the logarithm of how often it was seen."""

    def of(self, keys: Ints, strengths: NDArray[np.float32]) -> NDArray[np.float32]:
        """The columns of EFFECTS."""
        return _read(self.values, _places(self.keys, self._sieve, keys), strengths)

    @cached_property
    def _sieve(self) -> NDArray[np.uint64]:
        return _sieve_of(self.keys)


class Evidence:
    """The contexts of every response, from which effects can be estimated again and again."""

    def __init__(self, keys: Ints, strengths: NDArray[np.float32]) -> None:
        distinct, counts = np.unique(keys, return_counts=True)
        counts[distinct == 0] = 0
        least = np.partition(counts, -_MOST_KEPT)[-_MOST_KEPT] + 1 if len(counts) > _MOST_KEPT else 0
        self._least = max(int(least), _LEAST_SEEN)
        kept = distinct[counts >= self._least]
        self._keys = _table_of(kept)
        self._places, self._strengths = _places(self._keys, _sieve_of(self._keys), keys).T.copy(), strengths.T.copy()

    def effects(self, rows: Mask, correct: Floats, chance: Floats) -> Effects:
        surprise, weight = (
            (rows * (correct - chance)).astype(np.float32),
            (rows * chance * (1 - chance)).astype(np.float32),
        )
        values = _estimate(self._places, self._strengths, surprise, weight, len(self._keys), self._least)
        return Effects(self._keys, values)


@kernel
def _probe(table: Ints, key: int) -> int:
    """The key's place, or the free one that it would take."""
    place = (key >> 31) * len(table) >> 32
    while table[place] != key and table[place]:
        place = place + 1 if place + 1 < len(table) else 0
    return place


@kernel
def _table_of(keys: Ints) -> Ints:
    table = np.zeros(len(keys) * 3 // 2 + 1, np.int64)
    for key in keys:
        table[_probe(table, key)] = key
    return table


@kernel
def _mark(key: int, words: int) -> tuple[int, Any]:
    """A word of the sieve, and two bits in it."""
    return (key >> 31) * words >> 32, np.uint64(1 << (key >> 1 & 63) | 1 << (key >> 7 & 63))


@kernel
def _sieve_of(table: Ints) -> NDArray[np.uint64]:
    """A Bloom filter, small enough for the processor's cache. It spares most absent keys their walk of the table."""
    sieve = np.zeros(len(table) // 8 + 1, np.uint64)
    for key in table[table != 0]:
        word, bits = _mark(key, len(sieve))
        sieve[word] |= bits
    return sieve


@kernel
def _places(table: Ints, sieve: NDArray[np.uint64], keys: Ints) -> NDArray[np.int32]:
    """-1 for a key that the table lacks. The first two passes have no branch, so their loads from memory overlap."""
    flat, places, likely = keys.ravel(), np.full(keys.size, -1, np.int32), np.empty(_KEYS_AT_ONCE, np.int64)
    for first in range(0, len(flat), _KEYS_AT_ONCE):
        passed = displaced = 0
        for at in range(first, min(first + _KEYS_AT_ONCE, len(flat))):
            word, bits = _mark(flat[at], len(sieve))
            likely[passed] = at
            passed += (sieve[word] & bits == bits) & (flat[at] != 0)
        for at in likely[:passed]:
            places[at], likely[displaced] = (flat[at] >> 31) * len(table) >> 32, at
            displaced += table[places[at]] != flat[at]
        for at in likely[:displaced]:
            place = _probe(table, flat[at])
            places[at] = place if table[place] else -1
    return places.reshape(keys.shape)


@kernel
def _read(
    values: NDArray[np.float32], places: NDArray[np.int32], strengths: NDArray[np.float32]
) -> NDArray[np.float32]:
    result = np.zeros((len(places), len(EFFECTS)), np.float32)
    for row in range(len(places)):
        for column, place in enumerate(places[row]):
            if place >= 0:
                result[row, min(column, _LAST)] += strengths[row, column] * values[place, 0]
                result[row, _LAST + 1] += strengths[row, column] * values[place, 1]
        for column in range(len(_COUNTED)):
            if places[row, _COUNTED[column]] >= 0:
                result[row, _LAST + 2 + column] = values[places[row, _COUNTED[column]], 2]
    return result


@kernel
def _estimate(
    places: NDArray[np.int32],
    strengths: NDArray[np.float32],
    surprise: NDArray[np.float32],
    weight: NDArray[np.float32],
    size: int,
    least: int,
) -> NDArray[np.float32]:
    """A response that is left out has no weight. A context that is too rare without those gets no effect, or its being
    in the table would tell of them."""
    totals, unexplained = np.zeros((size, 4), np.float32), surprise.copy()
    for column in range(KEYS):
        for row, place in enumerate(places[column]):
            if place >= 0 and weight[row]:
                strength = strengths[column, row]
                totals[place, 0] += strength * surprise[row]
                totals[place, 1] += strength * unexplained[row]
                totals[place, 2] += strength * strength * weight[row]
                totals[place, 3] += 1
        if column < _LAST:
            for row, place in enumerate(places[column]):
                if place >= 0 and totals[place, 3] >= least:
                    effect = totals[place, 1] / (totals[place, 2] + _JOINT_SHRINKAGE)
                    unexplained[row] -= weight[row] * strengths[column, row] * effect
    values = np.zeros((size, 3), np.float32)
    for place, (own, joint, information, seen) in enumerate(totals):
        if seen >= least:
            values[place, 0] = own / (information + _OWN_SHRINKAGE)
            values[place, 1], values[place, 2] = joint / (information + _JOINT_SHRINKAGE), np.log(seen)
    return values
