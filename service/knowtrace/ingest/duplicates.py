"""Whether a response is new, a duplicate or a regrade. Posts, statements, files and merges all go by these rules.

A response is matched to a stored one by its id or else by its occasion: its student, its question and its second. Real
logs repeat all three, so each stored response is matched once at most.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import IntEnum, auto

from knowtrace.fields import DAY_S
from knowtrace.replies import OnConflict
from knowtrace.store.responses import Marked, ResponseRow, Source, mark_of

type Response = Marked | ResponseRow

_ROUNDING = 0.00501  # reports round scores to two decimals


class Fate(IntEnum):
    NEW = auto()
    DUPLICATE = auto()
    """It is stored as it comes."""
    OUTDATED = auto()
    """It is stored with another mark, which stays."""
    REGRADE = auto()
    CONFLICT = auto()
    """It is stored with other content, and the sender has not said what to do about that."""
    CLASH = auto()
    """Its id is that of a response with another student or question."""
    DELETED = auto()
    """It has been deleted, and now comes with other content."""
    ERASED = auto()
    EXPIRED = auto()


def has_time_of_day(response: Response) -> bool:
    """Midnight is taken for a date without a time, on which there can be many attempts."""
    return bool(response.answered_at and response.answered_at % DAY_S)


def have_same_mark(one: Response, other: Response, pass_score: float) -> bool:
    """Both count as correct or neither does, and their scores, if both have one, differ only by rounding."""
    if one.verdict == other.verdict and one.score == other.score:
        return True
    if mark_of(one) is None or mark_of(other) is None:
        return False
    if one.score is not None and other.score is not None and abs(one.score - other.score) >= _ROUNDING:
        return False
    return _is_correct(one, pass_score) == _is_correct(other, pass_score)


def _is_correct(response: Response, pass_score: float) -> bool:
    return (response.score or 0) >= pass_score if response.verdict is None else response.verdict


def may_be_one(new: Response, stored: Response) -> bool:
    """Whether two responses of one occasion, which share no id, can be the same attempt."""
    files = (new.source == Source.FILE) + (stored.source == Source.FILE)
    if not files:  # two equal posts are two attempts
        return False
    if new.response_id is None or stored.response_id is None:
        return True
    # A tutor or an LMS makes up its own ids, but the ids of two files tell attempts apart.
    return files == 1 and has_time_of_day(new)


def match_by_occasion[Row: Response](
    incoming: Mapping[int, Row],
    stored: Iterable[Row],
    pass_score: float,
    can_match: Callable[[Row, Row], bool] = may_be_one,
) -> dict[int, Row]:
    """Find the stored response, if any, for each of the incoming ones. The result has the keys of `incoming`.

    Equal marks are matched first, so that a list of attempts in another order does not look regraded. Otherwise the
    earliest of one side goes with the earliest of the other.
    """
    candidates = _by_occasion((row, row) for row in stored)
    matches: dict[int, Row] = {}
    for shared, keys in _by_occasion((row, key) for key, row in incoming.items()).items():
        rows = candidates.get(shared, ())
        if len(keys) == len(rows) == 1:  # as nearly always
            if can_match(incoming[keys[0]], rows[0]):
                matches[keys[0]] = rows[0]
        elif rows:
            matches |= _match_attempts({key: incoming[key] for key in keys}, rows, pass_score, can_match)
    return matches


def _by_occasion[Value](entries: Iterable[tuple[Response, Value]]) -> dict[Hashable, list[Value]]:
    grouped: dict[Hashable, list[Value]] = {}
    for response, value in entries:
        moment = response.answered_at
        grouped.setdefault((response[1], response[2], moment and int(moment)), []).append(value)
    return grouped


def _match_attempts[Row: Response](
    incoming: Mapping[int, Row], stored: Iterable[Row], pass_score: float, can_match: Callable[[Row, Row], bool]
) -> dict[int, Row]:
    """Match the attempts of one occasion."""
    # Stored attempts that the rules cannot tell apart share a queue, so thousands of them take no quadratic time.
    queues: dict[Hashable, deque[Row]] = {}
    for row in stored:
        score = None if row.score is None else round(row.score, 3)
        queues.setdefault((row.source, row.response_id is None, row.verdict, score), deque()).append(row)
    matches: dict[int, Row] = {}
    # A response with an id has fewer that it can match, so it chooses first.
    choosing = sorted(incoming, key=lambda key: incoming[key].response_id is None)
    for any_mark in (False, True):
        for key in choosing:
            new = incoming[key]
            fitting = [
                queue
                for queue in queues.values()
                if queue and can_match(new, queue[0]) and (any_mark or have_same_mark(new, queue[0], pass_score))
            ]
            if fitting:
                matches[key] = min(fitting, key=lambda queue: queue[0].stamp).popleft()
        choosing = [key for key in choosing if key not in matches]
    return matches


def judge(new: Response, stored: Response, on_conflict: OnConflict, pass_score: float) -> Fate:
    """Decide what becomes of a response that has been matched to a stored one.

    Where both were posted with an id, all of their content is compared, by its digest. Otherwise their marks are.
    """
    digest, last_digest, first_digest = None, None, None
    if isinstance(new, ResponseRow) and isinstance(stored, ResponseRow) and new.digest is not None:
        digest, last_digest, first_digest = new.digest, stored.digest, stored.first_digest
    if last_digest is not None and digest == last_digest:
        return Fate.DUPLICATE
    if new[1:3] != stored[1:3]:
        return Fate.CLASH
    if last_digest is None and have_same_mark(new, stored, pass_score):
        return Fate.DUPLICATE
    as_at_first = _has_first_mark(new, stored) if first_digest is None else digest == first_digest
    # A late retry, or an old export, must not undo a regrade. Only `force` takes it as meant.
    if on_conflict == "keep" or (as_at_first and on_conflict != "force"):
        return Fate.OUTDATED
    if mark_of(stored) is None:
        return Fate.DELETED
    return Fate.CONFLICT if on_conflict == "error" else Fate.REGRADE


def _has_first_mark(new: Response, stored: Response) -> bool:
    mark = mark_of(new)
    return mark is not None and stored.first_mark is not None and abs(mark - stored.first_mark) < _ROUNDING
