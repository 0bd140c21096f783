"""Runs revisions on the connection that the service hands over, inside its transaction and under its lock."""

from alembic import context

from knowtrace_migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
