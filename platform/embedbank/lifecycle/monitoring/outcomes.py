"""Outcomes that came after a fit, and the realised metric and calibration of the predictions that they belong to."""

from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Data, Int64s, Json
from embedbank.errors import InputError, check_columns, shown
from embedbank.learning import metrics
from embedbank.learning.columns import decoded, is_missing
from embedbank.learning.predictions import RowOptions
from embedbank.learning.signature import PreparedRows
from embedbank.lifecycle.monitoring.periods import FEWEST_ROWS, Alert, Findings, Period
from embedbank.models.inspection import entity_of, known_column, shortest_wait
from embedbank.models.model import Model
from embedbank.models.recording import coded_outcomes, identifying_columns, last_of_each, matching_rows
from embedbank.models.report.data import METRIC_NAMES
from embedbank.models.report.numbers import format_score
from embedbank.tables.reading import read
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.row_ids import row_codes
from embedbank.tables.times import nanoseconds, now

LOST_LEAD = 1 / 3
"""An alert needs the AUC to have lost this share of its lead over 0.5, even at the top of its 95% interval."""
GROWN_LOSS = 0.25
"""For log loss and RMSE, which move more with the season, it needs them to have grown by this share."""


@dataclass(frozen=True)
class Outcomes:
    """Labels: the IDs, time and inputs that they have, their times, when they became known, and their outcomes.

    `y` is a value, or a position in the model's classes. Static labels are asked, and known, now.
    """

    rows: pa.Table
    times: Int64s
    known: Int64s
    y: Array

    def take(self, rows: Array) -> "Outcomes":
        picked = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Outcomes(self.rows.take(picked), self.times[picked], self.known[picked], self.y[picked])


def read_outcomes(model: Model, labels: Data, **reading: Unpack[RowOptions]) -> Outcomes:
    """Read labels as the model's own were read. Rows without an outcome yet, or of a new class, are left out."""
    signature = model.signature
    table = signature.table(labels, **reading)
    check_columns([model.target, *filter(None, [model.time])], table.column_names, "the labels")
    table = table.filter(~is_missing(decoded(table[model.target])))
    entity = entity_of(model)
    if set(model.inputs) <= set(table.column_names):
        prepared = signature.read(table)
    elif entity in table.column_names:
        times = nanoseconds(table[model.time], column=model.time) if model.time else np.full(len(table), now())
        prepared = PreparedRows(table, table.select([]), times)
    else:
        check_columns([entity] if entity else model.inputs, table.column_names, "the labels")
    known = prepared.times + shortest_wait(model)
    column = known_column(model)
    if model.time and column in table.column_names:
        zone = reading.get("timezone") or signature.timezone
        conventions = Conventions.from_json(signature.conventions)
        parsed = read(table.select([column]), times=[column], timezone=zone, conventions=conventions)
        known = pc.coalesce(parsed[column].cast(pa.int64()), known).to_numpy()
    values = decoded(table[model.target])
    y = coded_outcomes(model, values)
    usable = np.isfinite(y)
    if model.classes and not usable.all() and (model.kind == "binary" or not usable.any()):
        raise InputError(
            f"The labels' {model.target!r} has {shown(pc.unique(values.filter(~usable)).to_pylist())}, but the classes "
            f"of {model.ref} are {shown(model.classes)}. Make the labels as they were made for the fit."
        )
    outcomes = Outcomes(pa.table(identifying_columns(model, prepared)), prepared.times, known, y).take(usable)
    return replace(outcomes, y=outcomes.y.astype(np.int64)) if model.classes else outcomes


def match_predictions(model: Model, labels: pa.Table, predicted: pa.Table) -> Int64s:
    """For each label, the position of its row among a period's predictions, or -1.

    Rows are matched by entity and time. Where those do not tell predictions apart, the other IDs and inputs do.
    """
    shared = [name for name in dict.fromkeys([*model.ids, *model.inputs]) if name in labels.column_names]
    shared = [name for name in shared if name in predicted.column_names]
    enough = [name for name in (entity_of(model), model.time) if name in shared]
    repeats_differ = len(enough) < len(shared) and (
        len(last_of_each(predicted, enough)) < len(last_of_each(predicted, shared))
    )
    columns = shared if repeats_differ or entity_of(model) not in enough else enough
    return matching_rows(labels.select(columns), predicted)


def realised(model: Model, period: Period, labels: Outcomes, predictions: Array) -> Findings:
    """The metrics and the calibration of a period's predictions, and an alert if they fall well short of the fit's."""
    y = labels.y
    scores = metrics.scores(model.kind, y, predictions)
    figures: Json = {name: None if np.isnan(value) else value for name, value in scores.items()}
    observed = predictions.argmax(axis=1) == y if model.kind == "multiclass" else y
    expected = predictions.max(axis=1) if model.kind == "multiclass" else predictions
    figures["expected"] = float(expected.mean())
    figures["observed"] = float(observed.mean())
    figures["calibration_curve"] = metrics.calibration(observed, expected)
    figures.setdefault("calibration", metrics.calibration_error(observed, expected))
    metric = metrics.HEADLINES[model.kind]
    if len(y) < FEWEST_ROWS or figures[metric] is None:
        return figures, None

    entity = entity_of(model)
    entities = row_codes(labels.rows.select([entity])) if entity in labels.rows.column_names else np.arange(len(y))
    draws = metrics.Bootstrap(model.kind, y, entities).headlines(predictions)[1:]
    low, high = np.nanquantile(draws, [0.025, 0.975]).tolist()
    figures |= {f"{metric}_low": low, f"{metric}_high": high}
    fitted = model.report.score
    falls_short = high < fitted - LOST_LEAD * (fitted - 0.5) if metric == "auc" else low > (1 + GROWN_LOSS) * fitted
    now_text, fitted_text = (format_score(metric, value, like=fitted) for value in (figures[metric], fitted))
    message = f"The realised {METRIC_NAMES[metric]} is {now_text}, against {fitted_text} in the fit's report."
    return figures, [Alert(period.name, "metric", metric, message)] if falls_short else []
