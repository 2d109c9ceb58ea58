"""Neighbours.

The ten nearest by cosine for 10,000 keys, among simulated vectors of 128 dimensions that lie in clusters. The peers are
the fastest of two ScaNN trees, and of three FAISS inverted files (whole vectors, or 4-bit codes with re-ranking).
Each gets the least effort that reaches embedbank's recall on the first 1,000 keys, and is tuned on those very keys.
They return arrays of row numbers, and embedbank a DataFrame. A search time is the best of five. An index is built once,
and only embedbank's time includes tuning.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.peers import neighbours
from benchmarks.results import Figure
from benchmarks.timing import PEERS_PYTHON, Job, measure
from benchmarks.workloads.vectors import simulate_vectors, store_with

CASES = [100_000, 500_000]
QUERIES = 10_000
SCORED_QUERIES = 1_000
LEAST_RECALL = 0.95
PEERS = [(neighbours.scann_indexes, 2), (neighbours.faiss_indexes, 0.8)]
"""Each library's indexes, with the target beside them."""


def build(store: Path) -> Job:
    return eb.Store(store).embedding("user").recall


def search(store: Path, keys: np.ndarray) -> Job:
    return partial(eb.Store(store).embedding("user").neighbours, keys, k=neighbours.K)


def found_keys(found: pd.DataFrame) -> np.ndarray:
    return found["key"].to_numpy().reshape(-1, neighbours.K)


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    rows = max(5000, int(size * scale))
    path = folder / "vectors.npy"
    np.save(path, simulate_vectors(rows, 128))
    store_with(np.load(path), folder / "store")
    vectors = neighbours.unit_vectors(path)
    keys = np.random.default_rng(9).permutation(rows)[:QUERIES]
    scored = keys[:SCORED_QUERIES]
    exact = neighbours.exact_neighbours(vectors, scored)

    built = measure(build, folder / "store", runs=1)
    ours = measure(search, folder / "store", keys, runs=5, answer=found_keys)
    recall = neighbours.recall(ours.answer, exact)
    wanted = min(recall, 0.999)  # Rounding can break a tie either way.

    for indexes, target in PEERS:
        tuning = measure(neighbours.tune, indexes, path, keys, exact, wanted, runs=1, answer=tuple, python=PEERS_PYTHON)
        peer = neighbours.Tuned(*tuning.answer)
        yield Figure(
            f"Neighbours among {rows:,} vectors",
            ours.seconds,
            peer.name,
            peer.search_seconds,
            target=target,
            fell_short=recall < LEAST_RECALL,
            headline=size == CASES[-1],
            note=f"recall {recall:.3f} against {peer.recall:.3f}",
        )
        yield Figure(f"Indexing {rows:,} vectors", built.seconds, peer.name, peer.build_seconds, limit=30)
