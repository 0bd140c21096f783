"""Bringing a database up to this release's schema."""

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from knowtrace.errors import SetupError, UnavailableError
from knowtrace.store.database import Database
from knowtrace_migrations import VERSION_TABLE

_ADVISORY_LOCK = int.from_bytes(b"knowtrac")


def _revisions() -> tuple[Config, list[str]]:
    """The newest first."""
    config = Config()
    config.set_main_option("script_location", "knowtrace_migrations:")
    return config, [revision.revision for revision in ScriptDirectory.from_config(config).walk_revisions()]


def _current(connection: sa.Connection) -> str | None:
    return MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_revision()


def require_current(database: Database) -> None:
    """For a reader that must change nothing."""
    with database.read() as connection:
        current = _current(connection)
    if current is None:
        raise SetupError(f"{database.shown} holds nothing. Run this where the server runs, with its settings.")
    if current != _revisions()[1][0]:
        raise SetupError(f"{database.shown} has the schema {current}. Use the release of knowtrace that serves it.")


def migrate(database: Database, *, may_be_empty: bool = True) -> None:
    """Run the missing revisions, all or none. Of processes that start together, one does it and the others wait."""
    config, known = _revisions()
    try:
        if database.is_sqlite:
            with database.turn(), database.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with database.write() as connection:
            if not database.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
                if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                    raise SetupError(f"{database.shown} has the encoding {encoding}. Create it with ENCODING 'UTF8'.")
            if not (current := _current(connection)) and not may_be_empty:
                raise SetupError(f"{database.shown} is not a database of knowtrace's.")
            if current and current not in known:
                raise SetupError(f"{database.shown} is from a newer release (schema {current}). Upgrade knowtrace.")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except (UnavailableError, sa.exc.DBAPIError) as error:
        cause = str(error.__cause__).splitlines()[0]
        raise SetupError(f"Cannot set up the database {database.shown}: {cause}") from None
