"""Searching a ticket embedding, and encoding tickets that are not stored.

A row's vector never changes, so each segment of the table has an index of its own. An append adds a small index, and a
time or a filter is a mask over the rows. Nothing needs a snapshot of all the tickets.
"""

from collections.abc import Callable, Mapping, Sized
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from embedbank.aliases import Data, Float32s, Int64s
from embedbank.analysis.features import EntityFeatures, Where
from embedbank.analysis.neighbours.exact import FEW_QUERIES, NOBODY, Metric
from embedbank.analysis.neighbours.index import Index, bitmap
from embedbank.analysis.neighbours.results import Found
from embedbank.arguments import as_tuple
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, check_columns
from embedbank.joins.encoders.reading import entities, load
from embedbank.joins.encoders.ticket import TicketEncoder, locate
from embedbank.storage.memory_cache import DEFAULT_BYTES
from embedbank.tables.buffers import flags, nullable, text_array
from embedbank.tables.keys import TEXT, as_keys, contiguous
from embedbank.tables.reading import read
from embedbank.tables.reading.conventions import Conventions
from embedbank.tables.segments import Segment
from embedbank.text.pretrained import open_model


class _Shard(NamedTuple):
    """A segment that has candidates. `allowed` is their bitmap, or None if all its rows are."""

    number: int
    allowed: bytes | None
    size: int


