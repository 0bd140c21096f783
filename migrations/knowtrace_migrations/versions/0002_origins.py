"""Responses know where they came from, merges can be undone, and keys can expire or be suspended."""

import re
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def upgrade() -> None:
    _add_columns()
    _number_aliases()
    _date_rows_imported_before_others()
    _move_early_voids()
    _move_import_changes()
    op.create_table(
        "import_repeats",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("course_id", sa.Integer(), nullable=False),
        sa.Column("import_id", sa.Integer(), nullable=False),
        sa.Column("runs", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_import_repeats"),
    )
    op.create_index("ix_import_repeats_course_id", "import_repeats", ["course_id"])


def _add_columns() -> None:
    op.add_column("courses", sa.Column("last_alias", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("courses", sa.Column("has_effects", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("students", sa.Column("group_claims", sa.JSON(none_as_null=True)))
    op.add_column("aliases", sa.Column("number", sa.Integer()))
    op.add_column("aliases", sa.Column("declared_for", _NAME))
    op.add_column("aliases", sa.Column("merge", sa.JSON(none_as_null=True)))
    op.add_column("responses", sa.Column("source", sa.SmallInteger()))
    op.add_column("responses", sa.Column("arrived_at", sa.Double()))
    op.add_column("responses", sa.Column("student_alias", sa.Integer()))
    op.add_column("responses", sa.Column("question_alias", sa.Integer()))
    for name in ("expires_at", "suspended_at", "last_used_at"):
        op.add_column("keys", sa.Column(name, sa.Double()))


def _number_aliases() -> None:
    connection = op.get_bind()
    keys = connection.execute(sa.text("SELECT course_id, kind, name FROM aliases")).mappings().all()
    if keys:
        numbering = (
            "UPDATE aliases SET number = :number, declared_for = main "
            "WHERE course_id = :course_id AND kind = :kind AND name = :name"
        )
        connection.execute(sa.text(numbering), [{**key, "number": number} for number, key in enumerate(keys, 1)])
        connection.execute(sa.text("UPDATE courses SET last_alias = :last"), {"last": len(keys)})


def _date_rows_imported_before_others() -> None:
    """Their stamps are below zero, so a retention period cannot tell their age from those."""
    op.execute(
        "UPDATE responses SET arrived_at = (SELECT created_at FROM imports WHERE imports.id = responses.import_id) "
        "WHERE course_id IN (SELECT id FROM courses WHERE first_stamp < 0) AND stamp <= 0 AND answered_at IS NULL"
    )


def _move_early_voids() -> None:
    """Each was a response of the student -1, and barred its id from posts and files too."""
    table = op.create_table(
        "voided_statements",
        sa.Column("course_id", sa.Integer(), nullable=False),
        sa.Column("statement_id", _NAME, nullable=False),
        sa.PrimaryKeyConstraint("course_id", "statement_id", name="pk_voided_statements"),
    )
    voids = op.get_bind().execute(sa.text("DELETE FROM responses WHERE student = -1 RETURNING course_id, response_id"))
    rows = [{"course_id": course, "statement_id": name} for course, name in voids.all() if _UUID.fullmatch(name)]
    op.bulk_insert(table, rows)


def _move_import_changes() -> None:
    """A row of import_changes listed many changes. Each becomes a row of import_effects."""
    connection = op.get_bind()
    table = op.create_table(
        "import_effects",
        sa.Column("course_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", _NAME, nullable=False),
        sa.Column("import_id", sa.Integer(), nullable=False),
        sa.Column("change", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("course_id", "kind", "subject", "import_id", name="pk_import_effects"),
    )
    op.create_index("ix_import_effects_import_id_kind", "import_effects", ["import_id", "kind"])
    of_import = sa.text("SELECT kind, entries FROM import_changes WHERE import_id = :id ORDER BY id")
    for import_id, course in connection.execute(sa.text("SELECT id, course_id FROM imports")).all():
        changes: dict[tuple[str, str], dict[str, Any]] = {}
        for old_kind, entries in connection.execute(of_import.columns(entries=sa.JSON), {"id": import_id}).all():
            for kind, subject, before, after in _effects(connection, old_kind, entries):
                changes.setdefault((kind, str(subject)), {"before": before})["after"] = after
        rows = [
            {"course_id": course, "kind": kind, "subject": subject, "import_id": import_id, "change": change}
            for (kind, subject), change in changes.items()
        ]
        op.bulk_insert(table, rows)
    op.execute("UPDATE courses SET has_effects = true WHERE id IN (SELECT course_id FROM import_effects)")
    op.drop_table("import_changes")


def _effects(connection: sa.Connection, kind: str, entries: list[Any]) -> Iterator[tuple[str, object, Any, Any]]:
    """The kind, the subject, and the value before and after."""
    for entry in entries:
        if kind == "marks":
            stamp, verdict, score, first_mark, new_mark = entry
            yield "mark", stamp, [verdict, score, first_mark], new_mark
        elif kind == "questions":
            yield from _question_effects(*entry)
        elif kind == "titles":
            yield "title", entry[0], entry[1], entry[2]
        elif kind == "groups":
            key, before, after = entry
            if name := connection.scalar(sa.text("SELECT name FROM students WHERE id = :key"), {"key": key}):
                yield "groups", name, before, after
        else:
            yield kind.removesuffix("es"), entry, False, True  # "student alias" or "question alias"


def _question_effects(before: list[Any], after: list[Any]) -> Iterator[tuple[str, object, Any, Any]]:
    number, _, old_skills, was_stated, old_path, was_retired = before
    _, _, skills, stated, path, retired = after
    if stated and (skills, stated) != (old_skills, was_stated):
        yield "stated skills", number, [old_skills, was_stated], [skills, stated]
    else:
        for skill in {*skills} - {*old_skills}:
            yield "added skill", f"{number} {skill}", False, True
    if path != old_path:
        yield "path", number, old_path, path
    if retired != was_retired:
        yield "retired", number, was_retired, retired
