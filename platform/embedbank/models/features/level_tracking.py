"""Following the target's level, which is its mean or base rate, in an event table that goes on after the labels end.

Labels often come from a table, such as that of closed tickets. If a column's recent mean over the whole table has
matched the mean of the labels that arrived in the same window, it can set the level for rows that are scored later.

It is used only for censored labels: on three of four uncensored tasks of the wide suite it raised the loss. Its
constants are rules of thumb, which only the incident log supports.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from embedbank.learning.labels import Labels
from embedbank.models.features.groups import LEVEL
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.features.pipeline import FeaturePipeline, ModelFeature
from embedbank.models.features.table_history import TableHistory
from embedbank.models.learners.protocol import BASE, by_label
from embedbank.models.margins import Matrix, to_margins
from embedbank.storage.packing import pack, unpack
from embedbank.tables.times import duration

WINDOW_SHARE = 0.25
"""The window is the table's nearest to this share of the labels' span."""
PRIOR_EVENTS = 300
"""The table's level is shrunk towards the labels' own, as if by this many events."""
MISMATCH = 0.2
"""The two means may differ by this share of how much they move."""


def level_features(histories: Sequence[TableHistory], labels: Labels, span: int) -> list[ModelFeature]:
    """The recent mean and count of the first event column that has followed the labels' mean, if any has."""
    if labels.known is None or labels.target.task == "multiclass":
        return []
    order = np.argsort(labels.known, kind="stable")
    known = labels.known[order]
    sums = np.concatenate([[0], np.cumsum(labels.y[order])])
    times = np.linspace(known[len(known) // 10], known[-1], 50).astype(np.int64)
    for history in histories:
        lengths = [over for over in history.lengths[()] if over]
        if not lengths:
            continue
        over = min(lengths, key=lambda length: abs(np.log(duration(length) / (WINDOW_SHARE * span))))
        low, high = known.searchsorted([times - duration(over), times])
        label_means = (sums[high] - sums[low]) / np.maximum(high - low, 1)
        full = high - low >= 30
        for column in history.numbers if full.sum() >= 10 else ():
            label = f"Recent level of {column} in {history.name}"
            pair = [
                ModelFeature.of(f"{label}, {part}", LEVEL, history.window((), part, over, column), label)
                for part in ("mean", "count")
            ]
            means = FeaturePipeline.of(pair).run(labels.rows.take(np.zeros(len(times), np.int64)), times).values[:, 0]
            if np.abs(means - label_means)[full].mean() < MISMATCH * label_means[full].std():
                return pair
    return []


@dataclass(frozen=True)
class LevelTracker:
    """Shifts margins by how far the table's level has moved from `reference`, the mean of the latest labels."""

    names: list[str]
    kind: str
    reference: float

    def margins(self, design: DesignMatrix) -> Matrix:
        means, counts = np.nan_to_num(design.matrix(self.names).astype(np.float64)).T
        level = (means * counts + self.reference * PRIOR_EVENTS) / (counts + PRIOR_EVENTS)
        return to_margins(self.kind, level[:, None]) - to_margins(self.kind, np.array(self.reference))

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        margins = self.margins(design)
        return by_label(design, self.names[:1], margins[:, :, None]) | {BASE: np.zeros_like(margins)}

    def to_bytes(self) -> bytes:
        return pack(asdict(self), {})

    @classmethod
    def from_bytes(cls, data: bytes) -> "LevelTracker":
        return cls(**unpack(data)[0])
