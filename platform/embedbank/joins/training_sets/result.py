"""A training set, and its forms: Arrow, pandas, NumPy and files."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.arguments import checked_methods
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError, check_columns
from embedbank.tables.definition import is_vector
from embedbank.tables.exporting.files import write_parquet, write_table

if TYPE_CHECKING:
    import pandas as pd

Coverage = dict[str, dict[str, int]]
MANIFEST_KEY = "embedbank"


@checked_methods
class TrainingSet:
    """The label `rows` with their `features`: one row for each label, in the labels' order.

    `coverage` counts, for each feature, the rows that were found, got a fallback vector, had expired or were missing.
    `manifest` names the features, table revisions and embedding versions behind it.
    """

    def __init__(self, rows: pa.Table, features: dict[str, pa.Array], coverage: Coverage) -> None:
        self.rows, self.features, self.coverage = rows, features, coverage
        self.manifest: dict[str, Any] = {}
        self.categoricals: dict[str, Any] = {}  # pandas' own form of the label columns that were categorical

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        width = max(map(len, self.coverage), default=0)
        lines = [
            f"  {name:{width}}  " + ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
            for name, counts in self.coverage.items()
        ]
        features = f"{len(lines)} feature{'s' * (len(lines) != 1)}"
        return "\n".join([f"<TrainingSet: {len(self):,} rows, {features}>", *lines])

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Vectors are fixed-size lists of float32, and null where missing."""
        names = [*self.rows.column_names, *self.features]
        return pa.Table.from_arrays([*self.rows.columns, *self.features.values()], names=names)

    def to_pandas(self) -> "pd.DataFrame":
        """Vectors become the columns `user_0`, `user_1`, ... Integers and booleans with gaps stay exact."""
        import pandas as pd

        table, frames = self.to_arrow(), []
        for name, column in zip(table.column_names, table.columns, strict=True):
            if is_vector(column.type):
                names = [f"{name}_{dimension}" for dimension in range(column.type.list_size)]
                frames.append(pd.DataFrame(to_matrix(column).copy(), columns=names, copy=False))
            else:
                values = self.categoricals[name].copy() if name in self.categoricals else _series(column)
                frames.append(pd.DataFrame({name: values}, copy=False))
        frame = pd.concat(frames, axis=1, copy=False)
        if frame.columns.has_duplicates:
            name = frame.columns[frame.columns.duplicated()][0]
            raise InputError(
                f"A column and a vector's dimension would both be {name!r}. Give the vector another name=."
            )
        return frame

    def to_numpy(self, columns: Sequence[str] | None = None) -> NDArray[np.floating]:
        """A matrix of the features, or of these columns, with vectors spread out and NaN for gaps.

        It is float32 if all columns are, and float64 otherwise.
        """
        table = self.to_arrow()
        names = [name for name in self.features if name in self.coverage] if columns is None else columns
        check_columns(names, table.column_names, "the training set")
        blocks = [_as_matrix(name, table[name]) for name in names]
        return np.concatenate([np.empty((len(table), 0), np.float32), *blocks], axis=1)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write Parquet, whole or not at all, with the manifest in its metadata."""
        write_parquet(self._pieces(), Path(path).expanduser(), self._metadata)

    def to_file(self, path: str | os.PathLike[str]) -> None:
        """Write Parquet, JSON Lines, or CSV or TSV that is safe to open in a spreadsheet, as the suffix says."""
        if Path(path).suffix.lower() == ".parquet":
            self.to_parquet(path)
        else:
            write_table(self._pieces(), path)

    def _metadata(self) -> dict[str, str]:
        return {MANIFEST_KEY: json.dumps(self.manifest | {"coverage": self.coverage})}

    def _pieces(self) -> Iterator[pa.Table]:
        yield self.to_arrow()


def _series(column: pa.ChunkedArray) -> Any:
    import pandas as pd

    kind = column.type
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        name = "boolean" if pa.types.is_boolean(kind) else str(kind).replace("uint", "UInt").replace("int", "Int")
        return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(name))
    series = column.to_pandas()
    return series if pa.types.is_large_string(kind) else series.copy()  # Arrow's views are read-only.


def _as_matrix(name: str, column: pa.ChunkedArray) -> NDArray[Any]:
    kind, types = column.type, pa.types
    if is_vector(kind):
        return to_matrix(column)
    if not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind)):
        raise InputError(
            f"Column {name!r} holds {kind}, not numbers. Name the columns that you want, or use to_pandas."
        )
    return (column if kind == pa.float32() else column.cast(pa.float64(), safe=False)).to_numpy()[:, None]
