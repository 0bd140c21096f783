"""Deciding which responses are new, which are retries and which are regrades. Nothing here touches the database."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from knowtrace.errors import ConflictError, shown
from knowtrace.inputs import ResponseIn
from knowtrace.replies import Fault, OnConflict, Receipt
from knowtrace.store.responses import ResponseRow


class Post(NamedTuple):
    course: str
    responses: Sequence[ResponseIn]
    on_conflict: OnConflict = "error"
    now: float | None = None
    """The time of a single response that brings none. A batch has None."""

    @property
    def regrades(self) -> bool:
        return self.on_conflict in ("replace", "force")


class Ledger:
    """The changes that some posts make to one course."""

    def __init__(self, stamp: int, stored: dict[str, ResponseRow]) -> None:
        self.stamp = stamp
        self.rows: dict[int, ResponseRow] = {}
        """What to write, by stamp."""
        self.skills: dict[str, list[str]] = {}
        """The question of each such row, with the skills that its responses name."""
        self._by_id = dict(stored)

    def enter(self, post: Post) -> Receipt:
        """Take the whole post, or raise and take none of it."""
        stamp, duplicates, updated = self.stamp, 0, 0
        taken: list[tuple[ResponseRow, ResponseIn]] = []
        by_id: dict[str, ResponseRow] = {}
        for index, response in enumerate(post.responses):
            response_id = response.get("response_id")
            digest = _digest(response) if response_id else None
            known = (by_id.get(response_id) or self._by_id.get(response_id)) if response_id else None
            if known is None:
                row = _row(response, stamp + 1, post.now, digest)
            elif _is_duplicate(known, digest, post.on_conflict):
                duplicates += 1
                continue
            elif post.regrades and known[1:3] == (response["student_id"], response["question_id"]):
                row = _regraded(known, _row(response, known.stamp, None, digest))
                updated += 1
            else:
                raise _conflict(post, index, in_post=response_id in by_id)
            stamp += 1
            taken.append((row, response))
            if response_id:
                by_id[response_id] = row

        self.stamp = stamp
        self._by_id |= by_id
        for row, response in taken:
            self.rows[row.stamp] = row
            self.skills.setdefault(row.question_id, []).extend(response.get("skills") or ())
        receipt = Receipt(accepted=len(taken) - updated, duplicates=duplicates)
        if post.regrades:
            receipt["updated"] = updated
        return receipt


def _is_duplicate(known: ResponseRow, digest: int | None, on_conflict: OnConflict) -> bool:
    """A late retry of the first content must not undo a regrade. Only `force` takes it as meant."""
    return digest == known.digest or on_conflict == "keep" or (digest == known.first_digest and on_conflict != "force")


def _row(response: ResponseIn, stamp: int, now: float | None, digest: int | None) -> ResponseRow:
    answered_at = response.get("answered_at")
    return ResponseRow(
        stamp,
        response["student_id"],
        response["question_id"],
        response.get("correct"),
        response.get("score"),
        now if answered_at is None else answered_at,
        response.get("duration_s"),
        response.get("hint_count"),
        response.get("wrong_attempts"),
        response.get("response_id"),
        digest,
        digest,
    )


def _regraded(old: ResponseRow, new: ResponseRow) -> ResponseRow:
    """A regrade replaces the outcome. The time and the details that it leaves out stay."""
    details = ("answered_at", "duration_s", "hint_count", "wrong_attempts")
    kept = {name: getattr(old, name) for name in details if getattr(new, name) is None}
    return new._replace(first_digest=old.first_digest, **kept)


def _digest(response: ResponseIn) -> int:
    """Of the content as sent, however it was spelled. Digests are stored, so this recipe cannot change."""
    row = _row(response, 0, None, None)
    score = float(bool(row.verdict)) if row.score is None else row.score + 0.0
    verdict = None if score in (0, 1) else row.verdict  # there it says nothing that the score does not
    details = (row.answered_at, row.duration_s, row.hint_count, row.wrong_attempts)
    content = orjson.dumps(
        [row.student_id, row.question_id, verdict, score, *details, sorted(set(response.get("skills") or ()))]
    )
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def _conflict(post: Post, index: int, *, in_post: bool) -> ConflictError:
    field = "response_id" if post.now else f"responses[{index}].response_id"
    value = shown(post.responses[index].get("response_id"))
    other = "an earlier response of this batch" if in_post else "a stored response"
    if post.regrades:
        message = f"{other} has this id and another student or question; a regrade cannot change those"
    else:
        message = f"{other} has this id and other content; use a new id, or ?on_conflict=keep or replace"
    fault = Fault(field=field, value=value, message=message)
    return ConflictError(f"{field} is {value}: {message}. Nothing was stored.", [fault])
