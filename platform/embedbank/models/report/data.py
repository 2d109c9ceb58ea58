"""The fields of a report. They are stored as JSON under these names, so a new field needs a default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Required, TypedDict, cast

from embedbank.arguments import checked_methods
from embedbank.errors import check_choice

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
WORTHWHILE = 0.005
"""The least lift that is worth an embedding: half a point of AUC, or 0.5% of a loss, as docs/models.md states."""
Lines = dict[str, Sequence[Sequence[float]]]
"""The (x, y) points of each line of a chart, by model."""


class Lifts(TypedDict, total=False):
    """Gains in AUC, or the shares by which a loss fell. `_low` and `_high` bound each 95% interval."""

    lift: float
    lift_low: float
    lift_high: float
    lift_over_encoding: float
    lift_over_encoding_low: float
    lift_over_encoding_high: float


class Scores(Lifts, total=False):
    """One model's metrics, of which each task has its own.

    A row of `Report.rows` adds the lifts, and the headline metric on `validation`. A row of `Report.folds` adds the
    number of its `fold`. A row of `Report.entities` adds `entities`, "seen" or "unseen", and the count of such `rows`.
    """

    model: Required[str]
    auc: float
    logloss: float
    pr_auc: float
    top_precision: float
    top_recall: float
    accuracy: float
    calibration: float
    rmse: float
    mae: float
    validation: float
    fold: int
    entities: str
    rows: int


class EmbeddingLift(Lifts):
    """What one embedding adds to the baseline and to target encoding, and the verdict on it."""

    embedding: str
    verdict: str


class Curves(TypedDict):
    """The points of the charts. `embedding` has the first version's `epoch`, `train` and `validation` loss."""

    calibration: Lines
    roc: Lines
    pr: Lines
    training: Lines
    embedding: dict[str, list[float]]


@checked_methods
@dataclass(kw_only=True, eq=False, repr=False)
class ReportData:
    """What a fit found. `Report` describes each field."""

    target: str
    kind: str
    metric: str
    chosen: str
    weights: dict[str, float]
    booster: str
    scored_on: str
    split: str
    holdout_start: str | None
    labels: int
    scored: int
    top: float
    rows: list[Scores]
    folds: list[Scores]
    entities: list[Scores]
    embeddings: list[EmbeddingLift]
    dropped_groups: list[str]
    levelled: bool
    seasonal: list[str] = field(default_factory=list)
    params: dict[str, float]
    trials: list[dict[str, float]]
    curves: Curves
    notes: list[str]

    def __getitem__(self, model: str) -> Scores:
        """Return the row of the model with this name, or raise `KeyError`."""
        return {row["model"]: row for row in self.rows}[model]

    @property
    def score(self) -> float:
        """The chosen model's headline metric."""
        return float(number(self[self.chosen], self.metric))

    def name_of(self, metric: str) -> str:
        """Name a metric.

        Args:
            metric: The metric's key in `rows`, such as "pr_auc".

        Returns:
            The name that the tables print, such as "PR-AUC".

        Raises:
            InputError: There is no such metric.
        """
        check_choice("metric", metric, METRIC_NAMES)
        return METRIC_NAMES[metric].format(top=f"{100 * self.top:g}%")


def number(row: Mapping[str, object], key: str) -> float:
    """A metric or lift whose key is known only at run time. NaN if the row lacks it, or stored NaN as null."""
    value = row.get(key)
    return float("nan") if value is None else cast(float, value)
