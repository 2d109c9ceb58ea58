"""What a fit found: as data, as tables for terminals and notebooks, and as a page."""

import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from embedbank.arguments import checked_methods
from embedbank.errors import check_choice
from embedbank.models.report.explanations import Explanation
from embedbank.tables.exporting.files import replacing

METRIC_NAMES = {
    "auc": "AUC",
    "logloss": "log loss",
    "pr_auc": "PR-AUC",
    "top_precision": "precision, top {top}",
    "top_recall": "recall, top {top}",
    "accuracy": "accuracy",
    "calibration": "calibration gap",
    "rmse": "RMSE",
    "mae": "MAE",
}
_BRIEF = ("auc", "logloss", "pr_auc", "rmse", "mae")


@dataclass(frozen=True)
class Sheet:
    """A table of text. `marked` is the row to stress."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    marked: int | None = None


@checked_methods
class Report:
    """Every list here holds plain dicts.

    `rows` has each model's metrics and lifts, `embeddings` each embedding's lifts, `folds` each validation fold's
    metrics, `entities` those of seen and unseen entities apart, and `trials` those of a search. A lift is a gain in
    AUC, or the share by which a loss fell; `_low` and `_high` bound its 95% interval.
    """

    def __init__(self, model: str, facts: dict[str, Any], explain: Callable[[], Explanation]) -> None:
        self.model, self.facts, self._explain = model, facts, explain
        self.metric: str = facts["metric"]
        self.chosen: str = facts["chosen"]
        self.scored_on: str = facts["scored_on"]
        self.weights: dict[str, float] = facts["weights"]
        self.rows: list[dict[str, Any]] = facts["rows"]
        self.embeddings: list[dict[str, Any]] = facts["embeddings"]
        self.folds: list[dict[str, Any]] = facts["folds"]
        self.entities: list[dict[str, Any]] = facts["entities"]
        self.trials: list[dict[str, Any]] = facts["trials"]
        self.notes: list[str] = facts["notes"]

    def __getitem__(self, model: str) -> dict[str, Any]:
        """One model's row."""
        return {row["model"]: row for row in self.rows}[model]

    @property
    def score(self) -> float:
        """The chosen model's headline metric."""
        return float(self[self.chosen][self.metric])

    @cached_property
    def explanation(self) -> Explanation:
        """SHAP values of the saved model, on a sample of its latest labels. They are worked out on first use."""
        return self._explain()

    def to_json(self) -> dict[str, Any]:
        return {"model": self.model, "score": self.score} | {k: v for k, v in self.facts.items() if k != "curves"}

    def to_html(self) -> str:
        """One page with the tables, curves and SHAP values. It loads nothing from elsewhere."""
        from embedbank.models.report.page import page

        return page(self)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `to_html` to a file."""
        html, target = self.to_html(), Path(path).expanduser()
        with replacing(target) as temporary:
            temporary.write_text(html, encoding="utf-8")
        return target

    def name_of(self, metric: str) -> str:
        check_choice("metric", metric, METRIC_NAMES)
        return METRIC_NAMES[metric].format(top=f"{100 * self.facts['top']:g}%")

    @property
    def summary(self) -> str:
        facts = self.facts
        start = facts["holdout_start"]
        since = f" from {datetime.fromisoformat(start):%Y-%m-%d %H:%M} UTC" if start else ""
        where = f"a hold-out of {facts['scored']:,} rows{since}, which no choice behind this score had seen"
        if self.scored_on == "validation":
            where = f"{facts['scored']:,} validation rows ({facts['split']} split), which also guided the choices"
        shares = ", ".join(f"{name} {weight:.2f}" for name, weight in self.weights.items())
        return (
            f"The chosen model, {self.chosen}, predicts {facts['target']!r} with {self.name_of(self.metric)} "
            f"{self.score:.4f} on {where}. "
            f"It was then refitted on all {facts['labels']:,} labels"
            + (f", with the weights {shares}." if self.chosen == "stack" else ".")
        )

    def _lift(self, row: dict[str, Any], name: str) -> str:
        parts = [row.get(name + bound) for bound in ("", "_low", "_high")]
        if None in parts or not any(parts):
            return ""
        value, low, high = (format(part, "+.4f" if self.metric == "auc" else "+.1%") for part in parts)
        return f"{value} ({low} to {high})"

    def sheets(self, *, brief: bool = False) -> Iterator[Sheet]:
        """The tables. `brief` ones fit a terminal."""
        measures = [name for name in self.rows[0] if name in METRIC_NAMES]
        shown = [name for name in measures if name in _BRIEF or (name == "accuracy" and self.metric == "logloss")]
        lifts = {"lift": "lift over baseline", "lift_over_encoding": "over target encoding"}
        lifts = {name: title for name, title in lifts.items() if name in self.rows[0]}
        unit = "gains in AUC" if self.metric == "auc" else f"the share by which {self.name_of(self.metric)} fell"
        marked = [row["model"] for row in self.rows].index(self.chosen)
        yield Sheet(
            f"Models, on {'the hold-out' if self.scored_on == 'hold-out' else 'validation'}",
            ["model", *map(self.name_of, shown), *lifts.values()],
            [[row["model"], *_numbers(row, shown), *(self._lift(row, name) for name in lifts)] for row in self.rows],
            f"Lifts are {unit}, with 95% bootstrap intervals.",
            marked,
        )
        if self.embeddings:
            yield self._embedding_sheet()
        if (rest := [name for name in measures if name not in shown]) and not brief:
            header = ["model", *map(self.name_of, rest), f"validation {self.name_of(self.metric)}"]
            rows = [[row["model"], *_numbers(row, [*rest, "validation"])] for row in self.rows]
            yield Sheet("More metrics", header, rows, marked=marked)
        if len(self.folds) > len(self.rows) and self.scored_on == "validation":
            yield self._fold_sheet(marked)
        if self.entities and (self.facts["split"] != "time" or not brief):
            yield self._entity_sheet(marked)

    def _embedding_sheet(self) -> Sheet:
        rows = [
            [
                row["embedding"],
                self._lift(row, "lift"),
                self._lift(row, "lift_over_encoding"),
                row["verdict"],
            ]
            for row in self.embeddings
        ]
        bar = "half a point of AUC" if self.metric == "auc" else "0.5%"
        caption = (
            "Each is added alone to small trees on the strongest columns. "
            f"Under {bar} over target encoding, an embedding is not worth its cost to this model."
        )
        return Sheet(
            "Embeddings", ["embedding", "lift over baseline", "over target encoding", "verdict"], rows, caption
        )

    def _fold_sheet(self, marked: int) -> Sheet:
        measures = [name for name in (self.metric, "accuracy") if name in self.folds[0]]
        rows = []
        for model in (row["model"] for row in self.rows):
            rows.append([model])
            for name in measures:
                scores = [fold[name] for fold in self.folds if fold["model"] == model]
                best = max(scores) if name in ("auc", "accuracy") else min(scores)
                rows[-1] += [f"{sum(scores) / len(scores):.4f}", f"{best:.4f}"]
        header = [f"{which} {self.name_of(name)}" for name in measures for which in ("mean", "best-fold")]
        return Sheet(f"Across {len(self.folds) // len(self.rows)} folds", ["model", *header], rows, marked=marked)

    def _entity_sheet(self, marked: int) -> Sheet:
        sides = {row["entities"]: row["rows"] for row in self.entities}
        found = {(row["model"], row["entities"]): row for row in self.entities}
        header = [f"{self.name_of(self.metric)}, {side} ({count:,} rows)" for side, count in sides.items()]
        rows = [
            [row["model"], *(f"{found[row['model'], side][self.metric]:.4f}" for side in sides)] for row in self.rows
        ]
        caption = "An entity is a value of the first ID column. It is seen if the training rows had it too."
        return Sheet("Seen and unseen entities", ["model", *header], rows, caption, marked)

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        from rich import box
        from rich.table import Table
        from rich.text import Text

        yield Text.assemble((f"{self.model}: ", "bold"), self.summary)
        for sheet in self.sheets(brief=True):
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for place, name in enumerate(sheet.header):
                table.add_column(name, justify="right" if place else "left", no_wrap=not place)
            for place, row in enumerate(sheet.rows):
                table.add_row(*map(Text, row), style="bold" if place == sheet.marked else None)
            yield from (
                Text(f"\n{sheet.title}", "bold"),
                table,
                *([Text(sheet.caption, "dim")] if sheet.caption else ()),
            )
        yield from (Text(f"\nNote: {note}") for note in self.notes)

    def __repr__(self) -> str:
        from rich.console import Console

        Console(file=(text := io.StringIO()), width=120, color_system=None, force_jupyter=False).print(self)
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        from embedbank.models.report.page import tables

        return tables(self)


def _numbers(row: dict[str, Any], names: list[str]) -> list[str]:
    return [
        "" if row[name] is None else f"{row[name]:,.0f}" if row[name] >= 1e4 else f"{row[name]:.4f}" for name in names
    ]
