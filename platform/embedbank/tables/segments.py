"""A segment: one immutable Parquet file of rows sorted by key and time, with its memory-mapped caches."""

import json
from collections.abc import Mapping
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from embedbank.aliases import Array, Int32s, Int64s, Json
from embedbank.kernels import in_parallel
from embedbank.storage.files import Files
from embedbank.storage.mapped import Parts, mapped
from embedbank.tables.buffers import frozen, nullable, to_numbers
from embedbank.tables.definition import ROW, Definition
from embedbank.tables.key_index import KeyIndex, Positions
from embedbank.tables.keys import as_keys, contiguous
from embedbank.tables.parquet import put_table, read_parquet
from embedbank.tables.row_ids import RowIndex
from embedbank.tables.sorting import counting_sort, sort_runs, suffix_minimum
from embedbank.tables.times import nanoseconds

_GROUP_BYTES = 32 << 20
_MOST_GROUPS = 16


class Runs:
    """A segment's rows, one run for each key, ordered by time, then by when they were known, then as added.

    `times` and `known` follow that order, and `late` says whether the two differ. `usable_from` is the earliest time at
    which a row or a later one of its run is visible. `order` maps positions to row numbers, or is None if they agree.
    """

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.index = KeyIndex.from_arrays(arrays) if "header0" in arrays else None
        self.starts: Int64s = frozen(arrays["runs"])
        self.times: Int64s = frozen(arrays["times"])
        self.late = "known" in arrays
        self.known: Int64s = frozen(arrays["known"]) if self.late else self.times
        self.usable_from: Int64s = frozen(arrays["usable_from"]) if self.late else self.times
        self.first_time, self.last_time = arrays["span"].tolist()
        self.order: Int64s | None = arrays.get("order")

    def find(self, keys: list[pa.Array], count: int) -> Positions:
        """The run of each of `count` keys, or -1. With no key columns the whole segment is one run."""
        return np.zeros(count, np.int32) if self.index is None else self.index.find(keys)

    def rows(self, positions: Int64s) -> Int64s:
        """The segment's row numbers of these positions in the runs."""
        return positions if self.order is None else self.order.take(positions)


def _arrange(rows: pa.Table, definition: Definition, by: tuple[str, ...]) -> dict[str, Array]:
    """Build the arrays of `Runs`, from rows in the order added or from a stored segment."""
    arrays: dict[str, Array] = {}
    if by:
        index, codes = KeyIndex.encode([as_keys(rows[column], column) for column in by], sort=True)
        arrays = index.to_arrays()
    else:
        codes = np.zeros(len(rows), np.int32)
    groups = len(index) if by else 1
    times = nanoseconds(rows[definition.time_column], column=definition.time_column)
    known_column = definition.known_column
    known = nanoseconds(rows[known_column], column=known_column) if known_column else None
    if ROW in rows.column_names and by == definition.sort_key:  # in order already, with null keys last
        starts = codes[: np.count_nonzero(codes >= 0)].searchsorted(np.arange(groups + 1, dtype=np.int32))
    else:
        order, starts = counting_sort(codes, groups)
        if ROW in rows.column_names:
            sort_runs(starts, order, to_numbers(contiguous(rows[ROW]), np.int32).astype(np.int64))
        if known is not None:
            sort_runs(starts, order, known)
        arrays["order"] = order
        times = sort_runs(starts, order, times)
        known = None if known is None else known.take(order)
    arrays.update(runs=starts, times=times, span=np.array([times.min(), times.max()] if len(times) else [0, 0]))
    if known is not None:
        # The answer at t is a run's last row that is visible by t. The least visibility of a row and those after it
        # never falls along the run, so one binary search finds that row, however late the others arrive.
        arrays.update(known=known, usable_from=np.maximum(times, known))
        suffix_minimum(starts, arrays["usable_from"])
    return arrays


def _runs_variant(definition: Definition, by: tuple[str, ...]) -> str:
    """The name of the cache of the runs by these columns."""
    return json.dumps(["runs of", by, definition.sort_key, definition.time_column, definition.known_column])


