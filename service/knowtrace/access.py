"""Keys: who may do what, and in which courses."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Collection
from typing import NamedTuple

from knowtrace.batching import Batcher
from knowtrace.errors import ForbiddenError, InvalidError, UnauthorizedError
from knowtrace.inputs import KeyIn
from knowtrace.replies import Key, NewKey, Scope, rfc3339
from knowtrace.settings import new_key
from knowtrace.store import Database, aliases, courses, keys, sessions, students
from knowtrace.store.keys import KeyRow

# A server trusts a key for this long after looking it up. Revoking waits as long, so its reply means "everywhere".
_TRUSTED_S = 0.5
_PREFIX_LENGTH = 9
SESSION_S = 12 * 3600


class Grant(NamedTuple):
    """What a key allows."""

    key_id: int | None
    """None for the admin key that the server was started with."""
    scopes: frozenset[Scope]
    courses: frozenset[str] | None
    groups: frozenset[str] | None = None
    """A teacher's key sees only the students of these."""

    def require_group(self, group: str) -> None:
        if self.groups is not None and group not in self.groups:
            raise ForbiddenError("Your key is limited to other groups.")

    def require_students(self, database: Database, course_name: str, student_ids: Collection[str]) -> None:
        """A student who does not exist is refused as any other is, so that a teacher cannot find out who does."""
        if self.groups is not None:
            with database.read() as connection:
                course = courses.get(connection, course_name)
                mains = aliases.resolve(connection, course, "student", student_ids)
                names = {mains.get(name, name) for name in student_ids}
                groups, allowed = (
                    students.groups_of(connection, course.id, names),
                    students.find_groups(connection, course.id, self.groups),
                )
            if any(set(allowed).isdisjoint(groups.get(name, ())) for name in names):
                raise ForbiddenError("Your key is limited to some groups, and this asks about a student outside them.")

    def require(self, scope: Scope, course: str | None, *, teachers: bool = False) -> None:
        """`teachers`: the caller goes on to check which students are concerned, if any are."""
        if self.groups is not None and not teachers:
            raise ForbiddenError("Your key is limited to some groups, and this concerns the whole course.")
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


def _limit(names: list[str] | None) -> frozenset[str] | None:
    return None if names is None else frozenset(names)


def _describe(row: KeyRow) -> Key:
    return Key(
        id=row.id,
        name=row.name,
        prefix=row.prefix,
        scopes=row.scopes,
        courses=row.courses,
        groups=row.groups,
        created_at=rfc3339(row.created_at),
        revoked_at=None if row.revoked_at is None else rfc3339(row.revoked_at),
    )


class Keys:
    def __init__(self, database: Database, startup_key: str) -> None:
        self._database = database
        self._trusted = {_hash(startup_key): (Grant(None, frozenset(["admin"]), None), float("inf"))}
        self._look_ups = Batcher(self._look_up, most_at_once=500, most_waiting=10_000)

    async def authenticate(self, key: str) -> Grant:
        return await self._grant(_hash(key))

    async def sign_in(self, key: str) -> str:
        """The token of a new session of the console. It ends with its key, if that is revoked first."""
        await self.authenticate(key)
        token = secrets.token_urlsafe(32)

        def store() -> None:
            with self._database.write() as connection:
                sessions.add(connection, _hash(token), _hash(key), SESSION_S)

        await asyncio.to_thread(store)
        return token

    async def resume(self, token: str) -> Grant:
        def find() -> str | None:
            with self._database.read() as connection:
                return sessions.key_hash_of(connection, _hash(token))

        hashed = await asyncio.to_thread(find) if token else None
        if not hashed:
            raise UnauthorizedError("Sign in again.")
        return await self._grant(hashed)

    def sign_out(self, token: str) -> None:
        with self._database.write() as connection:
            sessions.delete(connection, _hash(token))

    async def _grant(self, hashed: str) -> Grant:
        trusted = self._trusted.get(hashed)
        return trusted[0] if trusted and time.monotonic() < trusted[1] else await self._look_ups.submit(hashed)

    def _look_up(self, hashes: list[str]) -> list[Grant | Exception]:
        until = time.monotonic() + _TRUSTED_S
        with self._database.read() as connection:
            rows = keys.find_valid(connection, list(set(hashes)))
        grants = {
            row.hash: Grant(row.id, frozenset(row.scopes), _limit(row.courses), _limit(row.groups)) for row in rows
        }
        self._trusted |= {hashed: (grant, until) for hashed, grant in grants.items()}
        refusal = "The key is unknown or has been revoked. Ask an admin for another."
        return [grants.get(hashed) or UnauthorizedError(refusal) for hashed in hashes]

    def create(self, wish: KeyIn) -> NewKey:
        given = {"courses": wish.get("courses"), "groups": wish.get("groups")}
        key, limits = new_key(), {name: names and sorted(set(names)) for name, names in given.items()}
        if wish.get("groups") and (set(wish["scopes"]) != {"read"} or not wish.get("courses")):
            raise InvalidError("A key that is limited to groups must have the read scope alone, and name its courses.")
        with self._database.write() as connection:
            row = keys.add(
                connection,
                _hash(key),
                key[:_PREFIX_LENGTH],
                name=wish["name"],
                scopes=sorted(set(wish["scopes"])),
                **limits,
            )
        return {**_describe(row), "key": key}

    def all(self) -> list[Key]:
        with self._database.read() as connection:
            return [_describe(row) for row in keys.oldest_first(connection)]

    def revoke(self, key_id: int) -> Key:
        with self._database.write() as connection:
            row = keys.revoke(connection, key_id)
        time.sleep(_TRUSTED_S)
        return _describe(row)
