"""Approximate search: FAISS's inverted file of 4-bit codes proposes candidates, and the stored vectors rank them.

The number of lists to probe and of candidates to rank is tuned against exact search when the index is built.
"""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from embedbank.aliases import Float32s, Float64s, Int64s
from embedbank.analysis.neighbours.exact import ExactIndex, MetricSpace, Nearest, matrix_products
from embedbank.kernels import ahead

if TYPE_CHECKING:
    from faiss import IndexIVFPQFastScan, SearchParametersIVF

Arrays = TypeVar("Arrays", "_Probed", Nearest)
Search = Callable[[Float32s, int, Int64s], Nearest]
"""Takes queries, k, and the position of each query that is itself stored."""

RECALL = 0.95
"""The least share of the true neighbours that a search finds."""
TUNED_K = 10

_PROBED_SHARES = (0.985, 0.997)
"""Shares of the true neighbours that the probed lists must hold. The codes may lose the rest of the margin.
Filters start at the second: a query far from all that is allowed tends to miss all its neighbours or none."""
_SAMPLE = 500
_CANDIDATES_PER_NEIGHBOUR = (1.5, 1.8, 2.1, 2.5, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 64, 128)
_ADDED_VALUES = 1 << 23
_BLOCK_QUERIES = 256
"""FAISS makes the distance tables of all a call's queries first. Those of this many stay in the processor's cache."""


@dataclass(frozen=True)
class Effort:
    """How many lists a search probes and how many candidates it ranks, with the recall measured for that."""

    probes: int
    candidates: int
    recall: float


class _Probed(NamedTuple):
    """Queries as FAISS sees them, and for each its nearest `lists` with the `distances` to their centres."""

    queries: Float32s
    distances: Float32s
    lists: Int64s

    def take(self, rows: Int64s) -> "_Probed":
        return _Probed(self.queries[rows], self.distances[rows], self.lists[rows])


class ApproximateIndex:
    """A FAISS index with its tuning.

    `effort` suits unfiltered searches for up to TUNED_K neighbours. It is None if no effort reached RECALL.
    """

    def __init__(self, space: MetricSpace, codes: "IndexIVFPQFastScan", effort: Effort | None = None) -> None:
        self._space = space
        self.codes = codes
        self.effort = effort
        self.nbytes = codes.ntotal * (codes.code_size + 8)

    @classmethod
    def build(cls, space: MetricSpace) -> "ApproximateIndex":
        index = cls(space, _encode(space))
        index.effort = index.tune(TUNED_K)
        return index

    def save(self, folder: Path) -> None:
        import faiss

        faiss.serialize_index(self.codes).tofile(folder / "codes.faiss")
        (folder / "effort.json").write_text(json.dumps(self.effort and asdict(self.effort)))

    @classmethod
    def load(cls, space: MetricSpace, folder: Path) -> "ApproximateIndex":
        import faiss

        effort = json.loads((folder / "effort.json").read_text())
        return cls(space, faiss.read_index(str(folder / "codes.faiss")), effort and Effort(**effort))

    def searcher(self, effort: Effort, allowed: bytes | None = None) -> Search:
        """Return a search function. `allowed` has one bit for each position, the lowest bit first."""
        import faiss

        only = {} if allowed is None else {"sel": faiss.IDSelectorBitmap(np.frombuffer(allowed, np.uint8))}
        probes = min(effort.probes, self.codes.nlist)
        parameters = faiss.SearchParametersIVF(nprobe=probes, **only)

        def search(queries: Float32s, k: int, own: Int64s) -> Nearest:
            with matrix_products(self._space.dim):
                probed = _in_blocks(lambda rows: self._probe(queries[rows], probes), np.arange(len(queries)))

            def scan(rows: Int64s) -> Nearest:
                candidates = self._scan(probed.take(rows), effort.candidates, parameters)
                return self._space.best(queries[rows], candidates, k, own[rows] if len(own) else own)

            # Queries that start from the same list go together, so that its codes are read from memory once.
            return _in_blocks(scan, probed.lists[:, 0].argsort())

        return search

    def _probe(self, queries: Float32s, probes: int) -> _Probed:
        prepared = self._space.prepare(queries)
        return _Probed(prepared, *self.codes.quantizer.search(prepared, probes))

    def _scan(self, probed: _Probed, count: int, parameters: "SearchParametersIVF") -> Int64s:
        """Return each query's best candidates by their codes. FAISS's NumPy form of this call takes no filter."""
        import faiss

        scores = np.empty((len(probed.queries), count), np.float32)
        candidates = np.empty(scores.shape, np.int64)
        arrays = map(faiss.swig_ptr, (probed.lists, probed.distances, scores, candidates))
        self.codes.search_preassigned_c(len(scores), faiss.swig_ptr(probed.queries), count, *arrays, False, parameters)
        return candidates

    def tune(self, k: int, allowed: bytes | None = None) -> Effort | None:
        """Find the least effort whose recall, on a sample of the entities, is four standard errors above RECALL."""
        space = self._space
        asked = np.random.default_rng(0).choice(space.size, min(_SAMPLE, space.size), replace=False)
        if space.metric != "l2":
            asked = asked[space.vectors[asked].any(axis=1)]
        queries = space.vectors[asked]
        if len(asked) < _SAMPLE // 10:
            return None
        expected = ExactIndex(space, set_bits(allowed)).search(queries, k, asked)
        for share in _PROBED_SHARES if allowed is None else _PROBED_SHARES[1:]:
            probes = self._probes(queries, expected.positions, share)
            for factor in _CANDIDATES_PER_NEIGHBOUR:
                effort = Effort(probes, math.ceil((k + 1) * factor), recall=0)
                recalls = self._recalls(self.searcher(effort, allowed)(queries, k, asked), expected)
                if recalls.mean() - 4 * recalls.std() / math.sqrt(len(recalls)) >= RECALL:
                    return replace(effort, recall=round(float(recalls.mean()), 4))
        return None

    def _probes(self, queries: Float32s, expected: Int64s, share: float) -> int:
        """Count the lists, nearest first, that hold this share of the true neighbours."""
        import faiss

        prepare = self._space.prepare
        quantizer = self.codes.quantizer
        _, homes = faiss.knn(prepare(self._space.vectors[expected.ravel()]), quantizer.reconstruct_n(), 1)
        ranks = np.argsort(quantizer.assign(prepare(queries), self.codes.nlist), axis=1)
        needed = np.take_along_axis(ranks, homes.reshape(expected.shape), axis=1)
        return int(np.quantile(needed, share, method="higher")) + 1

    def _recalls(self, found: Nearest, expected: Nearest) -> Float64s:
        """Return each query's recall. It compares scores, so that either of two equal vectors is a right answer."""
        worst = expected.scores[:, -1:]
        close = found.scores <= worst if self._space.metric == "l2" else found.scores >= worst
        return (close & (found.positions >= 0)).mean(axis=1)


