"""The three metrics, and exact search under them."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from embedbank.aliases import Float32s, Float64s, Int64s
from embedbank.kernels import in_parallel, slices
from embedbank.tables.buffers import frozen

Metric = Literal["cosine", "dot", "l2"]
NOBODY: Int64s = np.empty(0, np.int64)
"""The value of `own` for queries that are vectors, and not stored entities."""

_BLOCK_VALUES = 1 << 24
"""Numbers that exact search copies at a time: 64 MB."""
_SCALED_ROWS = 4096
FEW_QUERIES = 8
"""Up to this many queries are compared with the stored vectors in place, without copying blocks of them."""
_SORTED_WHOLE = 8
"""Up to this many candidates for each neighbour are sorted whole. More are partitioned first."""


class Nearest(NamedTuple):
    """Two arrays of shape (queries, k), best first. A position of -1 fills a row that ran out of entities."""

    positions: Int64s
    scores: Float32s


def unit(vectors: Float32s) -> Float32s:
    """Return a copy with each row scaled to length 1. Zero rows stay zero."""
    return np.multiply(vectors, _inverse_lengths(vectors)[:, None], out=np.empty_like(vectors))


def _inverse_lengths(vectors: Float32s) -> Float64s:
    """Return 1 / length of each row. The sums are float64, in which no squared float32 overflows."""
    return (np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64) + 1e-300) ** -0.5


def _smallest(distances: Float64s, k: int) -> Int64s:
    """Return the columns of each row's `k` smallest distances, in order."""
    if distances.shape[1] <= _SORTED_WHOLE * k:
        return distances.argsort(axis=1, kind="stable")[:, :k]
    columns = np.sort(distances.argpartition(k - 1, axis=1)[:, :k], axis=1)
    order = np.take_along_axis(distances, columns, axis=1).argsort(axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1)


class MetricSpace:
    """Stored vectors under one metric. They are never changed, and never copied whole."""

    def __init__(self, vectors: Float32s, metric: Metric) -> None:
        self.vectors = frozen(vectors)
        self.metric = metric
        self.size, self.dim = vectors.shape
        self._scales = np.zeros(self.size if metric == "cosine" else 0)
        # FAISS expands |a - b|^2 into products, which loses the difference when vectors lie far from the origin.
        self._centre = self.vectors[:: max(1, self.size // 1000)].mean(axis=0) if metric == "l2" else None

    def prepare(self, vectors: Float32s) -> Float32s:
        """Return vectors as FAISS should see them: of length 1 for cosine, and centred for L2."""
        if self.metric == "cosine":
            return unit(vectors)
        return vectors if self._centre is None else vectors - self._centre

    def best(self, queries: Float32s, candidates: Int64s, k: int, own: Int64s = NOBODY) -> Nearest:
        """Keep the best `k` of each query's `candidates` by exact score, skipping its `own` position and -1."""
        import faiss

        if candidates.shape[1] < k:
            candidates = np.pad(candidates, ((0, 0), (0, k - candidates.shape[1])), constant_values=-1)
        if self.metric == "cosine":
            queries = unit(queries)
        raw = np.zeros(candidates.shape, np.float32)
        score = faiss.fvec_L2sqr_by_idx if self.metric == "l2" else faiss.fvec_inner_products_by_idx
        score(*map(faiss.swig_ptr, (raw, queries, self.vectors, candidates)), self.dim, *candidates.shape)

        skipped = (candidates < 0) | (candidates == own[:, None]) if len(own) else candidates < 0
        distances = raw.astype(np.float64) if self.metric == "l2" else -raw.astype(np.float64)
        if self.metric == "cosine":
            distances *= self._scales_of(candidates)
        distances[skipped] = np.nan  # NumPy sorts NaN last.
        chosen = np.arange(len(queries))[:, None], _smallest(distances, k)
        distances = distances[chosen]
        scores = np.sqrt(distances) if self.metric == "l2" else 0.0 - distances
        if self.metric == "cosine":
            scores = np.minimum(scores, 1.0)
        empty = np.isnan(distances)
        return Nearest(np.where(empty, -1, candidates[chosen]), np.where(empty, 0, scores).astype(np.float32))

    def _scales_of(self, positions: Int64s) -> Float64s:
        """Return 1 / length of these vectors. Each is computed on first use, so a search reads only its candidates."""
        scales = self._scales[positions]
        if scales.all():
            return scales
        new = positions[scales == 0]
        for start in range(0, len(new), _SCALED_ROWS):
            block = new[start : start + _SCALED_ROWS]
            self._scales[block] = _inverse_lengths(self.vectors.take(block, axis=0))
        return self._scales[positions]


class ExactIndex:
    """Compares each query with every vector, or with those at the positions `among`."""

    def __init__(self, space: MetricSpace, among: Int64s | None = None) -> None:
        self._space = space
        self._among = np.arange(space.size) if among is None else among
        self._block_rows = max(1, _BLOCK_VALUES // space.dim)
        self._only_block = self._block(0) if len(self._among) <= self._block_rows else None
        self.nbytes = self._among.nbytes + (0 if self._only_block is None else self._only_block.nbytes)

    def search(self, queries: Float32s, k: int, own: Int64s = NOBODY) -> Nearest:
        """Find the `k` nearest positions for each query, leaving out the query's `own` position."""
        space = self._space
        among = self._among
        wanted = k + 1 if len(own) else k
        if self._only_block is None and len(queries) <= FEW_QUERIES:

            def scan(part: slice) -> Int64s:
                return np.vstack([space.best(query[None], among[None, part], wanted).positions for query in queries])

            candidates = in_parallel(scan, slices(len(among)))
        else:
            prepared = space.prepare(queries)
            candidates = [
                self._search_block(prepared, wanted, start) for start in range(0, len(among), self._block_rows)
            ]
        return space.best(queries, np.hstack(candidates or [np.full((len(queries), 1), -1)]), k, own)

    def _block(self, start: int) -> Float32s:
        vectors = self._space.vectors
        part = slice(start, start + self._block_rows)
        everyone = len(self._among) == len(vectors)
        return self._space.prepare(vectors[part] if everyone else vectors.take(self._among[part], axis=0))

    def _search_block(self, prepared: Float32s, k: int, start: int) -> Int64s:
        import faiss

        block = self._block(start) if self._only_block is None else self._only_block
        metric = faiss.METRIC_L2 if self._space.metric == "l2" else faiss.METRIC_INNER_PRODUCT
        with matrix_products(self._space.dim):
            _, found = faiss.knn(prepared, block, k, metric)
        return np.where(found < 0, -1, self._among[start + found])


@functools.cache
def _usual_threshold() -> int:
    import faiss

    return faiss.cvar.distance_compute_blas_threshold


@contextmanager
def matrix_products(dim: int) -> Iterator[None]:
    """Make FAISS use matrix products from `FEW_QUERIES` queries of this dimension on, and then restore its setting.

    By default FAISS waits for thousands of queries, and is three times slower until then. The setting belongs to the
    process, so a race between threads costs only speed.
    """
    import faiss

    usual = _usual_threshold()
    faiss.cvar.distance_compute_blas_threshold = FEW_QUERIES * dim
    try:
        yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = usual
