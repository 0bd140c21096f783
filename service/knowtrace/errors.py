"""Everything that can go wrong for a user. Each error carries the HTTP status that reports it."""

from collections.abc import Sequence
from typing import ClassVar

from knowtrace.replies import Fault


class KnowtraceError(Exception):
    """The root error. Its message names the cause and the remedy."""

    status: int = 500
    headers: ClassVar[dict[str, str]] = {}

    def __init__(self, detail: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(detail)
        self.detail, self.faults = detail, list(faults)


class UnreadableError(KnowtraceError):
    status = 400


class UnauthorizedError(KnowtraceError):
    status = 401
    headers: ClassVar[dict[str, str]] = {"WWW-Authenticate": "Bearer"}


class SenderUnauthorizedError(UnauthorizedError):
    """Some xAPI senders give their password only once they have been asked for it."""

    headers: ClassVar[dict[str, str]] = {"WWW-Authenticate": 'Basic realm="knowtrace", Bearer'}


class ForbiddenError(KnowtraceError):
    status = 403


class NotFoundError(KnowtraceError):
    status = 404


class TooSlowError(KnowtraceError):
    status = 408
    headers: ClassVar[dict[str, str]] = {"Connection": "close"}


class ConflictError(KnowtraceError):
    status = 409


class TooLargeError(KnowtraceError):
    status = 413


class InvalidError(KnowtraceError):
    status = 422


class TooManyError(KnowtraceError):
    status = 429
    headers: ClassVar[dict[str, str]] = {"Retry-After": "10"}


class UnavailableError(KnowtraceError):
    """The service cannot answer just now. The same request may succeed later."""

    status = 503
    headers: ClassVar[dict[str, str]] = {"Retry-After": "1"}


class SetupError(KnowtraceError):
    """The settings, or the database that they name, cannot be used."""


def shown(value: object) -> str:
    """A user's value as a message quotes it: escaped, and cut short."""
    text = repr(value[:100] if isinstance(value, str | bytes | list) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."