def _in_blocks(function: Callable[[Int64s], Arrays], order: Int64s) -> Arrays:
    """Call `function` on blocks of the rows in `order`, each on one core, and join its arrays with row 0 first."""
    import faiss

    if len(order) <= _BLOCK_QUERIES:
        return function(np.arange(len(order)))

    def on_one_core(start: int) -> Arrays:
        faiss.omp_set_num_threads(1)  # This holds for the calling thread alone, which ends with the search.
        return function(order[start : start + _BLOCK_QUERIES])

    blocks = list(ahead(on_one_core, range(0, len(order), _BLOCK_QUERIES)))
    places = order.argsort()
    return type(blocks[0])(*(np.concatenate(parts).take(places, axis=0) for parts in zip(*blocks, strict=True)))


def set_bits(bitmap: bytes | None) -> Int64s | None:
    """Return the positions that a bitmap allows."""
    return None if bitmap is None else np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little"))


def _encode(space: MetricSpace) -> "IndexIVFPQFastScan":
    """Train the inverted file on a sample, and add all vectors to it."""
    import faiss

    size, dim = space.vectors.shape
    lists = round(math.sqrt(size))
    sample = space.prepare(space.vectors[np.random.default_rng(1).choice(size, min(size, 40 * lists), replace=False)])
    means = faiss.Kmeans(dim, lists, niter=8, min_points_per_centroid=1)
    means.train(sample)
    metric = faiss.METRIC_INNER_PRODUCT if space.metric == "dot" else faiss.METRIC_L2
    quantizer = faiss.IndexFlat(dim)
    quantizer.add(means.centroids)
    codes = faiss.IndexIVFPQFastScan(quantizer, dim, lists, dim // 2 if dim > 128 and dim % 2 == 0 else dim, 4, metric)
    # Under distances, coding the offset from a list's centre costs a table for each list probed: tight lists repay it.
    offsets = sample - means.centroids[quantizer.assign(sample, 1)[:, 0]]
    codes.by_residual = space.metric == "dot" or bool(offsets.var(axis=0).sum() < 0.1 * sample.var(axis=0).sum())
    codes.pq.cp.min_points_per_centroid = 1
    codes.pq.cp.niter = 10
    codes.train(sample)
    codes.pq.sync_transposed_centroids()  # FAISS then encodes twice as fast.
    step = max(1, _ADDED_VALUES // dim)
    for start in range(0, size, step):
        block = space.prepare(space.vectors[start : start + step])
        # A zero vector has no direction, yet by distance it would outrank every cosine under 0.5.
        kept = np.flatnonzero(block.any(axis=1)) if space.metric == "cosine" else np.arange(len(block))
        codes.add_with_ids(block[kept], start + kept)
    quantizer.metric_type = metric  # Vectors live in the nearest list; queries probe by their own metric.
    return codes
