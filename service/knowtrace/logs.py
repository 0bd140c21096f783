"""Logs: one JSON object a line, on standard error. No line holds a key or a student's id."""

import logging
import os
import sys
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import orjson

from knowtrace.replies import rfc3339

_logger = logging.getLogger("knowtrace")
request_id: ContextVar[str] = ContextVar("request_id", default="")


def _line(event: str, level: int, error: BaseException | None, fields: Mapping[str, object]) -> str:
    line: dict[str, Any] = {
        "time": rfc3339(time.time()),
        "level": logging.getLevelName(level).lower(),
        "event": event,
        "pid": os.getpid(),
        **fields,
    }
    if request_id.get():
        line["request_id"] = request_id.get()
    if error:
        # An exception's message can quote the data that it choked on, so only its type and its place are kept.
        frames = traceback.extract_tb(error.__traceback__)
        line["exception"] = type(error).__name__
        line["traceback"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return orjson.dumps(line, default=str).decode()


class _JsonFormatter(logging.Formatter):
    """For what libraries log."""

    def format(self, record: logging.LogRecord) -> str:
        return _line(record.getMessage().strip(), record.levelno, record.exc_info[1] if record.exc_info else None, {})


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    # Libraries stay at warnings: their debugging output holds statements and their values.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(level.upper())


def log(event: str, level: int = logging.INFO, error: BaseException | None = None, **fields: object) -> None:
    if _logger.isEnabledFor(level) and sys.stderr:
        # A record and its handlers would take a tenth of a request's time. A log that is full fails no request.
        with suppress(OSError):
            sys.stderr.buffer.write(f"{_line(event, level, error, fields)}\n".encode())
            sys.stderr.buffer.flush()
