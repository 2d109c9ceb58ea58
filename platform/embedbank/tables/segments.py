"""A segment: one immutable Parquet file of rows sorted by key and time, with its memory-mapped caches."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.kernels import in_parallel, kernel_sized_by
from embedbank.storage.files import Files
from embedbank.storage.mapped import mapped
from embedbank.tables.arrays import is_text
from embedbank.tables.buffers import frozen
from embedbank.tables.definition import ROW, Definition
from embedbank.tables.key_index import KeyIndex, Positions
from embedbank.tables.keys import as_keys, whole
from embedbank.tables.sorting import Indices, group, sort_runs
from embedbank.tables.times import nanoseconds


class Runs:
    """A segment's rows, one run for each key, ordered by time, then by when they were known, then as added.

    `times` and `known` follow that order. `order` gives the row numbers, and is None where they are the same.
    """

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.index = KeyIndex.from_arrays(arrays) if "header0" in arrays else None
        self.starts: Indices = frozen(arrays["runs"])
        self.times: Indices = frozen(arrays["times"])
        self.late = "known" in arrays
        self.known: Indices = frozen(arrays["known"]) if self.late else self.times
        self.usable_from: Indices = frozen(arrays["usable_from"]) if self.late else self.times
        self.first_time, self.last_time = arrays["span"].tolist()
        self.order: Indices | None = arrays.get("order")

    def find(self, keys: list[pa.Array], count: int) -> Positions:
        """The run of each of `count` keys, or -1. With no key columns the whole segment is one run."""
        return np.zeros(count, np.int32) if self.index is None else self.index.find(keys)

    def rows(self, positions: Indices) -> Indices:
        return positions if self.order is None else self.order.take(positions)


@kernel_sized_by("values")
def _suffix_minimum(starts: Any, values: Any) -> None:
    for run in range(len(starts) - 1):
        for at in range(starts[run + 1] - 2, starts[run] - 1, -1):
            values[at] = min(values[at], values[at + 1])


def _arrange(rows: pa.Table, definition: Definition, by: tuple[str, ...]) -> dict[str, Any]:
    """The arrays of `Runs`, for rows in the order added or for a stored segment."""
    if by:
        index, codes = KeyIndex.encode([as_keys(rows[column], column) for column in by], sort=True)
        arrays, groups = index.to_arrays(), len(index)
    else:
        arrays, groups, codes = {}, 1, np.zeros(len(rows), np.int32)
    order, starts = group(codes, groups)
    if ROW in rows.column_names and by != definition.sort_key:
        sort_runs(starts, order, rows[ROW].to_numpy().astype(np.int64))
    known = None
    if definition.known_column:
        known = nanoseconds(rows[definition.known_column], column=definition.known_column)
        sort_runs(starts, order, known)
    times = sort_runs(starts, order, nanoseconds(rows[definition.time_column], column=definition.time_column))
    arrays.update(runs=starts, times=times, span=np.array([times.min(), times.max()] if len(times) else [0, 0]))
    if ROW not in rows.column_names or by != definition.sort_key:
        arrays["order"] = order
    if known is not None:
        # The answer at t is a run's last row that is visible by t. The least visibility of a row and those after it
        # never falls along the run, so one binary search finds that row, however late the others arrive.
        arrays["known"] = known.take(order)
        arrays["usable_from"] = np.maximum(times, arrays["known"])
        _suffix_minimum(starts, arrays["usable_from"])
    return arrays


def parquet_options(table: pa.Table) -> dict[str, Any]:
    """Dictionaries only for text: on numbers they take longer than they are worth."""
    text = [field.name for field in table.schema if is_text(field.type) or pa.types.is_dictionary(field.type)]
    return {"use_dictionary": text, "compression": "snappy"}


def write_parquet(table: pa.Table, path: Path) -> None:
    import pyarrow.parquet as pq

    pq.write_table(table, path, **parquet_options(table))


class Segment:
    """Nothing is read until it is asked for."""

    def __init__(self, files: Files, file: str, rows: int, size: int, definition: Definition) -> None:
        self.file, self.rows, self.size = file, rows, size
        self._files, self._definition = files, definition
        self._runs: dict[tuple[str, ...], Runs] = {}

    @classmethod
    def write(cls, files: Files, rows: pa.Table, definition: Definition) -> "Segment":
        """Sort rows that are in the order added, store them, and cache what joins need while it is at hand."""
        arrays = _arrange(rows, definition, definition.sort_key)
        order = pa.array(arrays.pop("order"))
        columns = in_parallel(lambda column: whole(column.take(order)), rows.columns, rows=len(rows))
        table = pa.table([*columns, order.cast(pa.int32())], names=[*rows.column_names, ROW])
        file = files.put(lambda path: write_parquet(table, path), ".parquet")
        segment = cls(files, file, len(table), table.nbytes, definition)
        mapped(files, file, "columns", lambda: {"columns": table})
        mapped(files, file, segment._variant(definition.sort_key), lambda: arrays)
        return segment

    def to_json(self) -> dict[str, Any]:
        return {"file": self.file, "rows": self.rows, "size": self.size}

    @cached_property
    def columns(self) -> pa.Table:
        """All stored columns, hidden ones too, each in one piece."""

        def read() -> dict[str, pa.Table]:
            import pyarrow.parquet as pq

            with pq.ParquetFile(self._files.checked(self.file)) as file:
                return {"columns": file.read().combine_chunks()}

        return mapped(self._files, self.file, "columns", read)["columns"]

    def runs(self, by: tuple[str, ...]) -> Runs:
        """The rows arranged by these columns. The first use of other columns than the sort key indexes them."""
        if by not in self._runs:
            variant = self._variant(by)
            arrays = mapped(self._files, self.file, variant, lambda: _arrange(self.columns, self._definition, by))
            self._runs[by] = Runs(arrays)
        return self._runs[by]

    def added_order(self) -> NDArray[np.int32]:
        """The row numbers in the order in which the rows were added."""
        order = np.empty(self.rows, np.int32)
        order[self.columns[ROW].to_numpy()] = np.arange(self.rows, dtype=np.int32)
        return order

    def _variant(self, by: tuple[str, ...]) -> str:
        definition = self._definition
        return json.dumps(["runs of", by, definition.sort_key, definition.time_column, definition.known_column])
