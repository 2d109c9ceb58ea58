"""Lookups.

Random keys among 250,000 simulated vectors of 32 dimensions, beside Feast on its SQLite online store, with equal
results. Each server has one worker and no access log, and wrk keeps 4 connections busy for 3 seconds; embedbank checks
a key and a grant on every request. In Python, Feast is timed without turning its reply into lists.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import embedbank as eb
from benchmarks.peers import feast
from benchmarks.results import Figure
from benchmarks.servers import embedbank_server, load, post
from benchmarks.timing import best_time
from benchmarks.workloads.vectors import TEAM, random_keys, simulate_vectors, store_with

CASES = [250_000]
CALLS = {1: 2000, 100: 200, 1000: 30}
"""How many different calls are made with each number of keys."""
PYTHON_TARGETS = {1: 5, 100: 50, 1000: 100}
HTTP_TARGETS = {1: 10, 100: 35, 1000: 60}
FEATURES = ["user:user"]


def keys_text(count: int) -> str:
    return "1 key" if count == 1 else f"{count:,} keys"


def in_python(store: Path, vectors: np.ndarray) -> Iterator[Figure]:
    lookup = eb.Store(store).embedding("user").lookup
    get_online_features = feast.client(store, feast.ONLINE_SETTINGS).get_online_features

    def with_embedbank(calls: list[list[int]]) -> None:
        for keys in calls:
            lookup(keys)

    def with_feast(calls: list[list[int]]) -> None:
        for keys in calls:
            get_online_features(FEATURES, {"user_id": keys})

    for count, target in PYTHON_TARGETS.items():
        calls = random_keys(len(vectors), CALLS[count], count)
        np.testing.assert_array_equal(lookup(calls[0]).vectors, vectors[calls[0]])
        reply = get_online_features(FEATURES, {"user_id": calls[0]}).to_dict()
        np.testing.assert_array_equal(np.float32(reply["user"]), vectors[calls[0]])
        ours = best_time(partial(with_embedbank, calls)) / len(calls)
        theirs = best_time(partial(with_feast, calls)) / len(calls)
        yield Figure(f"Lookup of {keys_text(count)} in Python", ours, "Feast", theirs, target=target)


def over_http(store: Path, key: str, vectors: np.ndarray, seconds: float) -> Iterator[Figure]:
    timed = partial(load, key=key, connections=4, seconds=seconds)
    with embedbank_server(store) as our_url, feast.server(store) as their_url:
        lookup_route = f"{our_url}/v1/embeddings/user/lookup"
        our_feast_route = f"{our_url}/get-online-features"
        their_route = f"{their_url}/get-online-features"
        for count, target in HTTP_TARGETS.items():
            calls = random_keys(len(vectors), CALLS[count], count)
            bodies = [{"keys": keys} for keys in calls]
            feast_bodies = [{"features": FEATURES, "entities": {"user_id": keys}} for keys in calls]
            reply = post(lookup_route, key, bodies[0]).json()
            np.testing.assert_array_equal(np.float32(reply["vectors"]), vectors[calls[0]])
            assert post(our_feast_route, key, feast_bodies[0]).json() == post(their_route, key, feast_bodies[0]).json()

            ours = timed(lookup_route, bodies=bodies)
            alike = timed(our_feast_route, bodies=feast_bodies)
            theirs = timed(their_route, bodies=feast_bodies)
            case = f"Lookup of {keys_text(count)} over HTTP"
            rates = {"peer": "`feast serve`", "theirs": theirs.per_second, "unit": "a second", "higher_is_better": True}
            yield Figure(case, ours.per_second, target=target, headline=count == 100, **rates)
            yield Figure(f"{case}, by Feast's route", alike.per_second, target=2, **rates)
            if count == 1:
                yield Figure(f"{case}, p99", ours.p99, "`feast serve`", theirs.p99, limit=0.01)


def run(size: int, scale: float, folder: Path) -> Iterator[Figure]:
    vectors = simulate_vectors(int(size * scale), 32)
    store = folder / "store"
    key = store_with(vectors, store).add_team(TEAM)
    feast.materialize(store, "user")
    yield from in_python(store, vectors)
    yield from over_http(store, key, vectors, 3 * scale)
