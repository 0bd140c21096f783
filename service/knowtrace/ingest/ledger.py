"""Deciding which responses are new, which are retries and which are regrades. Nothing here touches the database."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from knowtrace.errors import ConflictError, shown
from knowtrace.inputs import Mention, ResponseIn
from knowtrace.replies import Fault, OnConflict, Receipt
from knowtrace.store.erasures import response_name
from knowtrace.store.responses import ResponseRow, mark_of

_NOTHING = Mention()


class Post(NamedTuple):
    course: str
    responses: Sequence[ResponseIn]
    on_conflict: OnConflict = "error"
    now: float | None = None
    """The time of a single response that brings none. A batch has None."""
    paths: Mapping[str, Sequence[str]] = {}
    """Of questions that have none yet."""
    voids: Sequence[str] = ()
    """The ids of responses to delete."""
    statements: Mapping[str, int] = {}
    """How many xAPI statements the post was made from, by what each was taken as."""

    @property
    def regrades(self) -> bool:
        return self.on_conflict in ("replace", "force")


class Ledger:
    """The changes that some posts make to one course."""

    def __init__(
        self,
        stamp: int,
        stored: Sequence[ResponseRow],
        students: Mapping[str, str],
        questions: Mapping[str, str],
        erased: Mapping[str, float],
    ) -> None:
        """`students` and `questions` have the main ids of aliases, and `erased` says when students and responses
        were."""
        self._erased = erased
        self.stamp, self._students, self._questions = stamp, students, questions
        self.rows: dict[int, ResponseRow] = {}
        """What to write, by stamp."""
        self.mentions: list[tuple[str, Mention]] = []
        """The question of each such row, with what its post says of it."""
        self._by_id = {row.response_id or "": row for row in stored}

    def _is_erased(self, response: ResponseIn) -> bool:
        until, at = self._erased.get(response["student_id"]), response.get("answered_at")
        if until and at is not None and at <= until:
            return True
        return response_name(response.get("response_id") or "") in self._erased

    def enter(self, post: Post) -> Receipt:
        """Take the whole post, or raise and take none of it."""
        stamp, duplicates, updated, erased = self.stamp, 0, 0, 0
        taken: list[tuple[ResponseRow, ResponseIn]] = []
        by_id: dict[str, ResponseRow] = {}
        for index, response in enumerate(post.responses):
            if self._erased and self._is_erased(response):
                erased += 1
                continue
            response_id = response.get("response_id")
            digest = _digest(response) if response_id else None
            known = (by_id.get(response_id) or self._by_id.get(response_id)) if response_id else None
            row = _row(response, stamp + 1, post.now if known is None else None, digest)
            if self._students or self._questions:
                student, question = self._students.get(row[1], row[1]), self._questions.get(row[2], row[2])
                row = row._replace(student_id=student, question_id=question)
            if known is not None:
                if _is_duplicate(known, row, post.on_conflict):
                    duplicates += 1
                    continue
                if not post.regrades or known[1:3] != row[1:3] or mark_of(known) is None:
                    raise _conflict(post, index, known, in_post=response_id in by_id)
                row = _regraded(known, row)
                updated += 1
            stamp += 1
            taken.append((row, response))
            if response_id:
                by_id[response_id] = row

        self.stamp = stamp
        self._by_id |= by_id
        for row, response in taken:
            self.rows[row.stamp] = row
            skills, path = response.get("skills"), post.paths.get(response["question_id"])
            self.mentions.append((row.question_id, Mention(skills, path) if skills or path else _NOTHING))
        receipt = Receipt(accepted=len(taken) - updated, duplicates=duplicates)
        if post.regrades:
            receipt["updated"] = updated
        if erased:
            receipt["erased"] = erased
        return receipt


def _is_duplicate(known: ResponseRow, new: ResponseRow, on_conflict: OnConflict) -> bool:
    """A late retry of the first content must not undo a regrade. Only `force` takes it as meant."""
    voided_beforehand: bool = known.student_id is None
    if on_conflict == "keep" or voided_beforehand or new.digest == known.digest:
        return True
    # A response that was imported, or regraded by its number, has no digest. Its pair, time and mark stand for one.
    times = (known.answered_at, new.answered_at)
    alike = known[1:3] == new[1:3] and len({int(each) for each in times if each is not None}) < 2
    if alike and known.digest is None and mark_of(known) == mark_of(new):
        return True
    as_at_first = new.digest == known.first_digest or (
        alike and not known.first_digest and known.first_mark == mark_of(new)
    )
    return as_at_first and on_conflict != "force"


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
        None,
    )


def _regraded(old: ResponseRow, new: ResponseRow) -> ResponseRow:
    """A regrade replaces the outcome. The time and the details that it leaves out stay."""
    details = ("answered_at", "duration_s", "hint_count", "wrong_attempts")
    kept = {name: getattr(old, name) for name in details if getattr(new, name) is None}
    first_mark = mark_of(old) if old.first_mark is None else old.first_mark
    return new._replace(stamp=old.stamp, first_digest=old.first_digest, first_mark=first_mark, **kept)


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


def _conflict(post: Post, index: int, known: ResponseRow, *, in_post: bool) -> ConflictError:
    field = "response_id" if post.now else f"responses[{index}].response_id"
    value = shown(post.responses[index].get("response_id"))
    other = "an earlier response of this batch" if in_post else "a stored response"
    if mark_of(known) is None:
        message = "a response with this id has been deleted; use a new id"
    elif post.regrades:
        message = f"{other} has this id and another student or question; a regrade cannot change those"
    else:
        message = f"{other} has this id and other content; use a new id, or ?on_conflict=keep or replace"
    fault = Fault(field=field, value=value, message=message)
    return ConflictError(f"{field} is {value}: {message}. Nothing was stored.", [fault])
