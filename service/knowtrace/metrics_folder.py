"""The folder in which a server's worker processes share their counters."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

_FILE_BYTES = 2**19


def new_metrics_folder(parent: Path) -> Path:
    """Make a folder for this server's counters, and remove those that killed servers have left.

    It is not among the system's temporary files, since cleaners remove those under a running process.
    """
    parent.mkdir(exist_ok=True)
    with ExitStack() as held:
        held.callback(os.close, _lock(parent))  # servers that start together take turns
        for other in parent.glob("server-*"):
            with suppress(OSError):  # its server still holds the lock
                held.callback(os.close, _lock(other, fcntl.LOCK_NB))
                shutil.rmtree(other)
        folder = Path(tempfile.mkdtemp(prefix="server-", dir=parent))
        _lock(folder)  # until this process ends
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _lock(folder: Path, options: int = 0) -> int:
    """Lock a folder. The lock lasts until the descriptor that this returns is closed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | options)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def reserve_counter_files() -> None:
    """Write this process's files out in full before prometheus-client maps them into memory.

    It would leave holes in them, and the first count that fell into a hole on a full disk would kill the process.
    """
    if folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        for kind in ("counter", "histogram"):
            with suppress(FileExistsError), Path(folder, f"{kind}_{os.getpid()}.db").open("xb") as file:
                file.write(bytes(_FILE_BYTES))
