"""Pooling an embedding over an entity's earlier events, or over a list of IDs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.embeddings.lookup import FOUND, MISSING, Matrix
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError
from embedbank.joins.asof import match
from embedbank.joins.features import Columns, History, Pool
from embedbank.joins.request import Answer, Request, by_version
from embedbank.joins.windows import sweeps
from embedbank.joins.windows.series import as_floats
from embedbank.joins.windows.timeline import Asked, Events, Sweep, Timeline
from embedbank.tables.arrays import is_list
from embedbank.tables.buffers import frozen, nullable
from embedbank.tables.key_index import Positions
from embedbank.tables.keys import as_keys, whole


class _Pools:
    """The pooled vectors of one feature, filled in version by version."""

    def __init__(self, feature: History | Pool, count: int, dim: int) -> None:
        self._feature = feature
        self._vectors, self._filled = np.empty((count, dim), np.float32), np.zeros(count, np.bool_)

    def fill(self, asked: Asked, events: Events, positions: Positions, matrix: Matrix, weights: Any = None) -> None:
        """Pool `matrix[positions]` over the events of these label rows, skipping negative positions."""
        over, half_life = getattr(self._feature, "over", None), getattr(self._feature, "half_life", None)
        weights = np.ones(len(positions)) if weights is None else weights
        if len(usable := np.flatnonzero(positions >= 0)) < len(positions):
            events, positions, weights = events.only(usable), positions.take(usable), weights.take(usable)
        rate, mean = math.log(2) / half_life if half_life else 0.0, self._feature.agg == "mean"
        inputs = (asked.times, events.times, frozen(weights), positions, frozen(matrix), rate, mean)
        outputs = (np.zeros(len(positions), np.int8), self._filled, self._vectors)
        sweep = Sweep(asked, events)
        sweep.run(sweeps.pool, asked.rows, *sweep.windows(over), *inputs, *outputs)

    def add_to(self, answer: Answer) -> None:
        self._vectors[~self._filled] = np.nan
        answer.add_vectors(str(self._feature.name), self._vectors, np.where(self._filled, FOUND, MISSING).astype("u1"))


def _exploded(events: Events, ids: pa.Array, column: str) -> tuple[Events, pa.Array]:
    """One event for each ID, where a column holds lists of them."""
    if not is_list(ids.type):
        return events, as_keys(ids, column)
    sizes = pc.list_value_length(ids).fill_null(0).to_numpy()
    return events.only(np.arange(len(ids)).repeat(sizes)), as_keys(ids.flatten(), column)


def join_history(feature: Any, request: Request, answer: Answer) -> None:
    source, keys = feature.embedding, request.keys(feature.key)
    versioned = isinstance(source, Release)
    dim = source.dim if versioned else source.table.schema.field(source.columns[0]).type.list_size
    pools = _Pools(feature, len(request), dim)
    for version, rows in by_version(source, request.times) if versioned else [(None, np.arange(len(request)))]:
        if versioned and version is None:
            continue
        own_keys = keys if len(rows) == len(request) else [column.take(nullable(rows)) for column in keys]
        asked = Asked.sort(own_keys, request.times.take(rows))
        timeline = Timeline(feature.table, feature.by, asked.keys, *asked.spans(feature.over))
        events = timeline.matching(feature.where, feature.weight)
        if version is not None:
            events, ids = _exploded(events, timeline.column(feature.column, events), feature.column)
            positions, matrix = version.matrix_rows(ids), version.contents.matrix
        else:
            events, positions, matrix = _content_vectors(feature, timeline, events)
        weights = as_floats(timeline.column(feature.weight, events)) if feature.weight else None
        if weights is not None and not np.isfinite(weights).all():
            raise InputError(
                f"Column {feature.weight!r} holds inf, which cannot be a weight. Filter it out with where."
            )
        pools.fill(replace(asked, rows=rows.take(asked.rows)), events, positions, matrix, weights)
    pools.add_to(answer)


def _content_vectors(feature: Any, timeline: Timeline, events: Events) -> tuple[Events, Positions, Matrix]:
    """Each event's vector from a vector column: its own row's, or its ID's at the time the event became known."""
    source: Columns = feature.embedding
    (column,) = source.columns or ()
    if source.table.name == feature.table.name and feature.column is None:
        vectors = timeline.column(column, events)
    else:
        events, ids = _exploded(events, timeline.column(feature.column, events), feature.column)
        visible = np.maximum(events.times, events.known) if events.late else events.times
        vectors = match(source.table, tuple(source.by or ()), [ids], visible).picked.column(column)
    matrix = to_matrix(vectors).astype(np.float32, copy=False)
    positions = np.where(np.isfinite(matrix).all(axis=1), np.arange(len(matrix)), -1).astype(np.int32)
    return events, positions, matrix


def join_pool(feature: Pool, request: Request, answer: Answer) -> None:
    earlier = answer.columns.get(feature.column)
    lists = whole(request.rows[feature.column]) if earlier is None else earlier
    if not is_list(lists.type) and lists.null_count < len(lists):
        raise InputError(f"Pool needs lists of IDs, but column {feature.column!r} holds {lists.type}.")
    pools = _Pools(feature, len(request), feature.embedding.dim)
    for version, rows in by_version(feature.embedding, request.times):
        if version is not None:
            # Each row is a key of its own, with one event just before it.
            starts, zeros = np.arange(len(rows) + 1), np.zeros(len(rows), np.int64)
            events, ids = _exploded(Events(starts, zeros), lists.take(nullable(rows)), feature.column)
            pools.fill(Asked(rows, zeros + 1, starts, []), events, version.matrix_rows(ids), version.contents.matrix)
    pools.add_to(answer)
