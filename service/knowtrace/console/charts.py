"""Figures as Plotly's JavaScript takes them. The page's script adds the look that they share."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

type Figure = dict[str, Any]
type Rows = Sequence[Mapping[str, Any]]
COLOURS = ("#2457c5", "#d9730d", "#0f8b6d", "#a03fb5", "#c23b4b", "#687385")
SHARE = {"tickformat": ".0%"}
WHOLE_SHARE = SHARE | {"range": [0, 1.02]}


def line(name: str, rows: Rows, x: str, y: str, colour: int = 0, **more: Any) -> Figure:
    """Plotly reads some HTML in names, so they are escaped."""
    points = {"x": [row[x] for row in rows], "y": [row[y] for row in rows]}
    look = {"color": COLOURS[colour % len(COLOURS)], "dash": more.pop("dash", "solid")}
    return {"name": html.escape(name, quote=False), "mode": "lines+markers", "line": look, **points, **more}


def band(rows: Rows, x: str) -> Figure:
    xs, ys = (
        [row[x] for row in (*rows, *rows[::-1])],
        [*(row["high"] for row in rows), *(row["low"] for row in rows[::-1])],
    )
    look = {"fill": "toself", "fillcolor": f"{COLOURS[0]}22", "mode": "none"}
    return {"x": xs, "y": ys, "hoverinfo": "skip", "showlegend": False, **look}


def diagonal() -> Figure:
    ends = [{"at": 0}, {"at": 1}]
    return line("", ends, "at", "at", -1, dash="dot", mode="lines", showlegend=False, hoverinfo="skip")


def figure(
    traces: Sequence[Figure], x: str, y: str, xaxis: Mapping[str, Any] = {}, yaxis: Mapping[str, Any] = {}
) -> Figure:
    axes = {"xaxis": {"title": {"text": x}, **xaxis}, "yaxis": {"title": {"text": y}, **yaxis}}
    return {"data": traces, "layout": axes | {"showlegend": sum(each.get("showlegend", True) for each in traces) > 1}}


def days(rows: Rows) -> dict[str, Any]:
    """An axis of dates that shows no hours, however few the days."""
    return {"type": "date", "tickformat": "%e %b"} | ({"dtick": 86_400_000} if len(rows) < 6 else {})
