"""knowtrace's Alembic revisions. The service runs them at start."""

VERSION_TABLE = "knowtrace_schema"