def _column_groups(schema: pa.Schema, size: int) -> dict[str, list[str]]:
    """Share a large segment's columns among several cache files, which can then be built one at a time."""
    count = max(1, min(size // _GROUP_BYTES, len(schema), _MOST_GROUPS))
    cuts = [len(schema) * part // count for part in range(count + 1)]
    return {f"columns{start:06}": schema.names[start:stop] for start, stop in pairwise(cuts)}


class Segment:
    """A file of `rows` rows, which take `size` bytes in memory. Nothing is read until it is asked for."""

    def __init__(self, files: Files, file: str, rows: int, size: int, definition: Definition) -> None:
        self.file = file
        self.rows = rows
        self.size = size
        self.files = files
        self._definition = definition
        self._runs: dict[tuple[str, ...], Runs] = {}
        self._row_indexes: dict[tuple[str, ...], RowIndex] = {}

    @classmethod
    def write(cls, files: Files, pieces: list[pa.Table], definition: Definition) -> "Segment":
        """Sort rows that are in the order added, store them, and cache what joins need while it is at hand.

        `pieces` is emptied, so that each sorted column can take the memory of the one before.
        """
        rows = pa.concat_tables(pieces)
        arrays = _arrange(rows, definition, definition.sort_key)
        order = nullable(arrays.pop("order"))
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        names = list(columns)
        pieces.clear()
        del rows

        def in_order(name: str) -> pa.Array:
            column = columns.pop(name)
            if name == definition.time_column:
                return nullable(arrays["times"]).view(column.type)
            return pc.take(contiguous(column), order, boundscheck=False)

        ordered = in_parallel(in_order, names, rows=len(order))
        table = pa.table([*ordered, order.cast(pa.int32())], names=[*names, ROW])
        groups = {part: table.select(names) for part, names in _column_groups(table.schema, table.nbytes).items()}
        file = put_table(files, table, {"columns": groups, _runs_variant(definition, definition.sort_key): arrays})
        return cls(files, file, len(table), table.nbytes, definition)

    def to_json(self) -> Json:
        return {"file": self.file, "rows": self.rows, "size": self.size}

    @cached_property
    def columns(self) -> pa.Table:
        """All stored columns, hidden ones too, each in one piece."""

        def groups() -> Parts:
            path = self.files.checked(self.file)
            grouped = _column_groups(pq.read_schema(path), self.size)
            return {part: partial(read_parquet, path, names) for part, names in grouped.items()}

        tables = [table for _, table in sorted(mapped(self.files, self.file, "columns", groups).items())]
        fields = [field for table in tables for field in table.schema]
        return pa.table([column for table in tables for column in table.columns], schema=pa.schema(fields))

    def runs(self, by: tuple[str, ...]) -> Runs:
        """The rows arranged by these columns. The first use of other columns than the sort key indexes them."""
        if by not in self._runs:
            variant = _runs_variant(self._definition, by)
            arrays = mapped(self.files, self.file, variant, lambda: _arrange(self.columns, self._definition, by))
            self._runs[by] = Runs(arrays)
        return self._runs[by]

    def row_index(self, unique: tuple[str, ...]) -> RowIndex:
        """The index of the rows by the columns of their ID. Its first use builds it."""
        if unique not in self._row_indexes:
            variant = json.dumps(["rows by", unique])
            arrays = mapped(self.files, self.file, variant, lambda: RowIndex.arrays(self.columns.select(unique)))
            self._row_indexes[unique] = RowIndex(arrays)
        return self._row_indexes[unique]

    def added_order(self) -> Int32s:
        """The row numbers in the order in which the rows were added."""
        order = np.empty(self.rows, np.int32)
        order[to_numbers(contiguous(self.columns[ROW]), np.int32)] = np.arange(self.rows, dtype=np.int32)
        return order

    def as_added(self) -> pa.Table:
        """The rows as they were given to `write`."""
        return self.columns.drop_columns(ROW).take(nullable(self.added_order()))
