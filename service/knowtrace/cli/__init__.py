"""The command line. Each command imports what it needs when it runs, so that all of them start quickly."""

import os
import sys
from typing import Annotated

import typer

from knowtrace.cli import courses, evaluate, files, keys, models, operations, processes, records, training
from knowtrace.cli.output import Target, printable
from knowtrace.errors import KnowtraceError

# numba keeps its kernels in the first of these that can be written to. Child processes inherit the list.
_KERNEL_CACHES = (
    "UserProvidedCacheLocator",
    "InTreeCacheLocator",
    "UserWideCacheLocator",
    "knowtrace.kernel_cache.DataFolderLocator",
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(processes.serve)
app.command()(processes.worker)
app.command()(processes.demo)
app.command()(processes.warm)
app.command()(operations.backup)
app.command()(operations.restore)
app.command()(operations.audit)
app.command("import")(files.import_file)
app.command()(files.export)
app.command()(training.train)
app.command()(evaluate.evaluate)
app.command()(courses.predict)
app.command()(files.predict_file)
courses.app.command("erase")(operations.erase_course)
app.add_typer(operations.students, name="students")
app.add_typer(courses.app, name="courses")
app.add_typer(files.imports, name="imports")
app.add_typer(records.responses, name="responses")
app.add_typer(records.aliases, name="aliases")
app.add_typer(models.app, name="models")
app.add_typer(training.jobs, name="jobs")
app.add_typer(keys.app, name="keys")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"knowtrace {version('knowtrace')}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    url: Annotated[str | None, typer.Option(help="The server. By default KNOWTRACE_URL, or the local one.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Tell a tutoring system how likely a student is to answer a question correctly.

    Commands find the server that runs from ./knowtrace-data, and its admin key. For another, set KNOWTRACE_URL and
    KNOWTRACE_KEY.
    """
    context.obj = Target(url)


def main() -> None:
    os.environ.setdefault("NUMBA_CACHE_LOCATOR_CLASSES", ",".join(_KERNEL_CACHES))
    try:
        app(prog_name="knowtrace")
    except KnowtraceError as error:
        sys.exit(f"Error: {printable(error.detail)}")
