"""The parts of a ticket's vector. Each turns some columns of a row into `width` values, which are 0 if they are null.

The dot product of two rows' values says how alike the rows are in that part, and is about 1 if they are equal.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Bytes, Float32s, Float64s
from embedbank.embeddings.versions import to_matrix
from embedbank.joins.encoders.columns import CategoryColumn
from embedbank.joins.windows.aggregates import as_floats
from embedbank.tables.buffers import to_numbers
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.keys import TEXT, as_keys, contiguous
from embedbank.text.hashing import TermWeights, term_counts
from embedbank.text.pretrained import unit_length

BUCKETS = 1 << 20
"""A category's values are counted in this many hashed buckets, so that an encoder keeps none of them."""


@dataclass(frozen=True, eq=False)
class Meaning:
    """A pretrained model's vector for the text. It is slow to compute, so `ticket_cache.py` supplies it."""

    columns: list[str]
    width: int
    model: str
    digest: str


@dataclass(frozen=True, eq=False)
class Words:
    """The TF-IDF of the text's words and characters, folded into `width` values with random signs (a count sketch).

    Unlike an SVD, this keeps rare terms such as an error code, even those that first occur after the fit.
    """

    columns: list[str]
    width: int
    weights: TermWeights

    def values(self, rows: pa.Table) -> Float32s:
        from scipy.sparse import csr_matrix

        terms = self.weights.weigh(term_counts(joined_text(rows, self.columns)))
        rest, places = np.divmod(terms.indices, self.width)
        signed = np.where(rest % 2, -terms.data, terms.data)
        return unit_length(csr_matrix((signed, places, terms.indptr), (len(rows), self.width)).toarray())


@dataclass(frozen=True, eq=False)
class Category:
    """A random code for each value, so that a new value needs no retrain. Sharing a rarer value counts for more.

    `lengths` has the length of the codes of each of the sorted `buckets`, and then that of all other values.
    """

    columns: list[str]
    width: int
    buckets: Array
    lengths: Float32s

    def values(self, rows: pa.Table) -> Float32s:
        [column] = self.columns
        hashes, numbers = hashed_values(rows[column], column, self.width)
        buckets = bucket_of(hashes)
        places = self.buckets.searchsorted(buckets)
        is_known = np.append(self.buckets, -1)[places] == buckets
        codes = random_codes(hashes) * self.lengths[np.where(is_known, places, -1), None]
        return _with_zero_row(codes)[numbers]


@dataclass(frozen=True, eq=False)
class Number:
    """A number's rank among the fitted `quantiles` as two angles, so that close ranks give a large dot product."""

    columns: list[str]
    quantiles: Float64s
    ranks: Float64s
    width = 4

    def values(self, rows: pa.Table) -> Float32s:
        ranks = np.interp(as_floats(contiguous(rows[self.columns[0]])), self.quantiles, self.ranks)
        angles = np.pi * ranks[:, None] * [1, 2]
        values = np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(2)
        return np.nan_to_num(values).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Vector:
    """The direction of a vector column from its `centre`."""

    columns: list[str]
    centre: Float32s

    @property
    def width(self) -> int:
        return len(self.centre)

    def values(self, rows: pa.Table) -> Float32s:
        offsets = to_matrix(rows[self.columns[0]]).astype(np.float32) - self.centre
        return unit_length(np.where(np.isfinite(offsets).all(axis=1, keepdims=True), offsets, 0))


@dataclass(frozen=True, eq=False)
class IdVectors:
    """A copy of another embedding as it was at the fit, looked up by one of the row's IDs.

    `ids` has that embedding's key column and keys, and `vectors` their directions from the mean, as float16.
    """

    columns: list[str]
    embedding: str
    ids: CategoryColumn
    vectors: Array

    @property
    def width(self) -> int:
        return int(self.vectors.shape[1])

    def values(self, rows: pa.Table) -> Float32s:
        return self._padded[self.ids.codes(contiguous(rows[self.columns[0]]))].astype(np.float32)

    def without(self, erased: ErasedKeys) -> "IdVectors":
        ids = as_keys(self.ids.values, self.ids.name)
        kept = ~(erased[self.ids.name].marks(ids) | erased[self.columns[0]].marks(ids))
        if kept.all():
            return self
        return replace(
            self, ids=CategoryColumn(self.ids.name, ids.filter(kept).to_pylist()), vectors=self.vectors[kept]
        )

    @cached_property
    def _padded(self) -> Array:
        return _with_zero_row(self.vectors)


Part = Meaning | Words | Category | Number | Vector | IdVectors


def joined_text(rows: pa.Table, columns: list[str]) -> pa.Array:
    """Return each row's columns as one text, which is empty if they are all null or blank."""
    texts = [rows[column].cast(TEXT).fill_null("") for column in columns]
    return contiguous(pc.utf8_trim_whitespace(pc.binary_join_element_wise(*texts, pa.scalar("\n", TEXT))))


def hashed_values(column: pa.Array | pa.ChunkedArray, name: str, bits: int) -> tuple[Bytes, Array]:
    """Hash a column's distinct values. Return a row of bytes for each, and each row's value as a number or -1."""
    values = column if pa.types.is_boolean(column.type) else as_keys(column, name)
    coded = contiguous(values.cast(TEXT)).dictionary_encode()
    hashes = [hashlib.shake_128(f"{name}={value}".encode()).digest(bits // 8) for value in coded.dictionary.to_pylist()]
    matrix = np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, bits // 8)
    return matrix, to_numbers(coded.indices.fill_null(-1), np.int32)


def bucket_of(hashes: Bytes) -> Array:
    return (hashes[:, :3] @ np.array([1, 1 << 8, 1 << 16], np.int32)) % BUCKETS


def random_codes(hashes: Bytes) -> Float32s:
    """Turn each hash's bits into the signs of a vector of length 1. Two such vectors are nearly at right angles."""
    signs = 2 * np.unpackbits(hashes, axis=1).astype(np.float32) - 1
    return signs / np.float32(np.sqrt(signs.shape[1]))


def _with_zero_row(matrix: Array) -> Array:
    """Add the row that position -1 takes."""
    return np.pad(matrix, ((0, 1), (0, 0)))
