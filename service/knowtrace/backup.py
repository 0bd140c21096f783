"""Backups. One is an SQLite file with knowtrace's schema, whichever database it was taken from."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from knowtrace.errors import SetupError, UnavailableError
from knowtrace.privacy.carrying import Carried, carry_over
from knowtrace.settings import Settings
from knowtrace.store import Database, keys
from knowtrace.store.copying import copy_database, copy_file, is_sound
from knowtrace.store.migrate import migrate, require_current
from knowtrace.store.removals import read_removals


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


class Restored(NamedTuple):
    suspended_keys: int
    carried: Carried | None


def restore(
    settings: Settings,
    path: Path,
    progress: Callable[[str], None],
    *,
    keep_keys: bool = False,
    erasures_from: str | None = None,
) -> Restored:
    """Fill an empty database. The backup is migrated, and brought up to date with `erasures_from`, in a copy.

    Any of its keys may have been revoked since, so all are suspended unless `keep_keys` is set.
    """
    with closing(Database(settings.database())) as target, _scratch(settings.folder()) as copy:
        migrate(target)
        with closing(Database(f"sqlite:///{shutil.copyfile(path, copy)}")) as source:
            source.shown = str(path)
            if not is_sound(source):  # before a migration reads it
                raise SetupError(f"{path} is damaged, or is not a database. Nothing was restored; use another backup.")
            migrate(source, may_be_empty=False)
            carried = _carry_over(erasures_from, source) if erasures_from else None
            with source.write() as connection:
                suspended = 0 if keep_keys else keys.suspend_all(connection)
            copy_database(source, target, progress)
    return Restored(suspended, carried)


def _carry_over(newer: str, copy: Database) -> Carried:
    """`newer` is a PostgreSQL URL, or the path of an SQLite database or of a backup."""
    if not newer.startswith("postgres") or "://" not in newer:
        if not (path := Path(newer.removeprefix("sqlite:///"))).is_file():
            raise SetupError(f"There is no file {path} to take erasures from. Nothing was restored.")
        newer = f"sqlite:///{path}"
    with closing(Database(newer, may_be_standby=True)) as source:
        return carry_over(read_removals(source), copy)
