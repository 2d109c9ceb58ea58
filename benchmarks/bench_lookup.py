"""Lookups.

Reading vectors by key, in Python and over HTTP, beside Feast on its SQLite online store. The data is 250,000 simulated
vectors of 32 dimensions, and each call asks for other random keys. Feast's Python time is `get_online_features` alone,
with its registry cached and without turning the reply into lists. Each server has one worker and no access log, and wrk
keeps 4 connections busy for 3 seconds; embedbank checks a key and a grant on every request, and Feast checks nothing.
Publishing is timed from arrays to the first lookup, and Feast's `materialize` from the Parquet file that it reads.
Replies are compared.
"""

import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from feast import FeatureStore

import embedbank as eb
from benchmarks.harness import Figure, best_of
from benchmarks.load import load
from benchmarks.workloads import spell
from tests.servers import running
from tests.sharing.served import Api, FeastServer, stock_with_sqlite

PYTHON_TARGETS = {1: 5, 100: 50, 1000: 100}
HTTP_TARGETS = {1: 6, 100: 30, 1000: 40}
FEATURES = ["user:user"]


def run(scale: float) -> Iterator[Figure]:
    users, rng = max(1000, int(250_000 * scale)), np.random.default_rng(0)
    keys, vectors = np.arange(users), rng.standard_normal((users, 32), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        stores = [eb.Store.create(Path(folder) / str(number)) for number in range(3)]

        def publish() -> eb.Store:
            store = stores.pop()
            store.publish("user", keys, vectors, key="user_id", as_of="2024-06-01", owner="growth")
            assert store.embedding("user").lookup([7]).vectors.tobytes() == vectors[7].tobytes()
            return store

        ours, store = best_of(publish)
        feast = stock_with_sqlite(store)
        period = datetime(2024, 1, 1, tzinfo=UTC), datetime.now(UTC)
        with redirect_stdout(None):
            feast.materialize(period[0], period[0], ["user"])  # Nothing yet, but it imports what it needs.
            theirs, _ = best_of(lambda: feast.materialize(*period, ["user"]), runs=1)
        case = f"From publish to readable, {users:,} vectors"
        yield Figure(case, ours, "s", "Feast's materialize", theirs, target=20)

        requests = {size: rng.integers(users, size=(2000 // int(size**0.7), size)).tolist() for size in HTTP_TARGETS}
        yield from _in_python(store, feast, requests)
        store.publish("named", spell(keys, "uuid"), vectors, key="user_id")
        named = store.embedding("named")
        for size, calls in requests.items():
            texts = [named.require_version().keys.take(call).to_pylist() for call in calls]
            seconds, _ = best_of(lambda texts=texts: sum(len(named.lookup(call).status) for call in texts))
            yield Figure(f"Python lookup of UUID keys, {size:,} a call", seconds / len(calls))
        yield from _over_http(store, requests)


def _in_python(store: eb.Store, feast: FeatureStore, requests: dict[int, Any]) -> Iterator[Figure]:
    user = store.embedding("user")
    for size, calls in requests.items():
        expected = feast.get_online_features(FEATURES, {"user_id": calls[0]}).to_dict()["user"]
        assert user.lookup(calls[0]).vectors.tolist() == expected
        ours, _ = best_of(lambda calls=calls: sum(len(user.lookup(keys).status) for keys in calls), runs=5)
        theirs, _ = best_of(
            lambda calls=calls: all(feast.get_online_features(FEATURES, {"user_id": keys}) for keys in calls)
        )
        case = f"Python lookup, {size:,} a call"
        yield Figure(case, ours / len(calls), "s", "get_online_features", theirs / len(calls), PYTHON_TARGETS[size])


def _over_http(store: eb.Store, requests: dict[int, Any]) -> Iterator[Figure]:
    key, lookup, online = store.add_team("growth"), "/v1/embeddings/user/lookup", "/get-online-features"
    with running(Api, store) as api, running(FeastServer, store) as peer, eb.Client(api.url, key) as client:
        for size, calls in requests.items():
            bodies = [{"features": FEATURES, "entities": {"user_id": keys}} for keys in calls]
            expected = peer.http().post(online, json=bodies[0]).json()
            assert api.http(key).post(online, json=bodies[0]).json() == expected
            vectors = api.http(key).post(lookup, json={"keys": calls[0]}).json()["vectors"]
            assert np.array(vectors, np.float32).tolist() == expected["results"][1]["values"]

            ours = load(api.url + lookup, key, [{"keys": keys} for keys in calls], connections=4)
            alike = load(api.url + online, key, bodies, connections=4)
            theirs = load(peer.url + online, "none", bodies, connections=4)
            rates: dict[str, Any] = {
                "unit": "requests/s",
                "peer": "feast serve",
                "theirs": theirs.per_second,
                "higher_is_better": True,
            }
            yield Figure(f"HTTP lookup, {size:,} a call", ours.per_second, target=HTTP_TARGETS[size], **rates)
            yield Figure(f"HTTP lookup, {size:,} a call, p99", ours.p99, "s", "feast serve", theirs.p99)
            yield Figure(f"{online}, {size:,} a call", alike.per_second, target=2, **rates)

            user, some, http = client.embedding("user"), calls[:200], peer.http()
            mine, _ = best_of(lambda user=user, some=some: all(user.lookup(keys) for keys in some))
            other, _ = best_of(
                lambda http=http, bodies=bodies: all(http.post(online, json=body).json() for body in bodies[:200]),
                runs=1,
            )
            case = f"Client lookup, {size:,} a call"
            yield Figure(case, mine / len(some), "s", "httpx to feast serve", other / len(some), target=2)
