"""The three metrics, and exact search under them."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embedbank.embeddings.lookup import Matrix

Metric = Literal["cosine", "dot", "l2"]
Positions = NDArray[np.int64]

_BLOCK_VALUES = 1 << 24
"""Numbers that exact search copies at a time: 64 MB."""


class Nearest(NamedTuple):
    """Two arrays of shape (queries, k), best first. A position of -1 fills a row that ran out of entities."""

    positions: Positions
    scores: Matrix


def inverse_norms(vectors: Matrix) -> NDArray[np.float64]:
    """What scales each row to length 1, or 0 for a zero row. In float64, where no float32 overflows when squared."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.divide(1.0, norms, out=norms, where=norms > 0)


def unit(vectors: Matrix) -> Matrix:
    """A copy with each row scaled to length 1. Zero rows stay zero."""
    return np.multiply(vectors, inverse_norms(vectors)[:, None], out=np.empty_like(vectors), casting="same_kind")


class Space:
    """Stored vectors under one metric. They are never changed, and never copied whole."""

    def __init__(self, vectors: Matrix, metric: Metric) -> None:
        self.vectors = np.ascontiguousarray(vectors)
        self.metric = metric
        self.size, self.dim = vectors.shape
        self._scale = inverse_norms(self.vectors) if metric == "cosine" else None
        # FAISS expands |a - b|^2 into products, which loses the difference when vectors lie far from the origin.
        self._centre = self.vectors[:: max(1, self.size // 1000)].mean(axis=0) if metric == "l2" else None

    def prepare(self, vectors: Matrix) -> Matrix:
        """Vectors as FAISS should see them: of length 1 for cosine, centred for L2."""
        if self.metric == "cosine":
            return unit(vectors)
        return vectors if self._centre is None else vectors - self._centre

    def best(self, queries: Matrix, candidates: Positions, k: int) -> Nearest:
        """The best `k` of each query's candidates, by their exact scores."""
        import faiss

        scores = np.empty(candidates.shape, dtype=np.float32)
        queries = unit(queries) if self.metric == "cosine" else queries
        score = faiss.fvec_L2sqr_by_idx if self.metric == "l2" else faiss.fvec_inner_products_by_idx
        pointers = map(faiss.swig_ptr, (scores, queries, self.vectors, candidates))
        score(*pointers, self.dim, *candidates.shape)
        if self._scale is not None:
            np.multiply(scores, self._scale[candidates], out=scores, where=candidates >= 0, casting="same_kind")
        order = np.argsort(scores if self.metric == "l2" else -scores, axis=1)[:, :k]
        order += np.arange(0, candidates.size, candidates.shape[1])[:, None]
        scores = scores.take(order)
        if self.metric == "l2":
            np.sqrt(scores, out=scores)
        elif self.metric == "cosine":
            np.minimum(scores, 1, out=scores)
        return Nearest(candidates.take(order), scores)


class ExactIndex:
    """Compares each query with every vector, or with those at the positions `among`."""

    def __init__(self, space: Space, among: Positions | None = None) -> None:
        self._space = space
        self._among = np.arange(space.size) if among is None else among
        self._rows = max(1, _BLOCK_VALUES // space.dim)
        self._kept = self._block(0) if len(self._among) <= self._rows else None

    def search(self, queries: Matrix, k: int) -> Nearest:
        if not len(self._among):
            return Nearest(np.full((len(queries), k), -1), np.zeros((len(queries), k), dtype=np.float32))
        prepared = self._space.prepare(queries)
        candidates = [self._search_block(prepared, k, start) for start in range(0, len(self._among), self._rows)]
        return self._space.best(queries, np.hstack(candidates), k)

    def _block(self, start: int) -> Matrix:
        return self._space.prepare(self._space.vectors.take(self._among[start : start + self._rows], axis=0))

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
