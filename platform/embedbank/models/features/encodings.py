"""Target and frequency encoding of ID columns, from the labels that were known strictly before each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Float32s, Int64s
from embedbank.learning.columns import is_missing, partly_null
from embedbank.learning.labels import Labels
from embedbank.learning.splits import stratified_folds
from embedbank.learning.target_encoding import CROSS_FITS, RunningTotals, Totals, commonest_classes
from embedbank.learning.vocabulary import key_codes
from embedbank.models.features.groups import FREQUENCY, TARGET_ENCODING
from embedbank.models.features.matrix import DesignMatrix, ModelColumn
from embedbank.models.features.pipeline import id_columns
from embedbank.models.margins import target_matrix
from embedbank.models.validation.drift import trailing_means
from embedbank.storage.packing import pack, pack_table, unpack, unpack_table
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.revisions import STATIC

MOST_CLASSES = 10
"""Only the commonest classes get a column each, which bounds the width of the matrix."""


@dataclass(frozen=True, eq=False)
class LabelStatistics:
    """The training labels, in the order that they became known.

    Attributes:
        ids: Their ID columns.
        known: When each became known.
        residuals: Each target less the mean of the labels around it, so that drift cancels out.
        nullable: The ID columns that have some nulls. There a null has no frequency, and an ID is shrunk towards the
            labels that have an ID, so that a new ID counts as an average one and not as a missing one.
    """

    ids: pa.Table
    known: Int64s
    residuals: Float32s
    nullable: Sequence[str]

    @classmethod
    def fit(cls, labels: Labels, names: Sequence[str]) -> "LabelStatistics":
        """Keep the named ID columns, except those that hold lists."""
        known = np.full(len(labels), STATIC) if labels.known is None else labels.known
        order = np.argsort(known, kind="stable")
        y = target_matrix(labels.target)
        y = y[:, commonest_classes(y, MOST_CLASSES)]
        residuals = y - trailing_means(y, known)
        columns = id_columns(labels.rows, names)
        ids = {name: keys.take(order) for name, keys in columns.items() if not pa.types.is_nested(keys.type)}
        nullable = [name for name, keys in ids.items() if partly_null(keys)]
        return cls(pa.table(ids), known[order], residuals[order].astype(np.float32), nullable)

    @cached_property
    def indexes(self) -> dict[str, KeyIndex]:
        """The IDs that the labels have, by column."""
        return {name: KeyIndex.encode([keys])[0] for name, keys in id_columns(self.ids, self.ids.column_names).items()}

    @cached_property
    def _by_id(self) -> dict[str, RunningTotals]:
        ids = id_columns(self.ids, self.indexes)
        return {name: RunningTotals(key_codes(self.indexes[name], keys), self.residuals) for name, keys in ids.items()}

    @cached_property
    def _overall(self) -> RunningTotals:
        return RunningTotals(np.zeros(len(self.known), np.int64), self.residuals)

    @cached_property
    def columns(self) -> list[ModelColumn]:
        """What `encode` gives. Saved ensembles refer to these names."""
        columns = []
        for name in self.ids.column_names:
            columns.append(ModelColumn(f"{name}: frequency", f"{name}: frequency", FREQUENCY))
            label = f"{name}: target encoding"
            columns += [
                ModelColumn(f"{label}[{place}]", label, TARGET_ENCODING) for place in range(self.residuals.shape[1])
            ]
        return columns

    def encode(self, ids: dict[str, pa.Array], times: Int64s) -> DesignMatrix:
        """Encode each row's IDs from the labels known before its time."""
        visible = self.known.searchsorted(times)
        parts: list[Array] = [np.empty((len(times), 0))]
        for name, index in self.indexes.items():
            totals = self._by_id[name].among_first(visible, key_codes(index, ids[name]))
            frequencies = totals.counts / np.maximum(visible, 1)
            prior: Array | float = 0.0
            if name in self.nullable:
                null = is_missing(ids[name])
                frequencies[null] = np.nan
                prior = ~null[:, None] * self._mean_with_id(name, visible)
            parts += [frequencies[:, None], totals.means(prior)]
        return DesignMatrix(np.concatenate(parts, axis=1, dtype=np.float32), self.columns, ids)

    def _mean_with_id(self, name: str, visible: Int64s) -> Array:
        """The mean residual of the visible labels that have an ID, less that of all the visible labels."""
        null = self._by_id[name].among_first(visible, len(self.indexes[name]) + 1)
        mean = self._overall.among_first(visible, 0).sums / np.maximum(visible, 1)[:, None]
        return Totals(visible - null.counts, null.counts[:, None] * mean - null.sums).means()

    def encode_own(self, labels: Labels, ids: dict[str, pa.Array], seed: int) -> DesignMatrix:
        """Encode the training labels themselves. Static labels are cross-fitted, so that none sees its own target."""
        if labels.times is not None:
            return self.encode(ids, labels.times)
        values = np.empty((len(labels), len(self.columns)), np.float32)
        for fold in stratified_folds(labels, np.arange(len(labels)), CROSS_FITS, seed):
            others = LabelStatistics.fit(labels.take(fold.train), self.ids.column_names)
            own = {name: keys.take(fold.test) for name, keys in ids.items()}
            values[fold.test] = others.encode(own, np.zeros(len(fold.test), np.int64)).values
        return DesignMatrix(values, self.columns, ids)

    def to_bytes(self) -> bytes:
        return pack(self.nullable, {"ids": pack_table(self.ids), "known": self.known, "surprises": self.residuals})

    @classmethod
    def from_bytes(cls, data: bytes) -> "LabelStatistics":
        nullable, arrays = unpack(data)
        return cls(unpack_table(arrays["ids"]), arrays["known"], arrays["surprises"], nullable or [])
