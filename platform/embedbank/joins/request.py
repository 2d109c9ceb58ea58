"""The rows that a plan is asked about, and the columns that its joins add."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from embedbank.aliases import Bytes, Int64s
from embedbank.embeddings.lookup import FALLBACK, MISSING, STATUSES, Matrix
from embedbank.embeddings.versions import to_vector_column
from embedbank.tables.buffers import frozen, nullable, text_array
from embedbank.tables.keys import as_keys

Coverage = dict[str, dict[str, int]]
"""For each feature, the number of rows that were "found", "fallback", "expired" and "missing"."""

_STATUS_NAMES = text_array(STATUSES).cast(pa.string())


class Request:
    """Label columns and a time for each row. A column is turned into keys once, however many joins use it."""

    def __init__(self, rows: pa.Table, times: Int64s) -> None:
        self.rows = rows
        self.times = frozen(times)
        self._keys: dict[str, pa.Array] = {}

    def __len__(self) -> int:
        return len(self.times)

    def keys(self, columns: Sequence[str]) -> list[pa.Array]:
        for column in columns:
            if column not in self._keys:
                self._keys[column] = as_keys(self.rows[column], column)
        return [self._keys[column] for column in columns]


@dataclass
class Output:
    """The feature columns that the joins have added so far."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=dict)

    def add(self, name: str, values: pa.Array, *, found: int, expired: int = 0, fallback: int = 0) -> None:
        missing = len(values) - found - expired - fallback
        self.columns[name] = values
        self.coverage[name] = {"found": found, "fallback": fallback, "expired": expired, "missing": missing}

    def add_vectors(self, name: str, vectors: Matrix, codes: Bytes) -> None:
        """Add a vector column and its status column. `codes` are FOUND, FALLBACK or MISSING."""
        absent = int(np.count_nonzero(codes))
        fallback = int(np.count_nonzero(codes == FALLBACK)) if absent else 0
        column = to_vector_column(vectors, codes == MISSING if absent else None)
        self.add(name, column, found=len(codes) - absent, fallback=fallback)
        self.columns[f"{name}_status"] = status_column(codes)


def status_column(codes: Bytes) -> pa.Array:
    return pa.DictionaryArray.from_arrays(nullable(codes.view(np.int8)), _STATUS_NAMES, safe=False)
