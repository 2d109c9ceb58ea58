"""Nearest neighbours by cosine with FAISS called directly, tuned to a given recall."""

from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from benchmarks.timing import Job, best_time, stopwatch

K = 10


class Setting(NamedTuple):
    """An index and how hard it searches, as FAISS's `index_factory` and `ParameterSpace` spell them."""

    index: str
    parameters: str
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


def build(vectors: np.ndarray, description: str) -> Any:
    index = faiss.index_factory(vectors.shape[1], description, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[: 50 * faiss.extract_index_ivf(index).nlist])
    index.add(vectors)
    return index


def tune(vectors: np.ndarray, keys: np.ndarray, exact: np.ndarray, wanted: float, saved: Path) -> Setting:
    """Find the fastest setting whose recall on these very keys is at least `wanted`, and save its index.

    It tries inverted files of whole vectors, and of 4-bit codes with re-ranking. Probing every list of the first is
    exact, so some setting always qualifies.
    """
    lists = min(2 * int(len(vectors) ** 0.5), len(vectors) // 50)
    probes = sorted({*np.geomspace(1, lists, 20).round().astype(int)})
    dim = vectors.shape[1]
    rerankings = [f",k_factor_rf={factor}" for factor in (1.5, 2, 3, 4, 6, 10)]
    candidates = {
        f"IVF{lists},Flat": [""],
        f"IVF{lists},PQ{dim // 2}x4fsr,RFlat": rerankings,
        f"IVF{lists},PQ{dim}x4fs,RFlat": rerankings,
    }
    queries = vectors[keys]
    best = Setting("", "", np.inf, np.inf, 0)
    for description, options in candidates.items():
        build_seconds, index = stopwatch(lambda description=description: build(vectors, description))
        for reranking in options:
            for count in probes:
                parameters = f"nprobe={count}{reranking}"
                faiss.ParameterSpace().set_index_parameters(index, parameters)
                reached = recall(without_own(index.search(queries, K + 1)[1], keys), exact)
                seconds = best_time(lambda index=index: index.search(queries, K + 1), runs=2)
                if reached >= wanted and seconds < best.search_seconds:
                    best = Setting(description, parameters, build_seconds, seconds, reached)
                if reached >= wanted or seconds > 1.5 * best.search_seconds:
                    break
        if best.index == description:
            faiss.write_index(index, str(saved))
    return best


def search(saved: Path, parameters: str, vectors: Path, keys: np.ndarray) -> Job:
    index = faiss.read_index(str(saved))
    faiss.ParameterSpace().set_index_parameters(index, parameters)
    queries = unit_vectors(vectors)[keys]
    return lambda: index.search(queries, K + 1)
