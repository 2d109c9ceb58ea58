"""Latency.

How long the server's start and single requests take. The store holds 250,000 simulated vectors of 32 dimensions, a
table of snapshots, and a `preset="fast"` model of 20,000 simulated labels that reads both. Latencies come from wrk over
3 seconds, and memory is the server's that no file backs. The slow searches are exact ones for 1,000 keys and the slow
predictions have 10,000 rows, each sent without pause over 2 connections.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import embedbank as eb
from benchmarks.harness import Figure
from benchmarks.load import heap_of, load
from benchmarks.vector_sets import VectorSet
from benchmarks.workloads import DAY, timestamps
from tests.servers import running
from tests.sharing.served import Api


def run(scale: float) -> Iterator[Figure]:
    with VectorSet(250_000).scaled(scale).written() as folder:
        store, rng = eb.Store(folder / "store"), np.random.default_rng(0)
        vectors = store.embedding("user").vectors
        keys, minutes = np.arange(len(vectors)), rng.random(len(vectors))
        usage = {"user_id": keys, "day": timestamps(keys * 0), "minutes": minutes}
        store.add_features("usage", usage, key="user_id", time="day", owner="growth")
        asked = rng.integers(len(keys), size=max(2000, int(20_000 * scale)))
        churned = vectors[asked, 0] + 3 * minutes[asked] + rng.normal(size=len(asked)) > 1.5
        labels = {
            "user_id": asked,
            "time": timestamps(rng.integers(200 * DAY, 290 * DAY, len(asked))),
            "churned": churned,
        }
        reads = {"ids": ["user_id"], "tables": ["usage"], "embeddings": ["user"]}
        store.fit("churn", labels, target="churned", time="time", horizon="1d", preset="fast", owner="growth", **reads)
        yield from _requests(store, asked[:1000].tolist())


def _requests(store: eb.Store, keys: list[int]) -> Iterator[Figure]:
    key, start = store.add_team("growth"), time.perf_counter()
    lookup, neighbours = "/v1/embeddings/user/lookup", "/v1/embeddings/user/neighbours"
    predict = "/v1/models/churn/predict"
    with running(Api, store) as api:
        yield Figure("From `embedbank serve` to ready", time.perf_counter() - start, limit=2, heap=heap_of(api))
        loaded = partial(load, api, key=key, seconds=3)
        singles, rows = [{"keys": [one]} for one in keys], [{"rows": [{"user_id": one}]} for one in keys]
        early = loaded(lookup, bodies=singles)
        yield Figure("One lookup over HTTP while the server loads its models, p99", early.p99)
        for case, path, bodies in (
            ("lookup", lookup, singles),
            ("search", neighbours, singles),
            ("prediction", predict, rows),
        ):
            api.http(key).post(path, json=bodies[0]).raise_for_status()
            found = loaded(path, bodies=bodies)
            yield Figure(f"One {case} over HTTP, p99", found.p99, limit=0.01, heap=found.heap)
        for case, path, body in (
            ("searches", neighbours, {"keys": keys, "exact": True}),
            ("predictions", predict, {"rows": [{"user_id": one} for one in keys] * 10}),
        ):
            with ThreadPoolExecutor() as pool:
                slow = pool.submit(loaded, path, bodies=[body], connections=2)
                beside = loaded(lookup, bodies=singles)
                note = f"they take up to {slow.result().p99:.2f} s"
                yield Figure(f"One lookup over HTTP beside slow {case}, p99", beside.p99, note=note)
