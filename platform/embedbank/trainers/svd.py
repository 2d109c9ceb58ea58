"""`svd`: the leading components of an entity-by-context matrix, or of wide numeric columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, check_columns
from embedbank.learning.preprocessing import UNKNOWN, Scaler, Vocabulary, is_list, is_numeric, number_matrix
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.chains import fit_chain
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.examples import checked_weights
from embedbank.trainers.inputs import members, owners
from embedbank.trainers.protocol import Learned, TooLittleData, TrainingData
from embedbank.trainers.settings import LARGEST_DIM, check_range, default_dimension
from embedbank.trainers.sources import as_names, table_data


@dataclass(frozen=True, kw_only=True)
class Svd:
    """Entities are near if they occur with the same `context` values, or have similar numeric `columns`."""

    dim: int | None = None
    context: str | tuple[str, ...] = ()
    columns: str | tuple[str, ...] = ()
    weight: str | None = None
    weighting: Literal["tfidf", "count"] = "tfidf"
    centre: bool = False
    aggregate: Literal["last", "mean"] = "mean"
    min_count: int = 1

    def __post_init__(self) -> None:
        check_range("dim", self.dim, 1, LARGEST_DIM)
        check_range("min_count", self.min_count, 1)
        if self.context and self.columns:
            raise InputError("svd takes context (columns of IDs or categories) or columns (numbers), not both.")

    @property
    def reads(self) -> list[str] | None:
        return [*as_names(self.context), *as_names(self.columns), *as_names(self.weight)] or None

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        entities = Vocabulary.fit(data.rows[data.key], min_count=self.min_count)
        if len(entities.values) < 2:
            raise TooLittleData(f"svd needs at least two values of {data.key!r} with {self.min_count} or more rows.")
        codes = entities.encode(data.rows[data.key])
        matrix = (self._contexts if self.context else self._numbers)(data, codes, len(entities))
        default = default_dimension(len(entities))
        dim = start.dim if start else self.dim or (default if self.context else min(default, matrix.shape[1]))
        guess = start.lookup(entities.values).vectors if start and data.seen else None
        reduced = reduce(matrix, dim, data.random(), centre=self.centre or not self.context, guess=guess)
        return Learned(entities.values, reduced.vectors, info={"explained": reduced.explained})

    def _contexts(self, data: TrainingData, codes: NDArray[np.int64], entities: int) -> Any:
        """Counts, damped and weighted by how rare each context is, in rows of length 1."""
        from scipy import sparse

        if data.key in (names := as_names(self.context)):
            raise InputError(f"context must be another column than the key {data.key!r}.")
        if len(names) == 1 and not is_list(data.rows[names[0]].type) and not data.seen:
            check_embeddable(data.rows[data.key], data.key, self.min_count)
        weights = checked_weights(data.rows[self.weight], self.weight) if self.weight else np.ones(len(data))
        blocks = []
        for name in names:
            values, rows = members(data.rows[name]), owners(data.rows[name])
            contexts = Vocabulary.fit(values)
            places = (codes[rows].astype(np.int32), contexts.encode(values).astype(np.int32))
            counts = sparse.csr_array((weights[rows].astype(np.float32), places), shape=(entities, len(contexts)))
            blocks.append(counts[1:, 1:])
        matrix = sparse.hstack(blocks, format="csr")
        matrix.eliminate_zeros()
        if not matrix.nnz:
            raise TooLittleData(f"No row has both {data.key!r} and a context in {names}. Check those columns.")
        if self.weighting == "tfidf":
            rarity = np.log1p(matrix.shape[0] / np.bincount(matrix.indices, minlength=matrix.shape[1]).clip(1))
            matrix.data = np.log1p(matrix.data) * rarity.astype(np.float32)[matrix.indices]
            matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
        return matrix

    def _numbers(self, data: TrainingData, codes: NDArray[np.int64], entities: int) -> NDArray[np.float32]:
        """Each entity's mean or newest values, filled, logged and scaled."""
        names = as_names(self.columns) or _numeric_columns(data)
        check_columns(names, data.rows.column_names, "the data")
        values = number_matrix(data.rows, names)
        if self.aggregate == "last":
            order = np.arange(len(data)) if data.times is None else np.argsort(data.times, kind="stable")
            newest = np.zeros(entities, np.int64)
            np.maximum.at(newest, codes[order], np.arange(len(data)))
            merged = values[order[newest]]
        else:
            merged = np.column_stack([_means(column, codes, entities) for column in values.T])
        merged = merged[UNKNOWN + 1 :]
        return Scaler.fit(merged).transform(merged)


def _means(column: NDArray[np.float64], codes: NDArray[np.int64], entities: int) -> NDArray[np.float64]:
    present = np.isfinite(column)
    sums, counts = (np.bincount(codes, weights, entities) for weights in (np.where(present, column, 0), present))
    return np.divide(sums, counts, out=np.full(entities, np.nan), where=counts > 0)


def _numeric_columns(data: TrainingData) -> list[str]:
    def wanted(field: pa.Field) -> bool:
        return field.name in data.features and (is_numeric(field.type) or is_vector(field.type))

    if names := [field.name for field in data.rows.schema if wanted(field)]:
        return names
    raise InputError("svd needs context, a column of IDs that the key occurs with, or numeric columns to reduce.")


def svd_chain(table: Table, cutoffs: Sequence[int], *, key: str, seed: int = 0, **options: Any) -> list[Version]:
    """Aligned versions in memory, one for each cut-off that has enough rows before it. `options` are `Svd`'s."""
    trainer = Svd(**options)
    try:
        return fit_chain(trainer, table_data(table, key, trainer.reads, seed), cutoffs, info={"method": "svd"})
    except TooLittleData:
        return []
