"""Backups. One is an SQLite file with knowtrace's schema, whichever database it was taken from."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from knowtrace.errors import SetupError, UnavailableError
from knowtrace.settings import Settings
from knowtrace.store import Database
from knowtrace.store.copying import copy_database, copy_file, is_sound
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
    with closing(Database(settings.database(), may_be_standby=True)) as source, _scratch(path.parent) as draft:
        require_current(source)
        try:
            os.link(_copy(source, draft, progress), path)
        except UnavailableError as error:
            raise SetupError(f"Cannot copy {source.shown} to {path}: {error.__cause__}. Is there room?") from None


def _copy(source: Database, draft: Path, progress: Callable[[str], None]) -> Path:
    """Row by row is slower, but it takes either database and needs none of its indexes."""
    if source.is_sqlite:
        with closing(Database(f"sqlite:///{draft}")) as target:
            if copy_file(source, target):
                return draft
        draft.unlink()
    with closing(Database(f"sqlite:///{draft}")) as target:
        migrate(target)
        copy_database(source, target, progress)
        target.make_self_contained()
    return draft


def restore(settings: Settings, path: Path, progress: Callable[[str], None]) -> None:
    """A backup of an earlier release is migrated on the way, in a copy."""
    with closing(Database(settings.database())) as target, _scratch(settings.folder()) as copy:
        migrate(target)
        with closing(Database(f"sqlite:///{shutil.copyfile(path, copy)}")) as source:
            source.shown = str(path)
            migrate(source, may_be_empty=False)
            if not is_sound(source):
                raise SetupError(f"{path} is damaged. Nothing was restored; use another backup.")
            copy_database(source, target, progress)
