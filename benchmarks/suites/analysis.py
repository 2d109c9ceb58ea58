"""Look-alikes and segments.

Real data: of the retail customers who bought a product family, a random half are the seeds. The figure is the share of
the other half among as many look-alikes, as the mean over eight families, with a default profile and with `svd`. The
vectors have seen those purchases. The peer ranks by cosine to the seeds' mean, or by distance if that does better.
Times are on simulated vectors of 128 dimensions, beside scikit-learn's k-means with as many restarts.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import embedbank as eb
from benchmarks.results import Figure
from benchmarks.timing import Job, measure
from benchmarks.workloads.logs import add_log, reuse
from benchmarks.workloads.vectors import simulate_vectors, store_with

CASES = ["retail", 500_000]
FAMILIES = ["JUMBO", "DOORMAT", "CAKE STAND", "BUNTING", "UMBRELLA", "ALARM CLOCK", "TEACUP", "HOT WATER"]
END = "2011-12-10"
SEGMENTS = 8


def shares_found(embedding: eb.Embedding, buyers: np.ndarray) -> list[float]:
    """The share of hidden buyers that look-alikes, the two centroid searches and chance find."""
    seeds, hidden = np.array_split(np.random.default_rng(0).permutation(buyers), 2)
    others = ~np.isin(embedding.keys, seeds)
    vectors = embedding.vectors[others]
    centroid = embedding.lookup(seeds).vectors.mean(axis=0)
    distances = [-vectors @ centroid / np.linalg.norm(vectors, axis=1), np.linalg.norm(vectors - centroid, axis=1)]
    lists = [embedding.lookalikes(seeds, len(hidden))["key"]]
    lists += [embedding.keys[others][one.argsort()[: len(hidden)]] for one in distances]
    return [*(np.isin(keys, hidden).mean() for keys in lists), len(hidden) / others.sum()]


def accuracy(folder: Path) -> Iterator[Figure]:
    log = reuse().retail()
    store = eb.Store.create(folder / "store")
    add_log(store, log)
    names = pd.read_parquet(reuse().RAW / "online_retail.parquet")["Description"][log.events.index].fillna("")
    families = [log.events.loc[names.str.contains(family), log.key].unique() for family in FAMILIES]
    for method, options in {"profile": {}, "svd": {"context": "product"}}.items():
        store.train(method, method=method, events="events", key=log.key, as_of=END, **options)
        embedding = store.embedding(method, at=END)
        ours, cosine, distance, chance = np.mean([shares_found(embedding, buyers) for buyers in families], axis=0)
        case = f"Hidden buyers found by look-alikes, `{method}`"
        yield Figure(case, ours, "nearest centroid", max(cosine, distance), "", True, target=1)
        yield Figure(case, ours, "chance", chance, "", True, target=2)


def lookalikes(store: Path) -> Job:
    embedding = eb.Store(store).embedding("user")
    return lambda: embedding.lookalikes(embedding.keys[:1000], 1000)


def segments(store: Path) -> Job:
    return lambda: eb.Store(store).embedding("user").segments(SEGMENTS)


def peer_segments(store: Path) -> Job:
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    vectors = eb.Store(store).embedding("user").vectors
    return lambda: KMeans(SEGMENTS, n_init=3, random_state=0).fit_predict(normalize(vectors))


def run(case: str | int, scale: float, folder: Path) -> Iterator[Figure]:
    if isinstance(case, str):
        yield from accuracy(folder)
        return
    rows = max(5000, int(case * scale))
    store = folder / "store"
    store_with(simulate_vectors(rows, 128), store)
    yield Figure(f"1,000 look-alikes of 1,000 seeds among {rows:,}", measure(lookalikes, store).seconds)
    theirs = measure(peer_segments, store).seconds
    yield Figure(f"{SEGMENTS} segments of {rows:,}", measure(segments, store).seconds, "scikit-learn", theirs, target=2)
