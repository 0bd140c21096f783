"""Copying a whole database into an empty one, of either kind, as it stood at one moment."""

from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from knowtrace.errors import SetupError
from knowtrace.store.bulk import put_sparse_rows
from knowtrace.store.database import Database, is_outage
from knowtrace.store.schema import courses, keys, metadata, sessions

_ROWS_AT_ONCE = 2000


def copy_database(source: Database, target: Database, progress: Callable[[str], None]) -> None:
    """Both have this release's schema. The target gets all of it or nothing. `progress` hears each table's name."""
    with source.snapshot() as reading, target.write() as writing:
        if any(writing.execute(table.select().limit(1)).first() for table in (courses, keys)):
            raise SetupError(f"{target.shown} holds courses or keys already. Restore into an empty database.")
        for table in reversed(metadata.sorted_tables):
            writing.execute(table.delete())
        for table in (each for each in metadata.sorted_tables if each is not sessions):
            progress(table.name)
            for index in table.indexes:  # building one is many times faster than keeping it up
                index.drop(writing)
            try:
                _copy_rows(table, reading, writing)
            except sa.exc.DatabaseError as error:
                if is_outage(error):
                    raise
                raise SetupError(f"The table {table.name} of {source.shown} is damaged. Nothing was copied.") from None
            for index in table.indexes:
                index.create(writing)
            if not target.is_sqlite and (serial := table.autoincrement_column) is not None:
                sequence, last = sa.func.pg_get_serial_sequence(table.name, serial.name), sa.func.max(serial)
                writing.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(last, 0) + 1, False)))


def _copy_rows(table: sa.Table, reading: sa.Connection, writing: sa.Connection) -> None:
    kinds = {type(column.type) for column in table.c}
    size = 4 if sa.LargeBinary in kinds else _ROWS_AT_ONCE
    for rows in reading.execute(table.select().execution_options(yield_per=size)).partitions():
        if kinds & {sa.LargeBinary, sa.JSON}:
            writing.execute(table.insert(), [row._asdict() for row in rows])
        else:
            put_sparse_rows(writing, table, table.c.keys(), rows)


def copy_file(source: Database, target: Database) -> bool:
    """What `copy_database` does, from one SQLite file into a new one, by SQLite itself. That checks no row and reads
    every index, so the answer is whether it gave a sound copy."""
    with suppress(sa.exc.DatabaseError):
        with source.read() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (target.file,))
        with target.write() as connection:
            connection.execute(sessions.delete())
        return is_sound(target)
    return False


def is_sound(backup: Database) -> bool:
    with suppress(sa.exc.DatabaseError), backup.read() as connection:
        return bool(connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok")
    return False
