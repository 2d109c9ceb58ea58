"""Nearest neighbours by cosine with FAISS called directly and with ScaNN, each tuned to a given recall."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from benchmarks.timing import Job, best_time, stopwatch

K = 10
CANDIDATES = (11, 13, 15, 18, 22, 27, 33, 40, 50, 65, 90, 130)
"""The numbers of candidates that an index of codes may re-rank."""


class Contender(NamedTuple):
    """A built index. `search(queries, probes, candidates)` gives the row numbers of K + 1 neighbours."""

    name: str
    build_seconds: float
    lists: int
    candidates: Sequence[int]
    search: Callable[[np.ndarray, int, int], np.ndarray]


class Tuned(NamedTuple):
    """A library's fastest index, with its time for all the keys and its recall."""

    name: str
    build_seconds: float
    search_seconds: float
    recall: float


def unit_vectors(path: Path) -> np.ndarray:
    vectors = np.load(path)
    faiss.normalize_L2(vectors)
    return vectors


def without_own(found: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The first K of each row of K + 1 neighbours that are not the row's own key."""
    own_last = np.argsort(found == keys[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, own_last[:, :K], axis=1)


def exact_neighbours(vectors: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return without_own(faiss.knn(vectors[keys], vectors, K + 1, faiss.METRIC_INNER_PRODUCT)[1], keys)


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    """Over the first queries, which are those that have exact answers."""
    return float((found[: len(exact), :, None] == exact[:, None, :]).sum() / exact.size)


def faiss_indexes(vectors: np.ndarray) -> Iterator[Contender]:
    """Inverted files of whole vectors, and of 4-bit codes with re-ranking. With enough probes the first is exact."""
    rows, dim = vectors.shape
    lists = min(2 * int(rows**0.5), rows // 50)

    def build(description: str) -> Any:
        index = faiss.index_factory(dim, description, faiss.METRIC_INNER_PRODUCT)
        index.train(vectors[: 50 * lists])
        index.add(vectors)
        return index

    def search(index: Any, queries: np.ndarray, probes: int, candidates: int) -> np.ndarray:
        faiss.extract_index_ivf(index).nprobe = probes
        if isinstance(index, faiss.IndexRefine):
            index.k_factor = (candidates + 0.5) / (K + 1)
        return index.search(queries, K + 1)[1]

    for codes in ("Flat", f"PQ{dim // 2}x4fsr,RFlat", f"PQ{dim}x4fs,RFlat"):
        description = f"IVF{lists},{codes}"
        seconds, index = stopwatch(partial(build, description))
        candidates = CANDIDATES[:1] if codes == "Flat" else CANDIDATES
        yield Contender(f"FAISS `{description}`", seconds, lists, candidates, partial(search, index))


def scann_indexes(vectors: np.ndarray) -> Iterator[Contender]:
    """Trees with 8-bit centres over anisotropic 4-bit codes, with re-ranking. Runs in the peers' environment.

    Codes of two dimensions each, 8-bit codes, and k-means++ were all slower at equal recall.
    """
    import scann

    rows = len(vectors)
    cores = len(os.sched_getaffinity(0))

    def build(leaves: int) -> Any:
        builder = scann.scann_ops_pybind.builder(vectors, K + 1, "dot_product")
        builder.tree(leaves, 1, min(rows, 50 * leaves), min_partition_size=10, spherical=True, quantize_centroids=True)
        builder.score_ah(1, anisotropic_quantization_threshold=0.2, training_sample_size=20_000)
        builder.reorder(K + 1, quantize=scann.ReorderType.BFLOAT16)
        builder.set_n_training_threads(cores)
        searcher = builder.build()
        searcher.set_num_threads(cores)
        return searcher

    def search(searcher: Any, queries: np.ndarray, probes: int, candidates: int) -> np.ndarray:
        batch_size = -(-len(queries) // cores)  # One batch for each core is faster than the default of 256.
        return searcher.search_batched_parallel(queries, K + 1, candidates, probes, batch_size)[0]

    for roots in (1, 2):
        leaves = min(roots * int(rows**0.5), rows // 50)
        seconds, searcher = stopwatch(partial(build, leaves))
        yield Contender(f"ScaNN, {leaves:,} leaves", seconds, leaves, CANDIDATES, partial(search, searcher))


def least_efforts(index: Contender, recall_at: Callable[[int, int], float], wanted: float) -> dict[int, int]:
    """For each number of probes, the fewest candidates that reach the `wanted` recall, while more probes save any."""
    efforts: dict[int, int] = {}
    for probes in np.unique(np.geomspace(1, index.lists, 30).round().astype(int)).tolist():
        if recall_at(probes, index.candidates[-1]) < wanted:
            continue
        candidates = next(count for count in index.candidates if recall_at(probes, count) >= wanted)
        if candidates in efforts.values():
            break
        efforts[probes] = candidates
    return efforts


def tune(
    indexes: Callable[[np.ndarray], Iterator[Contender]], path: Path, keys: np.ndarray, exact: np.ndarray, wanted: float
) -> Job:
    """The job finds the fastest setting that has the `wanted` recall on the first keys, whose answers are `exact`."""
    vectors = unit_vectors(path)
    queries = vectors[keys]
    scored = keys[: len(exact)]

    def recall_at(index: Contender, probes: int, candidates: int) -> float:
        return recall(without_own(index.search(vectors[scored], probes, candidates), scored), exact)

    def settings() -> Iterator[Tuned]:
        for index in indexes(vectors):
            for effort in least_efforts(index, partial(recall_at, index), wanted).items():
                seconds = best_time(partial(index.search, queries, *effort), runs=5)
                yield Tuned(index.name, index.build_seconds, seconds, recall_at(index, *effort))

    return lambda: min(settings(), key=lambda setting: setting.search_seconds)
