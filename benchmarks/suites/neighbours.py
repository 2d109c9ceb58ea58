"""Neighbours.

The ten nearest by cosine for 10,000 keys, among simulated vectors of 128 dimensions that lie in clusters. The peer is
the fastest FAISS inverted file (whole vectors, or 4-bit codes with re-ranking) that reaches embedbank's recall on the
first 1,000 keys, and it is tuned on those very keys. It returns arrays of row numbers, and embedbank a DataFrame.
An index is built once, and only embedbank's time includes tuning.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.peers import neighbours
from benchmarks.results import Figure
from benchmarks.timing import Job, measure
from benchmarks.workloads.vectors import simulate_vectors, store_with

CASES = [100_000, 500_000]
QUERIES = 10_000
SCORED_QUERIES = 1_000
LEAST_RECALL = 0.95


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
    saved = folder / "peer.faiss"
    setting = neighbours.tune(vectors, scored, exact, min(recall, 0.999), saved)  # Rounding can break a tie either way.
    theirs = measure(neighbours.search, saved, setting.parameters, path, keys, runs=5)

    peer = f"FAISS `{setting.index}`"
    yield Figure(
        f"Neighbours among {rows:,} vectors",
        ours.seconds,
        peer,
        theirs.seconds,
        target=0.8,
        fell_short=recall < LEAST_RECALL,
        headline=size == CASES[-1],
        note=f"recall {recall:.3f} against {setting.recall:.3f}",
    )
    yield Figure(f"Indexing {rows:,} vectors", built.seconds, peer, setting.build_seconds, limit=30)
