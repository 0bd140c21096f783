"""The commands for keys."""

import sys
from typing import Annotated, cast

import typer

from knowtrace.cli.output import AsJson, connect, minute, print_json, print_table
from knowtrace.replies import Scope

app = typer.Typer(no_args_is_help=True, help="Create, list, confirm and revoke keys.")


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Who or what will use the key.")],
    scope: Annotated[list[str], typer.Option(help="read, write, submit, metrics or admin. Repeatable.")],
    course: Annotated[list[str] | None, typer.Option(help="Limit the key to this course. Repeatable.")] = None,
    group: Annotated[
        list[str] | None, typer.Option(help="For a teacher: only this group's students. Repeatable.")
    ] = None,
    expires_at: Annotated[str | None, typer.Option(help="When it stops working, as 2027-07-31.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    created = connect(context).create_key(
        name, cast(list[Scope], scope), course or None, group or None, expires_at=expires_at
    )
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
            minute(key["last_used_at"]),
            minute(key["expires_at"]),
            minute(key["suspended_at"]),
            minute(key["revoked_at"]),
        )
        for key in keys
    ]
    columns = [
        "id",
        "name",
        "key",
        "scopes",
        "courses",
        "groups",
        "created",
        "last used",
        "expires",
        "suspended",
        "revoked",
    ]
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


@app.command()
def confirm(
    context: typer.Context, key_ids: Annotated[list[int], typer.Argument(metavar="ID...", help="From `keys list`.")]
) -> None:
    """Let keys that were restored from a backup work again. Leave out any that was revoked after the backup."""
    client = connect(context)
    for key_id in key_ids:
        key = client.confirm_key(key_id)
        print(f"Key {key_id} {'stays revoked' if key['revoked_at'] else 'is confirmed'}.")
