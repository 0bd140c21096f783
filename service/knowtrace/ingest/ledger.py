"""What some posts change in one course. Nothing here touches the database."""

import hashlib
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import orjson

from knowtrace.errors import ConflictError, shown
from knowtrace.ingest.duplicates import Fate, judge, match_by_occasion
from knowtrace.inputs import NO_MENTION, Mention, ResponseIn
from knowtrace.replies import Fault, OnConflict
from knowtrace.store.aliases import AliasRow
from knowtrace.store.audit import Actor
from knowtrace.store.erasures import response_name
from knowtrace.store.responses import ResponseRow, Source, mark_of

_POST, _XAPI = int(Source.POST), int(Source.XAPI)
_STAMP, _ANSWERED_AT, _ARRIVED_AT = map(ResponseRow._fields.index, ("stamp", "answered_at", "arrived_at"))
_NOT_TAKEN = (Fate.CONFLICT, Fate.CLASH, Fate.DELETED)
_DETAILS = ("answered_at", "duration_s", "hint_count", "wrong_attempts")


class Statements(NamedTuple):
    """What a batch of xAPI statements holds besides its responses."""

    paths: Mapping[str, Sequence[str]]
    """By question. They count for questions that have none yet."""
    voids: Sequence[str]
    """The ids of the statements to delete."""
    counts: Mapping[str, int]
    """How many statements there were, by what each was taken as."""
    regradable: Mapping[str, str]
    """The ids of answers that are regraded by coming again, each with the id that release 0.1.0 gave that content."""


class Post(NamedTuple):
    course: str
    responses: Sequence[ResponseIn]
    on_conflict: OnConflict = "error"
    now: float | None = None
    """The time of a single response that brings none. A batch has None."""
    actor: Actor = Actor()
    append_only: bool = False
    """It comes from a `submit` key, and may change nothing that is stored."""
    statements: Statements | None = None


class Known(NamedTuple):
    """What the course holds that bears on some posts."""

    by_id: Sequence[ResponseRow]
    imported: Sequence[ResponseRow]
    """Responses that only files have given, and which the posts may repeat under other ids or none."""
    student_aliases: Mapping[str, AliasRow]
    question_aliases: Mapping[str, AliasRow]
    erased: Mapping[str, float]
    """When students and responses were erased."""
    voided: Collection[str]


class Entry(NamedTuple):
    """What became of a post."""

    fates: list[Fate]
    """Of each response."""
    regraded: list[int]
    """The stamps of the responses."""
    conflicts: list[str | None]
    """The ids of those that were left out because other content is stored."""


class Ledger:
    def __init__(self, stamp: int, pass_score: float, known: Known) -> None:
        self.stamp = stamp
        self.rows: dict[int, ResponseRow] = {}
        """What to write, by stamp."""
        self.mentions: list[tuple[str, Mention]] = []
        """The question of each such row, with what its post says of it."""
        self.confirmed: set[int] = set()
        """The stamps of regraded responses whose present mark a post has given."""
        self._pass_score = pass_score
        self._known = known
        self._by_id = {row.response_id: row for row in known.by_id}
        self._imported = {row.stamp: row for row in known.imported}
        self._arrived_at = time.time()

    def enter(self, post: Post) -> Entry:
        """Take the whole post, or raise and take none of it. Statements in conflict are only left out."""
        rows = [self._as_row(post, response) for response in post.responses]
        repeated = self._repeated_imports(rows)
        entry = Entry([], [], [])
        stamp = self.stamp
        taken: list[tuple[ResponseRow, ResponseIn]] = []
        by_id: dict[str | None, ResponseRow] = {}
        confirmed = []
        for index, (response, row) in enumerate(zip(post.responses, rows, strict=True)):
            stored = by_id.get(row.response_id) or self._find(post, row) or repeated.get(index)
            fate = self._fate(post, response, row, stored)
            entry.fates.append(fate)
            if fate is Fate.NEW:
                row = self._as_new(row, stamp + 1, post.now)
            elif stored is None or fate is Fate.ERASED:
                continue
            elif fate in _NOT_TAKEN:
                if not post.statements and post.on_conflict != "keep":
                    raise _conflict(post, index, fate, in_post=row.response_id in by_id, by_time=index in repeated)
                entry.conflicts.append(row.response_id)
                continue
            elif post.append_only:
                if not (fate is Fate.DUPLICATE and stored.import_id):
                    continue
                row = stored._replace(import_id=None)  # it only keeps the row from going with its import's undo
            else:
                if fate is Fate.REGRADE:
                    entry.regraded.append(stored.stamp)
                if fate is Fate.REGRADE or (fate is Fate.DUPLICATE and stored.first_mark is not None):
                    confirmed.append(stored.stamp)
                if not (changed := _changed(stored, row, fate)):
                    continue
                row = changed
            stamp += 1
            taken.append((row, response))
            if row.response_id:
                by_id[row.response_id] = row

        self.stamp = stamp
        self._by_id |= by_id
        self.confirmed.update(confirmed)
        paths = post.statements.paths if post.statements else {}
        mentioned = set()
        for row, response in taken:
            self.rows[row.stamp] = row
            self._imported.pop(row.stamp, None)
            skills, path = response.get("skills"), paths.get(response["question_id"])
            if post.append_only and row.question_id in mentioned:  # a refusal for too many skills would tell it things
                skills = None
            mentioned.add(row.question_id)
            mention = Mention(skills, path, only_if_new=post.append_only) if skills or path else NO_MENTION
            self.mentions.append((row.question_id, mention))
        return entry

    def _as_row(self, post: Post, response: ResponseIn) -> ResponseRow:
        """The row has no stamp yet, and no time unless the response brings one."""
        student = self._known.student_aliases.get(response["student_id"])
        question = self._known.question_aliases.get(response["question_id"])
        response_id = response.get("response_id")
        digest = _digest(response) if response_id else None
        return ResponseRow(
            0,
            student.main if student else response["student_id"],
            question.main if question else response["question_id"],
            response.get("correct"),
            response.get("score"),
            response.get("answered_at"),
            response.get("duration_s"),
            response.get("hint_count"),
            response.get("wrong_attempts"),
            response_id,
            digest,
            digest,
            None,
            None,
            _XAPI if post.statements else _POST,
            None,
            student.number if student else None,
            question.number if question else None,
        )

    def _as_new(self, row: ResponseRow, stamp: int, now: float | None) -> ResponseRow:
        fields = list(row)  # several times faster than `_replace`
        fields[_STAMP] = stamp
        if row.answered_at is None:
            fields[_ANSWERED_AT if now else _ARRIVED_AT] = now or self._arrived_at
        return ResponseRow._make(fields)

    def _repeated_imports(self, rows: Sequence[ResponseRow]) -> dict[int, ResponseRow]:
        """A sender can lag behind an import. By a response's place in the post, the imported one that it repeats."""
        if not self._imported:
            return {}
        ids = {row.response_id for row in rows} - {None}
        unknown = {index: row for index, row in enumerate(rows) if row.response_id not in self._by_id}
        free = (row for row in self._imported.values() if row.response_id not in ids)
        return match_by_occasion(unknown, free, self._pass_score)

    def _find(self, post: Post, row: ResponseRow) -> ResponseRow | None:
        stored = self._by_id.get(row.response_id)
        if not stored and post.statements and (former_id := post.statements.regradable.get(row.response_id or "")):
            return self._by_id.get(former_id)
        return stored

    def _fate(self, post: Post, response: ResponseIn, row: ResponseRow, stored: ResponseRow | None) -> Fate:
        if self._known.erased and self._is_erased(post, response):
            return Fate.ERASED
        on_conflict = post.on_conflict
        if post.statements:
            if row.response_id in self._known.voided:
                return Fate.ERASED  # it was voided before it came
            if row.response_id in post.statements.regradable and not post.append_only:
                on_conflict = "replace"
        if stored is None:
            return Fate.NEW
        return judge(row, stored, on_conflict, self._pass_score)

    def _is_erased(self, post: Post, response: ResponseIn) -> bool:
        erased = self._known.erased
        until, moment = erased.get(response["student_id"]), response.get("answered_at")
        if until and moment is not None and moment <= until:
            return True
        response_id = response.get("response_id") or ""
        former_id = post.statements.regradable.get(response_id, "") if post.statements else ""
        return response_name(response_id) in erased or response_name(former_id) in erased


