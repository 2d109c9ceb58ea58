"""A training set, and its forms: Arrow, pandas, NumPy and files."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.aliases import PathLike
from embedbank.arguments import Count, checked_methods
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError, check_columns
from embedbank.joins.request import Coverage
from embedbank.joins.saved_plans import SavedPlan
from embedbank.joins.windows.aggregates import casts_to_float
from embedbank.notebook import html_table
from embedbank.tables.definition import is_vector
from embedbank.tables.exporting.files import write_parquet, write_table
from embedbank.tables.frames import to_series
from embedbank.tables.keys import contiguous

if TYPE_CHECKING:
    import pandas as pd

MANIFEST_KEY = "embedbank"


class Manifest(TypedDict, total=False):
    """How a training set was made: the `time` column or `at` in nanoseconds, the label columns and the plan.

    A saved training set also has its `ref`, its number of `rows` and its `coverage`.
    """

    time: str | None
    at: int | None
    labels: list[str]
    plan: SavedPlan
    ref: str
    rows: int
    coverage: Coverage


@checked_methods
class TrainingSet:
    """Labels with their features: one row for each label, in the labels' order.

    Attributes:
        rows: The label columns, as an Arrow table.
        features: The joined columns by name, as Arrow arrays. Each vector has a status column.
        coverage: For each feature, how many rows were "found", "fallback", "expired" and "missing".
        manifest: The features, table revisions and embedding versions behind the result.
    """

    def __init__(self, rows: pa.Table, features: dict[str, pa.Array], coverage: Coverage) -> None:
        self.rows = rows
        self.features = features
        self.coverage = coverage
        self.manifest: Manifest = {}
        self.categoricals: dict[str, pd.Categorical] = {}  # `to_pandas` gives these label columns back as they came.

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

    def _repr_html_(self) -> str:
        counts = html_table([{"feature": name, **states} for name, states in self.coverage.items()])
        return f"<p>TrainingSet of {len(self):,} rows</p>{counts}"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Convert to Arrow, without a copy.

        Returns:
            The label columns, then the features. A vector is a fixed-size list of float32, or null where missing.
        """
        names = [*self.rows.column_names, *self.features]
        return pa.Table.from_arrays([*self.rows.columns, *self.features.values()], names=names)

    def to_pandas(self) -> "pd.DataFrame":
        """Convert to pandas.

        Returns:
            The label columns, then the features. The vector "user" becomes the columns "user_0", "user_1" and so on.
            Integers and booleans with missing values get pandas' nullable types, and so stay exact.

        Raises:
            InputError: A vector's column would have the name of another column.
        """
        return self._frame(self.to_arrow())

    def head(self, n: Count = 5) -> "pd.DataFrame":
        """Convert the first rows to pandas. For up to 1,000 rows, a large training set is not joined whole.

        Args:
            n: How many rows.

        Returns:
            The first rows of `to_pandas`.
        """
        return self._frame(self._first_rows(n))

    def _first_rows(self, count: int) -> pa.Table:
        return self.to_arrow().slice(0, count)

    def _frame(self, table: pa.Table) -> "pd.DataFrame":
        import pandas as pd

        frames = []
        for name, column in zip(table.column_names, table.columns, strict=True):
            if is_vector(column.type):
                names = [f"{name}_{dimension}" for dimension in range(column.type.list_size)]
                frames.append(pd.DataFrame(to_matrix(column).copy(), columns=names, copy=False))
            else:
                values = (
                    self.categoricals[name][: len(table)].copy() if name in self.categoricals else to_series(column)
                )
                frames.append(pd.DataFrame({name: values}, copy=False))
        frame = pd.concat(frames, axis=1, copy=False)
        if frame.columns.has_duplicates:
            name = frame.columns[frame.columns.duplicated()][0]
            raise InputError(
                f"A column and a vector's dimension would both be {name!r}. Give the vector another name=."
            )
        return frame

    def to_numpy(self, columns: Sequence[str] | None = None) -> NDArray[np.floating]:
        """Convert numeric columns to one matrix.

        Args:
            columns: The label or feature columns to take. By default, all the features without their statuses.

        Returns:
            A column for each number and for each dimension of a vector, with NaN for missing values. The matrix is
            float32 if all the columns are, and otherwise float64.

        Raises:
            InputError: A column does not exist, or does not hold numbers.
        """
        table = self.to_arrow()
        features = [name for name in table.column_names if name in self.coverage]
        names = features if columns is None else columns
        check_columns(names, table.column_names, "the training set")
        blocks = [_as_matrix(name, table[name]) for name in names]
        return np.concatenate([np.empty((len(table), 0), np.float32), *blocks], axis=1)

    def to_parquet(self, path: PathLike) -> None:
        """Write a Parquet file, whole or not at all, with the manifest in its metadata.

        Args:
            path: The file to write or replace, or its s3:// or gs:// URL. A large training set is joined and
                written in pieces.

        Raises:
            EmbedbankError: The file cannot be written.
        """
        write_parquet(self._pieces(), path, self._metadata)

    def to_file(self, path: PathLike) -> None:
        """Write a file in the format that its suffix names.

        Args:
            path: A Parquet, JSON Lines, CSV or TSV file, or its s3:// or gs:// URL. CSV and TSV are safe to open in a
                spreadsheet.

        Raises:
            EmbedbankError: The suffix is unknown, or the file cannot be written.
        """
        if Path(path).suffix.lower() == ".parquet":
            self.to_parquet(path)
        else:
            write_table(self._pieces(), path)

    def _metadata(self) -> dict[str, str]:
        return {MANIFEST_KEY: json.dumps(self.manifest | {"coverage": self.coverage})}

    def _pieces(self) -> Iterator[pa.Table]:
        yield self.to_arrow()


class ChunkedTrainingSet(TrainingSet):
    """A training set whose features were joined in chunks. They are copied together only if `features` is used."""

    def __init__(self, rows: pa.Table, joined: pa.Table, coverages: Sequence[Coverage]) -> None:
        self.rows = rows
        self.coverage = total_coverage(coverages)
        self.manifest = {}
        self.categoricals = {}
        self._joined = joined

    @cached_property
    def features(self) -> dict[str, pa.Array]:  # type: ignore[override]
        self._joined = self._joined.combine_chunks()
        return {name: contiguous(self._joined[name]) for name in self._joined.column_names}

    def to_arrow(self) -> pa.Table:
        names = [*self.rows.column_names, *self._joined.column_names]
        return pa.Table.from_arrays([*self.rows.columns, *self._joined.columns], names=names)


def total_coverage(parts: Sequence[Coverage]) -> Coverage:
    return {
        name: {state: sum(part[name][state] for part in parts) for state in counts} for name, counts in parts[0].items()
    }


def _as_matrix(name: str, column: pa.ChunkedArray) -> NDArray[np.floating]:
    kind = column.type
    if is_vector(kind):
        return to_matrix(column)
    if not casts_to_float(kind):
        raise InputError(
            f"Column {name!r} holds {kind}, not numbers. Name the columns that you want, or use to_pandas."
        )
    return (column if kind == pa.float32() else column.cast(pa.float64(), safe=False)).to_numpy()[:, None]
