"""Keys: who may do what, and in which courses."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from knowtrace.batching import Batcher
from knowtrace.errors import ForbiddenError, InvalidError, TooManyError, UnauthorizedError, UnavailableError
from knowtrace.inputs import KeyIn
from knowtrace.replies import Key, NewKey, Scope, rfc3339, rfc3339_or_none
from knowtrace.settings import new_key
from knowtrace.store import Database, aliases, courses, keys, sessions, students
from knowtrace.store.keys import KeyRow
from knowtrace.throttle import Throttle

# A server trusts a key for this long after looking it up. Revoking waits as long, so its reply means "everywhere".
_TRUSTED_S = 0.5
_PREFIX_LENGTH = 9
_USE_PRECISION_S = 60
_FAILURE_DELAY_S = 0.25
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

    def allows(self, scope: Scope) -> bool:
        return scope in self.scopes or "admin" in self.scopes or (scope == "submit" and "write" in self.scopes)

    def require(self, scope: Scope, course: str | None, *, teachers: bool = False) -> None:
        """`teachers`: the caller goes on to check which students are concerned, if any are."""
        if self.groups is not None and not teachers:
            raise ForbiddenError("Your key is limited to some groups, and this concerns the whole course.")
        if not self.allows(scope):
            needed = "write or submit" if scope == "submit" else scope
            raise ForbiddenError(
                f"This needs a key with the {needed} scope; yours has {' and '.join(sorted(self.scopes))}."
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
        revoked_at=rfc3339_or_none(row.revoked_at),
        expires_at=rfc3339_or_none(row.expires_at),
        suspended_at=rfc3339_or_none(row.suspended_at),
        last_used_at=rfc3339_or_none(row.last_used_at),
    )


class _UnknownKeyError(UnauthorizedError):
    pass


def _grant_or_refusal(row: KeyRow | None, now: float) -> Grant | UnauthorizedError:
    if row is None:
        return _UnknownKeyError("The key is unknown. Check it, or ask an admin for another.")
    if row.revoked_at is not None:
        return UnauthorizedError("The key has been revoked. Ask an admin for another.")
    if row.expires_at is not None and row.expires_at <= now:
        return UnauthorizedError(f"The key expired at {rfc3339(row.expires_at)}. Ask an admin for another.")
    if row.suspended_at is not None:
        return UnauthorizedError("The key was restored from a backup, and is suspended until an admin confirms it.")
    return Grant(row.id, frozenset(row.scopes), _limit(row.courses), _limit(row.groups))


class Keys:
    def __init__(self, database: Database, startup_key: str) -> None:
        self._database = database
        self._trusted = {_hash(startup_key): (Grant(None, frozenset(["admin"]), None), float("inf"))}
        self._key_look_ups = Batcher(self._look_up_keys, most_at_once=500, most_waiting=10_000)
        self._session_look_ups = Batcher(self._look_up_sessions, most_at_once=500, most_waiting=10_000)
        self._throttle = Throttle()
        self._unsaved_uses: dict[int, float] = {}

    async def authenticate(self, key: str, address: str) -> Grant:
        """Every key is looked up before any is slowed down, so a valid one never waits for another's failures."""
        hashed = _hash(key)
        try:
            return await self._grant(hashed)
        except _UnknownKeyError:
            if not self._throttle.note_failure(address, hashed):
                raise
        await asyncio.sleep(_FAILURE_DELAY_S)
        raise TooManyError("The key is unknown, and too many wrong ones have come from this address. Wait a little.")

    def sign_in(self, key: str) -> str:
        """The token of a new session of the console, for a key that has been checked. It ends with its key, if that
        stops working first."""
        token = secrets.token_urlsafe(32)
        with self._database.write() as connection:
            sessions.add(connection, _hash(token), _hash(key), SESSION_S)
        return token

    async def resume(self, token: str) -> Grant:
        hashed = await self._session_look_ups.submit(_hash(token)) if token else None
        if not hashed:
            raise UnauthorizedError("Sign in again.")
        return await self._grant(hashed)

    def _look_up_sessions(self, tokens: list[str]) -> list[str | None]:
        with self._database.read() as connection:
            return list(map(sessions.key_hashes(connection, tokens).get, tokens))

    def sign_out(self, token: str) -> None:
        with self._database.write() as connection:
            sessions.delete(connection, _hash(token))

    async def _grant(self, hashed: str) -> Grant:
        trusted = self._trusted.get(hashed)
        if trusted and time.monotonic() < trusted[1]:
            return trusted[0]
        # A key that has been valid has a queue of its own, so it does not wait behind a flood of guesses.
        return await self._key_look_ups.submit(hashed, sender=hashed if trusted else None)

    def _look_up_keys(self, hashes: list[str]) -> list[Grant | Exception]:
        started, now = time.monotonic(), time.time()
        with self._database.read() as connection:
            rows = {row.hash: row for row in keys.find(connection, list(set(hashes)))}
        answers = {hashed: _grant_or_refusal(rows.get(hashed), now) for hashed in hashes}
        for hashed, row in rows.items():
            if isinstance(grant := answers[hashed], Grant):
                left_s = _TRUSTED_S if row.expires_at is None else min(_TRUSTED_S, row.expires_at - now)
                self._trusted[hashed] = (grant, started + left_s)
                if now - (row.last_used_at or 0) > _USE_PRECISION_S:
                    self._unsaved_uses[row.id] = now
        return [answers[hashed] for hashed in hashes]

    def save_uses(self) -> None:
        """Store when keys were last used. No request waits for that, or fails with it."""
        uses, self._unsaved_uses = self._unsaved_uses, {}
        if uses:
            with self._database.write() as connection:
                for key_id, moment in sorted(uses.items()):
                    keys.note_use(connection, key_id, moment)

    def create(self, wish: KeyIn) -> NewKey:
        given = {"courses": wish.get("courses"), "groups": wish.get("groups")}
        key, limits = new_key(), {name: names and sorted(set(names)) for name, names in given.items()}
        if wish.get("groups") and (set(wish["scopes"]) != {"read"} or not wish.get("courses")):
            raise InvalidError("A key that is limited to groups must have the read scope alone, and name its courses.")
        if (expires_at := wish.get("expires_at")) is not None and expires_at <= time.time():
            raise InvalidError(f"expires_at is {rfc3339(expires_at)}, which has passed. Give a time that lies ahead.")
        with self._database.write() as connection:
            row = keys.add(
                connection,
                _hash(key),
                key[:_PREFIX_LENGTH],
                name=wish["name"],
                scopes=sorted(set(wish["scopes"])),
                expires_at=expires_at,
                **limits,
            )
        return {**_describe(row), "key": key}

    def confirm(self, key_id: int) -> Key:
        """Let a key that a restore has suspended work again."""
        with self._database.write() as connection:
            return _describe(keys.confirm(connection, key_id))

    def all(self) -> list[Key]:
        with suppress(UnavailableError):  # on a full disk they can still be listed
            self.save_uses()
        with self._database.read() as connection:
            return [_describe(row) for row in keys.oldest_first(connection)]

    def revoke(self, key_id: int) -> Key:
        with self._database.write() as connection:
            row = keys.revoke(connection, key_id)
        time.sleep(_TRUSTED_S)
        return _describe(row)
