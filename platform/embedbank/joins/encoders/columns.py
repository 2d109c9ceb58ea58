"""A table's columns as the numbers that a profile reads, in the same way in training and afterwards."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Float32s, Float64s, Int32s
from embedbank.embeddings.versions import to_matrix
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.keys import as_keys


@dataclass(frozen=True)
class Axis:
    """One value of a vector: what it measures, and the group that explanations sum it into."""

    name: str
    group: str


@dataclass(frozen=True, eq=False)
class NumberColumn:
    """A numeric column, and how a profile scales it.

    Sums are divided by `unit`, a typical size of one value. For means, each value is first replaced by its normal
    score, so that outliers do not dominate: `scores` holds the score of each of the column's `quantiles`.
    """

    name: str
    unit: float
    quantiles: Float64s
    scores: Float64s


@dataclass(frozen=True, eq=False)
class CategoryColumn:
    """A column of IDs or categories, and those of its values that the profile knows."""

    name: str
    values: list[int] | list[str]

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.build([as_keys(self.values, self.name)])

    def codes(self, column: pa.Array) -> Int32s:
        """Each row's position in `values`, or -1."""
        return self._index.find([as_keys(column, self.name)])


@dataclass(frozen=True, eq=False)
class VectorColumn:
    """A column of vectors, such as those of a text, and its leading principal `directions` (dimension, components)."""

    name: str
    directions: Float32s

    def components(self, column: pa.Array) -> Float32s:
        """Project each row's vector onto the `directions`. A null vector gives a row of NaN."""
        return row_wise_product(to_matrix(column).astype(np.float32, copy=False), self.directions)

    def axes(self, table: str) -> list[Axis]:
        group = f"{table}: {self.name}"
        return [Axis(f"{group}, component {number + 1}", group) for number in range(self.directions.shape[1])]


def row_wise_product(vectors: Float32s, weights: Float32s) -> Float32s:
    """A matrix product that, unlike that of BLAS, rounds a row the same way in a batch of any size."""
    return np.einsum("nd,dk->nk", vectors, weights)
