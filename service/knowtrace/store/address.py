"""Reading the address of a database."""

import os
import re
from urllib.parse import unquote

import sqlalchemy as sa

from knowtrace.errors import SetupError

_SEVERAL_HOSTS = re.compile(r"(?P<start>[\w+]+://(?:[^@]*@)?)(?P<hosts>[^@/?]*,[^@/?]*)(?P<rest>[/?][^@]*)?")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")


def _make_url(url: str) -> sa.URL:
    """libpq takes `HOST:PORT,HOST:PORT` in place of one host. SQLAlchemy takes such a list only in the query."""
    if not url.startswith("postgres") or not (several := _SEVERAL_HOSTS.fullmatch(url)):
        return sa.make_url(url)
    hosts, ports = [], []
    for entry in several["hosts"].split(","):
        if not (parts := _HOST_AND_PORT.fullmatch(entry)):
            raise ValueError("a host is malformed")
        hosts.append(unquote(parts["ipv6"] or parts["name"]))
        ports.append(parts["port"] or "")
    address = sa.make_url(several["start"] + (several["rest"] or ""))
    return address.update_query_dict({"host": ",".join(hosts), "port": ",".join(ports)})


def shown_address(address: sa.URL) -> str:
    """The address as messages and logs give it, without a password or any option that could hold one."""
    hosts = {name: address.query[name] for name in ("host", "port") if name in address.query}
    return unquote(address.set(query=hosts).render_as_string(hide_password=True))


def parse_address(url: str) -> sa.URL:
    """Check KNOWTRACE_DATABASE_URL. An SQLite file that is missing is created."""
    forms = "postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE"
    try:
        address = _make_url(url)
    except sa.exc.ArgumentError, ValueError:
        raise SetupError(f"KNOWTRACE_DATABASE_URL is not a URL. Write it as {forms}.") from None
    backend = address.get_backend_name()
    if backend in ("postgresql", "postgres"):
        if "@" in (address.host or ""):
            raise SetupError("The password in KNOWTRACE_DATABASE_URL holds an @. Write it as %40.")
        return address.set(drivername="postgresql+psycopg")
    if backend != "sqlite" or address.database in (None, "", ":memory:"):
        raise SetupError(f"KNOWTRACE_DATABASE_URL names no database that knowtrace can use. Write it as {forms}.")
    try:
        # SQLite would make the file readable by all. Its journal files take this file's mode.
        os.close(os.open(address.database, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise SetupError(f"Cannot create {address.database}: {error.strerror}.") from None
    return address.set(drivername="sqlite")
