"""What the commands share: the server that they talk to, and how they print."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, cast

import typer

from knowtrace.replies import Scores

if TYPE_CHECKING:
    from knowtrace.client import Client

SCORES = ("log loss", "auc", "accuracy", "rmse", "brier", "calibration error")
# Not `type` statements, here or in any command: Typer silently ignores what those are annotated with.
CourseName = Annotated[str, typer.Argument(metavar="COURSE", help="The course's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the server's reply as JSON.")]


class Target(NamedTuple):
    url: str | None


def connect(context: typer.Context) -> Client:
    from knowtrace.client import Client

    client: Client = context.with_resource(Client(context.obj.url))
    return client


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def print_json(reply: object) -> None:
    print(json.dumps(reply, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    from rich.cells import cell_len

    cells = [["-" if value is None else printable(str(value)) for value in row] for row in rows]
    if not cells:
        print(if_empty)
        return
    lines = [[column.upper() for column in columns], *cells]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.4f}"


def minute(time: str | None) -> str | None:
    return time and f"{time[:10]} {time[11:16]}Z"


def score_cells(scores: Scores | None) -> list[str | None]:
    """Under the headings SCORES."""
    values = cast(dict[str, float | None], scores or {})
    return [figure(values.get(name.replace(" ", "_"))) for name in SCORES]


def settings_text(params: Mapping[str, Any]) -> str | None:
    """Members are shown by name; --json has their parameters."""
    named = {
        name: "+".join(m["model"] for m in value) if name == "members" else value for name, value in params.items()
    }
    texts = {
        name: value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        for name, value in named.items()
    }
    return " ".join(f"{name}={text}" for name, text in texts.items()) or None


def parameter(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"{text!r} is not NAME=VALUE, as in k=8.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
