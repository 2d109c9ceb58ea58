"""A monitor's findings as tables and charts, for a terminal and as HTML. The look is that of a model's report."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from embedbank.aliases import Json
from embedbank.lifecycle.monitoring.periods import FEWEST_ROWS
from embedbank.models.report import charts, html
from embedbank.models.report.data import METRIC_NAMES, Lines
from embedbank.models.report.numbers import format_like, format_score
from embedbank.models.report.tables import TextTable
from embedbank.models.report.text import terminal_table

if TYPE_CHECKING:
    from embedbank.lifecycle.monitoring.result import Monitoring

SHOWN_FEATURES = 12
SHOWN_PERIODS = 6
"""The table of features has the most drifted ones, in the latest periods."""
CALIBRATION_LINES = 4
_AXIS_LABELS = 4
_ALERTS_OF_A_KIND = 3
_DRIFTS = {"prediction_drift": "predictions", "feature_drift": "features", "vector_drift": "vectors"}
_SOURCES = {"labels": "*", "entities": "†"}

Figure = Callable[[Json], float | None]


def summary(found: "Monitoring") -> str:
    """The verdict, in a sentence or two."""
    still_open = sum(alert.open for alert in found.alerts)
    verdict = f"{still_open} open alert{'s' * (still_open > 1)}" if still_open else "No open alert"
    return (
        f"{verdict} for {found.model}, as of {found.at:%Y-%m-%d %H:%M} UTC. "
        f"Its fit reported {METRIC_NAMES[found.metric]} {format_score(found.metric, found.fitted_score)}."
    )


def alert_lines(found: "Monitoring") -> Iterator[str]:
    """A line for each finding, with the periods that it spans. Of many features that broke at once, a few are named."""
    findings = defaultdict(list)
    for alert in found.alerts:
        findings[alert.message].append(alert)
    lines = defaultdict(list)
    for alerts in findings.values():
        span = alerts[0].period if len(alerts) == 1 else f"{alerts[0].period} to {alerts[-1].period}"
        lines[span, alerts[0].kind].append(str(replace(alerts[-1], period=span)))
    for (span, _), alike in lines.items():
        yield from alike[:_ALERTS_OF_A_KIND]
        if len(alike) > _ALERTS_OF_A_KIND:
            yield f"{span}: ... and {len(alike) - _ALERTS_OF_A_KIND} more of this kind."


def for_terminal(found: "Monitoring") -> Iterator[RenderableType]:
    for table in _tables(found):
        yield from terminal_table(table)
    yield Text()
    yield from map(Text, alert_lines(found))
    yield Text(summary(found), "bold" if found.ok else "bold red")


def summary_and_tables(found: "Monitoring", heading: str) -> str:
    """The verdict, alerts and tables, with titles in the tag `heading`."""
    alerts = "".join(html.paragraph(line, "note") for line in alert_lines(found))
    return (
        html.paragraph(summary(found)) + alerts + "".join(html.titled_table(table, heading) for table in _tables(found))
    )


def document(found: "Monitoring") -> str:
    """The whole page."""
    features = _feature_table(found)
    body = f'{summary_and_tables(found, "h2")}<h2>Charts</h2><div class="charts">{"".join(_charts(found))}</div>'
    if features.rows:
        body += html.titled_table(features, "h2")
    return html.document(f"Monitoring {found.model}", f"<style>th {{ white-space: pre; }}</style>{body}")


def _tables(found: "Monitoring") -> Iterator[TextTable]:
    yield _model_table(found)
    if found.periods[0]["tables"]:
        yield _freshness_table(found)


def _model_table(found: "Monitoring") -> TextTable:
    in_units = partial(format_like, like=found.fitted_score if found.metric == "rmse" else 0.1, digits=3)
    formats: dict[str, tuple[str, Callable[[float], str]]] = {
        "mean_prediction": ("mean", in_units),
        "prediction_drift": ("prediction\ndrift", "{:.2f}".format),
        "feature_drift": ("feature\ndrift", "{:.2f}".format),
        "vector_drift": ("vector\ndrift", "{:.2f}".format),
        "fallback": ("fallback", "{:.0%}".format),
        "labelled": ("labels", "{:,}".format),
        found.metric: (METRIC_NAMES[found.metric], partial(format_score, found.metric, like=found.fitted_score)),
        "observed": ("accuracy" if found.metric == "logloss" else "observed", in_units),
        "calibration": ("calibration\ngap", in_units),
    }
    shown = [name for name in formats if any(period.get(name) is not None for period in found.periods)]
    shown = [name for name in shown if name != "labelled" or "observed" in shown]
    rows = []
    for period in found.periods:
        marks = _SOURCES.get(period.get("source", ""), "") + "‡" * period.get("in_sample", False)
        cells = [_cell(formats[name][1], period.get(name)) for name in shown]
        if "labelled" in shown and period.get("metric_source") == "labels":
            cells[shown.index("labelled")] = f"*{period['labelled']:,}"
        kinds = dict.fromkeys(alert.kind for alert in found.alerts if alert.period == period["period"])
        rows.append([period["period"], f"{marks}{period['rows']:,}", *cells, ", ".join(kinds)])
    header = ["period", "rows", *(formats[name][0] for name in shown), "alerts"]
    return TextTable("Predictions", header, rows, " ".join(_notes(found.periods)))


def _notes(periods: list[Json]) -> Iterator[str]:
    yield "Drift is the Kolmogorov-Smirnov distance from the model's latest labels, from 0 to 1."
    sources = {period.get(name) for period in periods for name in ("source", "metric_source")}
    if "labels" in sources:
        yield "* Nothing was recorded for these labels, so they were predicted now, as of their own times."
    if "entities" in sources:
        yield "† Nothing was recorded, so the active entities were predicted now, as of the period's start."
    if any(period.get("in_sample") for period in periods):
        yield "‡ The model learned from labels of this time, so its score there is too good."
    if unmatched := sum(period.get("unmatched", 0) for period in periods):
        yield f"{unmatched:,} labels are left out, since no prediction has their entity and time."


def _freshness_table(found: "Monitoring") -> TextTable:
    names = list(found.periods[0]["tables"])
    formats = {
        "rows": ("rows", "{:,}".format),
        "silent_days": ("silence", "{}d".format),
        "age_days": ("age", "{:.1f}d".format),
    }
    header = [f"{name}: {title}" if title == "rows" else title for name in names for title, _ in formats.values()]
    rows = [
        [period["period"]]
        + [_cell(form, period["tables"][name][figure]) for name in names for figure, (_, form) in formats.items()]
        for period in found.periods
    ]
    caption = (
        "Silence is the longest run of days without a row. Age is how old the newest row was, at worst, when the "
        "period's predictions were made."
    )
    return TextTable("Tables", ["period", *header], rows, caption)


def _feature_table(found: "Monitoring") -> TextTable:
    periods = [period for period in found.periods if "features" in period and period["rows"] >= FEWEST_ROWS]
    periods = periods[-SHOWN_PERIODS:]
    drifts = [period["features"] | period["vectors"] for period in periods]
    latest = drifts[-1] if drifts else {}
    names = sorted(latest, key=lambda name: -latest[name])[:SHOWN_FEATURES]
    rows = [[name, *(_cell("{:.2f}".format, drift.get(name)) for drift in drifts)] for name in names]
    caption = "Features that follow the season, or that grow with an entity's history, drift without any harm."
    return TextTable("The features that drifted most", ["feature", *(one["period"] for one in periods)], rows, caption)


def _cell(form: Callable[[float], str], value: float | None) -> str:
    return "" if value is None else form(value)


def _charts(found: "Monitoring") -> Iterator[str]:
    periods = found.periods
    step = -(-len(periods) // _AXIS_LABELS)
    labels = {periods[at]["period"]: float(at) for at in range(0, len(periods), step)}

    def chart(title: str, unit: str, of: list[Json], figures: dict[str, Figure], *, from_zero: bool = True) -> str:
        lines: Lines = {
            name: [(periods.index(period), value) for period in of if (value := figure(period)) is not None]
            for name, figure in figures.items()
        }
        return charts.line_chart(title, lines, "period", unit, x_ticks=labels, y_from_zero=from_zero)

    metric = METRIC_NAMES[found.metric]
    labelled = [period for period in periods if period["labelled"] >= FEWEST_ROWS]
    predicted = [period for period in periods if period["rows"] >= FEWEST_ROWS]
    if labelled:
        scores = {"realised": _figure(found.metric), "at the fit": lambda _: found.fitted_score}
        yield chart(f"Realised {metric}", metric, labelled, scores, from_zero=False)
        yield chart("Level", "mean", labelled, {"predicted": _figure("expected"), "observed": _figure("observed")})
        curves = {period["period"]: period["calibration_curve"] for period in labelled[-CALIBRATION_LINES:]}
        yield charts.line_chart("Calibration", curves, "predicted", "observed", diagonal=True)
    yield chart("Drift", "distance", predicted, {title: _figure(name) for name, title in _DRIFTS.items()})
    shares = {name: _figure("fallbacks", name) for period in periods for name in period.get("fallbacks", ())}
    shares |= {f"new {name}": _figure("new_ids", name) for period in periods for name in period.get("new_ids", ())}
    yield chart("Fallbacks and new IDs", "share of rows", predicted, shares)
    tables = periods[0]["tables"]
    yield chart("Rows in each table", "rows", periods, {name: _figure("tables", name, "rows") for name in tables})
    yield chart(
        "Age of the newest row", "days", periods, {name: _figure("tables", name, "age_days") for name in tables}
    )


def _figure(*path: str) -> Figure:
    """A function that finds a figure of a period by its keys."""

    def find(period: Json) -> float | None:
        for key in path[:-1]:
            period = period.get(key, {})
        return period.get(path[-1])

    return find
