"""Keys: who may do what, and in which courses."""

import hashlib
import time
from typing import NamedTuple

from knowtrace.batching import Batcher
from knowtrace.errors import ForbiddenError, UnauthorizedError
from knowtrace.inputs import KeyIn
from knowtrace.replies import Key, NewKey, Scope, rfc3339
from knowtrace.settings import new_key
from knowtrace.store import Database, keys
from knowtrace.store.keys import KeyRow

# A server trusts a key for this long after looking it up. Revoking waits as long, so its reply means "everywhere".
_TRUSTED_S = 0.5
_PREFIX_LENGTH = 9


class Grant(NamedTuple):
    """What a key allows."""

    key_id: int | None
    """None for the admin key that the server was started with."""
    scopes: frozenset[Scope]
    courses: frozenset[str] | None

    def require(self, scope: Scope, course: str | None) -> None:
        if scope not in self.scopes and "admin" not in self.scopes:
            raise ForbiddenError(
                f"This needs a key with the {scope} scope; yours has {' and '.join(sorted(self.scopes))}."
            )
        if self.courses is None:
            return
        if course is None and scope == "admin":
            raise ForbiddenError("This concerns every course, so it needs an admin key that is not limited to some.")
        if course is not None and course not in self.courses:
            raise ForbiddenError("Your key is limited to other courses. Check the course's name, or use another key.")


def _hash(key: str) -> str:
    """A generated key has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(key.encode()).hexdigest()


def _describe(row: KeyRow) -> Key:
    return Key(
        id=row.id,
        name=row.name,
        prefix=row.prefix,
        scopes=row.scopes,
        courses=row.courses,
        created_at=rfc3339(row.created_at),
        revoked_at=None if row.revoked_at is None else rfc3339(row.revoked_at),
    )


class Keys:
    def __init__(self, database: Database, startup_key: str) -> None:
        self._database = database
        self._trusted = {_hash(startup_key): (Grant(None, frozenset(["admin"]), None), float("inf"))}
        self._look_ups = Batcher(self._look_up, most_at_once=500, most_waiting=10_000)

    async def authenticate(self, key: str) -> Grant:
        hashed = _hash(key)
        trusted = self._trusted.get(hashed)
        return trusted[0] if trusted and time.monotonic() < trusted[1] else await self._look_ups.submit(hashed)

    def _look_up(self, hashes: list[str]) -> list[Grant | Exception]:
        until = time.monotonic() + _TRUSTED_S
        with self._database.read() as connection:
            rows = keys.find_valid(connection, list(set(hashes)))
        grants = {
            row.hash: Grant(row.id, frozenset(row.scopes), None if row.courses is None else frozenset(row.courses))
            for row in rows
        }
        self._trusted |= {hashed: (grant, until) for hashed, grant in grants.items()}
        refusal = "The key is unknown or has been revoked. Ask an admin for another."
        return [grants.get(hashed) or UnauthorizedError(refusal) for hashed in hashes]

    def create(self, wish: KeyIn) -> NewKey:
        key, courses = new_key(), wish.get("courses")
        scopes, courses = sorted(set(wish["scopes"])), courses and sorted(set(courses))
        with self._database.write() as connection:
            row = keys.add(connection, _hash(key), key[:_PREFIX_LENGTH], wish["name"], scopes, courses)
        return {**_describe(row), "key": key}

    def all(self) -> list[Key]:
        with self._database.read() as connection:
            return [_describe(row) for row in keys.oldest_first(connection)]

    def revoke(self, key_id: int) -> Key:
        with self._database.write() as connection:
            row = keys.revoke(connection, key_id)
        time.sleep(_TRUSTED_S)
        return _describe(row)
