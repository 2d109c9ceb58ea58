"""What a profile reads from one feature table: the entity's newest row, as numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from embedbank.aliases import Array, Bools, Float32s
from embedbank.joins.encoders.columns import Axis, CategoryColumn, NumberColumn, VectorColumn
from embedbank.joins.windows.aggregates import as_floats
from embedbank.joins.windows.timeline import SortedRows
from embedbank.storage.memory_cache import MemoryCache
from embedbank.tables.buffers import nullable
from embedbank.tables.matching import match
from embedbank.tables.revisions import Table


@dataclass(frozen=True, eq=False)
class RowSummary:
    """The fitted parameters for one table. A number gives its normal score, and a category a flag for each value."""

    table: str
    numbers: list[NumberColumn]
    categories: list[CategoryColumn]
    vectors: list[VectorColumn]

    @property
    def reads(self) -> list[str]:
        return [column.name for columns in (self.numbers, self.categories, self.vectors) for column in columns]

    @cached_property
    def columns(self) -> list[Axis]:
        """What each column of a summary measures."""
        columns = [Axis(f"{self.table}: {number.name}", f"{self.table}: {number.name}") for number in self.numbers]
        for category in self.categories:
            group = f"{self.table}: {category.name}"
            columns += [Axis(f"{group} = {value}", group) for value in category.values]
        return columns + [axis for column in self.vectors for axis in column.axes(self.table)]

    def summarise(self, table: Table, key: str, rows: SortedRows, cache: MemoryCache | None) -> tuple[Float32s, Bools]:
        """Return a summary for each of the rows, and whether its entity had a row by then. Nothing needs a cache."""
        entities = nullable(np.arange(rows.key_count).repeat(np.diff(rows.starts)))
        matched = match(table, (key,), [rows.keys[0].take(entities)], rows.times)
        row = dict(zip(self.reads, matched.picked.columns(self.reads), strict=True))
        parts: list[Array] = [np.empty((len(rows.times), 0))]
        parts += [np.interp(as_floats(row[one.name]), one.quantiles, one.scores)[:, None] for one in self.numbers]
        parts += [one.codes(row[one.name])[:, None] == np.arange(len(one.values)) for one in self.categories]
        parts += [one.components(row[one.name]) for one in self.vectors]
        return np.hstack(parts, dtype=np.float32), matched.found
