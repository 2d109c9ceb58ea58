"""SHAP values, with the columns of one embedding, group of named axes or category summed into one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from embedbank.aliases import Json
from embedbank.learning.precision import Rescaling
from embedbank.models.ensemble.stacking import Ensemble
from embedbank.models.features.groups import EMBEDDINGS, LEARNED, TEXT
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.protocol import BASE
from embedbank.models.margins import Matrix
from embedbank.models.report.classes import class_position
from embedbank.notebook import html_table

if TYPE_CHECKING:
    import pandas as pd
    import shap

_RESERVED = ("base", "margin", "class")
_FEW_ROWS = 5
"""A notebook shows each row's strongest features up to this many rows, and else the overall ranking."""


class Importance(TypedDict):
    """A feature, and its mean absolute SHAP value."""

    feature: str
    importance: float


@dataclass(frozen=True)
class Explanation:
    """SHAP values of some rows. For each row, `base` and the `values` add up to `margin`.

    Attributes:
        features: The features' names, the strongest first.
        values: Each feature's contribution, (rows, features).
        data: Each feature's own value, (rows, features). NaN for a category, vector, text or missing value.
        base: The part of each row's margin that no feature explains.
        margin: The model's output for each row: log-odds, a class's logit, or the predicted value.
        classes: For a multiclass model, the class that is explained in each row.
        embeddings: The features that are embeddings, or groups of an embedding's axes.
        terms: What the `constant` and each part of the model add to each row. These too add up to `margin`.
    """

    features: list[str]
    values: Matrix
    data: Matrix
    base: Matrix
    margin: Matrix
    classes: list[object] | None
    embeddings: list[str] = field(default_factory=list)
    terms: dict[str, Matrix] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        return html_table(self.strongest() if len(self.values) <= _FEW_ROWS else self.importance())

    def importance(self) -> list[Importance]:
        """Rank the features.

        Returns:
            A dict for each, the strongest first: the `feature`, and as `importance` its mean absolute SHAP value.
        """
        sizes = np.abs(self.values).sum(axis=0) / max(len(self.values), 1)
        return [{"feature": name, "importance": float(size)} for name, size in zip(self.features, sizes, strict=True)]

    def strongest(self, count: int = 5) -> list[Json]:
        """List each row's largest contributions.

        Args:
            count: How many features to list for each row.

        Returns:
            A dict for each: the `row` (from 1), its `margin`, the `feature`, its `value` and its `contribution`.
        """
        return [
            {"row": row + 1, "margin": float(self.margin[row]), "feature": self.features[place]}
            | {"value": None if np.isnan(self.data[row, place]) else float(self.data[row, place])}
            | {"contribution": float(self.values[row, place])}
            for row, places in enumerate(np.argsort(-np.abs(self.values), axis=1)[:, :count])
            for place in places
        ]

    def to_pandas(self) -> "pd.DataFrame":
        """Convert to a data frame.

        Returns:
            A column of SHAP values for each feature, then `base`, `margin` and, if multiclass, `class`.
        """
        import pandas as pd

        names = [f"{name} (feature)" if name in _RESERVED else name for name in self.features]
        frame = pd.DataFrame(self.values, columns=names).assign(base=self.base, margin=self.margin)
        return frame if self.classes is None else frame.assign(**{"class": self.classes})

    def to_shap(self) -> "shap.Explanation":
        """Convert for the plots of the shap package, which must be installed.

        Returns:
            A `shap.Explanation` of the same values.
        """
        import shap

        return shap.Explanation(self.values, base_values=self.base, data=self.data, feature_names=self.features)


def explain(
    model: Ensemble,
    design: DesignMatrix,
    kind: str,
    classes: Sequence[object],
    of: object,
    scales: Mapping[str, Rescaling],
) -> Explanation:
    """Explain the class `of`, by default each row's likeliest or the second of two. `scales` restore units."""
    position = None if of is None else class_position("of", of, classes)
    by_term = {"constant": model.level, **model.terms(design)}
    margins = sum(by_term.values(), np.zeros((len(design), 1)))
    rows = np.arange(len(design))
    outputs = margins.argmax(axis=1)
    if kind == "multiclass" and position is not None:
        outputs[:] = position
    sign = -1 if kind == "binary" and position == 0 else 1  # The model gives the log-odds of the second class.

    def pick(by_output: Matrix) -> Matrix:
        return sign * np.broadcast_to(by_output, margins.shape)[rows, outputs]

    picked = {label: pick(part) for label, part in model.contributions(design).items()}
    base = picked.pop(BASE)
    features = sorted(picked, key=lambda label: -np.abs(picked[label]).mean())

    widths = Counter(column.label for column in design.columns)
    single = {
        column.label: scales.get(column.name, Rescaling()).invert(values)
        for column, values in zip(design.columns, design.values.T, strict=True)
        if widths[column.label] == 1 and column.group != TEXT
    }
    data = [single.get(label, np.full(len(rows), np.nan)) for label in features]
    values = np.column_stack([picked[label] for label in features])
    explained = [classes[output] for output in outputs] if kind == "multiclass" else None
    vectors = {column.label for column in design.columns if column.group in (LEARNED, EMBEDDINGS)}
    embeddings = [label for label in features if label in vectors]
    terms = {name: pick(term) for name, term in by_term.items()}
    return Explanation(features, values, np.column_stack(data), base, pick(margins), explained, embeddings, terms)
