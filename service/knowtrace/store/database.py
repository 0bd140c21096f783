"""Connections and transactions, set up for durability on SQLite and on PostgreSQL."""

import fcntl
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import orjson
import sqlalchemy as sa

from knowtrace.errors import UnavailableError
from knowtrace.logs import log
from knowtrace.store.address import parse_address, shown_address

_SQLITE_SETUP = (
    "PRAGMA synchronous = FULL",
    "PRAGMA fullfsync = ON",  # on macOS, a plain fsync leaves data in the drive's cache
    "PRAGMA foreign_keys = ON",
    "PRAGMA secure_delete = ON",  # or an erased student would stay in the file's free pages
    "PRAGMA journal_size_limit = 67108864",
    "PRAGMA wal_autocheckpoint = 8000",  # a page that many posts touch is copied to the file once
    "PRAGMA cache_size = -16384",
)
# Left alone, a connection to a machine that has vanished waits for a quarter of an hour.
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10, "keepalives_interval": 2}
# Every statement is written to follow an index from a list of keys. The planner's statistics say that a young course
# has no rows, and left free it then scans the whole course for each key.
_POSTGRES_SETUP = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
    "SET idle_in_transaction_session_timeout = '60s'",
    "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_material = off",
    "SET plan_cache_mode = force_generic_plan; SET jit = off",
)
_READ_ONLY_TRANSACTION = "25006"


class Database:
    def __init__(self, url: str, *, may_be_standby: bool = False) -> None:
        """Of several PostgreSQL hosts it takes the one that can be written to, unless a standby will do."""
        address = parse_address(url)
        self.is_sqlite = address.drivername == "sqlite"
        self.shown = shown_address(address)
        self.file = address.database
        options: dict[str, Any] = (
            {"timeout": 10, "cached_statements": 512}
            if self.is_sqlite
            else {name: address.query.get(name, value) for name, value in _POSTGRES_TIMEOUTS.items()}
            | {"client_encoding": "utf8"}
        )
        needs_primary = not (self.is_sqlite or may_be_standby)
        if needs_primary:
            options["target_session_attrs"] = "read-write"
        self._engine = sa.create_engine(
            address,
            connect_args=options,
            isolation_level="AUTOCOMMIT",  # a read is one statement, and `write` begins its own transaction
            hide_parameters=True,
            json_deserializer=orjson.loads,
            pool_pre_ping=not self.is_sqlite,
            pool_use_lifo=True,
            pool_size=8,
            max_overflow=10,
            pool_timeout=10,
        )
        sa.event.listen(self._engine, "connect", self._set_up)
        if needs_primary:
            sa.event.listen(self._engine, "checkout", _refuse_read_only)
            sa.event.listen(self._engine, "handle_error", _reconnect_if_read_only)

    def _set_up(self, connection: Any, _: object) -> None:
        for statement in _SQLITE_SETUP if self.is_sqlite else _POSTGRES_SETUP:
            connection.execute(statement)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection on which each statement sees every commit before it."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, OSError) as error:
            if isinstance(error, sa.exc.DBAPIError) and not is_outage(error):
                raise
            cause = getattr(error, "orig", error)
            code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None) or type(cause).__name__
            log("database unavailable", logging.ERROR, cause=code)
            raise UnavailableError(f"The database is unavailable ({code}). Send the request again shortly.") from cause

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction. It is on disk when the block ends, and undone if the block raises."""
        with self.read() as connection, self.turn(), connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED")
            yield connection

    def write_in_parts(self, part: Callable[[sa.Connection, int], bool], key: int) -> None:
        """One transaction after another for as long as `part` says that more remains, so that other writers get
        turns."""
        remains = True
        while remains:
            with self.write() as connection:
                remains = part(connection, key)

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """A connection on which every statement sees the same moment. It holds up no writer."""
        with self.read() as connection, connection.begin():
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if not self.is_sqlite:  # it waits for as long as its reader takes over what it has read
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection

    def forget_deleted(self) -> None:
        """On SQLite, empty the log, which still holds the pages as they were before a deletion."""
        if self.is_sqlite:
            with self.read() as connection, self.turn():
                connection.exec_driver_sql("PRAGMA busy_timeout = 2000")  # posts wait meanwhile
                busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                connection.exec_driver_sql("PRAGMA busy_timeout = 10000")
            if busy:
                raise UnavailableError(
                    "The rows are deleted, but a long read such as a backup still sees them. Send this again after it."
                )

    def make_self_contained(self) -> None:
        """An SQLite file that needs no log beside it."""
        with self.read() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = DELETE")

    def turn(self) -> Any:
        """On SQLite, wait for the turn to write."""
        return _fair_lock(f"{self.file}-queue", f"{self.file}-turn") if self.is_sqlite else nullcontext()

    def refresh_statistics(self, *tables: str) -> None:
        """For tables that are about to grow. Where PostgreSQL last saw one nearly empty, as after an undo, all its
        indexes look alike, and it may walk the whole course for each key."""
        if not self.is_sqlite:
            with self.read() as connection:
                connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {', '.join(tables)}")

    def ping(self) -> None:
        with self.read() as connection:
            connection.exec_driver_sql("SELECT id FROM courses LIMIT 1").all()

    def close(self) -> None:
        self._engine.dispose()


def is_outage(error: sa.exc.DBAPIError) -> bool:
    """Whether the database could not be reached or used, as opposed to a fault in a statement or in the data."""
    return isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError) or error.connection_invalidated


def _refuse_read_only(connection: Any, *_: object) -> None:
    """Make the pool replace a connection whose server has turned read-only, as the old primary does in a failover.

    PostgreSQL reports both settings whenever they change, so this asks it nothing.
    """
    status = connection.pgconn.parameter_status
    if b"on" in (status(b"default_transaction_read_only"), status(b"in_hot_standby")):
        raise sa.exc.InvalidatePoolError("the server is read-only")


def _reconnect_if_read_only(context: sa.engine.ExceptionContext) -> None:
    """The same for a server that turns read-only while a connection is in use."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY_TRANSACTION:
        context.is_disconnect = True
        raise sa.exc.OperationalError(None, None, context.original_exception)


@contextmanager
def _fair_lock(queue: str, turn: str) -> Iterator[None]:
    """SQLite's own waiting polls, so a busy writer starves the rest. Here whoever is next holds `queue` while it waits
    for `turn`, and the writer that has just finished cannot pass it."""
    with _opened(turn) as turn_file:
        with _opened(queue) as queue_file:
            fcntl.flock(queue_file, fcntl.LOCK_EX)
            fcntl.flock(turn_file, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
