"""The report's charts, as SVG that needs no script."""

from collections.abc import Callable, Mapping, Sequence
from html import escape

import numpy as np

from embedbank.models.margins import Matrix
from embedbank.models.report.explanations import Explanation
from embedbank.models.validation.drift import ranks

COLOURS = {
    "baseline": "#8a8f98",
    "target_encoding": "#e69f00",
    "xgboost": "#0072b2",
    "id_trees": "#7b5cd6",
    "network": "#cc79a7",
    "linear": "#009e73",
    "gbdt_lr": "#56b4e9",
    "stack": "#d55e00",
    "train": "#8a8f98",
    "validation": "#0072b2",
}
WIDTH, HEIGHT = 340, 270
LEFT, RIGHT, TOP, BOTTOM = 56, 14, 10, 42
SHAP_FEATURES = 20
SHAP_ROW = 24


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers between two others.

    >>> ticks(0, 2)
    [0.0, 0.5, 1.0, 1.5, 2.0]
    """
    size = 10.0 ** np.floor(np.log10((high - low) / 6))
    step = next(size * factor for factor in (1, 2, 2.5, 5, 10) if size * factor >= (high - low) / 6)
    return [float(step * count) for count in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1)]


def _scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    return lambda value: round(start + (value - low) / (high - low) * (stop - start), 1)


def _extent(values: Sequence[float] | Matrix) -> tuple[float, float]:
    low, high = float(np.min(values)), float(np.max(values))
    room = 0.04 * (high - low) or 0.04 * abs(high) or 1.0
    return low - room, high + room


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{more}>{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str = "grid") -> str:
    return f'<line class="{style}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'


def _svg(title: str, width: float, height: float, parts: Sequence[str]) -> str:
    return f'<svg role="img" aria-label="{escape(title)}" viewBox="0 0 {width} {height}">{"".join(parts)}</svg>'


def lines(
    title: str,
    series: Mapping[str, Sequence[Sequence[float]]],
    x_name: str,
    y_name: str,
    *,
    diagonal: bool = False,
    log_x: bool = False,
) -> str:
    """A figure with a line for each series of (x, y) points, and a legend."""
    points = {name: np.array(found, float) for name, found in series.items() if len(found)}
    if not points:
        return ""
    for found in points.values() if log_x else ():
        found[:, 0] = np.log10(found[:, 0])
    together = np.vstack(list(points.values()))
    xs, ys = (_extent(together.ravel() if diagonal else together[:, axis]) for axis in (0, 1))
    x, y = _scale(*xs, LEFT, WIDTH - RIGHT), _scale(*ys, HEIGHT - BOTTOM, TOP)

    logged = {f"{value:g}": np.log10(value) for power in range(6) for value in (10**power, 3 * 10**power)}
    marks = logged if log_x else {f"{value:g}": value for value in ticks(*xs)}
    parts = []
    for label, value in marks.items():
        if xs[0] <= value <= xs[1]:
            parts += [_line(x(value), TOP, x(value), HEIGHT - BOTTOM), _text(x(value), HEIGHT - BOTTOM + 15, label)]
    for value in ticks(*ys):
        parts += [_line(LEFT, y(value), WIDTH - RIGHT, y(value)), _text(LEFT - 6, y(value) + 4, f"{value:g}", "end")]
    if diagonal:
        parts.append(_line(x(xs[0]), y(ys[0]), x(xs[1]), y(ys[1]), "guide"))
    for name, found in points.items():
        path = " ".join(f"{x(across)},{y(up)}" for across, up in found)
        parts.append(f'<polyline points="{path}" stroke="{COLOURS[name]}"><title>{name}</title></polyline>')
        dots = found if len(found) <= 12 else ()
        parts += [f'<circle cx="{x(across)}" cy="{y(up)}" r="2" fill="{COLOURS[name]}"/>' for across, up in dots]
    parts.append(_text((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 8, x_name))
    parts.append(_text(-(HEIGHT - BOTTOM + TOP) / 2, 11, y_name, more=' transform="rotate(-90)"'))
    legend = "".join(f'<span><i style="background:{COLOURS[name]}"></i>{name}</span>' for name in points)
    chart = _svg(title, WIDTH, HEIGHT, parts)
    return f'<figure><figcaption>{escape(title)}</figcaption>{chart}<div class="legend">{legend}</div></figure>'


def swarm(explanation: Explanation) -> str:
    """For the strongest features: a bar for the mean size of their contributions, and a dot for each row's."""
    strongest = explanation.importance()[:SHAP_FEATURES]
    values, shades = explanation.values[:, :SHAP_FEATURES], ranks(explanation.data[:, :SHAP_FEATURES])
    low, high = _extent([*np.quantile(values, [0.001, 0.999]), 0])
    x, bottom = _scale(low, high, 590, 1030), SHAP_ROW * (len(strongest) + 1)
    parts = [_text(420, 12, "mean size", "start"), _text(810, 12, "each row's contribution")]
    for value in ticks(low, high):
        parts += [
            _line(x(value), 20, x(value), bottom, "grid" if value else "guide"),
            _text(x(value), bottom + 15, f"{value:g}"),
        ]
    jitter = np.random.default_rng(0).uniform(-7, 7, len(values))
    for place, feature in enumerate(strongest):
        middle, name = SHAP_ROW * (place + 1.5), feature["feature"]
        bar = 110 * feature["importance"] / (strongest[0]["importance"] or 1)
        parts.append(_text(410, middle + 4, name if len(name) <= 66 else name[:65] + "…", "end", ' class="name"'))
        parts.append(f'<rect class="bar" x="420" y="{middle - 7}" width="{bar:.1f}" height="14" rx="2"/>')
        parts.append(_text(round(425 + bar, 1), middle + 4, f"{feature['importance']:.3g}", "start"))
        for value, shade, datum, shift in zip(
            values[:, place], shades[:, place], explanation.data[:, place], jitter, strict=True
        ):
            colour = (
                "#9aa0a8"
                if np.isnan(datum)
                else f"rgb({30 + 200 * shade:.0f},{120 - 70 * shade:.0f},{230 - 150 * shade:.0f})"
            )
            across, up = x(min(max(value, low), high)), round(middle + shift)
            parts.append(f'<circle cx="{across}" cy="{up}" r="2" fill="{colour}" opacity=".6"/>')
    return _svg("SHAP values of the strongest features", 1040, bottom + 24, parts)
