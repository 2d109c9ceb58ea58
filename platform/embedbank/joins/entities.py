"""Which entities a table knows at a time."""

import pyarrow as pa

from embedbank.tables.keys import TEXT, as_keys
from embedbank.tables.matching import rows_in_force
from embedbank.tables.revisions import Table


def known_keys(table: Table, by: tuple[str, ...], time: int) -> list[pa.Array]:
    """Return the columns `by` of the entities that have a row known by `time`. A key may come more than once."""
    found = zip(table.segments, rows_in_force(table, by, time), strict=True)
    parts = [segment.columns.select(list(by)).take(rows) for segment, rows in found]
    return [as_keys(column, name) for name, column in zip(by, pa.concat_tables(parts).columns, strict=True)]


def sorted_distinct(columns: tuple[str, ...], parts: list[list[pa.Array]]) -> pa.Table:
    """Merge several lists of key columns. A column that is integers in one and text in another becomes text."""
    merged = {}
    for name, pieces in zip(columns, zip(*parts, strict=True), strict=True):
        mixed = len({piece.type for piece in pieces}) > 1
        merged[name] = pa.chunked_array([piece.cast(TEXT) if mixed else piece for piece in pieces])
    return pa.table(merged).group_by(list(columns)).aggregate([]).sort_by([(name, "ascending") for name in columns])
