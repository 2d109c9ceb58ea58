"""A stored table as the source of a train."""

from collections.abc import Sequence

import pyarrow as pa

from embedbank.joins.untimed import date_columns
from embedbank.learning.columns import is_id_list
from embedbank.tables.keys import as_keys
from embedbank.tables.revisions import Table
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.methods import Method
from embedbank.trainers.protocol import TrainingData
from embedbank.trainers.sources.protocol import Prepared


class TableSource:
    """The key of a table, with the columns that the method reads."""

    def __init__(self, table: Table, method: Method, key: str, seed: int) -> None:
        table.check_columns([] if method.embeds_words else [key])
        self._table = table
        self._data = table_data(table, key, method.reads, seed)
        self.known = self._data.known

    def prepare(self, schedule: Schedule) -> Prepared:
        info = {"digest": self._table.digest, "sources": [self._table.ref]}
        return Prepared(self._data, info, static=self.known is None and not self._has_dates())

    def _has_dates(self) -> bool:
        plain = [column.name for column in self._table.schema if not pa.types.is_nested(column.type)]
        return bool(date_columns(self._table.scan(plain).rows, skip=[self._data.key]))


def table_data(table: Table, key: str, columns: Sequence[str] | None, seed: int) -> TrainingData:
    """Read a table's key with these columns, or with all. Words have no column, so the key may be absent."""
    keys = [key] if key in table.schema.names else []
    scan = table.scan(None if columns is None else [*keys, *columns])
    rows = scan.rows
    if keys and not is_id_list(rows[key].type):
        rows = rows.set_column(rows.column_names.index(key), key, as_keys(rows[key], key))
    times, known = (scan.times, scan.known) if table.definition.time else (None, None)
    features = tuple(name for name in table.feature_columns if name != key and name in rows.column_names)
    return TrainingData(rows, key, times, known, ids=tuple(keys), features=features, seed=seed)
