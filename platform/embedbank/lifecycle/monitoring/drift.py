"""How far a period's features, vectors and predictions are from those of the model's latest labels.

Drift is the Kolmogorov-Smirnov distance: the largest gap between two cumulative distributions, from 0 to 1. Seasons
and growing histories move features all the time, so their drift alone raises no alert. A feature raises one when it
looks broken: most of its values have gone, have become equal, or are in another unit.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Int64s
from embedbank.learning.splits import at_most
from embedbank.lifecycle.monitoring.periods import FEWEST_ROWS, Alert, Findings, Period
from embedbank.models.features import groups
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.inspection import Sample, kept_labels
from embedbank.models.model import Model
from embedbank.models.validation.drift import time_shares

COMPARED_ROWS = 5000
"""As many as a model keeps of its labels. Chance alone then gives a drift of about 0.02."""
MOST = 0.5
"""An alert needs a change in more than half of the rows, which no season brings."""
UNIT_CHANGE = 20
"""A feature whose small, usual and large values all change by this factor is in another unit, such as cents."""
STEADY = 0.1
"""A feature is steady if the time explains less than this share of its variance in training."""


class DriftCheck:
    """Compares rows with the sample of its latest labels that one version of a model keeps."""

    def __init__(self, model: Model) -> None:
        self._model = model
        rows, times = kept_labels(model)
        self._training = Sample.of(model, rows, times)
        values = self._training.design.values
        self._steady = time_shares(values, times) < STEADY if values.size else np.zeros(0, bool)

    def check(self, period: Period, rows: pa.Table, times: Int64s, predictions: Array) -> Findings:
        """The period's figures and alerts. Its features are computed again, from the store as it is now."""
        picked = at_most(np.arange(len(times)), COMPARED_ROWS)
        inputs = self._model.signature.read(rows.select(self._model.inputs).take(picked)).rows
        sample = Sample.of(self._model, inputs, times[picked])
        features = self._feature_drift(sample.design)
        vectors = self._vector_drift(sample)
        moved = max(distances(self._training.predictions, predictions))
        figures = {
            "prediction_drift": moved,
            "feature_drift": float(np.mean(list(features.values()))) if features else None,
            "vector_drift": max(vectors.values(), default=None),
            "fallback": max(sample.fallbacks.values(), default=None),
            "features": features,
            "vectors": vectors,
            "fallbacks": sample.fallbacks,
            "new_ids": sample.new_ids,
        }
        alerts = [*self._broken_features(period, sample.design), *self._lost_vectors(period, sample)]
        if moved > MOST:
            message = f"The predictions have moved from those for the model's labels, by a drift of {moved:.2f}."
            alerts.append(Alert(period.name, "predictions", "predictions", message))
        return figures, alerts if len(times) >= FEWEST_ROWS else None

    def _feature_drift(self, design: DesignMatrix) -> dict[str, float]:
        """Each feature's drift, largest first. That of a category is the largest of its flags'."""
        drifts: dict[str, float] = {}
        for column, drift in zip(design.columns, distances(self._training.design.values, design.values), strict=True):
            drifts[column.label] = max(drift, drifts.get(column.label, 0.0))
        return dict(sorted(drifts.items(), key=lambda item: -item[1]))

    def _vector_drift(self, sample: Sample) -> dict[str, float]:
        """Each embedding's mean drift over its axes."""
        pairs = {name: (self._training.vectors[name], vectors) for name, vectors in sample.vectors.items()}
        return {name: float(np.mean(distances(*pair))) for name, pair in pairs.items() if all(map(len, pair))}

    def _broken_features(self, period: Period, design: DesignMatrix) -> Iterator[Alert]:
        broken = {}
        for place, column in enumerate(design.columns):
            if column.group != groups.CALENDAR:
                fault = _fault(self._training.design.values[:, place], design.values[:, place], self._steady[place])
                if fault:
                    broken[column.label] = fault
        for name, fault in broken.items():
            yield Alert(period.name, "feature", name, f"The feature {name!r} {fault}.")

    def _lost_vectors(self, period: Period, sample: Sample) -> Iterator[Alert]:
        for name, share in sample.fallbacks.items():
            usual = self._training.fallbacks[name]
            if share - usual > MOST:
                message = f"{share:.0%} of the rows have no vector of their own in {name!r}, up from {usual:.0%}."
                yield Alert(period.name, "fallback", name, message)


def distances(before: Array, after: Array) -> list[float]:
    """The Kolmogorov-Smirnov distance between two samples, for each column. Missing values count as the largest.

    >>> distances(np.array([1.0, 2, 3, 4]), np.array([1.0, 2, np.nan, np.nan]))
    [0.5]
    """
    found = []
    for samples in zip(*(np.sort(np.atleast_2d(values.T)) for values in (before, after)), strict=True):
        points = np.concatenate(samples)
        first, second = (values.searchsorted(points, "right") / len(values) for values in samples)
        found.append(float(np.abs(first - second).max()))
    return found


def _fault(before: Array, after: Array, steady: bool) -> str | None:
    """How a feature's values look broken, if they do."""
    was_missing, is_missing = (float(np.isnan(values).mean()) for values in (before, after))
    if is_missing - was_missing > MOST:
        return f"is missing in {is_missing:.0%} of the rows, up from {was_missing:.0%}"
    before = before[~np.isnan(before)]
    after = after[~np.isnan(after)]
    if not steady or min(len(before), len(after)) < FEWEST_ROWS:
        return None
    if np.ptp(after) == 0 and np.unique(before, return_counts=True)[1].max() < MOST * len(before):
        return f"is {after[0]:g} in every row"
    sizes = [np.abs(values[values != 0]) for values in (before, after)]
    if min(map(len, sizes)) < FEWEST_ROWS:
        return None
    was, size = (np.quantile(values, [0.1, 0.5, 0.9]) for values in sizes)
    if (size > was * UNIT_CHANGE).all() or (size < was / UNIT_CHANGE).all():
        return f"is usually about {size[1]:.3g}, and was {was[1]:.3g} in training"
    return None
