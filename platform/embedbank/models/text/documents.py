"""The texts of some rows. A row has one text, none, or several that are pooled."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Float32s, Int64s
from embedbank.learning.columns import decoded
from embedbank.tables.arrays import is_list
from embedbank.tables.keys import TEXT

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

OLDER_SHARE = 0.8
"""In a pool, each text counts this share of the next newer one. A rule of thumb."""


@dataclass(frozen=True, eq=False)
class Documents:
    """Texts, each held once however many rows have it.

    Attributes:
        texts: The distinct texts, none of them blank.
        shares: A (rows, texts) matrix. A row's shares add up to 1, or it has none.
        vectors: Each text's vector from the pretrained encoder, if one is used.
    """

    texts: pa.Array
    shares: "csr_matrix"
    vectors: Float32s | None = None

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> "Documents":
        """Read a column of text, or of lists of texts with the newest first."""
        from scipy.sparse import csr_matrix

        values = decoded(column)
        rows = np.arange(len(values))
        if is_list(values.type):
            rows = pc.list_parent_indices(values).to_numpy()
            values = values.flatten()
        values = values.cast(TEXT)
        is_written = pc.not_equal(pc.utf8_trim_whitespace(values), "").fill_null(False)
        rows = rows[is_written.to_numpy(zero_copy_only=False)]
        coded = values.filter(is_written).dictionary_encode()
        weights = OLDER_SHARE ** (np.arange(len(rows)) - rows.searchsorted(rows))
        shares = (weights / np.bincount(rows, weights)[rows]).astype(np.float32)
        shape = (len(column), len(coded.dictionary))
        return cls(coded.dictionary, csr_matrix((shares, (rows, coded.indices.to_numpy())), shape))

    def __len__(self) -> int:
        return int(self.shares.shape[0])

    @property
    def lengths(self) -> Array:
        """Each text's length in bytes."""
        return pc.binary_length(self.texts).to_numpy()

    def take(self, rows: Int64s) -> "Documents":
        """The rows at these positions, with only their own texts."""
        shares = self.shares[rows]
        used = np.unique(shares.indices)
        return Documents(self.texts.take(used), shares[:, used], None if self.vectors is None else self.vectors[used])
