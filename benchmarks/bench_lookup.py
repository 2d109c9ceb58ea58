"""Lookups.

Reading simulated vectors by key; each call asks for other random keys. One peer is Feast on its SQLite online store,
timed as `get_online_features` alone, with its registry cached and without turning the reply into lists. The others are
written by hand and check nothing: a dict over a NumPy matrix, bare FastAPI over that, and a script that filters a
Parquet file. In Python each contender has a process of its own, and memory is what that adds to the part which no file
backs, with the keys to draw from; for servers and commands it is all of that part.
Each server has one worker and no access log, and wrk keeps 4
connections busy for 2 seconds, or 1 beside bare FastAPI; embedbank checks a key and a grant on every request.
Publishing is timed from arrays to the first lookup, and Feast's `materialize` from its Parquet file. All must agree.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import embedbank as eb
from benchmarks.calls import Calls, agreed, digest, measure
from benchmarks.harness import PROJECT, Figure, best_of
from benchmarks.load import faster, load
from benchmarks.read_peers import InMemory
from benchmarks.vector_sets import VectorSet, command, random_keys
from tests.servers import running
from tests.sharing.served import Api, FeastServer, stock_with_sqlite

USUAL = VectorSet(250_000)
SETS = [
    VectorSet(10_000),
    USUAL,
    VectorSet(2_500_000),
    VectorSet(250_000, 128, "uuid"),
    VectorSet(50_000, 768),
]
PYTHON_TARGETS = {1: 5, 100: 50, 1000: 100}
HTTP_TARGETS = {1: 6, 100: 30, 1000: 40}
FEATURES, LOOKUP, ONLINE = ["user:user"], "/v1/embeddings/user/lookup", "/get-online-features"
OPENING = "Open and look up"


class BareServer(Api):
    def command(self) -> list[Any]:
        vectors = self.store.root.parent / "vectors.parquet"
        return [sys.executable, PROJECT / "benchmarks" / "read_peers.py", "serve", vectors, str(self.port)]


def _batches(folder: str, lookup: Any, answer: Any = digest) -> Iterator[Calls]:
    for size in PYTHON_TARGETS:
        yield Calls(f"{size:,} a call", lookup, random_keys(folder, 5000 // int(size**0.7), size), answer)


def with_embedbank(folder: str) -> Iterator[Calls]:
    def opened() -> eb.Embedding:
        return eb.Store(f"{folder}/store").embedding("user")

    yield Calls(OPENING, lambda keys: opened().lookup(keys).vectors, random_keys(folder, 4, 1))
    yield from _batches(folder, opened().lookup, lambda found: digest(found.vectors))


def with_dict(folder: str) -> Iterator[Calls]:
    opened = partial(InMemory, f"{folder}/vectors.parquet")
    yield Calls(OPENING, lambda keys: opened().lookup(keys), random_keys(folder, 4, 1)[:2])
    yield from _batches(folder, opened().lookup)


def with_feast(folder: str) -> Iterator[Calls]:
    from feast import FeatureStore

    ask = FeatureStore(f"{folder}/store", fs_yaml_file=Path(folder, "store", "sqlite.yaml")).get_online_features
    yield from _batches(
        folder, lambda keys: ask(FEATURES, {"user_id": keys}), lambda got: digest(got.to_dict()["user"])
    )


def run(scale: float) -> Iterator[Figure]:
    for full in SETS:
        with (vectors := full.scaled(scale)).written() as folder:
            store = eb.Store(folder / "store")
            ours, theirs = measure(with_embedbank, folder), measure(with_dict, folder)
            for case in (OPENING, "1 a call", "1,000 a call"):
                yield agreed(f"Python, {vectors}: {case.lower()}", ours[case], "a dict", theirs[case], 1)
            figure, *printed = command("lookup", vectors, folder)
            assert len({digest(json.loads(text)["vectors"]) for text in printed}) == 1
            yield figure
            key = store.add_team("growth")
            with running(Api, store) as api:
                yield from _beside_fastapi(vectors, api, key)
                if full == USUAL:
                    yield _publishing(vectors, store)
                    theirs = measure(with_feast, folder)
                    for case, target in zip(theirs, PYTHON_TARGETS.values(), strict=True):
                        yield agreed(f"Python, {vectors}: {case}", ours[case], "Feast", theirs[case], target)
                    yield from _beside_feast_serve(vectors, api, key)


def _publishing(vectors: VectorSet, store: eb.Store) -> Figure:
    """This also fills Feast's online store."""
    empty, simulated = [eb.Store.create(store.root.parent / str(number)) for number in range(3)], vectors.simulate()

    def publish() -> Any:
        (new := empty.pop()).publish("user", *simulated, key="user_id", as_of="2024-06-01")
        return new.embedding("user").lookup([7]).vectors

    ours, found = best_of(publish)
    assert digest(found) == digest(simulated[1][7])
    feast, start = stock_with_sqlite(store), datetime(2024, 1, 1, tzinfo=UTC)
    with redirect_stdout(None):
        feast.materialize(start, start, ["user"])  # Nothing yet, but it imports what it needs.
        theirs, _ = best_of(lambda: feast.materialize(start, datetime.now(UTC), ["user"]), runs=1)
    return Figure(f"From publish to readable, {vectors}", ours, "s", "Feast's materialize", theirs, target=20)


