"""Neighbours.

Ten nearest neighbours by cosine, beside FAISS called directly. The vectors are simulated: 1,000,000 of 32 dimensions,
either around 3,000 overlapping centres or with no clusters at all, which is the hardest case for an index. Each figure
is the time for a query, in a batch of 2,000 keys unless it says otherwise; embedbank's includes finding the keys and
building the DataFrame. Exact search is `IndexFlatIP`, switched to matrix products where that is faster. "The same
index" is embedbank's own inverted file under `IndexRefineFlat` with the same settings. Recall is measured against
FAISS's exact answers, on other queries than those that tuned the index.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import embedbank as eb
from benchmarks.harness import Figure, best_of
from embedbank.neighbours.exact import unit

QUERIES, K = 2000, 10


def run(scale: float) -> Iterator[Figure]:
    size, rng = max(110_000, int(1_000_000 * scale)), np.random.default_rng(3)

    def simulate(rows: int, dim: int, centres: int) -> np.ndarray:
        noise = rng.standard_normal((rows, dim), np.float32)
        return (
            rng.standard_normal((centres, dim), np.float32)[rng.integers(centres, size=rows)] + noise / 2
            if centres
            else noise
        )

    yield from _measure("clustered", simulate(size, 32, 3000), target=20, thorough=True)
    yield from _measure("no clusters", simulate(size, 32, 0), target=2)
    yield from _measure("clustered, 768 dimensions", simulate(size // 10, 768, 1000), target=2)


def _exact(units: np.ndarray, queries: np.ndarray) -> tuple[float, np.ndarray]:
    flat, default = faiss.IndexFlatIP(units.shape[1]), faiss.cvar.distance_compute_blas_threshold
    flat.add(units)
    faiss.cvar.distance_compute_blas_threshold = 20
    try:
        seconds, (_, found) = best_of(lambda: flat.search(queries, K + 1), runs=1)
    finally:
        faiss.cvar.distance_compute_blas_threshold = default
    return seconds / len(queries), found


def _recall(found: Any, truth: np.ndarray, keys: np.ndarray) -> float:
    rows = zip(found.key.to_numpy().reshape(-1, K), truth, keys, strict=True)
    return float(np.mean([len(set(ours) & set(true[true != key][:K])) / K for ours, true, key in rows]))


def _measure(name: str, vectors: np.ndarray, *, target: float, thorough: bool = False) -> Iterator[Figure]:
    size, units = len(vectors), unit(vectors)
    name, keys = f"{size:,} vectors, {name}", np.random.default_rng(9).choice(size, QUERIES, replace=False)
    with tempfile.TemporaryDirectory() as folder:
        store = eb.Store.create(Path(folder) / "store")
        store.publish("user", np.arange(size), vectors, key="user_id")
        user = store.embedding("user")
        yield Figure(f"Build and tune, {name}", best_of(user.recall, runs=1)[0], limit=30)
        (ours, found), (exact, truth) = best_of(lambda: user.neighbours(keys), runs=5), _exact(units, units[keys])
        yield Figure(f"Neighbours, {name}", ours / QUERIES, "s", "exact FAISS", exact, target)
        yield Figure(f"Recall, {name}", _recall(found, truth, keys), "", limit=0.95, higher_is_better=True)
        if not thorough:
            return

        index = user.index().approximate
        assert index.effort is not None
        direct, queries = faiss.IndexRefineFlat(index.codes, faiss.swig_ptr(units)), units[keys]
        index.codes.nprobe, direct.k_factor = index.effort.probes, index.effort.candidates / (K + 1) + 1e-3
        theirs, _ = best_of(lambda: direct.search(queries, K + 1), runs=5)
        yield Figure(f"Neighbours, {name}", ours / QUERIES, "s", "the same index", theirs / QUERIES, 1 / 1.25)
        single, _ = best_of(lambda: sum(len(user.neighbours([key])) for key in keys[:500].tolist()))
        theirs, _ = best_of(lambda: all(direct.search(query[None], K + 1) for query in queries[:500]))
        yield Figure(f"One key a call, {name}", single / 500, "s", "the same index", theirs / 500, 1 / 1.25)
        theirs, _ = best_of(lambda: all(direct.refine_index.search(query[None], K + 1) for query in queries[:50]))
        yield Figure(f"One key a call, {name}", single / 500, "s", "exact FAISS", theirs / 50, target)

        ranks = np.random.default_rng(1).random(size)
        store.add_features("profile", {"user_id": np.arange(size), "rank": ranks}, key="user_id")
        for share in (0.3, 0.01):
            allowed, where = np.flatnonzero(ranks < share), {"rank": {"<": share}}
            ours, found = best_of(lambda where=where: user.neighbours(keys, where=where))
            exact, truth = _exact(units[allowed], queries)
            case = f"{name}, filtered to {share:.0%}"
            yield Figure(f"Neighbours, {case}", ours / QUERIES, "s", "exact FAISS on those vectors", exact)
            yield Figure(f"Recall, {case}", _recall(found, allowed[truth], keys), "", limit=0.95, higher_is_better=True)
