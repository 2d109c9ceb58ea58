"""Chooses between exact and approximate search, for each size, filter and k."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from embedbank import progress
from embedbank.neighbours.approximate import TUNED_K, ApproximateIndex, Search, set_bits
from embedbank.neighbours.exact import NOBODY, ExactIndex, Matrix, Metric, Nearest, Positions, Space

EXACT_LIMIT = 50_000
"""Up to this many entities, after filtering, every search is exact."""
_APPROXIMATE_K = 1_000
_CANDIDATES = 1 << 18
"""Neighbours sought at a time, which bounds the memory of a large batch."""

Cache = Callable[[str, Callable[[Path], None]], Path]


class Index:
    """Nearest neighbours among `vectors`. `cache(variant, build)` keeps what is slow to build, if there is a place."""

    def __init__(self, vectors: Matrix, metric: Metric, cache: Cache | None = None) -> None:
        self._space = Space(vectors, metric)
        self._cache = cache
        self._method = functools.lru_cache(maxsize=16)(self._choose)
        self._approximate: ApproximateIndex | None = None
        self._building = threading.Lock()

    @property
    def approximate(self) -> ApproximateIndex:
        with self._building:
            self._approximate = self._approximate or self._load()
            return self._approximate

    def _load(self) -> ApproximateIndex:
        def build() -> ApproximateIndex:
            with progress.task(f"Indexing {self._space.size:,} vectors"):
                return ApproximateIndex.build(self._space)

        if self._cache is None:
            return build()
        folder = self._cache(f"neighbours-{self._space.metric}", lambda folder: build().save(folder))
        return ApproximateIndex.load(self._space, folder)

    def recall(self) -> float:
        """The share of the true ten nearest that an unfiltered search was measured to find."""
        effort = self.approximate.effort if self._space.size > EXACT_LIMIT else None
        return 1.0 if effort is None else effort.recall

    def search(
        self,
        queries: Matrix,
        k: int,
        *,
        own: Positions = NOBODY,
        allowed: bytes | None = None,
        exact: bool = False,
    ) -> Nearest:
        """The `k` nearest of each query, other than its `own` position, among the positions in the bitmap `allowed`."""
        k = min(k, self._space.size)
        tuned_k = TUNED_K if k <= TUNED_K else 1 << (k - 1).bit_length()
        method = self._method(allowed, None if exact or k > _APPROXIMATE_K else tuned_k)
        if not len(queries) or not k:
            return Nearest(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
        if len(queries) <= (step := max(1, _CANDIDATES // k)):
            return method(queries, k, own)
        parts = [method(queries[at : at + step], k, own[at : at + step]) for at in range(0, len(queries), step)]
        return Nearest(*map(np.vstack, zip(*parts, strict=True)))

    def _choose(self, allowed: bytes | None, tuned_k: int | None) -> Search:
        bits = None if allowed is None else np.frombuffer(allowed, dtype=np.uint8)
        size = self._space.size if bits is None else int(np.bitwise_count(bits).sum())
        if tuned_k is None or size <= EXACT_LIMIT:
            return ExactIndex(self._space, set_bits(bits)).search
        index = self.approximate
        effort = index.effort if bits is None and tuned_k == TUNED_K else index.tune(tuned_k, bits)
        if effort is None:
            return ExactIndex(self._space, set_bits(bits)).search
        approximately = index.searcher(effort, bits)

        def search(queries: Matrix, k: int, own: Positions) -> Nearest:
            found = approximately(queries, k, own)
            if len(short := (found.positions[:, -1] < 0).nonzero()[0]):
                exactly, theirs = self._method(allowed, None), own[short] if len(own) else own
                found.positions[short], found.scores[short] = exactly(queries[short], k, theirs)
            return found

        return search


def bitmap(mask: NDArray[np.bool_]) -> bytes:
    """A mask over positions in the form that `Index.search` takes."""
    return np.packbits(mask, bitorder="little").tobytes()
