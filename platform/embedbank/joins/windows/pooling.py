"""Pooling an embedding over an entity's earlier events, or over a list of IDs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Float64s, Int32s, Int64s
from embedbank.embeddings.lookup import FOUND, MISSING, Matrix
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError
from embedbank.joins.request import Output, Request
from embedbank.joins.resolved import ColumnsJoin, HistoryJoin, PoolJoin
from embedbank.joins.vectors import by_version, column_vectors, find_vectors
from embedbank.joins.windows.aggregates import as_floats
from embedbank.joins.windows.cached_keys import CachedKey, KeyCache
from embedbank.joins.windows.sweeps import pool, pool_blocks
from embedbank.joins.windows.timeline import ALL_HISTORY, Events, SortedRows, Sweep, Timeline
from embedbank.tables.arrays import is_list
from embedbank.tables.buffers import frozen, nullable
from embedbank.tables.keys import as_keys, contiguous
from embedbank.tables.matching import take_keys
from embedbank.tables.revisions import STATIC

_BLOCK_SIZE = 1024
"""The events in a block of a cached history. A window of a million then has about as many blocks as loose events."""
_EVENT_BYTES = 40
"""The rough size of a cached event, without a vector of its own."""


@dataclass(eq=False)
class _EventVectors:
    """Events with their `weights` and their vectors, `matrix[positions]`."""

    events: Events
    weights: Float64s
    positions: Int32s
    matrix: Matrix

    @classmethod
    def of(cls, events: Events, matrix: Matrix, positions: Int32s, weights: Float64s) -> "_EventVectors":
        """Leave out the events that have no vector, whose positions are negative."""
        usable = np.flatnonzero(positions >= 0)
        if len(usable) < len(positions):
            events = events.only(usable)
            positions = positions.take(usable)
            weights = weights.take(usable)
        return cls(events, frozen(weights), positions, frozen(matrix))

    @cached_property
    def blocks(self) -> tuple[Float64s, Int64s]:
        """The arguments `blocks` and `block_times` of `pool_blocks`."""
        count = len(self.positions) // _BLOCK_SIZE
        return np.empty((count, self.matrix.shape[1] + 2)), np.zeros((count, 3), np.int64)


class _Pools:
    """The pooled vectors of one join, filled in version by version."""

    def __init__(self, rows: int, dim: int, agg: str, over: int | None = None, half_life: int | None = None) -> None:
        self._mean = agg == "mean"
        self._over = over
        self._decay = math.log(2) / half_life if half_life else 0.0
        self._vectors = np.empty((rows, dim), np.float32)
        self._filled = np.zeros(rows, np.bool_)

    def fill(self, rows: SortedRows, vectors: _EventVectors) -> None:
        """Pool for these rows, in one sweep over their keys' events."""
        inputs = (rows.times, vectors.events.times, vectors.weights, vectors.positions, vectors.matrix)
        inside = np.zeros(len(vectors.positions), np.int8)
        sweep = Sweep(rows, vectors.events)
        outputs = (inside, self._filled, self._vectors)
        sweep.run(pool, rows.numbers, *sweep.windows(self._over), *inputs, self._decay, self._mean, *outputs)

    def fill_from_cache(self, rows: SortedRows, cached: CachedKey[_EventVectors]) -> Float64s:
        """Pool for a few rows of one key, and return each one's sum of absolute weights."""
        totals = np.zeros((len(rows.times), self._vectors.shape[1] + 2))
        outputs = (totals, np.full(len(totals), STATIC), self._filled, self._vectors)
        with cached.lock:
            for part in cached.parts:
                events = part.events
                low, high = Sweep(rows, events).bounds(np.array([self._over or ALL_HISTORY, 0]))
                windows = (rows.numbers, low, high, rows.times, events.times, events.known, events.replaced)
                inputs = (part.weights, part.positions, part.matrix, self._decay, self._mean, _BLOCK_SIZE)
                arguments = (*windows, *inputs, *part.blocks, *outputs)
                pool_blocks(*arguments)
        return totals[:, -1]

    def add_to(self, output: Output, name: str) -> None:
        self._vectors[~self._filled] = np.nan
        output.add_vectors(name, self._vectors, np.where(self._filled, FOUND, MISSING).astype(np.uint8))


def join_history(join: HistoryJoin, request: Request, output: Output) -> None:
    source = join.embedding
    pools = _Pools(len(request), _dimensions(source), join.agg, join.over, join.half_life)
    if isinstance(source, Release):
        for version, numbers in by_version(source, request.times):
            if version is not None:
                _pool_events(join, version, request, numbers, pools)
    else:
        _pool_events(join, source, request, np.arange(len(request)), pools)
    pools.add_to(output, join.name)


