"""Target and frequency encoding from the labels that were known strictly before each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.learning.labels import Labels
from embedbank.learning.splits import stratified_folds
from embedbank.models.design import FREQUENCY, TARGET_ENCODING, Column, Design
from embedbank.models.drift import trailing_means
from embedbank.models.margins import Matrix, answers
from embedbank.models.packing import bytes_table, pack, table_bytes, unpack
from embedbank.models.recipe import id_columns
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.revisions import STATIC

PRIOR_ROWS = 10
MOST_CLASSES = 10
CROSS_FITS = 5


class _Runs:
    """One column's labels by key, each key's in order of arrival, with running sums."""

    def __init__(self, keys: pa.Array, surprises: Matrix) -> None:
        self.index, codes = KeyIndex.encode([keys])
        order = np.argsort(codes := self._codes(codes, keys), kind="stable")
        self.stride = len(keys) + 1
        self.places = codes[order] * self.stride + order
        self.sums = np.vstack([np.zeros(surprises.shape[1]), np.cumsum(surprises[order], axis=0, dtype=np.float64)])

    def _codes(self, found: Matrix, keys: pa.Array) -> Matrix:
        """Having no ID can say something too, so nulls count as one more key."""
        null = keys.is_null().to_numpy(zero_copy_only=False) if keys.null_count else False
        return np.where(null, len(self.index), found).astype(np.int64)

    def totals(self, keys: pa.Array, visible: Matrix) -> tuple[Matrix, Matrix]:
        """For each key, the number and the sum of its labels among the first `visible`."""
        first = self._codes(self.index.find([keys]), keys) * self.stride
        low, high = self.places.searchsorted([first, first + visible])
        return high - low, self.sums[high] - self.sums[low]


@dataclass(frozen=True, eq=False)
class LabelStatistics:
    """Labels in order of arrival. A `surprise` is how far one was from the level of its day, so drift cancels out."""

    ids: pa.Table
    known: Matrix
    surprises: Matrix

    @classmethod
    def fit(cls, labels: Labels, names: Sequence[str]) -> "LabelStatistics":
        known = np.full(len(labels), STATIC) if labels.known is None else labels.known
        order, truth = np.argsort(known, kind="stable"), answers(labels.target)
        truth = truth[:, np.sort(np.argsort(-truth.sum(axis=0), kind="stable")[:MOST_CLASSES])]
        surprises = truth - trailing_means(truth, known)
        ids = {
            name: keys.take(order) for name, keys in id_columns(labels.rows, names).items() if not keys.type.num_fields
        }
        return cls(pa.table(ids), known[order], surprises[order].astype(np.float32))

    @cached_property
    def _runs(self) -> dict[str, _Runs]:
        return {name: _Runs(keys, self.surprises) for name, keys in id_columns(self.ids, self.ids.column_names).items()}

    @cached_property
    def columns(self) -> list[Column]:
        columns = []
        for name in self.ids.column_names:
            frequency, label = f"{name}: frequency", f"{name}: target encoding"
            columns.append(Column(frequency, frequency, FREQUENCY))
            columns += [Column(f"{label}[{place}]", label, TARGET_ENCODING) for place in range(self.surprises.shape[1])]
        return columns

    def encode(self, ids: dict[str, pa.Array], times: Matrix) -> Design:
        visible, parts = self.known.searchsorted(times), [np.empty((len(times), 0))]
        for name, runs in self._runs.items():
            counts, sums = runs.totals(ids[name], visible)
            parts += [(counts / np.maximum(visible, 1))[:, None], sums / (counts + PRIOR_ROWS)[:, None]]
        return Design(np.concatenate(parts, axis=1, dtype=np.float32), self.columns, ids)

    def encode_own(self, labels: Labels, ids: dict[str, pa.Array], seed: int) -> Design:
        """For the labels that these statistics come from. Without a time, each row sees only the other folds."""
        if labels.times is not None:
            return self.encode(ids, labels.times)
        values = np.empty((len(labels), len(self.columns)), np.float32)
        for fold in stratified_folds(labels, np.arange(len(labels)), CROSS_FITS, seed):
            others = LabelStatistics.fit(labels.take(fold.train), self.ids.column_names)
            own = {name: keys.take(fold.test) for name, keys in ids.items()}
            values[fold.test] = others.encode(own, np.zeros(len(fold.test), np.int64)).values
        return Design(values, self.columns, ids)

    def to_bytes(self) -> bytes:
        return pack(None, {"ids": table_bytes(self.ids), "known": self.known, "surprises": self.surprises})

    @classmethod
    def from_bytes(cls, data: Any) -> "LabelStatistics":
        arrays = unpack(data)[1]
        return cls(bytes_table(arrays["ids"]), arrays["known"], arrays["surprises"])
