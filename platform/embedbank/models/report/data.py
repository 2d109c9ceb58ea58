"""The fields of a report. They are stored as JSON under these names, so a new field needs a default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Required, TypedDict, cast

from embedbank.aliases import Json
from embedbank.arguments import checked_methods
from embedbank.errors import check_choice
from embedbank.learning.labels import ClassValue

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
CLASS_METRICS = ("pr_auc", "top_precision", "top_recall")
"""The binary metrics that depend on which of the two classes is sought."""
WORTHWHILE = 0.005
"""The least lift that is worth an embedding: half a point of AUC, or 0.5% of a loss, as docs/reports.md states."""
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

    A row of `Report.rows` adds the lifts, the headline metric on `validation`, and the `tuning` loss: the value of its
    training curve at the step that was kept. A row of `Report.folds` adds the number of its `fold`. A row of
    `Report.entities` adds `entities`, "seen" or "unseen", and the count of such `rows`.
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
    tuning: float
    fold: int
    entities: str
    rows: int


class EmbeddingLift(Lifts):
    """What one embedding adds to the baseline and to target encoding, and the verdict on it."""

    embedding: str
    verdict: str


class ClassScores(TypedDict):
    """How the chosen model does on one class, if each row is given its likeliest. A share of no rows is None."""

    value: ClassValue
    rows: int
    predicted: int
    precision: float | None
    recall: float | None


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
    dropped_groups: list[str] = field(default_factory=list)
    levelled: bool
    seasonal: list[str] = field(default_factory=list)
    params: dict[str, float]
    trials: list[dict[str, float]]
    curves: Curves
    notes: list[str]
    about: int | None = None
    other_class: Json | None = None
    scored_weights: list[dict[str, float]] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)
    rival: Scores | None = None
    constant: Scores | None = None
    confusion: list[list[int]] = field(default_factory=list)
    classes: list[ClassValue] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.kind == "binary" and self.about is None:  # Formats 1 and 2 always scored the second class.
            self.about = 1

    def __getitem__(self, model: str) -> Scores:
        """Return the row of the model with this name, or raise `KeyError`."""
        return {row["model"]: row for row in self.rows}[model]

    @property
    def score(self) -> float:
        """The chosen model's headline metric."""
        return float(number(self[self.chosen], self.metric))

    @property
    def reported_class(self) -> ClassValue | None:
        """The class that the report is about, if it is about one."""
        return None if self.about is None else self.classes[self.about]

    @property
    def per_class(self) -> list[ClassScores]:
        """The chosen model's precision and recall for each class, from `confusion`."""
        found = []
        for place, (counts, given) in enumerate(zip(self.confusion, zip(*self.confusion, strict=True), strict=True)):
            rows = sum(counts)
            predicted = sum(given)
            precision = counts[place] / predicted if predicted else None
            recall = counts[place] / rows if rows else None
            value = self.classes[place]
            found.append(ClassScores(value=value, rows=rows, predicted=predicted, precision=precision, recall=recall))
        return found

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
