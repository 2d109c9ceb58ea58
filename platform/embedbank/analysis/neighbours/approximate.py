"""Approximate search: FAISS's inverted file of 4-bit codes proposes candidates, and the stored vectors rank them.

The number of lists to probe and of candidates to rank is tuned against exact search when the index is built.
"""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from embedbank.aliases import Float32s, Float64s, Int64s
from embedbank.analysis.neighbours.exact import ExactIndex, MetricSpace, Nearest

if TYPE_CHECKING:
    from faiss import IndexIVFPQFastScan

Search = Callable[[Float32s, int, Int64s], Nearest]
"""Takes queries, k, and the position of each query that is itself stored."""

RECALL = 0.95
"""The least share of the true neighbours that a search finds."""
TUNED_K = 10

_PROBED_SHARES = (0.985, 0.997)
"""Shares of the true neighbours that the probed lists must hold. The codes may lose the rest of the margin.
Filters start at the second: a query far from all that is allowed tends to miss all its neighbours or none."""
_SAMPLE = 500
_CANDIDATES_PER_NEIGHBOUR = (1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
_ADDED_VALUES = 1 << 23


@dataclass(frozen=True)
class Effort:
    """How many lists a search probes and how many candidates it ranks, with the recall measured for that."""

    probes: int
    candidates: int
    recall: float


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
        parameters = faiss.SearchParametersIVF(nprobe=effort.probes, **only)

        def search(queries: Float32s, k: int, own: Int64s) -> Nearest:
            _, candidates = self.codes.search(self._space.prepare(queries), effort.candidates, params=parameters)
            return self._space.best(queries, candidates, k, own)

        return search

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
    codes.train(sample)
    step = max(1, _ADDED_VALUES // dim)
    for start in range(0, size, step):
        block = space.prepare(space.vectors[start : start + step])
        # A zero vector has no direction, yet by distance it would outrank every cosine under 0.5.
        kept = np.flatnonzero(block.any(axis=1)) if space.metric == "cosine" else np.arange(len(block))
        codes.add_with_ids(block[kept], start + kept)
    quantizer.metric_type = metric  # Vectors live in the nearest list; queries probe by their own metric.
    return codes
