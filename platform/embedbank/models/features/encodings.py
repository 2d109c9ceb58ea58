"""Target and frequency encoding from the labels that were known strictly before each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.learning.columns import is_missing, partly_null
from embedbank.learning.labels import Labels
from embedbank.learning.splits import stratified_folds
from embedbank.models.features.matrix import FREQUENCY, TARGET_ENCODING, Column, Design
from embedbank.models.features.pipeline import id_columns
from embedbank.models.margins import Matrix, answers
from embedbank.models.validation.drift import trailing_means
from embedbank.storage.packing import bytes_table, pack, table_bytes, unpack
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.revisions import STATIC

PRIOR_ROWS = 10
MOST_CLASSES = 10
CROSS_FITS = 5


def _running_sums(surprises: Matrix) -> Matrix:
    """Row `i` has the sums of the first `i` rows."""
    return np.vstack([np.zeros(surprises.shape[1]), np.cumsum(surprises, axis=0, dtype=np.float64)])


class _Runs:
    """One column's labels by key, each key's in order of arrival, with running sums."""

    def __init__(self, keys: pa.Array, surprises: Matrix) -> None:
        self.index, codes = KeyIndex.encode([keys])
        order = np.argsort(codes := self._codes(codes, keys), kind="stable")
        self.stride = len(keys) + 1
        self.places = codes[order] * self.stride + order
        self.sums = _running_sums(surprises[order])

    def _codes(self, found: Matrix, keys: pa.Array) -> Matrix:
        """Having no ID can say something too, so nulls count as one more key."""
        null = keys.is_null().to_numpy(zero_copy_only=False) if keys.null_count else False
        return np.where(null, len(self.index), found).astype(np.int64)

    def totals(self, keys: pa.Array, visible: Matrix) -> tuple[Matrix, Matrix]:
        """For each key, the number and the sum of its labels among the first `visible`."""
        return self._totals(self._codes(self.index.find([keys]), keys), visible)

    def null_totals(self, visible: Matrix) -> tuple[Matrix, Matrix]:
        return self._totals(np.full(len(visible), len(self.index)), visible)

    def _totals(self, codes: Matrix, visible: Matrix) -> tuple[Matrix, Matrix]:
        first = codes * self.stride
        low, high = self.places.searchsorted([first, first + visible])
        return high - low, self.sums[high] - self.sums[low]


@dataclass(frozen=True, eq=False)
class LabelStatistics:
    """Labels in order of arrival. A `surprise` is how far one was from the level of its day, so drift cancels out.

    In the `nullable` columns some labels have no ID. There a null has no frequency, and an ID is shrunk towards the
    labels that have one, so that a new ID is taken for an average ID and not for a missing one.
    """

    ids: pa.Table
    known: Matrix
    surprises: Matrix
    nullable: Sequence[str]

    @classmethod
    def fit(cls, labels: Labels, names: Sequence[str]) -> "LabelStatistics":
        known = np.full(len(labels), STATIC) if labels.known is None else labels.known
        order, truth = np.argsort(known, kind="stable"), answers(labels.target)
        truth = truth[:, np.sort(np.argsort(-truth.sum(axis=0), kind="stable")[:MOST_CLASSES])]
        surprises = truth - trailing_means(truth, known)
        ids = {
            name: keys.take(order) for name, keys in id_columns(labels.rows, names).items() if not keys.type.num_fields
        }
        nullable = [name for name, keys in ids.items() if partly_null(keys)]
        return cls(pa.table(ids), known[order], surprises[order].astype(np.float32), nullable)

    def indexes(self) -> dict[str, KeyIndex]:
        """The IDs that the labels have, by column."""
        return {name: runs.index for name, runs in self._runs.items()}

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
            frequencies = counts / np.maximum(visible, 1)
            if name in self.nullable:
                null = is_missing(ids[name])
                frequencies[null] = np.nan
                sums += PRIOR_ROWS * ~null[:, None] * self._prior(runs, visible)
            parts += [frequencies[:, None], sums / (counts + PRIOR_ROWS)[:, None]]
        return Design(np.concatenate(parts, axis=1, dtype=np.float32), self.columns, ids)

    def _prior(self, runs: _Runs, visible: Matrix) -> Matrix:
        """How far the visible labels that have an ID are from all visible labels."""
        counts, sums = runs.null_totals(visible)
        overall = self._running_sums[visible] / np.maximum(visible, 1)[:, None]
        return (counts[:, None] * overall - sums) / (visible - counts + PRIOR_ROWS)[:, None]

    @cached_property
    def _running_sums(self) -> Matrix:
        return _running_sums(self.surprises)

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
        return pack(self.nullable, {"ids": table_bytes(self.ids), "known": self.known, "surprises": self.surprises})

    @classmethod
    def from_bytes(cls, data: Any) -> "LabelStatistics":
        nullable, arrays = unpack(data)
        return cls(bytes_table(arrays["ids"]), arrays["known"], arrays["surprises"], nullable or [])
