"""The commands for courses and their predictions."""

from typing import Annotated

import typer

from knowtrace.cli.output import AsJson, CourseName, connect, figure, print_json, print_table
from knowtrace.replies import Course, ModelName

app = typer.Typer(no_args_is_help=True, help="List courses, and see or change their settings.")


def _model(model: ModelName | None) -> str | None:
    return model and f"{model['name']} (version {model['version']})"


def predict(
    context: typer.Context,
    course: CourseName,
    student: Annotated[str, typer.Argument(help="The student's id.")],
    questions: Annotated[list[str], typer.Argument(help="One or more questions' ids.")],
    at: Annotated[
        str | None, typer.Option(help="Predict as of this time, without the student's later responses.")
    ] = None,
    version: Annotated[int | None, typer.Option(help="A stored model other than the active one.")] = None,
    as_json: AsJson = False,
) -> None:
    """How likely a student is to answer questions correctly."""
    answer = connect(context).course(course).predict_many([(student, q) for q in questions], at=at, version=version)
    if as_json:
        return print_json(answer)
    model = _model(answer["model"])
    rows = [(row["question_id"], figure(row["probability"]), row["basis"], model) for row in answer["predictions"]]
    return print_table(["question", "probability", "basis", "model"], rows)


@app.command("list")
def list_courses(context: typer.Context, as_json: AsJson = False) -> None:
    """List the courses."""
    courses = connect(context).courses()
    if as_json:
        return print_json(courses)
    rows = [
        (
            c["name"],
            f"{c['responses']:,}",
            f"{c['students']:,}",
            f"{c['questions']:,}",
            _model(c["active_model"]),
            c["description"],
        )
        for c in courses
    ]
    columns = ["course", "responses", "students", "questions", "model", "description"]
    return print_table(columns, rows, "There are no courses yet. The first response that is posted to one creates it.")


@app.command()
def show(context: typer.Context, course: CourseName, as_json: AsJson = False) -> None:
    """Show what a course holds, and its settings."""
    _print(connect(context).course(course).summary(), as_json)


@app.command("set")
def set_course(
    context: typer.Context,
    course: CourseName,
    description: Annotated[str | None, typer.Option(help="A note for whoever lists the courses.")] = None,
    pass_score: Annotated[float | None, typer.Option(help="The least score that counts as correct.")] = None,
    auto_train: Annotated[bool | None, typer.Option(help="Whether to retrain automatically.")] = None,
    retrain_after: Annotated[int | None, typer.Option(help="How many new responses start a retraining.")] = None,
    retrain_interval_s: Annotated[int | None, typer.Option(help="The least seconds between two of them.")] = None,
    keep_versions: Annotated[int | None, typer.Option(help="How many of the newest versions to keep.")] = None,
    retention_days: Annotated[int | None, typer.Option(help="Delete responses older than this. 0 keeps them.")] = None,
    create: Annotated[bool, typer.Option("--create", help="Create the course if it does not exist.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change a course's settings."""
    remote = connect(context).course(course)
    if not create:
        remote.summary()  # a mistyped name should fail, not become a course
    changed = remote.update(
        description=description,
        pass_score=pass_score,
        auto_train=auto_train,
        retrain_after=retrain_after,
        retrain_interval_s=retrain_interval_s,
        keep_versions=keep_versions,
        retention_days=retention_days,
    )
    _print(changed, as_json)


def _print(course: Course, as_json: bool) -> None:
    if as_json:
        return print_json(course)
    fields = {**course, "active_model": _model(course["active_model"]), **course["settings"]}
    return print_table(["field", "value"], [item for item in fields.items() if item[0] != "settings"])
