"""`Embedding`: lookups, neighbours and export for one version of an embedding."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import xxhash

from embedbank.aliases import Array, Bools, Data, Float32s, Int64s, Json, Keys, PathLike, Time
from embedbank.analysis import analyst
from embedbank.analysis.caching import cached_for
from embedbank.analysis.features import EntityFeatures
from embedbank.analysis.neighbours.exact import NOBODY, Metric
from embedbank.analysis.neighbours.index import Index
from embedbank.analysis.neighbours.results import COLUMNS, as_queries, to_frame
from embedbank.analysis.snapshots import Snapshot, recent_snapshot
from embedbank.analysis.vector_files import write_vectors
from embedbank.arguments import Count, checked_methods
from embedbank.embeddings.lookup import FOUND, MISSING, Lookup
from embedbank.embeddings.releases import Release, open_release
from embedbank.embeddings.versions import Version, status_codes
from embedbank.errors import InputError, LeakageError, NotFoundError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.joins.vectors import find_vectors
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import nullable, to_numbers
from embedbank.tables.keys import INTEGER, as_keys, cast_keys
from embedbank.tables.times import format_instant, instant_or_now, now, to_datetime

if TYPE_CHECKING:
    import pandas as pd

MAX_RESULT_ROWS = 200_000_000
"""Of one search. They take about 10 GB while the result is put together."""


@dataclass(slots=True)
class Neighbours:
    """The result of a search: the rows of all queries in order, and a (queries, k) mask of the ranks filled."""

    columns: dict[str, Array | pa.Array]
    filled: Bools

    @property
    def rows(self) -> pa.Table:
        arrays = [nullable(one) if isinstance(one, np.ndarray) else one for one in self.columns.values()]
        return pa.Table.from_arrays(arrays, list(self.columns))


def _take_keys(keys: pa.Array, positions: Int64s) -> Array | pa.Array:
    return to_numbers(keys, np.int64).take(positions) if keys.type == INTEGER else keys.take(nullable(positions))


def open_embedding(store: Repository, ref: str, at: Time | None = None) -> "Embedding":
    """Open an embedding for lookups and searches.

    Args:
        ref: The current version ("user"), one version ("user@3"), or a table's vector column ("tickets:text").
        at: Use the version that a row at this time may see, and features as of this time. The default is now.

    Returns:
        An `Embedding`. It keeps its version, so open it again to see a promotion.

    Raises:
        NotFoundError: There is no such embedding or version.
        LeakageError: `ref` names a version that is later than `at`.
    """
    time = None if at is None else instant_or_now(at)
    return Embedding(store, resolve_release(store, ref, time), time, sees_writes=True)


@checked_methods
class Embedding:
    """One version of an embedding, as `Store.embedding` opens it.

    Before the embedding's first version, `version` is None and every key is missing.

    An encoder, such as a profile, computes each lookup from the rows known at that moment. Its `keys`, `vectors`,
    searches and exports use one snapshot of all entities, which this object keeps from first use: see `indexed_at`.

    Attributes:
        name: The embedding's name.
        key: The ID column that its keys belong to.
        dim: The length of each vector.
    """

    def __init__(self, store: Repository, release: Release, at: int | None = None, sees_writes: bool = False) -> None:
        self.name = release.name
        self.key = release.key
        self.dim = release.dim
        self._store = store
        self._release = release
        self._at = at
        self._sees_writes = sees_writes
        self._version = release.newest if release.pinned else release.at(now() if at is None else at)
        if release.pinned and at is not None and at < release.newest.as_of_ns:
            raise LeakageError(
                f"{release.newest.ref} is as of {format_instant(release.newest.as_of_ns)}, after {format_instant(at)}. "
                f"Ask for {self.name!r} to get the version that this time may see."
            )

    def __repr__(self) -> str:
        return f"<Embedding {self.ref}: {len(self):,} keys of {self.key}, {self.dim} dimensions>"

    def __len__(self) -> int:
        return 0 if self._version is None else self.require_version().rows

    @property
    def version(self) -> int | None:
        """The version's number, or None if there is no version or the vectors are a table's column."""
        return None if self._version is None else self._version.number or None

    @property
    def ref(self) -> str:
        """The name and number, such as "user@3"."""
        return self.name if self.version is None else f"{self.name}@{self.version}"

    @property
    def space(self) -> int | None:
        """The number of the first version of its space. Vectors are comparable only within one. None for a column."""
        return self._release.space or None

    @property
    def release(self) -> int | None:
        """The number of the release that the version was chosen from, or None if it was asked for by number."""
        return self._release.id

    @property
    def as_of(self) -> datetime | None:
        """The version learned only from what was known before this time. None if it is static."""
        return None if self._version is None else self._version.as_of

    @property
    def is_encoder(self) -> bool:
        """Whether vectors are computed from tables when they are asked for."""
        return self._version is not None and self._version.is_encoder

    @property
    def indexed_at(self) -> datetime | None:
        """For an encoder, the time of the vectors that searches compare with and exports hold. Otherwise None."""
        return to_datetime(self._snapshot.time) if self.is_encoder else None

    @property
    def keys(self) -> Array:
        """The keys, in the order of `vectors`."""
        return self.require_version().keys.to_numpy(zero_copy_only=False)

    @property
    def vectors(self) -> Float32s:
        """A read-only matrix with a row for each of `keys`."""
        return self.require_version().vectors

    @property
    def info(self) -> Json:
        """How the version was made: its method, options, data and training curves."""
        return self._stored_version().info

    @property
    def features(self) -> EntityFeatures:
        """The features that `where` and `show` can name, as of this object's time."""
        return EntityFeatures(self._store, self.key, self._at)

    lookalikes = analyst.lookalikes
    segments = analyst.segments
    why = analyst.why
    head = analyst.head
    to_pandas = analyst.to_pandas

    def require_version(self) -> Version:
        """Get the table of vectors behind this object: the stored version, or an encoder's snapshot.

        Returns:
            The `Version`.

        Raises:
            NotFoundError: The embedding had no version yet at the time asked.
        """
        return self._snapshot.version if self.is_encoder else self._stored_version()

    @functools.cached_property
    def _snapshot(self) -> Snapshot:
        return recent_snapshot(self._store, self._encoder(), self.key, self._at)

    def _encoder(self) -> Version:
        """The version with its tables as they are now. A server opens them again itself, off its event loop."""
        if not self._sees_writes:
            return self._stored_version()
        reopen = functools.partial(open_release, self._store, self.ref)
        return self._store.until_next_write().get((Embedding, self.ref), reopen).newest

    def _stored_version(self) -> Version:
        if self._version is None:
            first = format_instant(self._release.versions[0].as_of_ns)
            raise NotFoundError(f"{self.name!r} has no version at that time. Its first is as of {first}.")
        return self._version

    def lookup(self, keys: Keys) -> Lookup:
        """Look up the vectors of keys.

        Args:
            keys: One key, or a list, array or column of them.

        Returns:
            A `Lookup` with `vectors` and a `status` for each key: "found", "fallback" if the version lacks the key,
            or "missing" if the key is null.

        Raises:
            InputError: The keys are not integers or text.
        """
        if self.is_encoder:
            asked = as_keys(keys, self.key)
            times = np.full(len(asked), now() if self._at is None else self._at)
            matrix, positions = find_vectors(self._encoder(), asked, times)
            return Lookup(matrix.take(positions, axis=0), status_codes(positions), self.version)
        if self._version is not None:
            found = self._version.lookup(keys)
            return found if found.version else replace(found, version=None)
        count = len(as_keys(keys, self.key))
        return Lookup(np.full((count, self.dim), np.nan, np.float32), np.full(count, MISSING, np.uint8), None)

    def neighbours(
        self,
        keys: Keys,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, object] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        """Find the entities nearest to each key, other than the key itself.

        Args:
            keys: One key, or a list, array or column of them.
            k: How many neighbours each query gets.
            metric: "cosine" or "dot", whose scores are similarities, or "l2", whose scores are distances.
            where: Conditions on the neighbours' features, such as `{"plan": "pro", "minutes": {">": 60}}`.
            show: Features to add as columns, such as `["plan"]`.
            exact: Compare with every vector. By default, over 50,000 entities are searched approximately.

        Returns:
            A DataFrame of `query`, `rank` (from 1), `key`, `score` and the shown features.

        Raises:
            NotFoundError: The version lacks a key.
            InputError: A feature is unknown, or the result would be too large.
        """
        return to_frame(self.nearest(keys=keys, k=k, metric=metric, where=where, show=show, exact=exact).columns)

    def search(
        self,
        vectors: Data,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, object] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        """Find the entities nearest to each vector.

        Args:
            vectors: One vector, or a matrix with a row for each query.
            k: How many neighbours each query gets.
            metric: "cosine" or "dot", whose scores are similarities, or "l2", whose scores are distances.
            where: Conditions on the neighbours' features, such as `{"plan": "pro", "minutes": {">": 60}}`.
            show: Features to add as columns, such as `["plan"]`.
            exact: Compare with every vector. By default, over 50,000 entities are searched approximately.

        Returns:
            A DataFrame of `query` (the vector's position), `rank` (from 1), `key`, `score` and the shown features.

        Raises:
            InputError: A vector has the wrong dimension or is not finite, or a feature is unknown.
        """
        return to_frame(self.nearest(vectors=vectors, k=k, metric=metric, where=where, show=show, exact=exact).columns)

    def nearest(
        self,
        *,
        keys: Keys | None = None,
        vectors: Data | None = None,
        k: Count = 10,
        metric: Metric = "cosine",
        where: Mapping[str, object] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
        features: EntityFeatures | None = None,
    ) -> Neighbours:
        """Search as `neighbours` and `search` do, without pandas. The server and the command line use this.

        Args:
            keys: The entities to search from.
            vectors: The vectors to search from, in place of `keys`.
            k: How many neighbours each query gets.
            metric: "cosine" or "dot", whose scores are similarities, or "l2", whose scores are distances.
            where: Conditions on the neighbours' features, such as `{"plan": "pro", "minutes": {">": 60}}`.
            show: Features to add as columns, such as `["plan"]`.
            exact: Compare with every vector. By default, over 50,000 entities are searched approximately.
            features: The tables that `where` and `show` may name. The default is all.

        Returns:
            `Neighbours`, whose `rows` is an Arrow table.
        """
        version = self.require_version()
        index = self.index(metric)
        if (keys is None) == (vectors is None):
            raise InputError("Give either keys or vectors to find the neighbours of.")
        if keys is None:
            queries = as_queries(vectors, self.dim)
            own = NOBODY
        else:  # An encoder's queries are current, and may be of entities that are newer than its snapshot.
            asked_keys = as_keys(keys, self.key)
            looked_up = self.lookup(asked_keys)
            self._check_known(asked_keys, looked_up.codes == FOUND)
            queries = looked_up.vectors
            own = version.positions(asked_keys).astype(np.int64)
        rows = len(queries) * min(k, len(self))
        if rows > MAX_RESULT_ROWS:
            raise InputError(
                f"k={k:,} for {len(queries):,} queries would give {rows:,} rows, and the most is {MAX_RESULT_ROWS:,}. "
                "Give a smaller k, or ask in batches."
            )
        features = features or self.features
        allowed = features.allowed(where, version) if where else None
        found = index.search(queries, k, own=own, allowed=allowed, exact=exact)

        filled = found.positions >= 0
        query, rank = map(np.ascontiguousarray, filled.nonzero())
        positions = found.positions[filled]
        asked = query if keys is None else _take_keys(cast_keys(asked_keys, version.keys.type), query)
        columns = dict(
            zip(COLUMNS, (asked, rank + 1, _take_keys(version.keys, positions), found.scores[filled]), strict=True)
        )
        shown = features.values(show, version.keys.take(nullable(positions))) if show else {}
        return Neighbours(columns | shown, filled)

    def positions(self, keys: Keys) -> Int64s:
        """Find the rows of keys in `vectors`.

        Args:
            keys: One key, or a list, array or column of them.

        Returns:
            A row number for each key.

        Raises:
            NotFoundError: The version lacks a key.
        """
        asked = as_keys(keys, self.key)
        positions = self.require_version().contents.index.find([asked])
        self._check_known(asked, positions >= 0)
        return positions.astype(np.int64)

    def _check_known(self, keys: pa.Array, known: Bools) -> None:
        if not known.all():
            key = keys[int(known.argmin())].as_py()
            raise NotFoundError(f"The key {key!r:.200} is unknown to {self.ref}, so it has no neighbours.")

    def index(self, metric: Metric = "cosine") -> Index:
        """Get the search index, which is built on first use and then cached.

        Args:
            metric: "cosine", "dot" or "l2".

        Returns:
            The `Index`.
        """
        store = self._store
        version = self.require_version()

        def make() -> Index:
            source = version.file or xxhash.xxh3_128_hexdigest(version.vectors.data)
            return Index(version.vectors, metric, functools.partial(store.files.cached, source), store.memory_cache)

        size = 8 * version.rows + (0 if version.file else version.vectors.nbytes)
        return cached_for(store, version, metric, make, size)

    def recall(self, metric: Metric = "cosine") -> float:
        """Build the search index if there is none yet, and report how accurate it is.

        Args:
            metric: "cosine", "dot" or "l2".

        Returns:
            The share of the true ten nearest that a search was measured to find, or 1 where search is exact.
        """
        return self.index(metric).recall()

    def export(self, path: PathLike) -> list[Path]:
        """Write the keys and vectors to a file.

        Args:
            path: A .parquet, .csv or .npy file. `x.npy` gets its keys in `x.keys.npy`.

        Returns:
            The files written.

        Raises:
            InputError: The suffix is unknown, or the file cannot be written.
        """
        return write_vectors(self.require_version(), self.key, Path(path).expanduser())