def _clients(case: str, api: Api, key: str, calls: list[Any], peer: str, theirs: Any, target: float) -> Figure:
    """`theirs` takes keys and gives vectors."""
    with eb.Client(api.url, key) as client:
        user = client.embedding("user")
        assert digest(user.lookup(calls[0]).vectors) == digest(theirs(calls[0]))
        mine, _ = best_of(lambda: all(map(user.lookup, calls)), runs=2)
        other, _ = best_of(lambda: all(map(theirs, calls)), runs=2)
    return Figure(f"Client, {case}", mine / len(calls), "s", f"httpx to {peer}", other / len(calls), target)


def _beside_fastapi(vectors: VectorSet, api: Api, key: str) -> Iterator[Figure]:
    calls, case = random_keys(api.store.root.parent, 300, 100), f"{vectors}: 100 a call"
    with running(BareServer, api.store) as bare:
        http, bodies = bare.http(), [{"keys": keys} for keys in calls]

        def theirs(keys: list[Any]) -> Any:
            return http.post(LOOKUP, json={"keys": keys}).json()["vectors"]

        assert api.http(key).post(LOOKUP, json=bodies[0]).json()["vectors"] == theirs(calls[0])
        loads = (load(server, LOOKUP, key, bodies, connections=4, seconds=1) for server in (api, bare))
        yield faster(f"HTTP, {case}", "bare FastAPI", *loads, target=1)
        yield _clients(case, api, key, calls[:30], "bare FastAPI", theirs, 1)


def _beside_feast_serve(vectors: VectorSet, api: Api, key: str) -> Iterator[Figure]:
    with running(FeastServer, api.store) as peer:
        http = peer.http()

        def body(keys: list[Any]) -> dict[str, Any]:
            return {"features": FEATURES, "entities": {"user_id": keys}}

        def theirs(keys: list[Any]) -> Any:
            return http.post(ONLINE, json=body(keys)).json()["results"][1]["values"]

        for size, target in HTTP_TARGETS.items():
            calls, case = (
                random_keys(api.store.root.parent, 2000 // int(size**0.7), size),
                f"{vectors}: {size:,} a call",
            )
            bodies = list(map(body, calls))
            assert api.http(key).post(ONLINE, json=bodies[0]).json() == http.post(ONLINE, json=bodies[0]).json()
            ours = load(api, LOOKUP, key, [{"keys": keys} for keys in calls], connections=4)
            alike, feast = (load(server, ONLINE, key, bodies, connections=4) for server in (api, peer))
            yield faster(f"HTTP, {case}", "feast serve", ours, feast, target=target)
            yield Figure(f"HTTP, {case}, p99", ours.p99, "s", "feast serve", feast.p99)
            yield faster(f"{ONLINE}, {case}", "feast serve", alike, feast, target=2)
            yield _clients(case, api, key, calls[:100], "feast serve", theirs, 2)
