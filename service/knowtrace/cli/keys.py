"""The commands for keys."""

import sys
from typing import Annotated, cast

import typer

from knowtrace.cli.output import AsJson, connect, minute, print_json, print_table
from knowtrace.replies import Scope

app = typer.Typer(no_args_is_help=True, help="Create, list and revoke keys.")


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Who or what will use the key.")],
    scope: Annotated[list[str], typer.Option(help="read, write, metrics or admin. Repeatable.")],
    course: Annotated[list[str] | None, typer.Option(help="Limit the key to this course. Repeatable.")] = None,
    group: Annotated[
        list[str] | None, typer.Option(help="For a teacher: only this group's students. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    created = connect(context).create_key(name, cast(list[Scope], scope), course or None, group or None)
    if as_json:
        return print_json(created)
    print(f"Key {created['id']} is shown this once:", file=sys.stderr)
    return print(created["key"])


@app.command("list")
def list_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """List the keys."""
    keys = connect(context).keys()
    if as_json:
        return print_json(keys)
    rows = [
        (
            key["id"],
            key["name"],
            f"{key['prefix']}...",
            ",".join(key["scopes"]),
            ",".join(key["courses"] or ["(all)"]),
            ",".join(key["groups"] or ["(all)"]),
            minute(key["created_at"]),
            minute(key["revoked_at"]),
        )
        for key in keys
    ]
    columns = ["id", "name", "key", "scopes", "courses", "groups", "created", "revoked"]
    return print_table(
        columns, rows, "There is only the admin key. Make another: knowtrace keys create NAME --scope read"
    )


@app.command()
def revoke(
    context: typer.Context, key_id: Annotated[int, typer.Argument(metavar="ID", help="From `keys list`.")]
) -> None:
    """Revoke a key, on every server."""
    connect(context).revoke_key(key_id)
    print(f"Key {key_id} is revoked.")
