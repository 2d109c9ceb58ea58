"""The report's charts, as SVG text. They are drawn here so that a report needs no plotting library and no script."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import cycle

import numpy as np

from embedbank.models.learners.registry import LEARNERS
from embedbank.models.margins import Matrix
from embedbank.models.report.data import Lines
from embedbank.models.report.explanations import Explanation
from embedbank.models.validation.drift import ranks

PALETTE = ("#8a8f98", "#e69f00", "#0072b2", "#7b5cd6", "#cc79a7", "#009e73", "#56b4e9")
COLOURS = dict(zip(LEARNERS, cycle(PALETTE))) | {"stack": "#d55e00", "train": "#8a8f98", "validation": "#0072b2"}
SERIES_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#7b5cd6", "#56b4e9", "#d55e00", "#8a8f98")
"""For lines that are not models, in order."""
WIDTH = 340
HEIGHT = 270
LEFT = 56
RIGHT = 326
TOP = 10
BOTTOM = 228
"""The edges of a line chart's plotting area."""
SHAP_FEATURES = 20
SHAP_ROW = 24


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers from `low` to `high`.

    >>> ticks(0, 2)
    [0.0, 0.5, 1.0, 1.5, 2.0]
    """
    size = 10.0 ** np.floor(np.log10((high - low) / 6))
    step = next(size * factor for factor in (1, 2, 2.5, 5, 10) if size * factor >= (high - low) / 6)
    return [float(step * count) for count in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1)]


def _scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    """A function from values between `low` and `high` to pixels between `start` and `stop`."""
    return lambda value: round(start + (value - low) / (high - low) * (stop - start), 1)


def _extent(values: Sequence[float] | Matrix) -> tuple[float, float]:
    """The range of an axis that shows these values with a little room."""
    low = float(np.min(values))
    high = float(np.max(values))
    room = 0.04 * (high - low) or 0.04 * abs(high) or 1.0
    return low - room, high + room


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{more}>{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str = "grid") -> str:
    return f'<line class="{style}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _svg(title: str, width: float, height: float, parts: Sequence[str]) -> str:
    return f'<svg role="img" aria-label="{escape(title)}" viewBox="0 0 {width} {height}">{"".join(parts)}</svg>'


def line_chart(
    title: str,
    lines: Lines,
    x_name: str,
    y_name: str,
    diagonal: bool = False,
    log_x: bool = False,
    *,
    x_ticks: Mapping[str, float] | None = None,
    y_from_zero: bool = False,
) -> str:
    """A figure with these lines and a legend, or nothing if there is no line. A `diagonal` chart's axes are equal.

    `x_ticks` are labels with their positions, in place of round numbers.
    """
    points = {name: np.array(line, float) for name, line in lines.items() if len(line)}
    if not points:
        return ""
    for line in points.values() if log_x else ():
        line[:, 0] = np.log10(line[:, 0])
    together = np.vstack(list(points.values()))
    xs, ys = (_extent(together.ravel() if diagonal else together[:, axis]) for axis in (0, 1))
    ys = _extent([0, *together[:, 1]]) if y_from_zero else ys
    x = _scale(*xs, LEFT, RIGHT)
    y = _scale(*ys, BOTTOM, TOP)

    log_ticks = {f"{value:g}": np.log10(value) for power in range(6) for value in (10**power, 3 * 10**power)}
    x_ticks = x_ticks or (log_ticks if log_x else {f"{value:g}": value for value in ticks(*xs)})
    parts = []
    for label, value in x_ticks.items():
        if xs[0] <= value <= xs[1]:
            parts += [_line(x(value), TOP, x(value), BOTTOM), _text(x(value), BOTTOM + 15, label)]
    for value in ticks(*ys):
        parts += [_line(LEFT, y(value), RIGHT, y(value)), _text(LEFT - 6, y(value) + 4, f"{value:g}", "end")]
    if diagonal:
        parts.append(_line(x(xs[0]), y(ys[0]), x(xs[1]), y(ys[1]), "guide"))
    legend = ""
    for (name, line), next_colour in zip(points.items(), cycle(SERIES_COLOURS)):
        colour = COLOURS.get(name, next_colour)
        path = " ".join(f"{x(across)},{y(up)}" for across, up in line)
        parts.append(f'<polyline points="{path}" stroke="{colour}"><title>{escape(name)}</title></polyline>')
        if len(line) <= 12:
            parts += [f'<circle cx="{x(across)}" cy="{y(up)}" r="2" fill="{colour}"/>' for across, up in line]
        legend += f'<span><i style="background:{colour}"></i>{escape(name)}</span>'
    parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 8, x_name))
    parts.append(_text(-(BOTTOM + TOP) / 2, 11, y_name, more=' transform="rotate(-90)"'))
    chart = _svg(title, WIDTH, HEIGHT, parts)
    return f'<figure><figcaption>{escape(title)}</figcaption>{chart}<div class="legend">{legend}</div></figure>'


def beeswarm(explanation: Explanation) -> str:
    """For each of the strongest features, a bar for its mean absolute SHAP value and a dot for each row's value."""
    strongest = explanation.importance()[:SHAP_FEATURES]
    values = explanation.values[:, :SHAP_FEATURES]
    data = explanation.data[:, :SHAP_FEATURES]
    shades = np.where(np.isnan(data), np.nan, ranks(data))
    low, high = _extent([*np.quantile(values, [0.001, 0.999]), 0])
    x = _scale(low, high, 590, 1030)
    bottom = SHAP_ROW * (len(strongest) + 1)
    parts = [_text(420, 12, "mean size", "start"), _text(810, 12, "each row's contribution")]
    for value in ticks(low, high):
        parts.append(_line(x(value), 20, x(value), bottom, "grid" if value else "guide"))
        parts.append(_text(x(value), bottom + 15, f"{value:g}"))
    jitter = np.random.default_rng(0).uniform(-7, 7, len(values))
    for place, feature in enumerate(strongest):
        middle = SHAP_ROW * (place + 1.5)
        name = feature["feature"]
        bar = 110 * feature["importance"] / (strongest[0]["importance"] or 1)
        label = _text(410, middle + 4, name if len(name) <= 66 else name[:65] + "…", "end", ' class="name"')
        parts.append(f"<g><title>{escape(name)}</title>{label}</g>")
        parts.append(f'<rect class="bar" x="420" y="{middle - 7}" width="{bar:.1f}" height="14" rx="2"/>')
        parts.append(_text(round(425 + bar, 1), middle + 4, f"{feature['importance']:.3g}", "start"))
        for value, shade, shift in zip(values[:, place].clip(low, high), shades[:, place], jitter, strict=True):
            blue_to_red = f"rgb({30 + 200 * shade:.0f},{120 - 70 * shade:.0f},{230 - 150 * shade:.0f})"
            colour = "#9aa0a8" if np.isnan(shade) else blue_to_red
            parts.append(f'<circle cx="{x(value)}" cy="{round(middle + shift)}" r="2" fill="{colour}" opacity=".6"/>')
    return _svg("SHAP values of the strongest features", 1040, bottom + 24, parts)
