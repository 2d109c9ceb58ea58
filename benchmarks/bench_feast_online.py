"""Feast's online path and Redis.

Online features, materializing to Redis, and keeping the registry current. The data is simulated: vectors of 32
dimensions, and a table of 10 float columns with 4 rows for each key. Reads ask for other random keys on each call,
through the plug-in's `get_online_features(...).to_dict()` and through `store.online(...).to_arrow()`, beside Feast on
its SQLite online store, which is filled beforehand. Each contender has a process of its own, and memory is the most
that it has added so far to the part which no file backs, imports included. Both sides materialize into the same empty
Redis on loopback, and a stock client then reads a sample of each. Feast runs with its DuckDB offline store, both by
default and with `skip_dedup`, and its faster time counts. All results must be equal.
"""

import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import embedbank as eb
from benchmarks.calls import Calls, agreed, digest, measure
from benchmarks.harness import Figure, best_of
from embedbank.feast_registry import settings, sync
from tests.servers import Redis, running

START, END = datetime(2024, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)
FEATURES = {"user": ["user:user"], "usage": [f"usage:f{number}" for number in range(10)]}
WHAT = {"user": "vectors", "usage": "10 columns"}
SIZES = {2_500: (1,), 25_000: (1,), 250_000: (1, 100, 1000)}
"""Keys in the store, and keys in a call."""
SQLITE = {"type": "sqlite", "path": "online.db"}


def run(scale: float) -> Iterator[Figure]:
    for full, batches in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            store = _filled(Path(folder) / "store", users := max(1000, int(full * scale)))
            theirs = measure(with_feast, store.root, users, batches)
            for case, ours in measure(with_embedbank, store.root, users, batches).items():
                read = case.partition(", ")[2]
                yield agreed(f"{users:,} keys: {case}", ours, "Feast on SQLite", theirs[read], 2)
            if full == max(SIZES):
                yield from _materializing(store, users)
                yield from _registering(eb.Store.create(Path(folder) / "many"))


def _filled(path: Path, users: int) -> eb.Store:
    store, rng = eb.Store.create(path), np.random.default_rng(0)
    store.publish("user", np.arange(users), rng.normal(size=(users, 32)), key="user_id", as_of="2024-06-01")
    days = np.datetime64("2024-06-01", "ns") + np.repeat(np.arange(4), users) * np.timedelta64(1, "D")
    columns = {f"f{number}": rng.normal(size=4 * users) for number in range(10)}
    store.add_features(
        "usage", {"user_id": np.tile(np.arange(users), 4), "day": days, **columns}, key="user_id", time="day"
    )
    (feast := _stock(store, **SQLITE)).apply([feast.get_feature_view(name) for name in FEATURES])
    with redirect_stdout(None):
        feast.materialize(START, END, list(FEATURES))
    return store


def _stock(store: eb.Store, **online_store: Any) -> Any:
    from feast import FeatureStore, RepoConfig

    config = settings.load(settings.stock_path(store)) | {"online_store": online_store}
    config["materialization"] = {"pull_latest_features": True}
    config["registry"]["cache_ttl_seconds"] = 600
    return FeatureStore(str(store.root), RepoConfig(**config, repo_path=store.root))


def _values(name: str, found: Any) -> str:
    columns = found if isinstance(found, dict) else found.to_pydict()
    return digest([columns[ref.partition(":")[2]] for ref in FEATURES[name]])


def _reads(way: str, ask: Any, users: int, batches: list[int]) -> Iterator[Calls]:
    for name, features in FEATURES.items():
        for size in batches:
            drawn = np.random.default_rng(size).integers(users, size=(5000 // int(size**0.7), size)).tolist()
            requests = [[{"user_id": key} for key in keys] for keys in drawn]
            yield Calls(f"{way}{WHAT[name]}, {size:,} a call", partial(ask, features), requests, partial(_values, name))


def _asking(client: Any) -> Any:
    return lambda features, rows: client.get_online_features(features, rows).to_dict()


def with_embedbank(root: str, users: int, batches: list[int]) -> Iterator[Calls]:
    store = eb.Store(root)
    yield from _reads("`online`, ", lambda features, rows: store.online(rows, features).to_arrow(), users, batches)
    from feast import FeatureStore

    yield from _reads("the plug-in, ", _asking(FeatureStore(root)), users, batches)


def with_feast(root: str, users: int, batches: list[int]) -> Iterator[Calls]:
    yield from _reads("", _asking(_stock(eb.Store(root), **SQLITE)), users, batches)


def to_redis(root: str, address: str, users: int, by_feast: bool) -> Iterator[Calls]:
    import redis

    store, sample = eb.Store(root), {"user_id": list(range(0, users, users // 1000))}
    clients = [_stock(store, type="redis", connection_string=address, skip_dedup=skip) for skip in (False, True)]
    writers = [partial(client.materialize, START, END) for client in clients]
    for name, features in FEATURES.items():
        for number, write in enumerate(
            writers if by_feast else [lambda names: store.materialize(*names, redis=address)]
        ):
            redis.Redis.from_url(f"redis://{address}").flushall()
            read = partial(_asking(clients[0]), features, sample)
            yield Calls(f"{name} {number}", write, [[name]], lambda _, name=name, read=read: _values(name, read()))


def _materializing(store: eb.Store, users: int) -> Iterator[Figure]:
    with running(Redis) as server:
        ours, theirs = (measure(to_redis, store.root, server.address, users, by_feast) for by_feast in (False, True))
    for name in FEATURES:
        best = min(theirs[f"{name} 0"], theirs[f"{name} 1"], key=lambda timing: timing.seconds)
        case = f"{users:,} keys: materialize {WHAT[name]} to Redis"
        yield agreed(case, ours[f"{name} 0"], "Feast's materialize", best, 2)


def _registering(store: eb.Store) -> Iterator[Figure]:
    """What the mirror adds to a write and to an open, in a store with a history."""
    store.after_write = lambda: None  # type: ignore[method-assign]
    for number in range(100):
        store.publish("user", [1], [[number]], key="user_id", as_of=np.datetime64(number, "D"), space="same")
    seconds = []
    for number in range(500):
        store.add_features("usage", {"user_id": [number], "minutes": [1.0]}, key="user_id", mode="append")
        seconds.append(best_of(lambda: sync(store), runs=1)[0] if number >= 480 else np.nan)
    client = _stock(store, **SQLITE)
    view = client.get_feature_view("usage")

    def apply() -> None:
        view.description += "."
        client.registry.apply_feature_view(view, client.project)

    case = "Register the 500th append, beside 100 versions"
    yield Figure(case, 1000 * float(np.nanmedian(seconds)), "ms", "Feast's SQL registry", 1000 * best_of(apply)[0])
