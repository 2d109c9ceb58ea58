"""A model on a server."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

import numpy as np
import orjson
import pyarrow as pa

from embedbank.aliases import Array, Data, Json, Time
from embedbank.arguments import checked_methods
from embedbank.client.connection import Connection, at_field, fields_of, matrix_of, path_of
from embedbank.client.pieces import post_in_pieces
from embedbank.learning import predictions
from embedbank.learning.predictions import Predictions, RowOptions, StaleTable
from embedbank.tables.arrays import is_list, is_text

if TYPE_CHECKING:
    from embedbank.serving.schemas.predictions import ModelDescription

_FEW_DICTS = 100
"""Up to this many dicts are quicker to send as JSON than to turn into a table."""
_JSON_ROWS = 2_000
"""Of one batch in JSON, which the server parses between other teams' requests."""


@checked_methods
class RemoteModel:
    """One version of a model on a server, from `Client.model`. Its calls are those of `Model`.

    Attributes:
        name: The model's name. `ref` adds the version, as in "churn@2".
        kind: "binary", "multiclass" or "regression".
        classes: The classes, in the order of their probabilities.
        inputs: The columns that a row needs. `signature` has their types and categories.
    """

    def __init__(self, connection: Connection, about: "ModelDescription") -> None:
        from embedbank.learning.signature import Signature  # Only models need the file readers that it loads.

        self.name = about["name"]
        self.ref = f"{self.name}@{about['version']}"
        self.kind = about["kind"]
        self.classes = about["classes"]
        self.inputs = about["inputs"]
        self._connection = connection
        self._about = about
        self.signature = Signature.from_json(dict(about))

    def predict(
        self, rows: Data, *, at: Time | None = None, allow_stale: bool = False, **reading: Unpack[RowOptions]
    ) -> Array:
        """Predict each row from the store as it was at the row's time. An unknown category gives a warning.

        Args:
            rows: A file, a table or a list of dicts, with the columns in `inputs`.
            at: When to ask rows that have no time column. The default is now.
            allow_stale: Whether to accept rows from long after an event table's last event.
            **reading: `timezone` and the options for reading a file, where they differ from the labels'.

        Returns:
            The probability of `classes[1]` or the value, (n,). For a multiclass model, (n, k) probabilities.

        Raises:
            InputError: An input is absent or has a value of the wrong type, or an event table is stale.
        """
        found = self.predictions(rows, at=at, allow_stale=allow_stale, **reading)
        predictions.warn_of_categories(found.unknown, self.signature)
        return found.values

    def predictions(
        self, rows: Data, *, at: Time | None = None, allow_stale: bool = False, **reading: Unpack[RowOptions]
    ) -> Predictions:
        """Predict, and list what the model did not know instead of warning of it.

        Args:
            rows, at, allow_stale, **reading: As for `predict`.

        Returns:
            What `predict` returns, with the unknown categories and IDs, and the stale tables.

        Raises:
            InputError: As for `predict`.
        """
        parts = self._post(rows, at_field(at, reading.get("timezone") or self.signature.timezone), reading)
        stale: list[StaleTable] = []
        unknown: Json = {}
        for notes in map(fields_of, parts):
            if notes["stale"]:  # The server names only the tables that this team may read.
                stale = list(dict.fromkeys([*stale, *(StaleTable(**table) for table in notes["stale_tables"] or [{}])]))
            for name, new in notes["unknown"].items():
                unknown[name] = list(dict.fromkeys([*unknown.get(name, ()), *new]))[: predictions.MOST_UNKNOWN]
        if not allow_stale:
            predictions.refuse_stale(stale)
        column = pa.concat_tables(parts)["prediction"]
        return Predictions(np.array(matrix_of(column) if pa.types.is_nested(column.type) else column), unknown, stale)

    def _post(self, rows: Data, when: Json, reading: RowOptions) -> list[pa.Table]:
        """Post the rows, and return the reply to each batch. The server reads them as a local model would."""
        from embedbank.learning.signature import is_records

        path = f"{path_of('models', self.ref)}/predict"
        if is_records(rows):
            columns = self.signature.input_columns(rows)
            is_complete = self._is_complete(columns, when)
            if not reading and (len(rows) <= _FEW_DICTS or not is_complete):
                return list(self._connection.post_batches(path, "rows", rows, _JSON_ROWS, when))
            rows = columns if is_complete else rows
        table = self.signature.table(rows, **reading)
        if self.signature.time not in (None, *table.column_names) and not when:
            self.signature.check_index(rows)
        sent = self._needed(table, self._is_complete(table.column_names, when))
        max_rows = self._about["max_rows"]
        max_bytes = self._about["max_bytes"]
        return post_in_pieces(self._connection, path, sent, orjson.dumps(when), max_rows=max_rows, max_bytes=max_bytes)

    def _is_complete(self, names: Iterable[str], when: Json) -> bool:
        """Whether these columns hold every input. If not, the server looks among the others for a misnamed one."""
        needed = set(self.inputs) - ({self.signature.time} if when else set())
        return bool(needed) and needed <= set(names)

    def _needed(self, rows: pa.Table, is_complete: bool) -> pa.Table:
        """Take the columns to send, in types that the server reads."""
        inputs = set(self.inputs)
        columns = {}
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            kind = values.type
            if name in inputs:
                only_empty_lists = is_list(kind) and pa.types.is_null(kind.value_type)
                columns[name] = values.cast(pa.large_list(pa.int64())) if only_empty_lists else values
            elif not is_complete:
                columns[name] = values if pa.types.is_primitive(kind) or is_text(kind) else pa.nulls(len(rows))
        return pa.table(columns)
