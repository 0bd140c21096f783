"""Backups. One is an SQLite file with knowtrace's schema, whichever database it was taken from."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from knowtrace.errors import SetupError
from knowtrace.settings import Settings
from knowtrace.store import Database
from knowtrace.store.copying import copy_database, copy_file, require_sound
from knowtrace.store.migrate import migrate, require_current


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".knowtrace-") as scratch:
            yield Path(scratch, "knowtrace.db")
    except OSError as error:
        raise SetupError(f"Cannot work in {folder}: {error.strerror}.") from None


def back_up(settings: Settings, path: Path, progress: Callable[[str], None]) -> None:
    """The file appears whole or not at all, and replaces none."""
    if path.exists():
        raise SetupError(f"{path} exists already. Name a new file.")
    with closing(Database(settings.database())) as source, _scratch(path.parent) as draft:
        require_current(source)
        with closing(Database(f"sqlite:///{draft}")) as target:
            if source.is_sqlite:
                copy_file(source, target)
            else:
                migrate(target)
                copy_database(source, target, progress)
                target.make_self_contained()
        os.link(draft, path)


def restore(settings: Settings, path: Path, progress: Callable[[str], None]) -> None:
    """A backup of an earlier release is migrated on the way, in a copy."""
    with closing(Database(settings.database())) as target, _scratch(settings.folder()) as copy:
        migrate(target)
        with closing(Database(f"sqlite:///{shutil.copyfile(path, copy)}")) as source:
            source.shown = str(path)
            migrate(source, may_be_empty=False)
            require_sound(source)
            copy_database(source, target, progress)
