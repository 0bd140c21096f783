"""How a client finds the server on this machine, and its key: through two files in the data folder."""

import os
from pathlib import Path

DEFAULT_DATA_DIR = Path("knowtrace-data")
ADMIN_KEY_FILE = "admin.key"
ADDRESS_FILE = "server.url"


def _read(name: str) -> str | None:
    try:
        return Path(os.environ.get("KNOWTRACE_DATA_DIR") or DEFAULT_DATA_DIR, name).read_text().strip()
    except OSError:
        return None


def local_url() -> str:
    return _read(ADDRESS_FILE) or "http://127.0.0.1:8000"


def local_admin_key() -> str | None:
    return os.environ.get("KNOWTRACE_ADMIN_KEY") or _read(ADMIN_KEY_FILE)
