"""The report's charts, as SVG text. They are drawn here so that a report needs no plotting library and no script."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import cycle

import numpy as np

from embedbank.models.learners.registry import LEARNERS
from embedbank.models.margins import Matrix
from embedbank.models.report.data import Lines
from embedbank.models.report.explanations import Explanation
from embedbank.models.report.numbers import format_like

GREY = "#9aa0a8"
PALETTE = (GREY, "#e69f00", "#8c564b", "#0072b2", "#7b5cd6", "#cc79a7", "#009e73", "#a3a31c", "#56b4e9", "#c2185b")
COLOURS = dict(zip(LEARNERS, cycle(PALETTE))) | {"stack": "#d55e00", "train": GREY, "validation": "#0072b2"}
SERIES_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#7b5cd6", "#56b4e9", "#d55e00", "#8a8f98")
"""For lines that are not models, in order."""
WIDTH = 340
HEIGHT = 270
RIGHT = 320
TOP = 10
BOTTOM = 228
"""The edges of a line chart's plotting area. The left one leaves room for the labels of the y axis."""
DIGIT_WIDTH = 6.5
"""About the width of a digit in the charts' font."""
SHAP_FEATURES = 20
SHAP_WIDTH = 290
"""The least width of the column of dots, which it has in print."""


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers from `low` to `high`.

    >>> ticks(0, 2)
    [0.0, 0.5, 1.0, 1.5, 2.0]
    """
    size = 10.0 ** np.floor(np.log10((high - low) / 6))
    step = next(size * factor for factor in (1, 2, 2.5, 5, 10) if size * factor >= (high - low) / 6)
    return [float(step * count) for count in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1)]


def _tick_labels(low: float, high: float, like: float | None = None) -> dict[str, float]:
    """The `ticks` under their labels, which share one format: that of `like`, or else of the largest.

    >>> list(_tick_labels(0, 2e6))
    ['0', '500,000', '1,000,000', '1,500,000', '2,000,000']
    """
    values = ticks(low, high)
    like = like or max(map(abs, values))
    for digits in range(1, 17):
        labels = {format_like(value, like, digits): value for value in values}
        errors = [abs(float(label.replace(",", "")) - value) for label, value in labels.items()]
        if len(labels) == len(values) and max(errors) < (high - low) / 1000:
            break
    return labels


def _scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    """A function from values between `low` and `high` to pixels between `start` and `stop`."""
    return lambda value: round(start + (value - low) / (high - low) * (stop - start), 1)


def _spaced(labels: dict[str, float], width: float) -> dict[str, float]:
    """As many of a horizontal axis's labels as fit side by side in this width."""
    needed = DIGIT_WIDTH * (max(map(len, labels)) + 2) * len(labels)
    return dict(list(labels.items())[:: int(np.ceil(needed / width))])


def _extent(values: Sequence[float] | Matrix) -> tuple[float, float]:
    """The range of an axis that shows these values with a little room."""
    low = float(np.min(values))
    high = float(np.max(values))
    room = 0.04 * (high - low) or 0.04 * abs(high) or 1.0
    return low - room, high + room


def _text(x: float | str, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{more}>{escape(text)}</text>'


def _line(x1: float | str, y1: float, x2: float | str, y2: float | str, style: str = "grid") -> str:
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
    like: float | None = None,
) -> str:
    """A figure with these lines and a legend, or nothing if there is no line. A `diagonal` chart's axes are equal.

    `x_ticks` are labels with their positions, in place of round numbers. Values of y take the format of `like`.
    """
    points = {name: np.array(line, float) for name, line in lines.items() if len(line)}
    if not points:
        return ""
    for line in points.values() if log_x else ():
        line[:, 0] = np.log10(line[:, 0])
    together = np.vstack(list(points.values()))
    xs, ys = (_extent(together.ravel() if diagonal else together[:, axis]) for axis in (0, 1))
    ys = _extent([0, *together[:, 1]]) if y_from_zero else ys
    y_ticks = _tick_labels(*ys, like)
    left = 26 + DIGIT_WIDTH * max(map(len, y_ticks))
    x = _scale(*xs, left, RIGHT)
    y = _scale(*ys, BOTTOM, TOP)

    log_ticks = {f"{value:g}": np.log10(value) for power in range(6) for value in (10**power, 3 * 10**power)}
    x_ticks = x_ticks or (log_ticks if log_x else _spaced(_tick_labels(*xs, like), RIGHT - left))
    parts = []
    for label, value in x_ticks.items():
        if xs[0] <= value <= xs[1]:
            parts += [_line(x(value), TOP, x(value), BOTTOM), _text(x(value), BOTTOM + 15, label)]
    for label, value in y_ticks.items():
        parts += [_line(left, y(value), RIGHT, y(value)), _text(left - 6, y(value) + 4, label, "end")]
    if diagonal:
        parts.append(_line(x(xs[0]), y(ys[0]), x(xs[1]), y(ys[1]), "guide"))
    colours = {name: COLOURS.get(name, next_colour) for name, next_colour in zip(points, cycle(SERIES_COLOURS))}
    for name, line in points.items():
        colour = colours[name]
        path = " ".join(f"{x(across)},{y(up)}" for across, up in line)
        parts.append(f'<polyline points="{path}" stroke="{colour}"><title>{escape(name)}</title></polyline>')
        if len(line) <= 12:
            parts += [f'<circle cx="{x(across)}" cy="{y(up)}" r="2" fill="{colour}"/>' for across, up in line]
    parts.append(_text((left + RIGHT) / 2, HEIGHT - 8, x_name))
    parts.append(_text(-(BOTTOM + TOP) / 2, 11, y_name, more=' transform="rotate(-90)"'))
    chart = _svg(title, WIDTH, HEIGHT, parts)
    return f"<figure><figcaption>{escape(title)}</figcaption>{chart}{_legend(colours)}</figure>"


