"""The commands that run the service."""

import sys
from typing import Annotated

import typer

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Server processes.")] = 1,
    no_trainer: Annotated[bool, typer.Option("--no-trainer", help="Leave training to `knowtrace worker`.")] = False,
) -> None:
    """Migrate the database and serve HTTP, with a trainer."""
    from knowtrace import server

    server.serve(server.prepare_to_serve(), host, port, workers, with_trainer=not no_trainer)


def worker(until_input_ends: Annotated[bool, typer.Option(hidden=True)] = False) -> None:
    """Run a trainer alone."""
    from knowtrace import server

    server.work(until_input_ends=until_input_ends)


def demo(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve, with a simulated course that is already trained."""
    from knowtrace import server
    from knowtrace.demo import COURSE, set_up_demo

    settings = server.prepare_to_serve()
    print(f"Simulating and training the course {COURSE}. None of its students is real.", file=sys.stderr)
    set_up_demo(settings)
    print(
        "\nOpen the console at the address below, and sign in with the admin key. Or, in another terminal, try:\n"
        f"  {sys.argv[0]} predict {COURSE} student-1 question-1 question-2\n",
        file=sys.stderr,
    )
    server.serve(settings, host, port, workers=1, with_trainer=True)


def warm() -> None:
    """Compile the kernels now, so that the first start and the first training need not. For building an image."""
    from knowtrace_models import KINDS, recipe, simulate, train
    from knowtrace_models.registry import warm_kernels

    course = simulate(students=60, questions=30, skills=3, responses=4000)
    for name in KINDS:
        train(recipe(name), course.log, course.catalogue)
    warm_kernels()
