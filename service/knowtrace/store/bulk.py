"""What differs between the two databases: many keys or rows in one statement, and the clock."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

if TYPE_CHECKING:
    import polars as pl

_SQLITE_ROWS_AT_ONCE = 200  # far below the 32,766 variables that SQLite allows


class _Entries(FunctionElement[Any]):
    name = "entries"
    inherit_cache = True


@compiles(_Entries)
def _entries(element: _Entries, compiler: SQLCompiler, **options: Any) -> str:
    function = "json_each" if compiler.dialect.name == "sqlite" else "json_each_text"
    return f"{function}({compiler.process(element.clauses, **options)})"


class Now(FunctionElement[float]):
    """Epoch seconds by the database's clock, the one that all machines share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now)
def _now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400)"
    return "date_part('epoch', clock_timestamp())"


WANTED = _Entries(sa.bindparam("wanted")).table_valued("key", "value")
"""A table of the `wanted` parameter. An outer join from it makes both databases look each key up in an index."""
COURSE = sa.bindparam("course", type_=sa.Integer)


def as_json(value: object) -> str:
    return orjson.dumps(value).decode()


def wanted(keys: Iterable[str]) -> str:
    """The parameter behind WANTED. Where its `value` column is needed too, that is a dict in JSON."""
    return as_json(dict.fromkeys(keys, 0))


def put_rows(
    connection: sa.Connection,
    table: sa.Table,
    columns: tuple[str, ...],
    rows: Sequence[Sequence[Any]],
    *,
    replace: tuple[str, ...] = (),
    add: tuple[str, ...] = (),
) -> None:
    """Insert rows. Where one has a stored row's primary key, `replace` those columns of it and `add` to those.

    It takes few statements, not one per row, since each call into the driver waits to get the GIL back.
    """
    head, selection, tail = _insertion(table, columns, replace, add)
    if connection.dialect.name == "sqlite":
        places = f"({','.join('?' * len(columns))})"
        for some in itertools.batched(rows, _SQLITE_ROWS_AT_ONCE):
            values = tuple(itertools.chain.from_iterable(some))
            connection.exec_driver_sql(f"{head} VALUES {','.join([places] * len(some))} {tail}", values)
    elif rows:
        connection.exec_driver_sql(f"{head} {selection} {tail}", (as_json(rows),))


def put_sparse_rows(
    connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Sequence[Sequence[Any]]
) -> None:
    """Insert new rows without the columns that are null in all of them. Most responses lack most details, and binding
    a null costs as much as binding a value."""
    given = {
        name: values
        for name, values in zip(columns, zip(*rows, strict=True), strict=True)
        if values.count(None) < len(rows) or table.c[name].server_default
    }
    put_rows(connection, table, tuple(given), list(zip(*given.values(), strict=True)))


def copy_frame(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame) -> None:
    """Insert many new rows, by the fastest way that the database has."""
    rows = rows.select(column for column in rows if column.null_count() < len(rows))
    if connection.dialect.name == "sqlite":
        put_rows(connection, table, tuple(rows.columns), rows.rows())
    elif len(rows):
        statement = f"COPY {table.name} ({', '.join(rows.columns)}) FROM STDIN (FORMAT csv)"
        try:
            with connection.connection.cursor() as cursor, cursor.copy(statement) as copy:  # type: ignore[attr-defined]
                copy.write(rows.write_csv(include_header=False))
        except connection.dialect.loaded_dbapi.OperationalError as error:
            raise sa.exc.OperationalError(statement, None, error) from error


def delete_rows(
    connection: sa.Connection, column: sa.Column[int], keys: Iterable[int], course: int | None = None
) -> None:
    query = column.table.delete().where(column.in_(sa.select(sa.cast(WANTED.c.key, sa.BigInteger))))
    query = query if course is None else query.where(column.table.c.course_id == course)
    connection.execute(query, {"wanted": wanted(map(str, keys))})


@cache
def _insertion(
    table: sa.Table, columns: tuple[str, ...], replace: tuple[str, ...], add: tuple[str, ...]
) -> tuple[str, str, str]:
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    casts = [
        f"CAST(r ->> {index} AS {table.c[name].type.compile(dialect).partition(' COLLATE')[0]})"
        for index, name in enumerate(columns)
    ]
    changes = [f"{name} = excluded.{name}" for name in replace]
    changes += [f"{name} = {table.name}.{name} + excluded.{name}" for name in add]
    key = ", ".join(table.primary_key.columns.keys())
    return (
        f"INSERT INTO {table.name} ({', '.join(columns)})",
        f"SELECT {', '.join(casts)} FROM jsonb_array_elements(%s) AS r",
        f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(changes)}" if changes else "",
    )
