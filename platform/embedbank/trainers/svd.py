"""`svd`: the leading components of an entity-by-context matrix, or of wide numeric columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from embedbank.aliases import Float32s, Float64s, Int32s, Int64s
from embedbank.arguments import as_tuple
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, check_columns
from embedbank.kernels import in_parallel
from embedbank.learning.columns import is_id_list, is_numeric, number_matrix, numbers
from embedbank.learning.id_lists import flat_ids, row_of_each_id
from embedbank.learning.scaling import Scaler
from embedbank.learning.vocabulary import UNKNOWN, Vocabulary
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.backfill.chain import fit_chain
from embedbank.trainers.counting import count_matrix
from embedbank.trainers.decomposition import ITERATIONS, AnyMatrix, SparseMatrix, reduce
from embedbank.trainers.options import Dim, MinCount, TrainerOptions, default_dimension
from embedbank.trainers.protocol import Learned, TooLittleData, TrainingData
from embedbank.trainers.sources import table_data

LARGEST_WEIGHT = 1e15
"""The square of a weight must stay well within float32."""
ENOUGH_CONTEXTS = 20
"""A key with this many context values has full weight in fitting the axes, and one with fewer has less in proportion.

Rows of length 1 would otherwise let the many keys with an event or two turn the axes toward single context values.
Chosen on the film, retail and grocery data of docs/defaults.md, where 10 and smooth curves did about as well.
"""
FAINT = 0.03
"""A vector shorter than this share of its matrix row may be only noise, left over from the iteration's random start."""


@dataclass(frozen=True, kw_only=True)
class Svd(TrainerOptions):
    """Entities are near if they occur with the same `context` values, or have similar numeric `columns`.

    docs/embeddings.md explains each option.
    """

    dim: Dim | None = None
    context: str | tuple[str, ...] = ()
    columns: str | tuple[str, ...] = ()
    weight: str | None = None
    weighting: Literal["tfidf", "count"] = "tfidf"
    centre: bool = False
    aggregate: Literal["last", "mean"] = "mean"
    min_count: MinCount = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context and self.columns:
            raise InputError("svd takes context (columns of IDs or categories) or columns (numbers), not both.")

    @property
    def reads(self) -> list[str] | None:
        return [*as_tuple(self.context), *as_tuple(self.columns), *as_tuple(self.weight)] or None

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        keys, matrix = self._contexts(data) if self.context else self._numbers(data)
        if len(keys) < 2:
            raise TooLittleData(f"svd needs at least two values of {data.key!r} with {self.min_count} or more rows.")
        default = default_dimension(len(keys))
        dim = start.dim if start else self.dim or (default if self.context else min(default, matrix.shape[1]))
        centre = self.centre or not self.context
        weights = None
        if not isinstance(matrix, np.ndarray) and self.weighting == "tfidf":
            weights = (np.diff(matrix.indptr) / ENOUGH_CONTEXTS).clip(max=1).astype(np.float32)
        learned = components(keys, matrix, dim, data, start, centre=centre, weights=weights)
        return learned if centre else _without_unreached(learned, keys, matrix)

    def _contexts(self, data: TrainingData) -> tuple[pa.Array, SparseMatrix]:
        """The keys, and their matrix of counts by context value, weighted as `weighting` says."""
        from scipy import sparse

        contexts = tuple(dict.fromkeys(as_tuple(self.context)))
        if data.key in contexts:
            raise InputError(f"context must be another column than the key {data.key!r}.")
        if is_id_list(data.rows[data.key].type):
            raise InputError(f"Column {data.key!r} holds lists, and svd takes one key in each row. Use skipgram.")
        counts = data.state(_Counts)
        counts.add(data.rows[counts.rows :], data.key, contexts, self.weight)
        if len(contexts) == 1 and not is_id_list(data.rows[contexts[0]].type) and counts.per_key.max(initial=0) <= 1:
            check_embeddable(data.rows[data.key], data.key, self.min_count)
        keys = counts.vocabularies[data.key].values
        blocks = list(counts.blocks.values())
        matrix = blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")
        if self.weight:  # A return cancels its purchase, and what is left of it counts for nothing.
            matrix = matrix * (matrix > 0)
            matrix.eliminate_zeros()
        if len(keys) and not matrix.nnz:
            raise TooLittleData(f"No row has both {data.key!r} and a context in {list(contexts)}. Check those columns.")
        kept = np.flatnonzero((counts.per_key >= self.min_count) & (np.diff(matrix.indptr) > 0))
        if len(kept) < len(keys):
            keys = keys.take(kept)
            matrix = matrix[kept]
        return keys, _tfidf(matrix) if self.weighting == "tfidf" and len(keys) else matrix

    def _numbers(self, data: TrainingData) -> tuple[pa.Array, Float32s]:
        """The keys, and each key's mean or newest values, filled, logged and scaled."""
        numeric = [column.name for column in data.rows.schema if is_numeric(column.type) or is_vector(column.type)]
        columns = list(as_tuple(self.columns)) or [name for name in numeric if name in data.features]
        if not columns:
            raise InputError("svd needs context (a column of IDs that the key occurs with) or numeric columns.")
        check_columns(columns, data.rows.column_names, "the data")
        keys, codes = Vocabulary.coding(data.rows[data.key], min_count=self.min_count)
        values = number_matrix(data.rows, columns)
        if self.aggregate == "last":
            order = np.arange(len(data)) if data.times is None else np.argsort(data.times, kind="stable")
            newest = np.zeros(len(keys), np.int64)
            np.maximum.at(newest, codes[order], np.arange(len(data)))
            merged = values[order[newest]]
        else:
            merged = np.column_stack([_means(column, codes, len(keys)) for column in values.T])
        merged = merged[UNKNOWN + 1 :]
        measured = np.isfinite(merged).any(axis=1)
        merged = merged[measured]
        return keys.values.filter(measured), Scaler.fit(merged).transform(merged)


