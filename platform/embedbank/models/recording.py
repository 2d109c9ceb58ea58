"""The tables that keep what a model predicted, and the outcomes that followed.

Both are ordinary features tables, keyed by the labels' entity, so Feast, grants and erasure cover them. Each holds the
rows' IDs and inputs, from which the model's features can be computed again.
"""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Float64s, Int64s, Json
from embedbank.errors import InputError, TableWarning
from embedbank.learning.columns import by_name, decoded, is_id_list, numbers
from embedbank.learning.signature import PreparedRows
from embedbank.learning.splits import at_most
from embedbank.models.inspection import entity_of, last_known, last_label, timed_tables
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.buffers import nullable
from embedbank.tables.freshness import newest_times
from embedbank.tables.keys import TEXT, as_keys
from embedbank.tables.revisions import STATIC, find_table
from embedbank.tables.row_ids import row_codes
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.times import nanoseconds, now
from embedbank.tables.writing.adding import add_features

if TYPE_CHECKING:
    from embedbank.models.model import Model

PREDICTED_BY = "predicted_by"
"""The column that names the model's version, such as "churn@2". It is also the key if the labels had no ID."""
PREDICTED_AT = "predicted_at"
"""The time column, for a model of static labels."""
KNOWN_AT = "usable_from"
"""The column that says from when a row may be joined: not before the model's own labels were known."""
GATE_OUTCOMES = 20_000
"""The gate replays a model on at most this many outcomes, which measure a change in AUC to about 0.003."""


def predictions_table(model: str) -> str:
    return f"{model}_predictions"


def outcomes_table(model: str) -> str:
    return f"{model}_outcomes"


def newest_column(table: str) -> str:
    """The column that has the time of the newest row of this table that each prediction saw."""
    return f"newest_in_{table}"


def identifying_columns(model: "Model", prepared: PreparedRows) -> dict[str, pa.Array | pa.ChunkedArray]:
    """The rows' IDs, entity first, then their time and their other inputs."""
    given = by_name(prepared.given) | by_name(prepared.rows)
    present = [name for name in model.ids if name in given]
    ids = {name: given[name] if is_id_list(given[name].type) else as_keys(given[name], name) for name in present}
    inputs = {name: decoded(given[name]) for name in prepared.rows.column_names if name not in (*ids, model.time)}
    return ids | {model.time or PREDICTED_AT: as_times(prepared.times)} | inputs


def record_predictions(
    store: Repository, model: "Model", prepared: PreparedRows, predictions: Mapping[str, object]
) -> None:
    """Add predictions to the model's table, with how fresh the tables were that it read."""
    if not len(prepared.times):
        return
    entity = entity_of(model)
    if entity is not None and entity not in prepared.given.column_names:
        raise InputError(f"To be recorded, the rows need the column {entity!r}, which says whom each is about.")
    rows = prediction_rows(model, prepared, predictions)
    name = predictions_table(model.name)
    rows = _new_rows(store, name, rows, identity=[*identity_of(model, rows), PREDICTED_BY], values=list(predictions))
    _append(store, name, rows, model, f"What the model {model.name} predicted.")


def prediction_rows(model: "Model", prepared: PreparedRows, predictions: Mapping[str, object]) -> pa.Table:
    """Predictions in the columns of the model's table."""
    about = {PREDICTED_BY: pa.repeat(model.ref, len(prepared.times))}
    about[KNOWN_AT] = as_times(np.maximum(prepared.times, last_known(model)))
    about |= {newest_column(table.name): as_times(newest_times(table, prepared.times)) for table in timed_tables(model)}
    given = identifying_columns(model, prepared)
    if clash := given.keys() & {*about, *predictions}:
        raise InputError(f"{model.ref} reads a column {min(clash)!r}, which recording needs. Refit with another name.")
    return pa.table({**given, **predictions, **about})


def replayed_rows(model: "Model", prepared: PreparedRows) -> pa.Table:
    """Predict rows, even of stale tables, and return what would be recorded for them."""
    return prediction_rows(model, prepared, model._as_columns(model._values(prepared, "local")))


def outcome_rows(model: "Model", predicted: pa.Table, y: Array, known: Int64s) -> pa.Table:
    """Rows that were predicted, with their outcomes. `y` is a value, or a position in the model's classes."""
    outcomes = y if model.kind == "regression" else pa.array(model.classes).take(y)
    given = by_name(predicted.select([*identity_of(model, predicted), PREDICTED_BY]))
    return pa.table(given | {model.target: outcomes, KNOWN_AT: as_times(known)})


