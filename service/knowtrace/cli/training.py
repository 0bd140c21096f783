"""The commands for trainings and their jobs."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from knowtrace.cli.output import AsJson, CourseName, connect, figure, minute, print_json, print_table
from knowtrace.replies import Activation, Job

if TYPE_CHECKING:
    from knowtrace.client import Course

jobs = typer.Typer(no_args_is_help=True, help="List or cancel training jobs.")


def train(
    context: typer.Context,
    course: CourseName,
    model: Annotated[str, typer.Option("--model", "-m", help="One of `knowtrace models kinds`.")] = "auto",
    param: Annotated[
        list[str] | None, typer.Option("--param", "-p", metavar="NAME=VALUE", help="Fix a parameter. Repeatable.")
    ] = None,
    activate: Annotated[Activation, typer.Option(help="When the new version starts serving.")] = "always",
    seed: Annotated[int, typer.Option(help="The same responses and seed give the same model.")] = 0,
    wait: Annotated[bool, typer.Option(help="Follow the job to its end.")] = True,
    as_json: AsJson = False,
) -> None:
    """Train a model on a course's responses."""
    from knowtrace.client import result_of

    remote = connect(context).course(course)
    job = remote.start_training(model, dict(map(_parameter, param or [])), activate=activate, seed=seed)
    if not wait:
        return print_json(job) if as_json else print(f"Job {job['id']} is {job['state']}.")
    job = _follow(remote, job)
    if as_json:
        print_json(job)
    result = result_of(job)
    if not as_json:
        status = "active" if result["activated"] else "stored, not active"
        print(f"Version {result['version']} ({result['name']}) is {status}.")
        if scores := result["validation"]:
            figures = f"log loss {figure(scores['log_loss'])}, AUC {figure(scores['auc']) or 'undefined'}"
            print(f"On {scores['responses']:,} held-out responses: {figures}.")
        if result["activated"] != (activate == "always") or activate == "if_better":
            print(result["reason"])
    return None


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"{text!r} is not NAME=VALUE, as in k=8.", param_hint="--param")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _follow(course: "Course", job: Job) -> Job:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    labels = {"queued": "Waiting for a trainer", "running": "Training"}
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    try:
        with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
            task = bar.add_task(labels["queued"], total=1)
            return course.wait(
                job, lambda now: bar.update(task, completed=now["progress"], description=labels.get(now["state"]))
            )
    except KeyboardInterrupt:
        print(f"Job {job['id']} goes on. To stop it: knowtrace jobs cancel {course.name} {job['id']}", file=sys.stderr)
        raise typer.Exit(130) from None


@jobs.command("list")
def list_jobs(context: typer.Context, course: CourseName, as_json: AsJson = False) -> None:
    """List a course's latest jobs."""
    found = connect(context).course(course).jobs()
    if as_json:
        return print_json(found)
    rows = [
        (
            job["id"],
            job["state"],
            f"{job['progress']:.0%}",
            job["request"]["model"],
            "automatic" if job["automatic"] else "by hand",
            minute(job["created_at"]),
            job["result"] and job["result"]["version"],
            job["result"]["reason"] if job["result"] else job["error"],
        )
        for job in found
    ]
    columns = ["job", "state", "progress", "model", "started", "queued", "version", "outcome"]
    return print_table(columns, rows, "The course has no jobs.")


@jobs.command()
def cancel(
    context: typer.Context, course: CourseName, job: Annotated[int, typer.Argument(help="The job's id.")]
) -> None:
    """Stop a job that is queued or running."""
    connect(context).course(course).cancel(job)
    print(f"Job {job} is cancelled.")
