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


def restore(
    file: File,
    erasures_from: Annotated[
        str | None,
        typer.Option(
            metavar="FILE_OR_URL", help="A newer database or backup, whose erasures and revocations to repeat."
        ),
    ] = None,
    keep_keys: Annotated[bool, typer.Option("--keep-keys", help="Do not suspend the keys, as for a move.")] = False,
) -> None:
    """Fill an empty database, SQLite or PostgreSQL, from a backup."""
    from knowtrace import backup
    from knowtrace.settings import load_settings

    with progress_bar("Restoring") as show:
        suspended, carried = backup.restore(
            load_settings(),
            file,
            lambda table: show(f"Restoring {table}", None),
            keep_keys=keep_keys,
            erasures_from=erasures_from,
        )
    notes = ["Restored."]
    if carried:
        notes.append(
            "Students erased again: {:,}. Courses erased again: {:,}. Keys revoked again: {:,}.".format(*carried)
        )
    elif not keep_keys:
        notes.append(
            "Whoever was erased after the backup is back. To repeat those erasures, restore with --erasures-from."
        )
    if suspended:
        notes.append(
            f"Keys suspended: {suspended:,}. See `knowtrace keys list`, then run `knowtrace keys confirm ID...`."
        )
    print(*notes, sep="\n", file=sys.stderr)


def audit(context: typer.Context, course: Within = None, limit: int = 50, as_json: AsJson = False) -> None:
    """List what admins have lately done, and every regrade, void and change of groups."""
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
def erase(
    context: typer.Context,
    student: str,
    course: Within = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show whom it would erase, and change nothing.")] = False,
    yes: Yes = False,
) -> None:
    """Erase a student for good, under every alias that their course has for them."""
    client = connect(context)
    if dry_run or not yes:
        preview = client.erase_student(student, course, dry_run=True)
        _print(preview)
        if dry_run:
            return
        typer.confirm("Erase for good?" if preview["found"] else "Bar this id's past responses anyway?", abort=True)
    _print(client.erase_student(student, course))


def erase_course(context: typer.Context, course: CourseName, yes: Yes = False) -> None:
    """Erase a course for good."""
    remote = connect(context).course(course)
    if not yes:
        typer.confirm(f"Erase {course} and its {remote.summary()['responses']:,} responses for good?", abort=True)
    with progress_bar("Erasing"):
        erased = remote.erase()
    _print(erased)


def _print(erased: Erasure) -> None:
    print(erased["message"])
    if rows := erased["students"]:
        cells = [(each["course"], each["student_id"], ", ".join(each["aliases"]), each["responses"]) for each in rows]
        print_table(["course", "student", "aliases", "responses"], cells)
    if erased["found"]:
        print(f"Responses: {erased['responses']:,}. Versions that hold their rows: {erased['deleted_versions']}.")
    if erased["cancelled_imports"]:
        print(f"Imports cancelled: {erased['cancelled_imports']}.")
    if erased["unfinished_imports"]:
        print(f"Unfinished imports, which will leave this id out: {erased['unfinished_imports']}.")
