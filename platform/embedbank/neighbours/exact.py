"""The three metrics, and exact search under them."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from embedbank.embeddings.lookup import Matrix
from embedbank.kernels import in_parallel, inline, kernel_sized_by, slices
from embedbank.tables.buffers import frozen

Metric = Literal["cosine", "dot", "l2"]
METRICS = get_args(Metric)
_COSINE, _DOT, _L2 = range(3)
Positions = NDArray[np.int64]
NOBODY: Positions = np.empty(0, np.int64)
"""The own positions of queries that are no stored entities."""

_BLOCK_VALUES = 1 << 24
"""Numbers that exact search copies at a time: 64 MB."""
_FEW_QUERIES = 8
"""Up to this many are quicker to compare with the stored vectors where they lie than with copies."""


class Nearest(NamedTuple):
    """Two arrays of shape (queries, k), best first. A position of -1 fills a row that ran out of entities."""

    positions: Positions
    scores: Matrix


def unit(vectors: Matrix) -> Matrix:
    """A copy with each row scaled to length 1. Zero rows stay zero. In float64, no float32 overflows when squared."""
    scales = (np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64) + 1e-300) ** -0.5
    return np.multiply(vectors, scales[:, None], out=np.empty_like(vectors))


@inline
def _sort(distances: Any, found: Any, count: int) -> None:
    """Shell's sort, in place: NumPy's would spend longer on its arrays than on a query's few candidates."""
    gap = count
    while gap > 1:
        gap = 1 if gap < 64 else gap // 3 | 1
        for at in range(gap, count):
            distance, position, hole = distances[at], found[at], at
            while hole >= gap and distances[hole - gap] > distance:
                distances[hole], found[hole] = distances[hole - gap], found[hole - gap]
                hole -= gap
            distances[hole], found[hole] = distance, position


@kernel_sized_by("candidates", few=500, fastmath={"reassoc", "contract"})
def _rank(
    metric: int, vectors: Any, scales: Any, own: Any, candidates: Any, raw: Any, positions: Any, scores: Any
) -> None:
    """Keep each query's nearest candidates but its `own`, by their `raw` products or squared distances.

    Those in the running are cut to k whenever room runs out. The `scales` that take vectors to length 1 are filled in
    on first use, so that a search reads only its candidates.
    """
    k, count = positions.shape[1], candidates.shape[1]
    distances, found = np.empty(2 * k + 64, np.float64), np.empty(2 * k + 64, np.int64)
    for row in range(len(candidates)):
        held, worst = 0, np.inf
        for at in range(count):
            position = candidates[row, at]
            if position >= 0 and not (len(own) and position == own[row]):
                if metric == _COSINE and scales[position] == 0:
                    square = 1e-300
                    for dimension in range(vectors.shape[1]):
                        square += np.float64(vectors[position, dimension]) ** 2
                    scales[position] = 1 / np.sqrt(square)
                factor = 1.0 if metric == _L2 else -1.0 if metric == _DOT else -scales[position]
                distances[held], found[held] = factor * np.float64(raw[row, at]), position
                held += distances[held] <= worst
            if held == len(found) or at == count - 1:
                _sort(distances, found, held)
                held, worst = min(held, k), distances[k - 1]
        for place in range(k):
            distance = distances[place] if place < held else 0.0
            score = np.sqrt(distance) if metric == _L2 else 0.0 - distance
            positions[row, place] = found[place] if place < held else -1
            scores[row, place] = min(score, 1.0) if metric == _COSINE else score


class Space:
    """Stored vectors under one metric. They are never changed, and never copied whole."""

    def __init__(self, vectors: Matrix, metric: Metric) -> None:
        self.vectors, self.metric = frozen(vectors), metric
        self.size, self.dim = vectors.shape
        self._scales = np.zeros(self.size if metric == "cosine" else 0)
        # FAISS expands |a - b|^2 into products, which loses the difference when vectors lie far from the origin.
        self._centre = self.vectors[:: max(1, self.size // 1000)].mean(axis=0) if metric == "l2" else None

    def prepare(self, vectors: Matrix) -> Matrix:
        """Vectors as FAISS should see them: of length 1 for cosine, centred for L2."""
        if self.metric == "cosine":
            return unit(vectors)
        return vectors if self._centre is None else vectors - self._centre

    def best(
        self, queries: Matrix, candidates: Positions, k: int, own: Positions = NOBODY, prepared: Matrix | None = None
    ) -> Nearest:
        """The best `k` of each query's candidates, by their exact scores."""
        import faiss

        if self.metric == "cosine":
            queries = unit(queries) if prepared is None else prepared
        raw = np.empty(candidates.shape, np.float32)
        score = faiss.fvec_L2sqr_by_idx if self.metric == "l2" else faiss.fvec_inner_products_by_idx
        score(*map(faiss.swig_ptr, (raw, queries, self.vectors, candidates)), self.dim, *candidates.shape)
        found = Nearest(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
        _rank(METRICS.index(self.metric), self.vectors, self._scales, own, candidates, raw, *found)
        return found


class ExactIndex:
    """Compares each query with every vector, or with those at the positions `among`."""

    def __init__(self, space: Space, among: Positions | None = None) -> None:
        self._space = space
        self._among = np.arange(space.size) if among is None else among
        self._rows = max(1, _BLOCK_VALUES // space.dim)
        self._kept = self._block(0) if len(self._among) <= self._rows else None

    def search(self, queries: Matrix, k: int, own: Positions = NOBODY) -> Nearest:
        """The `k` nearest of each query, other than its `own` position."""
        space, among, wanted = self._space, self._among, k + bool(len(own))
        prepared = space.prepare(queries)
        if self._kept is None and len(queries) <= _FEW_QUERIES:

            def scan(part: slice) -> Positions:
                return np.vstack([space.best(query[None], among[None, part], wanted).positions for query in queries])

            candidates = in_parallel(scan, slices(len(among)))
        else:
            candidates = [self._search_block(prepared, wanted, start) for start in range(0, len(among), self._rows)]
        return space.best(queries, np.hstack(candidates or [np.full((len(queries), 1), -1)]), k, own, prepared)

    def _block(self, start: int) -> Matrix:
        vectors, part = self._space.vectors, slice(start, start + self._rows)
        everyone = len(self._among) == len(vectors)
        return self._space.prepare(vectors[part] if everyone else vectors.take(self._among[part], axis=0))

    def _search_block(self, prepared: Matrix, k: int, start: int) -> Positions:
        import faiss

        block = self._block(start) if self._kept is None else self._kept
        metric = faiss.METRIC_L2 if self._space.metric == "l2" else faiss.METRIC_INNER_PRODUCT
        with _products_from(8 * self._space.dim):
            _, found = faiss.knn(prepared, block, k, metric)
        return np.where(found < 0, -1, self._among[start + found])


@functools.cache
def _usual_threshold() -> int:
    import faiss

    return faiss.cvar.distance_compute_blas_threshold


@contextmanager
def _products_from(values: int) -> Iterator[None]:
    """Have FAISS multiply matrices once the queries hold this many values. By itself it waits for thousands of
    queries, and is three times slower until then. The setting is the process's, so a race costs only speed."""
    import faiss

    usual = _usual_threshold()
    faiss.cvar.distance_compute_blas_threshold = values
    try:
        yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = usual
