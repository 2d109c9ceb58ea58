"""Latency.

How long commands, the server's start and single requests take. The store holds 250,000 simulated vectors of 32
dimensions under integer keys and under UUIDs, a table of snapshots, and a default `preset="fast"` model of 20,000
simulated labels that reads both. Commands are whole processes with warm caches, the best of three. Latencies come from
wrk over 3 seconds. The slow searches are exact ones for 1,000 keys and the slow predictions have 10,000 rows, each sent
without pause over 2 connections.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import embedbank as eb
from benchmarks.harness import Figure, best_of
from benchmarks.load import load
from benchmarks.workloads import DAY, spell, timestamps
from tests.servers import running
from tests.sharing.served import Api


def run(scale: float) -> Iterator[Figure]:
    users, rng = max(1000, int(250_000 * scale)), np.random.default_rng(0)
    keys, owned = np.arange(users), {"key": "user_id", "owner": "growth"}
    vectors = rng.normal(size=(1000, 32))[rng.integers(1000, size=users)] + rng.normal(size=(users, 32)) / 2
    with tempfile.TemporaryDirectory() as folder:
        store, uuids = eb.Store.create(Path(folder) / "store"), spell(keys, "uuid")
        store.publish("user", keys, vectors, as_of="2024-01-01", **owned)
        store.publish("named", uuids, vectors, as_of="2024-01-01", **owned)
        minutes = rng.random(users)
        store.add_features(
            "usage", {"user_id": keys, "day": timestamps(keys * 0), "minutes": minutes}, time="day", **owned
        )
        for name, one in (("user", "7"), ("named", uuids[7].as_py())):
            for verb in ("lookup", "neighbours"):
                command = [sys.executable, "-m", "embedbank", verb, name, one, "--store", str(store.root)]
                seconds, _ = best_of(lambda command=command: subprocess.run(command, check=True, capture_output=True))
                yield Figure(f"`embedbank {verb}`, {'integer' if name == 'user' else 'UUID'} keys", seconds, limit=1)

        asked = rng.integers(users, size=max(2000, int(20_000 * scale)))
        churned = vectors[asked, 0] + 3 * minutes[asked] + rng.normal(size=len(asked)) > 1.5
        labels = {"user_id": asked, "time": timestamps(rng.integers(DAY, 90 * DAY, len(asked))), "churned": churned}
        reads = {"ids": ["user_id"], "tables": ["usage"], "embeddings": ["user"]}
        store.fit("churn", labels, target="churned", time="time", horizon="1d", preset="fast", owner="growth", **reads)
        yield from _requests(store, asked[:1000].tolist())


def _requests(store: eb.Store, keys: list[int]) -> Iterator[Figure]:
    key, start = store.add_team("growth"), time.perf_counter()
    lookup, neighbours = "/v1/embeddings/user/lookup", "/v1/embeddings/user/neighbours"
    predict = "/v1/models/churn/predict"
    with running(Api, store) as api:
        yield Figure("From `embedbank serve` to ready", time.perf_counter() - start, limit=2)
        singles, rows = [{"keys": [one]} for one in keys], [{"rows": [{"user_id": one}]} for one in keys]
        early = load(api.url + lookup, key, singles, connections=1)
        yield Figure("One lookup over HTTP while the server loads its models, p99", early.p99)
        for case, path, bodies in (
            ("lookup", lookup, singles),
            ("search", neighbours, singles),
            ("prediction", predict, rows),
        ):
            api.http(key).post(path, json=bodies[0]).raise_for_status()
            yield Figure(f"One {case} over HTTP, p99", load(api.url + path, key, bodies, connections=1).p99, limit=0.01)
        for case, path, body in (
            ("searches", neighbours, {"keys": keys, "exact": True}),
            ("predictions", predict, {"rows": [{"user_id": one} for one in keys] * 10}),
        ):
            with ThreadPoolExecutor() as pool:
                slow = pool.submit(load, api.url + path, key, [body], connections=2)
                beside = load(api.url + lookup, key, singles, connections=1)
                note = f"they take up to {slow.result().p99:.2f} s"
                yield Figure(f"One lookup over HTTP beside slow {case}, p99", beside.p99, note=note)
