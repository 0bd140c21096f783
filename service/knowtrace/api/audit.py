"""The audit trail of what admins do. It names no student: an erasure must leave nothing of one."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import orjson

from knowtrace.errors import KnowtraceError, UnavailableError
from knowtrace.replies import AuditEntry, AuditPage, rfc3339
from knowtrace.store import Database, audit
from knowtrace.store.audit import Actor

_NOTED = (
    *("version", "job_id", "import_id", "key_id", "number", "action", "what", "model", "activate", "name", "scopes"),
    *("courses", "dry_run", "on_conflict", "pass_score", "auto_train", "retention_days", "keep_versions"),
    *("undo", "expires_at"),
)


async def audited[Result](
    database: Database,
    in_thread: Callable[..., Awaitable[Any]],
    actor: Actor,
    action: str,
    arguments: Mapping[str, Any],
    work: Callable[[], Awaitable[Result]],
) -> Result:
    """The entry is on disk before the work begins, so a crash can leave one without a status, but no action without
    one."""
    given = {**dict(arguments.get("query") or {}), **(arguments.get("body") or {}), **arguments}
    details = orjson.loads(orjson.dumps({name: given[name] for name in _NOTED if given.get(name) is not None}))
    entry = {
        **actor._asdict(),
        "action": action,
        "course": arguments.get("course"),
        "details": details,
    }

    def write(change: Callable[..., Any], *values: Any, **more: Any) -> Any:
        with database.write() as connection:
            return change(connection, *values, **more)

    number, status = await in_thread(write, audit.begin, **entry), 500
    try:
        result = await work()
        status = 200
    except KnowtraceError as error:
        status = error.status
        raise
    finally:
        with suppress(UnavailableError):
            await in_thread(write, audit.finish, number, status)
    return result


def list_entries(database: Database, course: str | None, cursor: int | None, limit: int) -> AuditPage:
    with database.read() as connection:
        rows = audit.newest_first(connection, course, cursor, limit + 1)
    entries = [
        AuditEntry(
            at=rfc3339(row.at),
            key_id=row.key_id,
            action=row.action,
            course=row.course,
            details=row.details,
            succeeded=None if row.status is None else row.status == 200,
            request_id=row.request_id,
        )
        for row in rows[:limit]
    ]
    return AuditPage(entries=entries, next=rows[limit].id if len(rows) > limit else None)
