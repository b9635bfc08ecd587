"""What figures share."""

import html

from orchestrator.output.html.blocks import Json
from orchestrator.text import printable


def literal(text: str, limit: int = 60) -> str:
    """Users' text for a tick or a hover label, where plotly.js would otherwise act on tags such as <a>."""
    shown = printable(text)
    return html.escape(shown if len(shown) <= limit else f"{shown[: limit - 1]}…", quote=False)


def time_unit(ns: float) -> tuple[float, str]:
    """The unit for an axis that reaches this far: its size in nanoseconds, and its symbol."""
    return next((unit for unit in ((1e9, "s"), (1e6, "ms"), (1e3, "µs")) if ns >= 2 * unit[0]), (1, "ns"))


def named_ticks(names: list[str], most: int) -> Json:
    """An axis of positions 0, 1, 2... with these names. A category axis would merge equal names."""
    positions = range(0, len(names), -(-len(names) // most))
    return {"tickvals": list(positions), "ticktext": [names[at] for at in positions], "showgrid": False}


def colour_bar(height_px: int, ticks: dict[float, str]) -> Json:
    return {
        "thickness": 8,
        "outlinewidth": 0,
        "lenmode": "pixels",
        "len": min(height_px - 30, 160),
        "y": 1,
        "yanchor": "top",
        "x": 1,
        "tickvals": list(ticks),
        "ticktext": list(ticks.values()),
    }
