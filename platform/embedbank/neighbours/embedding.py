"""`Embedding`: lookups, neighbours and export for one version of an embedding."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from embedbank.aliases import Array, Bools, Data, Float32s, Int64s, Json, Keys, PathLike, Time
from embedbank.arguments import Count, checked_methods
from embedbank.embeddings.lookup import MISSING, Lookup
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, LeakageError, NotFoundError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.neighbours.caching import cached_for
from embedbank.neighbours.exact import NOBODY, Metric
from embedbank.neighbours.features import EntityFeatures
from embedbank.neighbours.index import Index
from embedbank.neighbours.results import COLUMNS, as_queries, to_frame
from embedbank.neighbours.vector_files import write_vectors
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import nullable, to_numbers
from embedbank.tables.keys import INTEGER, as_keys
from embedbank.tables.times import format_instant, instant_or_now, now

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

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


def _keys_at(version: Version, positions: Int64s) -> Array | pa.Array:
    keys = version.keys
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
    return Embedding(store, resolve_release(store, ref, time), time)


@checked_methods
class Embedding:
    """One version of an embedding, as `Store.embedding` opens it.

    Before the embedding's first version, `version` is None and every key is missing.

    Attributes:
        name: The embedding's name.
        key: The ID column that its keys belong to.
        dim: The length of each vector.
    """

    def __init__(self, store: Repository, release: Release, at: int | None = None) -> None:
        self.name = release.name
        self.key = release.key
        self.dim = release.dim
        self._store = store
        self._release = release
        self._at = at
        self._version = release.newest if release.pinned else release.at(now() if at is None else at)
        if release.pinned and at is not None and at < release.newest.as_of_ns:
            raise LeakageError(
                f"{release.newest.ref} is as of {format_instant(release.newest.as_of_ns)}, after {format_instant(at)}. "
                f"Ask for {self.name!r} to get the version that this time may see."
            )

    def __repr__(self) -> str:
        return f"<Embedding {self.ref}: {len(self):,} keys of {self.key}, {self.dim} dimensions>"

    def __len__(self) -> int:
        return 0 if self._version is None else self._version.rows

    @property
    def version(self) -> int | None:
        """The version's number, or None if there is no version or the vectors are a table's column."""
        return None if self._version is None else self._version.number or None

    @property
    def ref(self) -> str:
        """The name and number, such as "user@3"."""
        return self.name if self.version is None else f"{self.name}@{self.version}"

    @property
    def as_of(self) -> datetime | None:
        """The version learned only from what was known before this time. None if it is static."""
        return None if self._version is None else self._version.as_of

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
        return self.require_version().info

    def require_version(self) -> Version:
        """Get the stored version behind this object.

        Returns:
            The `Version`.

        Raises:
            NotFoundError: The embedding had no version yet at the time asked.
        """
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
        own = NOBODY if keys is None else self.positions(keys)
        queries = as_queries(vectors, self.dim) if keys is None else version.contents.matrix.take(own, axis=0)
        rows = len(queries) * min(k, len(self))
        if rows > MAX_RESULT_ROWS:
            raise InputError(
                f"k={k:,} for {len(queries):,} queries would give {rows:,} rows, and the most is {MAX_RESULT_ROWS:,}. "
                "Give a smaller k, or ask in batches."
            )
        features = features or EntityFeatures(self._store, self.key, self._at)
        allowed = features.allowed(where, version) if where else None
        found = index.search(queries, k, own=own, allowed=allowed, exact=exact)

        filled = found.positions >= 0
        query, rank = filled.nonzero()
        positions = found.positions[filled]
        asked = query.copy() if keys is None else _keys_at(version, own.take(query))
        columns = dict(zip(COLUMNS, (asked, rank + 1, _keys_at(version, positions), found.scores[filled]), strict=True))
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
        if np.count_nonzero(positions < 0):
            key = asked[int(positions.argmin())].as_py()
            raise NotFoundError(f"The key {key!r:.200} is unknown to {self.ref}, so it has no neighbours.")
        return positions.astype(np.int64)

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

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Compute something from this version once, and keep it in the store's memory cache.

        Args:
            key: Tells this result from the others of the version.
            make: Computes the result.

        Returns:
            The result.
        """
        return cached_for(self._store, self.require_version(), key, make)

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