def record_outcomes(store: Repository, model: "Model", rows: pa.Table) -> None:
    """Add what `outcome_rows` gave to the model's table of outcomes."""
    name = outcomes_table(model.name)
    identity = identity_of(model, rows)
    rows = _new_rows(store, name, last_of_each(rows, identity), identity=identity, values=[model.target])
    _append(store, name, rows, model, f"Outcomes that came after the model {model.name} was fitted.")


def newer_outcomes(store: Repository, model: "Model") -> tuple[PreparedRows, Array, Int64s] | None:
    """The kept outcomes from after the model's last label, if it can read them: rows, `y`, and when each was known."""
    table = find_table(store, outcomes_table(model.name))
    if table is None or model.time is None or not {*model.inputs, model.target} <= set(table.schema.names):
        return None
    scan = table.scan()
    rows = scan.rows.filter((scan.times > last_label(model)) & (scan.known <= now()))
    rows = last_of_each(rows, identity_of(model, rows))
    y = coded_outcomes(model, decoded(rows[model.target]))
    kept = at_most(np.flatnonzero(np.isfinite(y)), GATE_OUTCOMES)
    rows = rows.take(kept)
    y = y[kept] if model.kind == "regression" else y[kept].astype(np.int64)
    return model.signature.read(rows.select(model.inputs)), y, nanoseconds(rows[KNOWN_AT], column=KNOWN_AT)


def coded_outcomes(model: "Model", values: pa.Array) -> Float64s:
    """Each outcome as a number, or as its position in the model's classes. A class that the model lacks is NaN."""
    if model.kind == "regression":
        return numbers(values, model.target)
    positions = {spelling: at for at, value in enumerate(model.classes) for spelling in (value, str(value))}
    distinct = pc.unique(values)
    found = [positions.get(value, positions.get(str(value), np.nan)) for value in distinct.to_pylist()]
    return np.array(found, np.float64)[pc.index_in(values, distinct).to_numpy()]


def identity_of(model: "Model", rows: pa.Table) -> list[str]:
    """The columns that tell one row to predict from another."""
    names = dict.fromkeys([*model.ids, model.time or PREDICTED_AT, *model.inputs])
    return [name for name in names if name in rows.column_names]


def _new_rows(store: Repository, name: str, rows: pa.Table, *, identity: list[str], values: list[str]) -> pa.Table:
    """The rows whose `values` differ from those of the table's last row with the same `identity`."""
    table = find_table(store, name)
    compared = [*identity, *values]
    if table is None or table.definition.time not in identity or not set(compared) <= set(table.schema.names):
        return rows
    scan = table.scan(compared)
    asked = np.unique(rows[table.definition.time].cast(pa.int64()))
    held = last_of_each(scan.rows.filter(np.isin(scan.times, asked)), identity)
    return rows.filter(matching_rows(rows.select(compared), held) < 0)


def _append(store: Repository, name: str, rows: pa.Table, model: "Model", description: str) -> None:
    if len(rows):
        roles: Json = {
            "key": entity_of(model) or PREDICTED_BY,
            "time": model.time or PREDICTED_AT,
            "known_at": KNOWN_AT,
        }
        if find_table(store, name) is None:
            roles |= {"owner": model.owner, "description": description}
        with warnings.catch_warnings(action="ignore", category=TableWarning):  # Versions differ in their inputs.
            add_features(store, name, rows, mode="append", **roles)


def last_of_each(rows: pa.Table, columns: list[str]) -> pa.Table:
    """Of the rows that are equal in these columns, keep the last."""
    codes = row_codes(rows.select(columns))
    last = np.full(len(rows), -1)
    np.maximum.at(last, codes, np.arange(len(rows)))
    return rows.filter(last[codes] == np.arange(len(rows)))


def matching_rows(rows: pa.Table, others: pa.Table) -> Int64s:
    """For each row, the position of the last equal one in `others`, which has the same columns, or -1."""
    columns = {name: _one_type(others[name], rows[name]) for name in rows.column_names}
    codes = row_codes(pa.table(columns))
    positions = np.full(len(codes), -1)
    np.maximum.at(positions, codes[: len(others)], np.arange(len(others)))
    return positions[codes[len(others) :]]


def _one_type(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.ChunkedArray:
    """Two columns end to end. Keys may be integers in one and text in the other, and numbers of different widths."""
    if is_text(first.type) or is_text(second.type):
        return pa.chunked_array([*first.cast(TEXT).chunks, *second.cast(TEXT).chunks], TEXT)
    tables = [pa.table({"values": column}) for column in (first, second)]
    return pa.concat_tables(tables, promote_options="permissive")["values"]


def as_times(times: Int64s) -> pa.Array:
    return nullable(times, times != STATIC).view(TIMESTAMP)