def _changed(stored: ResponseRow, new: ResponseRow, fate: Fate) -> ResponseRow | None:
    """The stored row as a post leaves it, or None if that is as it was."""
    if fate is Fate.REGRADE:
        first_mark = mark_of(stored) if stored.first_mark is None else stored.first_mark
        return _with_content(stored, new, _DETAILS)._replace(first_digest=stored.first_digest, first_mark=first_mark)
    if stored.source != Source.FILE:
        return None
    if fate is Fate.DUPLICATE and stored.first_mark is None:  # the post's content is the more exact
        return _with_content(stored, new, (*_DETAILS, "score"))
    return _with_origin(stored, new)


def _with_origin(stored: ResponseRow, new: ResponseRow) -> ResponseRow:
    """A row that only files had given becomes the sender's, under the sender's id. No undo removes it then."""
    if stored.source != Source.FILE:
        return stored
    return stored._replace(response_id=new.response_id or stored.response_id, source=new.source, import_id=None)


def _with_content(stored: ResponseRow, new: ResponseRow, kept_if_missing: Sequence[str]) -> ResponseRow:
    content = {name: getattr(new, name) for name in ("verdict", "score", *_DETAILS, "first_digest", "digest")}
    for name in kept_if_missing:
        if content[name] is None:
            del content[name]
    return _with_origin(stored, new)._replace(**content)


def _digest(response: ResponseIn) -> int:
    """Of the content as sent, however it was spelled. Digests are stored, so this recipe cannot change."""
    verdict, given_score = response.get("correct"), response.get("score")
    score = float(bool(verdict)) if given_score is None else given_score + 0.0
    if score in (0, 1):  # there a verdict says nothing that the score does not
        verdict = None
    details = map(response.get, _DETAILS)
    skills = sorted(set(response.get("skills") or ()))
    content = orjson.dumps([response["student_id"], response["question_id"], verdict, score, *details, skills])
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)


def _conflict(post: Post, index: int, fate: Fate, *, in_post: bool, by_time: bool) -> ConflictError:
    name = "answered_at" if by_time else "response_id"
    field = name if post.now else f"responses[{index}].{name}"
    value = shown(post.responses[index].get(name))
    other = "an earlier response of this batch" if in_post else "a stored response"
    if fate is Fate.DELETED:
        message = "this response has been deleted; a new attempt needs a new id and time"
    elif by_time:
        message = "a file gave this student's answer at this time another mark; use ?on_conflict=keep or replace"
    elif post.on_conflict == "error":
        message = f"{other} has this id and other content; use a new id, or ?on_conflict=keep or replace"
    else:
        message = f"{other} has this id and another student or question; a regrade cannot change those"
    fault = Fault(field=field, value=value, message=message)
    return ConflictError(f"{field} is {value}: {message}. Nothing was stored.", [fault])
