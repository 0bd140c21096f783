"""Slowing down whoever keeps trying wrong keys."""

import time
from typing import NamedTuple

_ALLOWANCE = 200.0
_NEW_GUESS, _SAME_GUESS = 10, 1  # a sender that repeats one mistyped key is guessing nothing
_RECOVERY_PER_S = 2.0
_MOST_ADDRESSES = 10_000


class _Debt(NamedTuple):
    amount: float
    as_of: float
    last_guess: str


class Throttle:
    """Each address may fail 20 times in a row, and then once every 5 seconds."""

    def __init__(self) -> None:
        self._debts: dict[str, _Debt] = {}

    def note_failure(self, address: str, guess: str) -> bool:
        """Count a failure, and return whether the address has had too many."""
        now = time.monotonic()
        debt = self._debts.pop(address, _Debt(0, now, ""))
        amount = max(debt.amount - (now - debt.as_of) * _RECOVERY_PER_S, 0)
        amount += _SAME_GUESS if guess == debt.last_guess else _NEW_GUESS
        self._debts[address] = _Debt(min(amount, _ALLOWANCE + _NEW_GUESS), now, guess)
        if len(self._debts) > _MOST_ADDRESSES:
            del self._debts[next(iter(self._debts))]
        return amount > _ALLOWANCE
