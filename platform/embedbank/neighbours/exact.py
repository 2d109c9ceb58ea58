"""The three metrics, and exact search under them."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embedbank.embeddings.lookup import Matrix

Metric = Literal["cosine", "dot", "l2"]
Positions = NDArray[np.int64]

_BLOCK_VALUES = 1 << 24
"""Numbers that exact search copies at a time: 64 MB."""
_TILE = 1024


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
        block = self._block(start) if self._kept is None else self._kept
        search = _one_by_one if len(prepared) < 8 else _by_products
        found = search(prepared, block, k, self._space.metric == "l2")
        return np.where(found < 0, -1, self._among[start + found])


def _one_by_one(queries: Matrix, vectors: Matrix, k: int, l2: bool) -> Positions:
    import faiss

    return faiss.knn(queries, vectors, k, faiss.METRIC_L2 if l2 else faiss.METRIC_INNER_PRODUCT)[1]


def _by_products(queries: Matrix, vectors: Matrix, k: int, l2: bool) -> Positions:
    """Matrix products into FAISS's heaps. FAISS turns to them only for thousands of queries; they pay from eight."""
    import faiss

    halves = np.einsum("ij,ij->i", vectors, vectors) / 2 if l2 else None
    found = []
    for first in range(0, len(queries), _TILE):
        some = queries[first : first + _TILE]
        best = faiss.ResultHeap(len(some), k, keep_max=True)
        for start in range(0, len(vectors), _TILE):
            scores = some @ vectors[start : start + _TILE].T
            if halves is not None:
                scores -= halves[start : start + _TILE]
            best.heaps.addn(scores.shape[1], faiss.swig_ptr(scores), start)
        found.append(best.I)
    return np.vstack(found)
