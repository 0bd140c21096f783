"""What the commands share: the server that they talk to, and how they print."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypeAlias

import typer

if TYPE_CHECKING:
    from knowtrace.client import Client

CourseName: TypeAlias = Annotated[str, typer.Argument(metavar="COURSE", help="The course's name.")]
AsJson: TypeAlias = Annotated[bool, typer.Option("--json", help="Print the server's reply as JSON.")]


class Target(NamedTuple):
    url: str | None


def connect(context: typer.Context) -> "Client":
    from knowtrace.client import Client

    client: Client = context.with_resource(Client(context.obj.url))
    return client


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer the terminal."""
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


def settings_text(params: dict[str, object]) -> str | None:
    return " ".join(f"{name}={value}" for name, value in params.items()) or None
