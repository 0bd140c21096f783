"""The commands for stored responses, and for aliases."""

from typing import Annotated

import typer

from knowtrace.cli.output import AsJson, CourseName, connect, minute, print_json, print_table

responses = typer.Typer(no_args_is_help=True, help="List a student's responses, or regrade or delete one.")
aliases = typer.Typer(no_args_is_help=True, help="Declare that several ids are one student, or one question.")

Number = Annotated[int, typer.Argument(metavar="NUMBER", help="From `knowtrace responses list`.")]
OfQuestions = Annotated[bool, typer.Option("--questions", help="The ids are questions', not students'.")]
_MAY_BE_NEGATIVE = {"ignore_unknown_options": True}


@responses.command("list")
def list_responses(context: typer.Context, course: CourseName, student: str, as_json: AsJson = False) -> None:
    """List a student's responses, in the order of their arrival."""
    found = list(connect(context).course(course).responses(student))
    if as_json:
        return print_json(found)
    rows = [
        (r["number"], r["question_id"], r["correct"], r["score"], minute(r["answered_at"]), r["response_id"])
        for r in found
    ]
    return print_table(["number", "question", "correct", "score", "answered", "response id"], rows, "There are none.")


@responses.command(context_settings=_MAY_BE_NEGATIVE)
def regrade(context: typer.Context, course: CourseName, number: Number, score: float) -> None:
    """Give a response another score, from 0 to 1."""
    now = connect(context).course(course).regrade(number, score=score)
    print(f"Response {number} now counts as {'correct' if now['correct'] else 'wrong'}.")


@responses.command(context_settings=_MAY_BE_NEGATIVE)
def delete(context: typer.Context, course: CourseName, number: Number) -> None:
    """Delete a response."""
    connect(context).course(course).delete_response(number)
    print(f"Response {number} is deleted.")


@aliases.command()
def add(
    context: typer.Context, course: CourseName, main: str, others: list[str], questions: OfQuestions = False
) -> None:
    """Make OTHERS aliases of MAIN. Their histories merge, which `aliases undo` takes back."""
    receipt = connect(context).course(course).put_aliases(**{"questions" if questions else "students": {main: others}})
    print("New aliases: {created}. Responses moved: {moved:,}, of which duplicates: {duplicates:,}.".format(**receipt))


@aliases.command("list")
def list_aliases(
    context: typer.Context, course: CourseName, questions: OfQuestions = False, as_json: AsJson = False
) -> None:
    """List the aliases."""
    found = list(connect(context).course(course).aliases("question" if questions else "student"))
    return (
        print_json(found)
        if as_json
        else print_table(["alias", "of"], [(a["alias"], a["id"]) for a in found], "There are none.")
    )


@aliases.command()
def remove(context: typer.Context, course: CourseName, alias: str, questions: OfQuestions = False) -> None:
    """Let an alias stand for itself again. What has been stored under it stays with the main id."""
    connect(context).course(course).delete_alias(alias, "question" if questions else "student")
    print("The alias is removed. What was stored under it stays with the main id.")


@aliases.command()
def undo(context: typer.Context, course: CourseName, alias: str, questions: OfQuestions = False) -> None:
    """Undo a merge: the alias stands for itself again, and takes back all that came under it."""
    removed = connect(context).course(course).delete_alias(alias, "question" if questions else "student", undo=True)
    print(f"The merge is undone. Responses that went back: {removed['responses']:,}.")
