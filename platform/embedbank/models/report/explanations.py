"""SHAP values, with the columns of one embedding or category summed into one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from embedbank.errors import InputError, check_choice
from embedbank.learning.precision import Rescaling
from embedbank.models.ensemble.stacking import Ensemble
from embedbank.models.features.matrix import Design
from embedbank.models.learners.protocol import BASE
from embedbank.models.margins import Matrix

if TYPE_CHECKING:
    import pandas as pd

_RESERVED = ("base", "margin", "class")


@dataclass(frozen=True)
class Explanation:
    """`values` is (rows, features), the strongest feature first. `data` holds the feature, if it is a single number."""

    features: list[str]
    values: Matrix
    data: Matrix
    base: Matrix
    margin: Matrix
    classes: list[Any] | None

    def importance(self) -> list[dict[str, Any]]:
        """Each feature's mean absolute contribution."""
        sizes = np.abs(self.values).sum(axis=0) / max(len(self.values), 1)
        return [{"feature": name, "importance": float(size)} for name, size in zip(self.features, sizes, strict=True)]

    def strongest(self, count: int = 5) -> list[dict[str, Any]]:
        """Each row's largest contributions, one dict for each."""
        return [
            {"row": row + 1, "margin": float(self.margin[row]), "feature": self.features[place]}
            | {"value": None if np.isnan(datum := self.data[row, place]) else float(datum)}
            | {"contribution": float(self.values[row, place])}
            for row, places in enumerate(np.argsort(-np.abs(self.values), axis=1)[:, :count])
            for place in places
        ]

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        names = [f"{name} (feature)" if name in _RESERVED else name for name in self.features]
        frame = pd.DataFrame(self.values, columns=names).assign(base=self.base, margin=self.margin)
        return frame if self.classes is None else frame.assign(**{"class": self.classes})

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for the plots of the shap package."""
        import shap

        return shap.Explanation(self.values, base_values=self.base, data=self.data, feature_names=self.features)


def explain(
    ensemble: Ensemble, design: Design, kind: str, classes: Sequence[Any], of: Any, rescalings: Mapping[str, Rescaling]
) -> Explanation:
    """An ensemble's margin is a weighted sum of its members', so its SHAP values are the same sum of theirs."""
    if of is not None and kind != "multiclass":
        raise InputError("of picks a class of a multiclass model. This model has one margin, so leave it out.")
    parts, margins, rows = ensemble.contributions(design), ensemble.margins(design), np.arange(len(design))
    outputs = margins.argmax(axis=1)
    if of is not None:
        spelt = [str(value) for value in classes]
        check_choice("of", str(of), spelt)
        outputs[:] = spelt.index(str(of))
    picked = {label: part[rows, outputs] for label, part in parts.items()}
    base = picked.pop(BASE)
    features = sorted(picked, key=lambda label: -np.abs(picked[label]).mean())

    widths = Counter(column.label for column in design.columns)
    single = {
        column.label: rescalings.get(column.name, Rescaling()).invert(values)
        for column, values in zip(design.columns, design.values.T, strict=True)
        if widths[column.label] == 1
    }
    data = [single.get(label, np.full(len(rows), np.nan)) for label in features]
    values = np.column_stack([picked[label] for label in features])
    explained = [classes[output] for output in outputs] if kind == "multiclass" else None
    return Explanation(features, values, np.column_stack(data), base, margins[rows, outputs], explained)
