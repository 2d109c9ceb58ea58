"""A report in words and tables of text. The terminal shows them with Rich, and `html.py` puts them on a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from math import isnan

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from embedbank.models.report.data import METRIC_NAMES, WORTHWHILE, Lifts, ReportData, Scores, number

_MAIN_METRICS = ("auc", "logloss", "pr_auc", "rmse", "mae")
_LIFT_NAMES = {"lift": "lift over baseline", "lift_over_encoding": "over target encoding"}


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are formatted already."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    bold_row: int | None = None


def summary(report: ReportData) -> str:
    """Two sentences on the chosen model, and on where its score comes from."""
    start = report.holdout_start
    since = f" from {datetime.fromisoformat(start):%Y-%m-%d %H:%M} UTC" if start else ""
    where = f"a hold-out of {report.scored:,} rows{since}, which no choice behind this score had seen"
    if report.scored_on == "validation":
        where = f"{report.scored:,} validation rows ({report.split} split), which also guided the choices"
    weights = ", ".join(f"{name} {weight:.2f}" for name, weight in report.weights.items())
    ending = f", with the weights {weights}." if report.chosen == "stack" else "."
    return (
        f"The chosen model, {report.chosen}, predicts {report.target!r} with {report.name_of(report.metric)} "
        f"{report.score:.4f} on {where}. It was then refitted on all {report.labels:,} labels{ending}"
    )


def tables(report: ReportData, *, brief: bool = False) -> Iterator[TextTable]:
    """The report's tables. If `brief`, only those that belong in a terminal."""
    metrics = [name for name in report.rows[0] if name in METRIC_NAMES]
    main = [name for name in metrics if name in _MAIN_METRICS or (name == "accuracy" and report.metric == "logloss")]
    others = [name for name in metrics if name not in main]
    lifts = [name for name in _LIFT_NAMES if name in report.rows[0]]
    headline = report.name_of(report.metric)
    unit = "gains in AUC" if report.metric == "auc" else f"the share by which {headline} fell"
    chosen = [row["model"] for row in report.rows].index(report.chosen)

    title = f"Models, on {'the hold-out' if report.scored_on == 'hold-out' else 'validation'}"
    header = ["model", *map(report.name_of, main), *(_LIFT_NAMES[name] for name in lifts)]
    rows = [[row["model"], *_metric_cells(row, main), *_lift_cells(report, row, lifts)] for row in report.rows]
    yield TextTable(title, header, rows, f"Lifts are {unit}, with 95% bootstrap intervals.", chosen)
    if report.embeddings:
        yield _embedding_table(report, lifts)
    if others and not brief:
        header = ["model", *map(report.name_of, others), f"validation {headline}"]
        rows = [[row["model"], *_metric_cells(row, [*others, "validation"])] for row in report.rows]
        yield TextTable("More metrics", header, rows, bold_row=chosen)
    if len(report.folds) > len(report.rows) and report.scored_on == "validation":
        yield _fold_table(report, chosen)
    if report.entities and (report.split != "time" or not brief):
        yield _entity_table(report, chosen)


def for_terminal(model: str, report: ReportData) -> Iterator[RenderableType]:
    """The summary, the brief tables and the notes, for Rich to print."""
    yield Text.assemble((f"{model}: ", "bold"), summary(report))
    for table in tables(report, brief=True):
        yield from terminal_table(table)
    yield from (Text(f"\nNote: {note}") for note in report.notes)


def terminal_table(table: TextTable) -> Iterator[RenderableType]:
    """A table with its title and caption, for Rich to print."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, name in enumerate(table.header):
        shown.add_column(Text(name), justify="right" if place else "left", no_wrap=not place)
    for place, row in enumerate(table.rows):
        shown.add_row(*map(Text, row), style="bold" if place == table.bold_row else None)
    yield Text(f"\n{table.title}", "bold")
    yield shown
    if table.caption:
        yield Text(table.caption, "dim")


def _embedding_table(report: ReportData, lifts: list[str]) -> TextTable:
    encoded = "lift_over_encoding" in lifts
    rows = []
    for row in report.embeddings:
        redundant = encoded and row["verdict"] == "not worth its cost" and number(row, "lift") >= WORTHWHILE
        reason = ": target encoding does as well" if redundant else ""
        rows.append([row["embedding"], *_lift_cells(report, row, lifts), row["verdict"] + reason])
    bar = "half a point of AUC" if report.metric == "auc" else "0.5%"
    caption = (
        "Each is added alone to small trees on the strongest columns, unless the models above measure it. Under "
        f"{bar} over {'target encoding' if encoded else 'the baseline'}, an embedding is not worth its cost here."
    )
    return TextTable("Embeddings", ["embedding", *(_LIFT_NAMES[name] for name in lifts), "verdict"], rows, caption)


def _fold_table(report: ReportData, chosen: int) -> TextTable:
    metrics = [name for name in (report.metric, "accuracy") if name in report.folds[0]]
    rows = [[row["model"]] for row in report.rows]
    for row in rows:
        for name in metrics:
            scores = [number(fold, name) for fold in report.folds if fold["model"] == row[0]]
            best = max(scores) if name in ("auc", "accuracy") else min(scores)
            row += [f"{sum(scores) / len(scores):.4f}", f"{best:.4f}"]
    header = [f"{which} {report.name_of(name)}" for name in metrics for which in ("mean", "best-fold")]
    return TextTable(f"Across {len(report.folds) // len(rows)} folds", ["model", *header], rows, bold_row=chosen)


def _entity_table(report: ReportData, chosen: int) -> TextTable:
    counts = {row["entities"]: row["rows"] for row in report.entities}
    scores = {(row["model"], row["entities"]): number(row, report.metric) for row in report.entities}
    header = [f"{report.name_of(report.metric)}, {side} ({count:,} rows)" for side, count in counts.items()]
    rows = [[row["model"], *(f"{scores[row['model'], side]:.4f}" for side in counts)] for row in report.rows]
    caption = "An entity is a value of the first ID column, or else of a join key. It is seen if training had it too."
    return TextTable("Seen and unseen entities", ["model", *header], rows, caption, chosen)


def _metric_cells(row: Scores, names: Sequence[str]) -> list[str]:
    values = [number(row, name) for name in names]
    return ["" if isnan(value) else f"{value:,.0f}" if value >= 1e4 else f"{value:.4f}" for value in values]


def _lift_cells(report: ReportData, row: Lifts, names: Sequence[str]) -> list[str]:
    """Each lift with its interval. The cell of a model's lift over itself is empty."""
    cells = []
    for name in names:
        parts = [number(row, name + bound) for bound in ("", "_low", "_high")]
        value, low, high = (format(part, "+.4f" if report.metric == "auc" else "+.1%") for part in parts)
        cells.append("" if any(map(isnan, parts)) or not any(parts) else f"{value} ({low} to {high})")
    return cells