@dataclass
class _Counts:
    """For each context column, how much each key has occurred with each value. A backfill adds only its new rows."""

    rows: int = 0
    per_key: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    vocabularies: dict[str, Vocabulary] = field(default_factory=dict)
    blocks: dict[str, SparseMatrix] = field(default_factory=dict)

    def add(self, rows: pa.Table, key: str, contexts: Sequence[str], weight: str | None) -> None:
        weights = _weights(rows, weight)
        codes, *cells = in_parallel(lambda name: self._encode(rows, name), [key, *contexts], rows=len(rows))
        per_key = np.bincount(codes, minlength=len(self.vocabularies[key]))[1:]
        per_key[: len(self.per_key)] += self.per_key
        self.rows += len(rows)
        self.per_key = per_key
        for name, found in zip(contexts, cells, strict=True):
            owner = row_of_each_id(rows[name]) if is_id_list(rows[name].type) else slice(None)
            shape = (len(per_key), len(self.vocabularies[name].values))
            block = count_matrix(codes[owner], found[:, None], weights[owner], shape)
            if name in self.blocks:
                self.blocks[name].resize(shape)
                block += self.blocks[name]
            self.blocks[name] = block

    def _encode(self, rows: pa.Table, name: str) -> Int32s:
        """A column's codes, after its vocabulary has taken in the new ones."""
        found, codes = Vocabulary.coding(flat_ids(rows[name]))
        known = self.vocabularies.get(name, Vocabulary.from_json([])).extended(found.values)
        self.vocabularies[name] = known
        return np.append(UNKNOWN, known.encode(found.values)).astype(np.int32).take(codes) if self.rows else codes


def components(
    keys: pa.Array,
    matrix: AnyMatrix,
    dim: int,
    data: TrainingData,
    start: Version | None,
    *,
    centre: bool,
    weights: Float32s | None = None,
) -> Learned:
    """Reduce the keys' rows to `dim`. Between a backfill's first and last cut-off, one iteration adjusts `start`."""
    guess = start.lookup(keys).vectors if start else None
    iterations = 1 if data.seen and not data.final else ITERATIONS
    reduced = reduce(matrix, dim, data.random(), centre=centre, guess=guess, iterations=iterations, weights=weights)
    return Learned(keys, reduced.vectors, info={"explained": reduced.explained})


def _without_unreached(learned: Learned, keys: pa.Array, matrix: SparseMatrix) -> Learned:
    """Leave out the keys that share no context, even through other keys, with any that the components describe.

    The exact vector of such a key is zero, and the direction of the computed one is noise.
    """
    vectors = np.asarray(learned.vectors)
    largest = np.maximum.reduceat(matrix.data, matrix.indptr[:-1])  # No row is shorter than its largest value.
    reached = np.linalg.norm(vectors, axis=1) >= FAINT * largest
    before = 0
    while before < reached.sum() < len(reached):
        before = reached.sum()
        reached |= matrix @ (matrix.T @ reached) > 0
    kept = np.flatnonzero(reached)
    return replace(learned, keys=keys.take(kept), vectors=vectors[kept]) if len(kept) else learned


def _weights(rows: pa.Table, column: str | None) -> Float32s:
    if column is None:
        return np.broadcast_to(np.float32(1), len(rows))
    weights = numbers(rows[column], column)
    if huge := np.count_nonzero(np.abs(weights) > LARGEST_WEIGHT):
        raise InputError(f"Column {column!r} is the weight, but is infinite or huge in {huge:,} rows. Correct them.")
    return np.nan_to_num(weights).astype(np.float32)


def _tfidf(counts: SparseMatrix) -> SparseMatrix:
    """The log of each count, times the rarity of its column, in rows of length 1. No row may be empty."""
    from scipy import sparse

    occurrences = np.bincount(counts.indices, minlength=counts.shape[1])
    rarity = np.log1p(counts.shape[0] / occurrences.clip(1)).astype(np.float32)
    values = np.log1p(counts.data) * rarity[counts.indices]
    lengths = np.sqrt(np.add.reduceat(np.square(values, dtype=np.float64), counts.indptr[:-1]))
    values /= lengths.astype(np.float32).repeat(np.diff(counts.indptr))
    return sparse.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)


def _means(column: Float64s, codes: Int32s, entities: int) -> Float64s:
    present = np.isfinite(column)
    sums = np.bincount(codes, np.where(present, column, 0), entities)
    counts = np.bincount(codes, present, entities)
    return np.divide(sums, counts, out=np.full(entities, np.nan), where=counts > 0)


def svd_chain(table: Table, cutoffs: Sequence[int], *, key: str, context: str, dim: int, seed: int) -> list[Version]:
    """Backfill unpublished versions for a model's own use. There are none if the table has too few rows."""
    trainer = Svd(context=context, dim=dim)
    # With no cut-off final, the rows that a model scores get vectors made like those that it was fitted on.
    data = replace(table_data(table, key, trainer.reads, seed), final=False)
    try:
        return fit_chain(trainer, data, cutoffs, info={"method": "svd"})
    except TooLittleData:
        return []
