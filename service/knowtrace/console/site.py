"""All of the console's routes, with the files that its pages load. Nothing comes from the internet."""

from importlib.util import find_spec
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import FileResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from knowtrace.console import access, courses, models, teaching  # noqa: F401  (they register their pages)
from knowtrace.console.routing import ROUTES


def _plotly(request: Request) -> Response:
    """Its address holds its version, so a browser fetches it once."""
    package = find_spec("plotly")
    assert package
    script = Path(package.origin or "").with_name("package_data") / "plotly.min.js"
    return FileResponse(script, headers={"Cache-Control": "public, max-age=31536000, immutable"})


def routes() -> list[BaseRoute]:
    return [
        *ROUTES,
        Route("/static/plotly.js", _plotly),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
