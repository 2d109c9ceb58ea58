"""Chooses between exact and approximate search, for each size, filter and k."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from embedbank import progress
from embedbank.aliases import Bools, Float32s, Int64s
from embedbank.analysis.neighbours.approximate import TUNED_K, ApproximateIndex, Effort, Search, set_bits
from embedbank.analysis.neighbours.exact import NOBODY, ExactIndex, Metric, MetricSpace, Nearest
from embedbank.storage.memory_cache import DEFAULT_BYTES, MemoryCache

EXACT_LIMIT = 50_000
"""Up to this many entities, after filtering, every search is exact."""
_APPROXIMATE_K = 1_000
"""A search for more neighbours than this is exact."""
_NEARLY_ALL = 0.99
"""A filter that lets this share through, as when a few rows were replaced, needs no tuning of its own."""
_UNUSUAL_EFFORT = 8
"""Among 100,000 tickets, new texts found 88% of their neighbours at the tuned effort, and 99% at this multiple."""
_CANDIDATES = 1 << 18
"""Neighbours sought at a time, which bounds the memory of a large batch."""

DiskCache = Callable[[str, Callable[[Path], None]], Path]
"""Takes a variant and a function that fills a folder, and returns the folder, as `Files.cached` does."""


class Index:
    """Nearest neighbours among `vectors`. The FAISS index is kept on `disk`, and tunings and blocks in `memory`."""

    def __init__(self, vectors: Float32s, metric: Metric, disk: DiskCache, memory: MemoryCache) -> None:
        self._space = MetricSpace(vectors, metric)
        self._disk = disk
        self._memory = memory
        self._identity = object()

    @property
    def approximate(self) -> ApproximateIndex:
        """The FAISS index, which is built or loaded on first use."""
        return self._memory.get((self._identity, ApproximateIndex), self._load, lambda index: index.nbytes)

    def _load(self) -> ApproximateIndex:
        def build(folder: Path) -> None:
            with progress.task(f"Indexing {self._space.size:,} vectors"):
                ApproximateIndex.build(self._space).save(folder)

        return ApproximateIndex.load(self._space, self._disk(f"neighbours-{self._space.metric}", build))

    def recall(self) -> float:
        """Return the share of the true ten nearest that an unfiltered search was measured to find."""
        effort = self.approximate.effort if self._space.size > EXACT_LIMIT else None
        return 1.0 if effort is None else effort.recall

    def search(
        self,
        queries: Float32s,
        k: int,
        *,
        own: Int64s = NOBODY,
        allowed: bytes | None = None,
        exact: bool = False,
        unusual: bool = False,
    ) -> Nearest:
        """Find the `k` nearest for each query among the bitmap `allowed`, leaving out the query's `own` position.

        `unusual` says that the queries are unlike the stored vectors, on which approximate search was tuned.
        """
        k = min(k, self._space.size)
        method = self._exact(allowed) if exact or k > _APPROXIMATE_K else self._fastest(allowed, k, unusual)
        if not len(queries) or not k:
            return Nearest(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
        step = max(1, _CANDIDATES // k)
        if len(queries) <= step:
            return method(queries, k, own)
        parts = [method(queries[at : at + step], k, own[at : at + step]) for at in range(0, len(queries), step)]
        return Nearest(*map(np.vstack, zip(*parts, strict=True)))

    def _exact(self, allowed: bytes | None) -> Search:
        def make() -> ExactIndex:
            return ExactIndex(self._space, set_bits(allowed))

        return self._memory.get((self._identity, allowed), make, lambda index: DEFAULT_BYTES + index.nbytes).search

    def _fastest(self, allowed: bytes | None, k: int, unusual: bool) -> Search:
        """Return approximate search where that is worthwhile and accurate enough, and exact search elsewhere."""
        tuned_k = TUNED_K if k <= TUNED_K else 1 << (k - 1).bit_length()
        effort = self._memory.get((self._identity, allowed, tuned_k), lambda: self._tune(allowed, tuned_k))
        if effort is None:
            return self._exact(allowed)
        if unusual:
            effort = Effort(effort.probes * _UNUSUAL_EFFORT, effort.candidates * _UNUSUAL_EFFORT, effort.recall)
        approximately = self.approximate.searcher(effort, allowed)

        def search(queries: Float32s, k: int, own: Int64s) -> Nearest:
            found = approximately(queries, k, own)
            short = np.flatnonzero(found.positions[:, -1] < 0)
            if len(short):  # The probed lists held under k entities for these queries.
                again = self._exact(allowed)(queries[short], k, own[short] if len(own) else own)
                found.positions[short] = again.positions
                found.scores[short] = again.scores
            return found

        return search

    def _tune(self, allowed: bytes | None, k: int) -> Effort | None:
        size = self._space.size if allowed is None else int.from_bytes(allowed).bit_count()
        if size <= EXACT_LIMIT:
            return None
        if k == TUNED_K and size >= _NEARLY_ALL * self._space.size:
            return self.approximate.effort
        return self.approximate.tune(k, allowed)


def bitmap(mask: Bools) -> bytes:
    """Pack a mask over positions into the form that `Index.search` takes."""
    return np.packbits(mask, bitorder="little").tobytes()
