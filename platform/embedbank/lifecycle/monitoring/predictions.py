"""The predictions of each period: those that were recorded, or else those that the model gives for it now."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Int64s
from embedbank.errors import NotFoundError
from embedbank.learning.signature import PreparedRows
from embedbank.lifecycle.monitoring.outcomes import Outcomes
from embedbank.lifecycle.monitoring.periods import Period
from embedbank.models.entities import current_entities, entity_key, longest_absence
from embedbank.models.inspection import last_label
from embedbank.models.model import Model, open_model
from embedbank.models.recording import (
    KNOWN_AT,
    PREDICTED_AT,
    PREDICTED_BY,
    identity_of,
    last_of_each,
    newest_column,
    predictions_table,
    replayed_rows,
)
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import find_table
from embedbank.tables.times import nanoseconds


@dataclass(frozen=True)
class Predicted:
    """A period's predictions, in the columns of the recorded ones, and where their rows come from."""

    rows: pa.Table
    times: Int64s
    values: Array
    source: Literal["recorded", "labels", "entities"]


class PredictionFinder:
    """Finds a model's predictions up to the time `until`. With `all_versions`, other versions' recorded ones count."""

    def __init__(
        self, store: Repository, model: Model, labels: Outcomes | None, until: int, *, all_versions: bool
    ) -> None:
        self._store = store
        self._model = model
        self._labels = labels
        self._time = model.time or PREDICTED_AT
        self.versions = {model.ref: model}
        self._recorded = self._read_recorded(until, all_versions)
        self.recorded_times = self._times(self._recorded) if self._recorded else np.empty(0, np.int64)

    def seen_in(self, table: str) -> tuple[Int64s, Int64s]:
        """The times of the recorded predictions that read a table, and that of the newest row that each saw."""
        column = newest_column(table)
        if not self._recorded or column not in self._recorded.column_names:
            return self.recorded_times[:0], self.recorded_times[:0]
        rows = self._recorded.select([self._time, column]).drop_null()
        return self._times(rows), nanoseconds(rows[column], column=column)

    def of(self, period: Period) -> Predicted | None:
        """The recorded predictions, or else those for the period's labels, or else for the entities at its start.

        Rows from before the model's last label are never predicted anew, since it learned from them.
        """
        model = self._model
        recorded = period.holds(self.recorded_times)
        if self._recorded and recorded.any():
            return self._predicted(self._latest(self._recorded.filter(recorded)), "recorded")
        if predicted := self.of_labels(period, model):
            return predicted
        if model.time and period.start > last_label(model) and entity_key(model):
            entities = current_entities(self._store, model, self._active, period.start)
            return self._predicted(replayed_rows(model, entities), "entities") if len(entities.times) else None
        return None

    def of_labels(self, period: Period, version: Model) -> Predicted | None:
        """A version's predictions for the period's labels, if those have its inputs and came after its own."""
        labels = self._labels
        if labels is None or not set(version.inputs) <= set(labels.rows.column_names):
            return None
        unseen = period.holds(labels.times) & (labels.times > last_label(version))
        if not unseen.any():
            return None
        rows = labels.rows.filter(unseen)
        inputs = version.signature.read(rows.select(version.inputs)).rows
        return self._predicted(replayed_rows(version, PreparedRows(rows, inputs, labels.times[unseen])), "labels")

    @cached_property
    def _active(self) -> np.timedelta64 | None:
        return longest_absence(self._store, self._model)

    def _read_recorded(self, until: int, all_versions: bool) -> pa.Table | None:
        table = find_table(self._store, predictions_table(self._model.name))
        if table is None or not {PREDICTED_BY, self._time, *self._columns} <= set(table.schema.names):
            return None
        scan = table.scan()
        rows = scan.rows.filter(scan.times <= until)
        refs = [ref for ref in pc.unique(rows[PREDICTED_BY]).to_pylist() if all_versions and self._is_alike(ref)]
        wanted = pc.is_in(rows[PREDICTED_BY], pa.array([self._model.ref, *refs], rows[PREDICTED_BY].type))
        return rows.filter(pc.and_(wanted, rows[self._columns[-1]].is_valid()))

    def _is_alike(self, ref: str) -> bool:
        """Whether a version predicts the same thing. A deleted one is taken to, and has no drift to show."""
        try:
            version = self.versions[ref] = open_model(self._store, ref)
        except NotFoundError:
            return True
        return (version.target, version.classes) == (self._model.target, self._model.classes)

    def _latest(self, rows: pa.Table) -> pa.Table:
        """Each row's last prediction. One by a version whose labels were known by then comes before any other."""
        in_time = self._times(rows) >= nanoseconds(rows[KNOWN_AT], column=KNOWN_AT)
        return last_of_each(rows.take(in_time.argsort(kind="stable")), identity_of(self._model, rows))

    def _predicted(self, rows: pa.Table, source: Literal["recorded", "labels", "entities"]) -> Predicted:
        values = np.column_stack([rows[name].to_numpy() for name in self._columns])
        return Predicted(rows, self._times(rows), values if self._model.kind == "multiclass" else values[:, 0], source)

    def _times(self, rows: pa.Table) -> Int64s:
        return nanoseconds(rows[self._time], column=self._time)

    @property
    def _columns(self) -> list[str]:
        return [f"p_{value}" for value in self._model.classes] if self._model.kind == "multiclass" else ["prediction"]