def shap_chart(explanation: Explanation, like: float) -> str:
    """For each of the strongest features, a bar for its mean absolute SHAP value and a dot for each row's value.

    It is a table, so that a name of any length or script wraps and stays whole. Positions are percentages of a cell,
    and numbers take the format of `like`.
    """
    strongest = explanation.importance()[:SHAP_FEATURES]
    largest = strongest[0]["importance"]
    values = explanation.values[:, :SHAP_FEATURES]
    low, high = _extent([*np.quantile(values, [0.001, 0.999]), 0])
    x = _scale(low, high, 4, 96)
    labels = _tick_labels(low, high, like)
    grid = [_line(f"{x(at)}%", 0, f"{x(at)}%", "100%", "grid" if at else "guide") for at in labels.values()]
    heights = np.random.default_rng(0).uniform(5, 21, len(values)).round()
    rows = []
    for place, feature in enumerate(strongest):
        name = feature["feature"]
        is_embedding = name in explanation.embeddings
        tag = ' <span class="tag">embedding</span>' if is_embedding else ""
        length = 100 * feature["importance"] / (largest or 1)
        bar = f'<svg><rect class="bar{" embedding" * is_embedding}" y="6" width="{length:.1f}%" height="14"/></svg>'
        shades = _shades(explanation.data[:, place])
        dots = [
            f'<circle cx="{x(values[row, place].clip(low, high))}%" cy="{heights[row]:g}" r="2" '
            f'fill="{_dot_colour(shades[row])}"/>'
            for row in np.argsort(~np.isnan(shades), kind="stable")  # Grey dots go first, and so lie underneath.
        ]
        size = format_like(feature["importance"], like)
        swarm = f'<svg role="img" aria-label="SHAP values">{"".join(grid + dots)}</svg>'
        cells = f"<td>{size}</td><td>{bar}</td><td>{swarm}</td>"
        rows.append(f'<tr><td class="words"><bdi>{escape(name)}</bdi>{tag}</td>{cells}</tr>')
    axis = "".join(_text(f"{x(at)}%", 18, label) for label, at in _spaced(labels, SHAP_WIDTH).items())
    head = (
        f'<th class="words">feature</th><th>mean size</th><th></th><th>each row\'s contribution<svg>{axis}</svg></th>'
    )
    keys = {
        "low value": _dot_colour(0),
        "high value": _dot_colour(1),
        "missing, or not a single number": _dot_colour(np.nan),
    }
    table = f'<table class="shap"><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table>'
    return f'<div class="sheet">{table}</div>{_legend(keys)}'


def _shades(values: Matrix) -> Matrix:
    """Each value's place among the distinct values that are present, from 0 to 1. A missing value stays NaN.

    >>> _shades(np.array([np.nan, 5, 7, 7, 100])).tolist()
    [nan, 0.0, 0.5, 0.5, 1.0]
    """
    distinct = np.unique(values[~np.isnan(values)])
    places = distinct.searchsorted(values) / (len(distinct) - 1) if len(distinct) > 1 else 0.5
    return np.where(np.isnan(values), np.nan, places)


def _dot_colour(shade: float) -> str:
    """From blue at 0 to red at 1, and grey for NaN."""
    return GREY if np.isnan(shade) else f"rgb({30 + 200 * shade:.0f},{120 - 70 * shade:.0f},{230 - 150 * shade:.0f})"


def _legend(colours: Mapping[str, str]) -> str:
    """The swatches are drawings, since browsers leave backgrounds out of a print."""
    keys = (
        f'<span><svg><rect width="100%" height="100%" fill="{colour}"/></svg>{escape(name)}</span>'
        for name, colour in colours.items()
    )
    return f'<div class="legend">{"".join(keys)}</div>'
