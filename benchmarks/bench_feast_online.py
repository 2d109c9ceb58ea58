"""Feast's online path and Redis.

Feast's online path: reads through the plug-in, materializing to Redis, and keeping the registry current. The data is
simulated: 250,000 vectors of 32 dimensions, and a table of 10 float columns with 4 rows for each key. Reads are
`get_online_features(...).to_dict()` on random keys, beside Feast's SQLite online store, which is filled beforehand.
Both sides materialize into the same empty Redis on loopback, and a stock client then reads a sample of each. Feast runs
with its DuckDB offline store, both by default and with `skip_dedup`, and its faster time counts.
"""

import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from feast import FeatureStore, RepoConfig

import embedbank as eb
from benchmarks.harness import Figure, best_of
from embedbank.feast_registry import settings, sync
from tests.servers import Redis, running

START, END = datetime(2024, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)
FEATURES = {"user": ["user:user"], "usage": [f"usage:f{number}" for number in range(10)]}
WHAT = {"user": "32-dimension vectors", "usage": "10 float columns"}


def run(scale: float) -> Iterator[Figure]:
    users, rng = max(1000, int(250_000 * scale)), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        store = eb.Store.create(Path(folder) / "store")
        store.publish("user", np.arange(users), rng.normal(size=(users, 32)), key="user_id", as_of="2024-06-01")
        days = np.datetime64("2024-06-01", "ns") + np.repeat(np.arange(4), users) * np.timedelta64(1, "D")
        columns = {f"f{number}": rng.normal(size=4 * users) for number in range(10)}
        store.add_features(
            "usage", {"user_id": np.tile(np.arange(users), 4), "day": days, **columns}, key="user_id", time="day"
        )
        yield from _reads(store, users, rng)
        yield from _materializing(store, users, rng)
        yield from _registering(eb.Store.create(Path(folder) / "many"))


def _stock(store: eb.Store, **online_store: Any) -> FeatureStore:
    config = settings.load(settings.stock_path(store)) | {"online_store": online_store}
    config["materialization"] = {"pull_latest_features": True}
    config["registry"]["cache_ttl_seconds"] = 600
    return FeatureStore(str(store.root), RepoConfig(**config, repo_path=store.root))


def _reads(store: eb.Store, users: int, rng: np.random.Generator) -> Iterator[Figure]:
    ours, theirs = FeatureStore(str(store.root)), _stock(store, type="sqlite", path="online.db")
    theirs.apply([theirs.get_feature_view(name) for name in FEATURES])
    theirs.materialize(START, END, list(FEATURES))
    for name, features in FEATURES.items():
        for size, calls in ((1, 500), (100, 50), (1000, 10)):
            requests = [[{"user_id": int(key)} for key in rng.integers(users, size=size)] for _ in range(calls)]

            def ask(client: FeatureStore, requests: Any = requests, features: Any = features) -> list[Any]:
                return [client.get_online_features(features, rows).to_dict() for rows in requests]

            (mine, found), (other, expected) = best_of(lambda: ask(ours)), best_of(lambda: ask(theirs))
            assert found == expected
            case = f"get_online_features, {WHAT[name]}, {size:,} at a time"
            yield Figure(case, 1000 * mine / calls, "ms", "Feast on SQLite", 1000 * other / calls, target=2)


def _materializing(store: eb.Store, users: int, rng: np.random.Generator) -> Iterator[Figure]:
    sample = {"user_id": rng.integers(users, size=1000).tolist()}
    with running(Redis) as server:
        clients = [
            _stock(store, type="redis", connection_string=server.address, skip_dedup=skip) for skip in (False, True)
        ]
        for name, features in FEATURES.items():
            expected = FeatureStore(str(store.root)).get_online_features(features, sample).to_dict()
            seconds = []
            for writer in (None, *clients):
                server.client().flushall()
                start = time.perf_counter()
                if writer is None:
                    store.materialize(name, redis=server.address)
                else:
                    writer.materialize(START, END, [name])
                seconds.append(time.perf_counter() - start)
                assert clients[0].get_online_features(features, sample).to_dict() == expected
            case = f"Materialize {users:,} keys to Redis, {WHAT[name]}"
            yield Figure(case, seconds[0], "s", "Feast's materialize", min(seconds[1:]), target=2)


def _registering(store: eb.Store) -> Iterator[Figure]:
    """What the mirror adds to a write and to an open, in a store with a history."""
    store.after_write = lambda: None  # type: ignore[method-assign]
    for number in range(100):
        store.publish("user", [1], [[number]], key="user_id", as_of=np.datetime64(number, "D"), space="same")
    seconds = []
    for number in range(500):
        store.add_features("usage", {"user_id": [number], "minutes": [1.0]}, key="user_id", mode="append")
        seconds.append(best_of(lambda: sync(store), runs=1)[0] if number >= 480 else np.nan)
    client = _stock(store, type="sqlite", path="online.db")
    view = client.get_feature_view("usage")

    def apply() -> None:
        view.description += "."
        client.registry.apply_feature_view(view, client.project)

    case = "Register the 500th append, beside 100 versions"
    yield Figure(case, 1000 * float(np.nanmedian(seconds)), "ms", "Feast's SQL registry", 1000 * best_of(apply)[0])
