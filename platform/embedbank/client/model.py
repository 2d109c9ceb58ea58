"""A model on a server."""

from typing import TYPE_CHECKING, Unpack

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Data, Json, Time
from embedbank.arguments import checked_methods
from embedbank.client.connection import Connection, at_field, fields_of, matrix_of, path_of
from embedbank.learning import predictions
from embedbank.learning.predictions import Predictions, RowOptions, StaleTable

if TYPE_CHECKING:
    from embedbank.serving.schemas.predictions import ModelDescription

_MAX_ROWS = 2_000
"""Of one batch, under the limit in serving/limits.py."""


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
        from embedbank.learning.signature import is_records

        if is_records(rows):
            self.signature.check_fields(rows)
        if reading or not is_records(rows):
            rows = self.signature.table(rows, **reading).to_pylist()
        when = at_field(at, reading.get("timezone") or self.signature.timezone)
        parts = list(
            self._connection.post_batches(f"{path_of('models', self.ref)}/predict", "rows", rows, _MAX_ROWS, when)
        )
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
