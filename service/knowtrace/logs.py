"""Logs: one JSON object a line, on standard error. No line holds a key or a student's id."""

import logging
import sys
import traceback
from contextvars import ContextVar
from typing import Any

import orjson

from knowtrace.replies import rfc3339

_logger = logging.getLogger("knowtrace")
request_id: ContextVar[str] = ContextVar("request_id", default="")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": rfc3339(record.created),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            "pid": record.process,
            **getattr(record, "fields", {}),
        }
        if request_id.get():
            line["request_id"] = request_id.get()
        if record.exc_info and record.exc_info[0]:
            # An exception's message can quote the data that it choked on, so only its type and its place are kept.
            frames = traceback.extract_tb(record.exc_info[2])
            line["exception"] = record.exc_info[0].__name__
            line["traceback"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return orjson.dumps(line, default=str).decode()


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    # Libraries stay at warnings: their debugging output holds statements and their values.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    _logger.setLevel(level.upper())


def log(event: str, level: int = logging.INFO, error: BaseException | None = None, **fields: object) -> None:
    if _logger.isEnabledFor(level):
        # Logger.log would search the stack for its caller, on every request.
        failure = (type(error), error, error.__traceback__) if error else None
        _logger.handle(_logger.makeRecord(_logger.name, level, "", 0, event, (), failure, extra={"fields": fields}))