class TicketIndex:
    """The tickets of `version` that are known at the time of `features`, which also serves their filters."""

    def __init__(self, version: Version, features: EntityFeatures) -> None:
        self._encoder = cast(TicketEncoder, load(version))
        self._table = version.tables[self._encoder.table]
        self._features = features
        self._store = features.store
        self._time = features.time

    def encode_text(self, text: object) -> Float32s:
        """Return the vectors of tickets that have only this text."""
        texts: tuple[Any, ...] = as_tuple(text)
        columns = self._encoder.text_columns
        if not columns:
            raise InputError(f"These vectors read no text. Give a row of: {', '.join(self._encoder.reads)}.")
        if not all(isinstance(one, str) for one in texts):
            raise InputError("Each query must be text. Leave out those that are missing.")
        encodable = [one.encode(errors="replace").decode() for one in texts]
        return self._vectors({columns[0]: text_array(encodable).cast(TEXT)}, len(texts))

    def encode_rows(self, data: Data) -> Float32s:
        """Return the vectors of rows, which are read as the table's own were. A column that they lack is null."""
        table = self._table
        if isinstance(data, Mapping) and any(
            isinstance(one, str) or not isinstance(one, Sized) for one in data.values()
        ):
            data = [data]  # One row, not a dict of columns.
        rows = read(data, like=table.schema, conventions=Conventions.from_json(table.conventions))
        unknown = [name for name in rows.column_names if name not in table.schema.names]
        check_columns(unknown, self._encoder.reads, "the columns that these vectors read")
        given = [name for name in self._encoder.reads if name in rows.column_names]
        return self._vectors({name: self._typed(name, rows[name]) for name in given}, len(rows))

    def _typed(self, name: str, values: pa.ChunkedArray) -> pa.Array:
        kind = self._table.schema.field(name).type
        if name in self._table.definition.keys:
            return as_keys(values, name)
        is_number = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
        try:
            return contiguous(values.cast(pa.float64() if is_number else kind, safe=False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"Column {name!r} holds {kind}: {error}") from error

    def _vectors(self, columns: dict[str, pa.Array], count: int) -> Float32s:
        schema = self._table.schema
        absent = {name: pa.nulls(count, schema.field(name).type) for name in self._encoder.reads}
        vectors = self._encoder.vectors(self._table, pa.table(absent | columns))
        empty = np.flatnonzero(~vectors.any(axis=1))
        if len(empty):
            raise InputError(f"Query {empty[0]} has nothing to search by: no value in {', '.join(absent)}.")
        return vectors

    def count(self) -> int:
        return sum(shard.size for shard in self._shards(None))

    def search(
        self, queries: Float32s, own_keys: pa.Array | None, k: int, metric: Metric, where: Where | None, exact: bool
    ) -> Found:
        """Search each segment, and keep the best `k` of all. A query never finds its key in `own_keys`."""
        key = self._encoder.key
        # Approximate search is tuned for each mask, which is not worth it for a few queries at one time.
        exact = exact or (self._features.at is not None and len(queries) <= FEW_QUERIES)
        own_segments, own_rows = self._locate(own_keys) if own_keys is not None else (NOBODY, NOBODY)
        scores = [np.empty((len(queries), 0), np.float32)]
        places = [np.empty((len(queries), 0), np.int64)]
        keys = [as_keys(self._table.schema.empty_table()[key], key)]
        for shard in self._shards(where):
            segment = self._table.segments[shard.number]
            own = np.where(own_segments == shard.number, own_rows, -1)
            index = self._index(segment, metric)
            found = index.search(queries, k, own=own, allowed=shard.allowed, exact=exact, unusual=own_keys is None)
            numbers = sum(map(len, keys)) + np.arange(found.positions.size).reshape(found.positions.shape)
            scores.append(found.scores)
            places.append(np.where(found.positions >= 0, numbers, -1))
            keys.append(as_keys(segment.columns[key].take(nullable(found.positions.clip(0).ravel())), key))
        all_scores = np.hstack(scores)
        all_places = np.hstack(places)
        distances = np.where(all_places < 0, np.inf, all_scores if metric == "l2" else -all_scores)
        best = distances.argsort(axis=1, kind="stable")[:, :k]
        chosen = np.take_along_axis(all_places, best, axis=1)
        filled = chosen >= 0
        chosen_keys = pa.concat_arrays(keys).take(nullable(chosen[filled]))
        return Found(np.take_along_axis(all_scores, best, axis=1), filled, chosen_keys)

    def warm(self) -> None:
        """Open the text model, and build or map each segment's vectors and index."""
        meaning = self._encoder.meaning
        if meaning is not None:
            open_model(meaning.model, meaning.digest)
        if self._encoder.text_columns:
            self.encode_text("a first query loads the compiled loops")
        self.search(np.ones((1, self._encoder.dim), np.float32), None, 1, "cosine", None, exact=False)

    def _locate(self, keys: pa.Array) -> tuple[Int64s, Int64s]:
        return locate(self._table, self._encoder.key, keys, np.full(len(keys), self._time))

    def _index(self, segment: Segment, metric: Metric) -> Index:
        store = self._store
        variant = self._encoder.variant

        def on_disk(name: str, build: Callable[[Path], None]) -> Path:
            return store.files.cached(segment.file, f"{variant} {name}", build)

        def make() -> Index:
            return Index(self._encoder.of_segment(self._table, segment)["vectors"], metric, on_disk, store.memory_cache)

        key = (TicketIndex, segment.file, variant, metric)
        return store.memory_cache.get(key, make, lambda _: DEFAULT_BYTES + 8 * segment.rows)

    def _shards(self, where: Where | None) -> list[_Shard]:
        """Find the candidates: each key's newest row at the time, if it has a vector and passes the filter."""
        table = self._table
        features = self._features

        def find() -> list[_Shard]:
            keys = entities([table], self._encoder.key, self._time)
            segments, rows = self._locate(keys.filter(flags(features.passing(where, keys))) if where else keys)
            shards = []
            for number in np.unique(segments[segments >= 0]).tolist():
                mask = np.zeros(table.segments[number].rows, np.bool_)
                mask[rows[segments == number]] = True
                mask &= self._encoder.of_segment(table, table.segments[number])["found"]
                shards.append(_Shard(number, None if mask.all() else bitmap(mask), int(mask.sum())))
            return shards

        moment = features.moment([(table, (self._encoder.key,))])
        filter_key = features.filter_key(where) if where else None
        key = (_Shard, self._encoder.variant, table.ref, table.digest, moment, filter_key)
        return self._store.memory_cache.get(key, find, lambda _: DEFAULT_BYTES + table.rows // 8)
