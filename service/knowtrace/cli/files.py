"""The commands for whole files."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import typer

from knowtrace.cli.output import AsJson, CourseName, connect, minute, print_json, print_table, printable
from knowtrace.cli.progress import follow, progress_bar
from knowtrace.replies import Exported, ExportFormat, ImportResult, OnConflict, UndoResult

imports = typer.Typer(no_args_is_help=True, help="List imports, or undo one.")

_MOST_LINES = 20
File = Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False, readable=True)]
Course = Annotated[str, typer.Option("--course", "-c", help="The course's name.")]
Columns = Annotated[
    list[str] | None, typer.Option("--column", metavar="FIELD=COLUMN", help="As student_id=Pupil. Repeatable.")
]
Encoding = Annotated[str | None, typer.Option(help="Of a text file that is not UTF-8, as cp1252.")]
Sheet = Annotated[str | None, typer.Option(help="Of a workbook that has several.")]
DateOrder = Annotated[Literal["day_first", "month_first"] | None, typer.Option(help="For 03/04/2021.")]
Timezone = Annotated[str | None, typer.Option(help="Of times without an offset. By default UTC.")]
IgnoreTimes = Annotated[bool, typer.Option("--ignore-times", help="Keep the file's order, without times.")]
MaxScore = Annotated[float | None, typer.Option(help="The points for full credit.")]
Prefix = Annotated[str | None, typer.Option(help="Put before each question's id, to keep quizzes apart.")]
Output = Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The file to write.")]


def read_options(context: typer.Context, *others: str) -> dict[str, Any]:
    """The command's parameters but the `others`, which are named as the API's options are."""
    options = {
        name: value for name, value in context.params.items() if name not in others and value not in (None, False, ())
    }
    if pairs := options.pop("column", None):
        if unclear := [pair for pair in pairs if "=" not in pair]:
            raise typer.BadParameter(f"{unclear[0]!r} is not FIELD=COLUMN, as in student_id=Pupil.")
        options["columns"] = dict(pair.split("=", 1) for pair in pairs)
    return options


def import_file(
    context: typer.Context,
    file: File,
    course: Course,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and store nothing.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Store nothing if any row is bad.")] = False,
    column: Columns = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    ignore_times: IgnoreTimes = False,
    max_score: MaxScore = None,
    list_separator: Annotated[str | None, typer.Option(help="Between the skills in a cell. By default ~~.")] = None,
    question_prefix: Prefix = None,
    same_questions: Annotated[bool, typer.Option("--same-questions", help="Its `Q. 1` is the course's.")] = False,
    order: Annotated[Literal["before", "after"] | None, typer.Option(help="Where rows without times go.")] = None,
    same_day: Annotated[
        Literal["repeats", "new"] | None, typer.Option(help="What rows are whose day has such responses already.")
    ] = None,
    on_conflict: Annotated[OnConflict | None, typer.Option(help="For a mark that has changed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Import responses, or a list of questions, skills or students. It exits with 3 if some rows were rejected."""
    from knowtrace.client import result_of

    remote, options = connect(context).course(course), read_options(context, "file", "course", "as_json")
    with progress_bar("Uploading") as show:
        job = remote.start_import(file, on_progress=lambda share: show("Uploading", share), **options)
    job = follow(remote, job)
    if as_json:
        print_json(job)
    result = cast(ImportResult, result_of(job))
    if not as_json:
        _print(result)
        if not dry_run and (result["accepted"] or result["updated"] or result.get("merges")):
            print(f"To undo it: knowtrace imports undo {course} {job['id']}")
    raise typer.Exit(3 if result["rejected"] else 0)


def _print(result: ImportResult) -> None:
    read = ", ".join(f"{name} from {column!r}" for name, column in result["columns"].items())
    print(printable(f"Layout: {result['layout']}." + (f" Read {read}." if read else "")))
    if result["unused_columns"]:
        print(printable(f"Not used: {', '.join(result['unused_columns'])}."))
    if preview := result["preview"]:
        names = [name for name in preview[0] if any(row[name] not in (None, []) for row in preview)]
        print()
        print_table(
            names, [[", ".join(v) if isinstance(v := row[name], list) else v for name in names] for row in preview]
        )
    if merges := result.get("merges"):
        print()
        rows = [(each["alias"], each["responses"], each["id"]) for each in merges]
        print_table([f"merged {merges[0]['of']}", "responses", "into"], rows)
    if lines := result["rejected_lines"][:_MOST_LINES]:
        print()
        print_table(
            ["rejected line", "value", "cause"], [(each["line"], each["value"], each["cause"]) for each in lines]
        )
    print()
    for cause in result["causes"]:
        print(f"{cause['rows']:,} {cause['kind']}: {cause['cause']}.")
    if result["rejected"] > _MOST_LINES:
        print("--json lists more of the lines.")
    if differing := result["questions_with_differing_skills"]:
        print(f"Questions whose rows name different skills, and which get them all: {differing:,}.")
    counts = ", ".join(
        f"{dict(result)[name]:,} {name}" for name in ("accepted", "duplicates", "updated", "skipped", "rejected")
    )
    print(
        f"{result['holds'].capitalize()}: {counts}." + (" This was a dry run: nothing was stored." * result["dry_run"])
    )


@imports.command("list")
def list_imports(context: typer.Context, course: CourseName, as_json: AsJson = False) -> None:
    """List a course's latest imports."""
    found = connect(context).course(course).imports()
    if as_json:
        return print_json(found)
    rows = [
        (each["id"], each["filename"], each["state"], f"{each['accepted']:,}", minute(each["created_at"]))
        for each in found
    ]
    return print_table(["import", "file", "state", "accepted", "started"], rows, "Nothing has been imported.")


@imports.command()
def undo(context: typer.Context, course: CourseName, number: Annotated[int, typer.Argument(metavar="IMPORT")]) -> None:
    """Remove what an import added, and restore what it changed."""
    from knowtrace.client import result_of

    remote = connect(context).course(course)
    result = cast(UndoResult, result_of(follow(remote, remote.start_undo(number))))
    print("It is undone. Responses removed: {removed:,}. Changes reversed: {restored:,}.".format(**result))
    if kept := result.get("kept"):
        print(f"Responses that stay, since another import has them too: {kept:,}.")


def export(
    context: typer.Context,
    course: CourseName,
    what: Annotated[Exported, typer.Argument(help="What to export.")],
    output: Output,
    version: Annotated[int | None, typer.Option(help="Whose parameters. By default the active version's.")] = None,
) -> None:
    """Export a course's data. The file's ending gives the format: .csv, .jsonl or .parquet."""
    with progress_bar("Exporting") as show:
        form = cast(ExportFormat, output.suffix.lstrip(".").lower())
        connect(context).course(course).export(
            what, output, form, version=version, on_progress=lambda size: show(f"{size / 2**20:,.0f} MB", None)
        )
    print(f"Wrote {printable(str(output))}.", file=sys.stderr)


def predict_file(
    context: typer.Context,
    file: File,
    course: Course,
    output: Output,
    column: Columns = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    question_prefix: Prefix = None,
    at: Annotated[str | None, typer.Option(help="Predict as of this time.")] = None,
    version: Annotated[int | None, typer.Option(help="A stored model other than the active one.")] = None,
) -> None:
    """Add `probability` and `basis` to each row of a file of students and questions."""
    with progress_bar("Predicting") as show:
        show("Predicting", None)
        connect(context).course(course).predict_file(file, output, **read_options(context, "file", "course", "output"))
    print(f"Wrote {printable(str(output))}.", file=sys.stderr)
