"""`Embedding`: lookups, neighbours and export for one version of an embedding."""

import functools
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import xxhash

from embedbank.aliases import Array, Float32s, Int64s, Json, Keys, PathLike, Time
from embedbank.analysis import analyst, searching
from embedbank.analysis.caching import cached_for
from embedbank.analysis.features import EntityFeatures
from embedbank.analysis.neighbours.exact import Metric
from embedbank.analysis.neighbours.index import Index
from embedbank.analysis.snapshots import Snapshot, recent_snapshot
from embedbank.analysis.ticket_index import TicketIndex
from embedbank.analysis.vector_files import VectorFormat, write_vectors
from embedbank.arguments import checked_methods
from embedbank.embeddings.lookup import MISSING, Lookup
from embedbank.embeddings.releases import Release, open_release
from embedbank.embeddings.versions import ENCODER, Version, status_codes
from embedbank.errors import LeakageError, NotFoundError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.joins.vectors import find_vectors
from embedbank.storage.repository import Repository
from embedbank.tables.keys import as_keys
from embedbank.tables.times import format_instant, instant_or_now, now, to_datetime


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
    The searches of a ticket embedding always see the table's current rows.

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
        self._erasures = store.recent_erasure_count() if sees_writes else 0
        self._kept_snapshot: Snapshot | None = None
        self._chosen = release.newest if release.pinned else release.at(self._time)
        if release.pinned and at is not None and at < release.newest.as_of_ns:
            raise LeakageError(
                f"{release.newest.ref} is as of {format_instant(release.newest.as_of_ns)}, after {format_instant(at)}. "
                f"Ask for {self.name!r} to get the version that this time may see."
            )

    def __repr__(self) -> str:
        return f"<Embedding {self.ref}: {len(self):,} keys of {self.key}, {self.dim} dimensions>"

    def __len__(self) -> int:
        if self._version is None:
            return 0
        if self.encodes_rows:
            return TicketIndex(self.current_version(), self.features).count()
        return self.require_version().rows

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
    def encodes_rows(self) -> bool:
        """Whether this is a ticket embedding, which can be searched with a row that is not stored."""
        info = (self._version or self._release.newest).info
        return ENCODER in info and info[ENCODER]["kind"] == "ticket"

    @property
    def encodes_text(self) -> bool:
        """Whether it can be searched with text."""
        return self.encodes_rows and bool((self._version or self._release.newest).info["columns"]["text"])

    @property
    def indexed_at(self) -> datetime | None:
        """For an encoder, the time of the vectors that searches compare with and exports hold. Otherwise None."""
        if self.encodes_rows:
            return to_datetime(self._time)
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

    neighbours = searching.neighbours
    search = searching.search
    nearest = searching.nearest
    encode = searching.encode
    warm = searching.warm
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

    @property
    def _time(self) -> int:
        return now() if self._at is None else self._at

    @property
    def _version(self) -> Version | None:
        """The version chosen on opening. An erasure replaces its files, so it is then opened again."""
        if self._sees_writes and self._erasures != (erasures := self._store.recent_erasure_count()):
            if self._chosen is not None:
                ref = f"{self.name}@{self._chosen.number}" if self._chosen.number else self.name
                self._chosen = resolve_release(self._store, ref, self._at).newest
            self._kept_snapshot = None
            self._erasures = erasures
        return self._chosen

    @property
    def _snapshot(self) -> Snapshot:
        if self._kept_snapshot is None:
            self._kept_snapshot = recent_snapshot(self._store, self.current_version(), self.key, self._at)
        return self._kept_snapshot

    def current_version(self) -> Version:
        """Get the stored version. That of an encoder comes with its tables as they are now.

        Returns:
            The `Version`.

        Raises:
            NotFoundError: The embedding had no version yet at the time asked.
        """
        if not (self._sees_writes and self.is_encoder):  # A server opens the tables again itself, off its event loop.
            return self._stored_version()
        reopen = functools.partial(open_release, self._store, self.ref)
        return self._store.until_next_write().get((Embedding, self.ref), reopen).newest

    def _stored_version(self) -> Version:
        if self._version is None:
            first = format_instant(self._release.versions[0].as_of_ns)
            remedy = " Train it with an earlier as_of, or with every." if self._release.newest.is_encoder else ""
            raise NotFoundError(f"{self.name!r} has no version at that time. Its first is as of {first}.{remedy}")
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
            times = np.full(len(asked), self._time)
            matrix, positions = find_vectors(self.current_version(), asked, times)
            return Lookup(matrix.take(positions, axis=0), status_codes(positions), self.version)
        if self._version is not None:
            found = self._version.lookup(keys)
            return found if found.version else replace(found, version=None)
        count = len(as_keys(keys, self.key))
        return Lookup(np.full((count, self.dim), np.nan, np.float32), np.full(count, MISSING, np.uint8), None)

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
        searching.check_known(self, asked, positions >= 0)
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

    def recall(self, metric: Metric = "cosine") -> float:
        """Build the search index if there is none yet, and report how accurate it is.

        Args:
            metric: "cosine", "dot" or "l2".

        Returns:
            The share of the true ten nearest that a search was measured to find, or 1 where search is exact.
        """
        return self.index(metric).recall()

    def export(self, path: PathLike, format: VectorFormat | None = None) -> list[Path | str]:
        """Write the keys and vectors to a file.

        Args:
            path: A .parquet, .csv, .tsv, .npy or .vec (word2vec text) file, or its s3:// or gs:// URL. `x.npy` gets
                its keys in `x.keys.npy`.
            format: Another tool's format, whatever the ending. "projector" writes `x.tsv` and `x.metadata.tsv` for
                TensorBoard's Projector.

        Returns:
            The files written.

        Raises:
            InputError: The suffix is unknown, or the file cannot be written.
        """
        return write_vectors(self.require_version(), self.key, path, format)
