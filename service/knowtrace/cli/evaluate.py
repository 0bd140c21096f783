"""The command that compares models."""

import re
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from knowtrace.cli import files
from knowtrace.cli.output import SCORES, AsJson, connect, parameter, print_json, print_table, score_cells, settings_text
from knowtrace.cli.progress import follow, progress_bar
from knowtrace.errors import InvalidError
from knowtrace.replies import EvaluationResult, Trial

_DEFAULT_MODELS = ("bias", "irt", "bkt", "tracer")


def evaluate(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="COURSE_OR_FILE", help="A course's name, or a file that could be imported.")
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            "-m",
            metavar="MODEL[:NAME=VALUE,...]",
            help=f"Repeatable. By default {', '.join(_DEFAULT_MODELS)}.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="It settles the split too.")] = 0,
    column: files.Columns = None,
    encoding: files.Encoding = None,
    sheet: files.Sheet = None,
    date_order: files.DateOrder = None,
    ignore_times: files.IgnoreTimes = False,
    max_score: files.MaxScore = None,
    as_json: AsJson = False,
) -> None:
    """Compare models on the same held-out responses, without storing or serving them.

    A file needs no server. A name with a dot or a slash is taken as a file.
    """
    recipes = [_recipe(text) for text in model or _DEFAULT_MODELS]
    if "." in source or "/" in source:
        trials = _on_file(
            Path(source), files.read_options(context, "source", "model", "seed", "as_json"), recipes, seed
        )
    else:
        from knowtrace.client import result_of

        course = connect(context).course(source)
        trials = cast(EvaluationResult, result_of(follow(course, course.start_evaluation(recipes, seed=seed))))[
            "models"
        ]
    if as_json:
        return print_json(trials)
    rows = [
        (
            asked["model"] if asked["model"] == trial["model"] else f"{asked['model']}: {trial['model']}",
            *score_cells(trial["validation"]),
            settings_text(trial["params"]),
        )
        for asked, trial in zip(recipes, trials, strict=True)
    ]
    print_table(["model", *SCORES, "params"], rows)
    return print(f"On {trials[0]['validation']['responses']:,} held-out responses.")


def _recipe(text: str) -> dict[str, Any]:
    """`knn:by=student,k=11`. A value may be JSON with commas of its own."""
    name, _, params = text.partition(":")
    return {"model": name, "params": dict(map(parameter, re.split(r",(?=\w+=)", params) if params else []))}


def _on_file(path: Path, options: dict[str, Any], recipes: list[dict[str, Any]], seed: int) -> list[Trial]:
    from joblib import parallel_config

    from knowtrace.files.contents import read_log
    from knowtrace.settings import load_settings
    from knowtrace.training.job import as_trial
    from knowtrace_models import ModelError, compare, recipe

    settings = load_settings()
    try:
        with progress_bar("Reading") as show, parallel_config(n_jobs=settings.training_threads()):
            checked, memory = [recipe(**each) for each in recipes], settings.trainer_memory_mb * 2**20
            compared = compare(checked, *read_log(path, **options), seed, lambda share: show("Training", share), memory)
    except ModelError as error:
        raise InvalidError(str(error)) from None
    return [as_trial(each) for each in compared]
