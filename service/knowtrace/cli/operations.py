"""The commands for backups, privacy and the audit trail."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from knowtrace.cli.files import File
from knowtrace.cli.output import AsJson, CourseName, connect, minute, print_json, print_table, printable, settings_text
from knowtrace.cli.progress import progress_bar
from knowtrace.replies import Erasure

students = typer.Typer(no_args_is_help=True, help="Hand over or erase everything about a student.")

Within = Annotated[str | None, typer.Option("--course", "-c", help="Only in this course. By default in all.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


def backup(file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")]) -> None:
    """Copy the database into a file, also while it serves. It reads the same settings as the server."""
    from knowtrace.backup import back_up
    from knowtrace.settings import load_settings

    with progress_bar("Copying") as show:
        back_up(load_settings(), file, lambda table: show(f"Copying {table}", None))
    print(f"Wrote {printable(str(file))}. It holds students' data, and not the admin key.", file=sys.stderr)


def restore(file: File) -> None:
    """Fill an empty database, SQLite or PostgreSQL, from a backup."""
    from knowtrace import backup
    from knowtrace.settings import load_settings

    with progress_bar("Restoring") as show:
        backup.restore(load_settings(), file, lambda table: show(f"Restoring {table}", None))
    print("Restored.", file=sys.stderr)


def audit(context: typer.Context, course: Within = None, limit: int = 50, as_json: AsJson = False) -> None:
    """List what has lately been done with admin keys."""
    entries = connect(context).audit(course, limit)
    if as_json:
        return print_json(entries)
    rows = [
        (minute(e["at"]), e["key_id"] or "start", e["action"], e["course"], e["succeeded"], settings_text(e["details"]))
        for e in entries
    ]
    return print_table(["time", "key", "action", "course", "succeeded", "details"], rows, "Nothing has been done yet.")


@students.command()
def export(context: typer.Context, student: str, course: Within = None) -> None:
    """Print everything that is held of a student, as JSON."""
    print_json(connect(context).export_student(student, course))


@students.command()
def erase(context: typer.Context, student: str, course: Within = None, yes: Yes = False) -> None:
    """Erase a student for good, under every alias."""
    if not yes:
        typer.confirm(f"Erase {student!r} from {course or 'every course'} for good?", abort=True)
    _print(connect(context).erase_student(student, course))


def erase_course(context: typer.Context, course: CourseName, yes: Yes = False) -> None:
    """Erase a course for good."""
    remote = connect(context).course(course)
    if not yes:
        typer.confirm(f"Erase {course} and its {remote.summary()['responses']:,} responses for good?", abort=True)
    with progress_bar("Erasing"):
        erased = remote.erase()
    _print(erased)


def _print(erased: Erasure) -> None:
    print(f"Erased from: {', '.join(erased['courses']) or 'no course, as none knew this id'}.")
    print(
        "Responses: {responses:,}. Versions: {deleted_versions}. Imports cancelled: {cancelled_imports}.".format(
            **erased
        )
    )
