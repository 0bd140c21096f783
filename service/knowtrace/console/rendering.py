"""The templates, and how they show numbers, times and addresses. Every value is escaped."""

from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

if TYPE_CHECKING:
    from jinja2 import Environment


def _address(path: str, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True)
    return f"{path}?{given}" if given else path


def _shown(pattern: str) -> Any:
    return lambda value: "\N{EN DASH}" if value is None else format(value, pattern).replace("-", "\N{MINUS SIGN}")


@cache
def templates() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"address": _address, "release": version("knowtrace"), "plotly_release": version("plotly")}
    environment.filters |= {
        "count": _shown(","),
        "percent": _shown(".0%"),
        "score": _shown(".3f"),
        "logit": _shown("+.2f"),
    }
    environment.filters["minute"] = lambda time: f"{time[:10]} {time[11:16]}" if time else "\N{EN DASH}"
    return environment
