"""IDs that belong to an erased key, such as those of a customer's tickets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools
from embedbank.storage.files import Files
from embedbank.tables.arrays import is_text
from embedbank.tables.buffers import flags, text_array
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.keys import TEXT
from embedbank.tables.parquet import read_parquet
from embedbank.tables.revisions import Table

MOST_OWNERS = 1.1
"""IDs belong to the erased column if they occur with at most this many of its keys on average. A few tickets change
hands, whereas products have many buyers. A rule of thumb."""


@dataclass(frozen=True)
class DroppedRows:
    """The rows that go from some revisions of one table. `masks` marks them in each segment, by its file."""

    files: Files
    revisions: Sequence[Table]
    masks: Mapping[str, Bools]

    def values(self, column: str) -> list[int | str]:
        """The distinct values that these rows have in an ID column."""
        files = [file for file in self._files_with(column) if self.masks[file].any()]
        found = (value for file in files for value in self._distinct(file, column, self.masks[file]).to_pylist())
        return list(dict.fromkeys(found))

    def linked(self, erased: ErasedKeys, others: Iterable[str]) -> dict[str, list[int | str]]:
        """By column, the IDs that only these rows have, in columns whose IDs belong to the erased keys.

        Those are a row's own ID, and one that goes with a single key, such as an invoice's. A product does not belong
        to a customer, even if nobody else bought it. `others` are more columns to try, besides the table's IDs.
        """
        touched = [table for table in self.revisions if any(self.masks[one.file].any() for one in table.segments)]
        if not touched:
            return {}
        newest = touched[-1]
        names = [name for name in dict.fromkeys([*newest.definition.id_columns, *others]) if _has_ids(newest, name)]
        orphans = {name: self._orphans(name) for name in names if name not in erased.by_column}
        return {name: ids for name, ids in orphans.items() if ids and _belongs_to_keys(newest, name, erased)}

    def _orphans(self, column: str) -> list[int | str]:
        """Those of `values` that no other row has."""
        orphans = {str(value): value for value in self.values(column)}
        for file in self._files_with(column):
            if orphans:
                kept = self._distinct(file, column, ~self.masks[file]).cast(TEXT)
                for text in kept.filter(pc.is_in(kept, text_array(list(orphans)))).to_pylist():
                    del orphans[text]
        return list(orphans.values())

    def _files_with(self, column: str) -> list[str]:
        tables = [table for table in self.revisions if _has_ids(table, column)]
        return list(dict.fromkeys(segment.file for table in tables for segment in table.segments))

    def _distinct(self, file: str, column: str, rows: Bools) -> pa.Array:
        return pc.unique(read_parquet(self.files.path(file), [column])[column].filter(flags(rows))).drop_null()


def _has_ids(table: Table, column: str) -> bool:
    if column not in table.schema.names:
        return False
    kind = table.schema.field(column).type
    return is_text(kind) or pa.types.is_integer(kind)


def _belongs_to_keys(table: Table, column: str, erased: ErasedKeys) -> bool:
    definition = table.definition
    if definition.unique == (column,) or (definition.kind == "features" and definition.keys == (column,)):
        return True
    for owner in (name for name in erased.columns_in(table.schema) if _has_ids(table, name)):
        rows = pa.concat_tables(segment.columns.select([column, owner]) for segment in table.segments).drop_null()
        if len(rows.group_by([column, owner]).aggregate([])) <= MOST_OWNERS * len(pc.unique(rows[column])):
            return True
    return False
