"""The commands for model versions."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from knowtrace.cli.output import (
    SCORES,
    AsJson,
    CourseName,
    connect,
    figure,
    minute,
    print_json,
    print_table,
    score_cells,
    settings_text,
)
from knowtrace.cli.progress import progress_bar

app = typer.Typer(no_args_is_help=True, help="List model versions, activate one, or roll back.")

_FEW = 100
_TOP = 15
VersionNumber = Annotated[int, typer.Argument(metavar="VERSION", help="From `knowtrace models list`.")]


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
            f"{each['responses']:,}",
            *score_cells(each["validation"])[:3],
            minute(each["created_at"]),
            ", ".join(["active"] * each["active"] + ["pinned"] * each["pinned"]),
            settings_text(each["params"]),
        )
        for each in versions
    ]
    columns = ["version", "model", "responses", *SCORES[:3], "trained", "status", "params"]
    return print_table(columns, rows, f"Nothing has been trained yet. Run: knowtrace train {course}")


@app.command()
def show(context: typer.Context, course: CourseName, version: VersionNumber, as_json: AsJson = False) -> None:
    """Show a version's report. The curves are in --json."""
    found = connect(context).course(course).model(version)
    if as_json:
        return print_json(found)
    print(f"Version {version}: {found['name']} {settings_text(found['params']) or ''}\n")
    if not (report := found["report"]):
        return print("The course was too small to validate on.")
    if found["validation"] and found["validation"]["responses"] < _FEW:
        print("So few responses were held out that these figures are mostly chance.\n")
    scores = [("all", found["validation"]), ("  by the bias model", found["baseline"])]
    for band in report["by_history"]:
        least, most = band["from_responses"], band["to_responses"]
        span = f"{least} or more" if most is None else f"{least} to {most}" if most else "no"
        scores.append((f"after {span} earlier ones", band["validation"]))
        scores.append(("  by the bias model", band["baseline"]))
    rows = [(name, each and f"{each['responses']:,}", *score_cells(each)) for name, each in scores]
    print_table(["held-out responses", "count", *SCORES], rows)
    print()
    decisions = {"even odds": report["confusion"], "best": report["best_threshold"]}
    _print_records([{"decision": name, **each} for name, each in decisions.items() if each])
    print()
    trials = [(t["model"], *score_cells(t["validation"])[:3], settings_text(t["params"])) for t in found["trials"]]
    print_table(["tried", *SCORES[:3], "params"], trials)
    choice = report.get("choice")
    for records in (choice and choice["models"], report.get("features"), report.get("importances", [])[:_TOP]):
        if records:
            print()
            _print_records(records)
    return None


def _print_records(records: Sequence[Mapping[str, object]]) -> None:
    rows = [[figure(value) if isinstance(value, float) else value for value in each.values()] for each in records]
    print_table([name.replace("_", " ") for name in records[0]], rows)


@app.command()
def threshold(
    context: typer.Context,
    course: CourseName,
    version: VersionNumber,
    sensitivity: Annotated[float | None, typer.Option(help="The share of correct answers to foretell.")] = None,
    specificity: Annotated[float | None, typer.Option(help="The share of wrong answers to foretell.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the threshold for a wanted sensitivity or specificity."""
    decision = connect(context).course(course).threshold(version, sensitivity=sensitivity, specificity=specificity)
    return print_json(decision) if as_json else _print_records([decision])


@app.command()
def questions(context: typer.Context, course: CourseName, version: VersionNumber, as_json: AsJson = False) -> None:
    """List what a version has fitted for each question."""
    with progress_bar("Reading"):
        found = list(connect(context).course(course).question_parameters(version))
    if as_json:
        return print_json(found)
    return _print_records(
        [{"question": q["question_id"], "responses": q["responses"], **q["parameters"]} for q in found]
    )


@app.command()
def skills(context: typer.Context, course: CourseName, version: VersionNumber, as_json: AsJson = False) -> None:
    """List what a bkt version has fitted for each skill."""
    found = list(connect(context).course(course).skill_parameters(version))
    if as_json:
        return print_json(found)
    if not found:
        return print("The version's questions had no skills.")
    return _print_records([{"skill": s["skill_id"], "responses": s["responses"], **s["parameters"]} for s in found])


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
