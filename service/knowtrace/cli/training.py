"""The commands for trainings and their jobs."""

from typing import Annotated, cast

import typer

from knowtrace.cli.output import AsJson, CourseName, connect, figure, minute, parameter, print_json, print_table
from knowtrace.cli.progress import follow
from knowtrace.replies import Activation, TrainingResult

jobs = typer.Typer(no_args_is_help=True, help="List or cancel jobs.")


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
    job = remote.start_training(model, dict(map(parameter, param or [])), activate=activate, seed=seed)
    if not wait:
        return print_json(job) if as_json else print(f"Job {job['id']} is {job['state']}.")
    job = follow(remote, job)
    if as_json:
        print_json(job)
    result = cast(TrainingResult, result_of(job))
    if not as_json:
        status = "active" if result["activated"] else "stored, not active"
        print(f"Version {result['version']} ({result['name']}) is {status}.")
        if scores := result["validation"]:
            figures = f"log loss {figure(scores['log_loss'])}, AUC {figure(scores['auc']) or 'undefined'}"
            print(f"On {scores['responses']:,} held-out responses: {figures}.")
        if result["activated"] != (activate == "always") or activate == "if_better":
            print(result["reason"])
    return None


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
            job["request"].get("model", job["kind"]),
            "automatic" if job["automatic"] else "by hand",
            minute(job["created_at"]),
            dict(job["result"] or {}).get("version"),
            dict(job["result"] or {}).get("reason", job["error"]),
        )
        for job in found
    ]
    columns = ["job", "state", "progress", "model", "asked", "queued", "version", "outcome"]
    return print_table(columns, rows, "The course has no jobs.")


@jobs.command()
def cancel(
    context: typer.Context, course: CourseName, job: Annotated[int, typer.Argument(help="The job's id.")]
) -> None:
    """Stop a job that is queued or running."""
    connect(context).course(course).cancel(job)
    print(f"Job {job} is cancelled.")
