"""The only place with SQL. Functions take a connection; the use case that calls them owns the transaction."""

from sqlalchemy import Connection

from knowtrace.store.database import Database

__all__ = ["Connection", "Database"]