def _pool_events(
    join: HistoryJoin, source: Version | ColumnsJoin, request: Request, numbers: Int64s, pools: _Pools
) -> None:
    """Pool for the rows with these numbers."""
    keys = [take_keys(column, numbers) for column in request.keys(join.key)]
    rows = SortedRows.sort(keys, request.times.take(numbers))
    cached = _cached_key(join, source, rows)
    rows = replace(rows, count=len(request), numbers=numbers.take(rows.numbers))
    if cached is None:
        vectors = _event_vectors(join, source, Timeline(join.table, join.by, rows.keys, *rows.spans(join.over)))
        pools.fill(rows, vectors)
        weights = vectors.weights
    else:
        weights = pools.fill_from_cache(rows, cached)
    if join.weight and not np.isfinite(weights).all():
        raise InputError(f"Column {join.weight!r} holds inf, which cannot be a weight. Filter it out with where.")


def _event_vectors(join: HistoryJoin, source: Version | ColumnsJoin, timeline: Timeline) -> _EventVectors:
    """An event's ID is looked up as of the time when the event became known."""
    events = timeline.matching(join.where, join.weight)
    if join.column is None:
        assert isinstance(source, ColumnsJoin)
        matrix, positions = column_vectors(timeline.column(source.columns[0], events))
    else:
        events, ids = _one_event_per_id(events, timeline.column(join.column, events), join.column)
        known = np.maximum(events.times, events.known) if events.late else events.times
        matrix, positions = find_vectors(source, ids, known)
    weights = as_floats(timeline.column(join.weight, events)) if join.weight else np.ones(len(positions))
    return _EventVectors.of(events, matrix, positions, weights)


def _cached_key(join: HistoryJoin, source: Version | ColumnsJoin, rows: SortedRows) -> CachedKey[_EventVectors] | None:
    """Return the cached history of the rows' key, if they have one key and its history is long."""
    identity: list[object]
    if isinstance(source, ColumnsJoin):
        identity = [source.columns, source.by, join.column and source.table.digest]
    elif source.file is not None:
        identity = [source.file, source.attachments, [table.digest for table in source.tables.values()]]
    else:
        return None
    name = repr([identity, join.column, join.weight, join.half_life, join.where])
    shares_matrix = isinstance(source, Version) and not source.is_encoder
    event_bytes = _EVENT_BYTES + (0 if shares_matrix else 4 * _dimensions(source))
    cache = KeyCache(join, name, partial(_event_vectors, join, source), join.over, event_bytes, only_long=True)
    return cache.find(rows)


def _dimensions(source: Release | Version | ColumnsJoin) -> int:
    if isinstance(source, ColumnsJoin):
        return int(source.table.schema.field(source.columns[0]).type.list_size)
    return source.dim


def join_pool(join: PoolJoin, request: Request, output: Output) -> None:
    """Pool lists as if they were histories: each row is a key of its own, with its IDs as events just before it."""
    lists = output.columns[join.column] if join.column in output.columns else contiguous(request.rows[join.column])
    if not is_list(lists.type) and lists.null_count < len(lists):
        raise InputError(f"Pool needs lists of IDs, but column {join.column!r} holds {lists.type}.")
    pools = _Pools(len(request), join.embedding.dim, join.agg)
    for version, numbers in by_version(join.embedding, request.times):
        if version is not None:
            starts = np.arange(len(numbers) + 1)
            rows = SortedRows(len(request), numbers, np.ones(len(numbers), np.int64), starts, [])
            events = Events(starts, np.zeros(len(numbers), np.int64))
            events, ids = _one_event_per_id(events, lists.take(nullable(numbers)), join.column)
            times = request.times.take(numbers).repeat(np.diff(events.starts))
            pools.fill(rows, _EventVectors.of(events, *find_vectors(version, ids, times), np.ones(len(ids))))
    pools.add_to(output, join.name)


def _one_event_per_id(events: Events, ids: pa.Array, column: str) -> tuple[Events, pa.Array]:
    """Where a column holds lists of IDs, repeat each event for each of its IDs."""
    if not is_list(ids.type):
        return events, as_keys(ids, column)
    sizes = pc.list_value_length(ids).fill_null(0).to_numpy()
    return events.only(np.arange(len(ids)).repeat(sizes)), as_keys(ids.flatten(), column)
