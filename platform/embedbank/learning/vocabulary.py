"""Numbering IDs and categories. Every trainer and model uses the same codes for `n` known values:

0         `UNKNOWN`: a value that training did not see, or saw too rarely
1 to n    the known values
n + 1     null. Code that has no use for null's own effect calls `encode`, which counts null as unknown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.learning.columns import categories, is_missing
from embedbank.tables.key_index import KeyIndex
from embedbank.tables.keys import TEXT

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

UNKNOWN = 0


def key_codes(index: KeyIndex, keys: pa.Array) -> NDArray[np.int64]:
    """The code of each key, where the known values are those of an index.

    >>> key_codes(KeyIndex.build([pa.array([7, 9])]), pa.array([9, 8, None, 7])).tolist()
    [2, 0, 3, 1]
    """
    codes = np.add(index.find([keys]), 1, dtype=np.int64)
    if keys.null_count:
        codes[is_missing(keys)] = len(index) + 1
    return codes


@dataclass(frozen=True)
class Vocabulary:
    """The known values of a column. `values[i]` has the code `i + 1`."""

    values: pa.Array

    @classmethod
    def fit(cls, column: pa.Array | pa.ChunkedArray, *, min_count: int = 1, limit: int | None = None) -> "Vocabulary":
        """The values seen at least `min_count` times, most frequent first, and at most `limit` of them."""
        return cls(cls.coding(column, min_count=min_count)[0].values[:limit])

    @classmethod
    def coding(
        cls, column: pa.Array | pa.ChunkedArray, *, min_count: int = 1
    ) -> tuple["Vocabulary", NDArray[np.int32]]:
        """The vocabulary that `fit` gives, and the column's codes as `encode` gives them, in one pass."""
        coded = categories(column).dictionary_encode()
        places = (coded.indices.fill_null(len(coded.dictionary)) if coded.null_count else coded.indices).to_numpy()
        counts = np.bincount(places)[: len(coded.dictionary)]
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
        codes = np.full(len(coded.dictionary) + 1, UNKNOWN, np.int32)
        codes[order] = np.arange(1, len(order) + 1)
        return cls(coded.dictionary.take(order)), codes.take(places)

    def __len__(self) -> int:
        """The number of codes that `encode` gives: the known values, and `UNKNOWN`."""
        return len(self.values) + 1

    def encode_with_null(self, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        """Each row's code. Null and NaN get the code `len(self)`."""
        keys, known = same_type(categories(column), self.values)
        return key_codes(self._index if known is self.values else KeyIndex.build([known]), keys)

    def encode(self, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        """Each row's code. Null and NaN count as `UNKNOWN`."""
        codes = self.encode_with_null(column)
        codes[codes == len(self)] = UNKNOWN
        return codes

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.build([self.values])

    def extended(self, values: pa.Array) -> "Vocabulary":
        """This vocabulary, followed by those of the distinct `values` that are new. Existing codes do not change."""
        new = values.filter(self.encode(values) == UNKNOWN)
        return Vocabulary(pa.concat_arrays(same_type(self.values, new)))

    def to_json(self) -> list[int | str]:
        return list(self.values.to_pylist())

    @classmethod
    def from_json(cls, values: Sequence[int | str]) -> "Vocabulary":
        return cls(categories(pa.array(values)))


def same_type(first: pa.Array, second: pa.Array) -> list[pa.Array]:
    """Both arrays as text if one is text and the other is integers, so that 7 matches "7"."""
    if first.type == second.type:
        return [first, second]
    common = second.type if not len(first) else first.type if not len(second) else TEXT
    return [values if values.type == common else values.cast(common) for values in (first, second)]


def unseen_ids(count: int, kind: pa.DataType) -> pa.Array:
    """Distinct IDs that no vocabulary holds, as integers or as text."""
    return pa.array(np.iinfo(np.int64).min + 1 + np.arange(count)).cast(kind)


def one_hot(codes: NDArray[np.integer], sizes: Sequence[int]) -> "csr_matrix":
    """A sparse matrix with a 1 for each of the (n, columns) codes. A code of -1 takes the last column of its block."""
    from scipy.sparse import csr_matrix

    widths = np.array(sizes, np.int32)
    columns = (codes % widths + (np.cumsum(widths) - widths).astype(np.int32)).ravel()
    starts = np.arange(len(codes) + 1) * len(sizes)
    return csr_matrix((np.ones(len(columns), np.float32), columns, starts), (len(codes), int(widths.sum())))
