"""The progress bar, which shows only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from knowtrace.replies import Job, JobKind, JobState

if TYPE_CHECKING:
    from knowtrace.client import Course

_DOING = {
    JobKind.TRAINING: "Training",
    JobKind.EVALUATION: "Training",
    JobKind.IMPORT: "Importing",
    JobKind.UNDO: "Undoing",
    JobKind.EXPIRY: "Deleting",
}


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[str, float | None], None]]:
    """A share of None shows only that time passes."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=None)
        yield lambda label, share: bar.update(
            task, description=label, completed=share, total=None if share is None else 1
        )


def follow(course: Course, job: Job) -> Job:
    waiting = "Waiting for a trainer"
    try:
        with progress_bar(waiting) as show:
            return course.wait(
                job,
                lambda now: show(waiting if now["state"] == JobState.QUEUED else _DOING[job["kind"]], now["progress"]),
            )
    except KeyboardInterrupt:
        print(f"Job {job['id']} goes on. To stop it: knowtrace jobs cancel {course.name} {job['id']}", file=sys.stderr)
        raise typer.Exit(130) from None
