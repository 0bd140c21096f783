"""What is kept of xAPI statements besides their responses: their counts, and voids that came before their targets."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from knowtrace.store.bulk import COURSE, WANTED, put_rows, wanted
from knowtrace.store.schema import statement_counts, voided_statements

_IS_WANTED = sa.and_(voided_statements.c.course_id == COURSE, voided_statements.c.statement_id == WANTED.c.key)
_VOIDED = sa.select(voided_statements.c.statement_id).select_from(WANTED.outerjoin(voided_statements, _IS_WANTED))


def voided_among(connection: sa.Connection, course: int, ids: Collection[str]) -> set[str]:
    if not ids:
        return set()
    return set(connection.scalars(_VOIDED, {"course": course, "wanted": wanted(ids)})) - {None}


def add_voided(connection: sa.Connection, course: int, ids: Collection[str]) -> None:
    rows = [(course, statement_id) for statement_id in ids]
    put_rows(connection, voided_statements, ("course_id", "statement_id"), rows, replace=("statement_id",))


def add_counts(connection: sa.Connection, course: int, added: Mapping[str, int]) -> None:
    rows = [(course, cause, count) for cause, count in added.items()]
    put_rows(connection, statement_counts, ("course_id", "taken_as", "statements"), rows, add=("statements",))


def counts(connection: sa.Connection, course: int) -> dict[str, int]:
    query = sa.select(*statement_counts.c["taken_as", "statements"]).where(statement_counts.c.course_id == course)
    return {row[0]: row[1] for row in connection.execute(query.order_by(statement_counts.c.statements.desc()))}
