"""knowtrace tells a tutoring system how likely a student is to answer a question correctly."""

from typing import TYPE_CHECKING, Any

from knowtrace.errors import KnowtraceError

if TYPE_CHECKING:
    from knowtrace.client import Client, Course

__all__ = ["Client", "Course", "KnowtraceError"]


def __getattr__(name: str) -> Any:
    """The client is imported on first use: the server and `knowtrace --help` start faster without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from knowtrace import client

    return getattr(client, name)
