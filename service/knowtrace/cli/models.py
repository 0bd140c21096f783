"""The commands for model versions."""

from typing import Annotated, TypeAlias

import typer

from knowtrace.cli.output import AsJson, CourseName, connect, figure, minute, print_json, print_table, settings_text
from knowtrace.replies import Scores

app = typer.Typer(no_args_is_help=True, help="List model versions, activate one, or roll back.")

VersionNumber: TypeAlias = Annotated[int, typer.Argument(metavar="VERSION", help="From `knowtrace models list`.")]
_SCORES = ["log loss", "auc", "accuracy"]


def _figures(scores: Scores | None) -> list[str | None]:
    return [figure(scores["log_loss"]), figure(scores["auc"]), figure(scores["accuracy"])] if scores else [None] * 3


@app.command("list")
def list_versions(context: typer.Context, course: CourseName, as_json: AsJson = False) -> None:
    """List a course's versions with their validation scores."""
    versions = connect(context).course(course).models()
    if as_json:
        return print_json(versions)
    rows = [
        (
            each["version"],
            each["name"],
            settings_text(each["params"]),
            f"{each['responses']:,}",
            *_figures(each["validation"]),
            minute(each["created_at"]),
            ", ".join(["active"] * each["active"] + ["pinned"] * each["pinned"]),
        )
        for each in versions
    ]
    columns = ["version", "model", "params", "responses", *_SCORES, "trained", "status"]
    return print_table(columns, rows, f"Nothing has been trained yet. Run: knowtrace train {course}")


@app.command()
def show(context: typer.Context, course: CourseName, version: VersionNumber, as_json: AsJson = False) -> None:
    """Show what a version's training tried, and how each scored."""
    found = connect(context).course(course).model(version)
    if as_json:
        return print_json(found)
    rows = [
        (
            trial["model"],
            settings_text(trial["params"]),
            *_figures(trial["validation"]),
            "yes" if (trial["model"], trial["params"]) == (found["name"], found["params"]) else "",
        )
        for trial in found["trials"]
    ]
    baseline = [("bias-only estimates", None, *_figures(found["baseline"]), "")] if rows else []
    return print_table(
        ["tried", "params", *_SCORES, "chosen"], baseline + rows, "The course was too small to validate on."
    )


@app.command()
def activate(context: typer.Context, course: CourseName, version: VersionNumber) -> None:
    """Serve a version, newer or older, and pin it."""
    connect(context).course(course).activate(version)
    print(f"Version {version} is active and pinned.")
    print(f"To resume automatic retraining: knowtrace models unpin {course} {version}")


@app.command()
def pin(context: typer.Context, course: CourseName, version: VersionNumber) -> None:
    """Keep a version from being pruned or replaced automatically."""
    connect(context).course(course).pin(version)
    print(f"Version {version} is pinned.")


@app.command()
def unpin(context: typer.Context, course: CourseName, version: VersionNumber) -> None:
    """Let a version be pruned and replaced again."""
    connect(context).course(course).unpin(version)
    print(f"Version {version} is not pinned.")


@app.command()
def kinds(context: typer.Context, as_json: AsJson = False) -> None:
    """List the models that can be trained."""
    found = connect(context).model_kinds()
    if as_json:
        return print_json(found)
    rows = [(kind["name"], ", ".join(kind["params_schema"]["properties"]) or None, kind["summary"]) for kind in found]
    return print_table(["model", "params", "summary"], rows)
