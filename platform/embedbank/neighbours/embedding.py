"""The handle through which an embedding is read."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from embedbank.arguments import Count, checked_methods
from embedbank.embeddings.lookup import MISSING, Lookup
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, LeakageError, NotFoundError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.neighbours.derived import derived
from embedbank.neighbours.exact import NOBODY, Matrix, Metric, Positions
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

MAX_RESULT_ROWS = 200_000_000
"""Of one search. They take about 10 GB while the result is put together."""


@dataclass(slots=True)
class Neighbours:
    """The rows of all queries one after another, in NumPy or Arrow columns, and which ranks each query has."""

    columns: dict[str, Any]
    filled: NDArray[np.bool_]

    @property
    def rows(self) -> pa.Table:
        arrays = [nullable(one) if isinstance(one, np.ndarray) else one for one in self.columns.values()]
        return pa.Table.from_arrays(arrays, list(self.columns))


def _keys_at(version: Version, positions: Positions) -> Any:
    keys = version.keys
    return to_numbers(keys, np.int64).take(positions) if keys.type == INTEGER else keys.take(nullable(positions))


def open_embedding(store: Repository, ref: str, at: Any = None) -> "Embedding":
    """An embedding's current version ("user"), one version ("user@3") or a table's vector column ("tickets:text").

    With `at`, it is the version that a row at that time may see, and features are as of that time.
    The handle keeps its version: open it again to see a promotion.
    """
    time = None if at is None else instant_or_now(at)
    return Embedding(store, resolve_release(store, ref, time), time)


@checked_methods
class Embedding:
    """One version of an embedding. Before the first version, `version` is None and every key is missing."""

    def __init__(self, store: Repository, release: Release, at: int | None = None) -> None:
        self.name, self.key, self.dim = release.name, release.key, release.dim
        self._store, self._release, self._at = store, release, at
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
        return None if self._version is None else self._version.number or None

    @property
    def ref(self) -> str:
        return self.name if self.version is None else f"{self.name}@{self.version}"

    @property
    def as_of(self) -> datetime | None:
        return None if self._version is None else self._version.as_of

    @property
    def keys(self) -> NDArray[Any]:
        return self.require_version().keys.to_numpy(zero_copy_only=False)

    @property
    def vectors(self) -> Matrix:
        """A read-only matrix with a row for each of `keys`."""
        return self.require_version().vectors

    @property
    def info(self) -> dict[str, Any]:
        """How the version was made: its method, options, data and training curves."""
        return self.require_version().info

    def require_version(self) -> Version:
        if self._version is None:
            first = format_instant(self._release.versions[0].as_of_ns)
            raise NotFoundError(f"{self.name!r} has no version at that time. Its first is as of {first}.")
        return self._version

    def lookup(self, keys: Any) -> Lookup:
        """The vector and status of each key: "found", "fallback" if the version lacks it, "missing" if it is null."""
        if self._version is not None:
            found = self._version.lookup(keys)
            return found if found.version else replace(found, version=None)
        count = len(as_keys(keys, self.key))
        return Lookup(np.full((count, self.dim), np.nan, np.float32), np.full(count, MISSING, np.uint8), None)

    def neighbours(
        self,
        keys: Any,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, Any] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        """The `k` entities nearest to each key, other than itself, as rows of query, rank (from 1), key and score.

        The score is a similarity, or for "l2" a distance. `where={"plan": "pro", "minutes": {">": 60}}` filters by
        features, and `show=["plan"]` adds them as columns. Large tables are searched approximately unless `exact`.
        """
        return to_frame(self._nearest(keys, None, k, metric, where, show, exact).columns)

    def search(
        self,
        vectors: Any,
        k: Count = 10,
        *,
        metric: Metric = "cosine",
        where: Mapping[str, Any] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
    ) -> "pd.DataFrame":
        """As `neighbours`, for one vector or a matrix of them. `query` is the vector's position."""
        return to_frame(self._nearest(None, vectors, k, metric, where, show, exact).columns)

    def nearest(
        self,
        *,
        keys: Any = None,
        vectors: Any = None,
        k: Count = 10,
        metric: Metric = "cosine",
        where: Mapping[str, Any] | None = None,
        show: Sequence[str] = (),
        exact: bool = False,
        features: EntityFeatures | None = None,
    ) -> Neighbours:
        """What `neighbours` and `search` return, without pandas. `features` may narrow the tables that can be named."""
        return self._nearest(keys, vectors, k, metric, where, show, exact, features)

    def _nearest(
        self,
        keys: Any,
        vectors: Any,
        k: int,
        metric: Metric,
        where: Mapping[str, Any] | None,
        show: Sequence[str],
        exact: bool,
        features: EntityFeatures | None = None,
    ) -> Neighbours:
        version = self.require_version()
        index = self.index(metric)
        if (keys is None) == (vectors is None):
            raise InputError("Give either keys or vectors to find the neighbours of.")
        own = NOBODY if keys is None else self.positions(keys)
        queries = as_queries(vectors, self.dim) if keys is None else version.contents.matrix.take(own, axis=0)
        if (rows := len(queries) * min(k, len(self))) > MAX_RESULT_ROWS:
            raise InputError(
                f"k={k:,} for {len(queries):,} queries would give {rows:,} rows, and the most is {MAX_RESULT_ROWS:,}. "
                "Give a smaller k, or ask in batches."
            )
        features = features or EntityFeatures(self._store, self.key, self._at)
        allowed = features.allowed(where, version) if where else None
        found = index.search(queries, k, own=own, allowed=allowed, exact=exact)

        filled = found.positions >= 0
        (query, rank), positions = filled.nonzero(), found.positions[filled]
        asked = query.copy() if keys is None else _keys_at(version, own.take(query))
        columns = dict(zip(COLUMNS, (asked, rank + 1, _keys_at(version, positions), found.scores[filled]), strict=True))
        shown = features.values(show, version.keys.take(nullable(positions))) if show else {}
        return Neighbours(columns | shown, filled)

    def positions(self, keys: Any) -> Positions:
        """Each key's row in `vectors`. A key that the version lacks is an error."""
        asked = as_keys(keys, self.key)
        positions = self.require_version().contents.index.find([asked])
        if np.count_nonzero(positions < 0):
            key = asked[int(positions.argmin())].as_py()
            raise NotFoundError(f"The key {key!r:.200} is unknown to {self.ref}, so it has no neighbours.")
        return positions.astype(np.int64)

    def index(self, metric: Metric = "cosine") -> Index:
        """The search index, which is built on first use and then kept in the store's cache."""
        version = self.require_version()

        def make() -> Index:
            source = version.file or xxhash.xxh3_128_hexdigest(version.vectors.data)
            return Index(version.vectors, metric, functools.partial(self._store.files.cached, source))

        return derived(version, metric, make)

    def recall(self, metric: Metric = "cosine") -> float:
        """The share of the true ten nearest that a search was measured to find; 1 where search is exact."""
        return self.index(metric).recall()

    def export(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the keys and vectors as Parquet, CSV or npy, by the suffix, and return the files written."""
        return write_vectors(self.require_version(), self.key, Path(path).expanduser())
