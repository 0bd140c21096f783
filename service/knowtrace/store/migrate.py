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


def migrate(database: Database) -> None:
    """Run the missing revisions, all or none. Of processes that start together, one does it and the others wait."""
    config = Config()
    config.set_main_option("script_location", "knowtrace_migrations:")
    known = {revision.revision for revision in ScriptDirectory.from_config(config).walk_revisions()}
    try:
        if database.is_sqlite:
            with database.turn(), database.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with database.write() as connection:
            if not database.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
                if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                    raise SetupError(f"{database.shown} has the encoding {encoding}. Create it with ENCODING 'UTF8'.")
            current = MigrationContext.configure(
                connection, opts={"version_table": VERSION_TABLE}
            ).get_current_revision()
            if current and current not in known:
                raise SetupError(f"{database.shown} is from a newer release (schema {current}). Upgrade knowtrace.")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except (UnavailableError, sa.exc.DBAPIError) as error:
        cause = str(error.__cause__).splitlines()[0]
        raise SetupError(f"Cannot set up the database {database.shown}: {cause}") from None
