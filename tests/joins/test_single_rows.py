"""Requests of one row, which reuse what earlier ones prepared."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import embedbank as eb
from embedbank.storage.memory_cache import BUDGET_BYTES, DEFAULT_BYTES

NAIVE = {
    "count": len,
    "sum": np.sum,
    "mean": np.mean,
    "std": lambda x: np.std(x, ddof=1),
    "min": np.min,
    "max": np.max,
    "last": lambda x: x[-1],
    "distinct": lambda x: len(set(x)),
}
START = np.datetime64("2024-01-01", "s")


def events(rng, late):
    seconds = np.sort(rng.choice(10**6, 6000, replace=False))
    delays = rng.integers(0, 10**5, 6000) * (rng.random(6000) < late)
    times = {"t": START + seconds, "known": START + seconds + delays}
    return {"a": rng.integers(0, 2, 6000), "x": rng.normal(size=6000).round(2), **times}


@pytest.mark.parametrize("late", [0, 0.3])
@pytest.mark.parametrize("spans", [(1, 3), (2, None)])
@pytest.mark.parametrize("room", [BUDGET_BYTES, 1_500_000, 0])
def test_long_histories_asked_in_any_order_by_several_threads(store, late, spans, room):
    store.memory_cache.budget = room
    rng = np.random.default_rng(0)
    rows = events(rng, late)
    store.add_events("e", rows, ids="a", time="t", known_at="known" if late else None)
    asked = [(agg, days) for agg in NAIVE for days in spans]
    features = [
        eb.Window("e", by="a", agg=agg, column="x", over=days and f"{days}d", where={"x": {">": -1}})
        for agg, days in asked
    ]

    def check(second):
        key, time = second % 2, START + second
        found = store.training_set({"a": [key], "time": np.array([time])}, time="time", features=features)
        seen = (rows["a"] == key) & (rows["t"] < time) & (rows["known"] <= time) & (rows["x"] > -1)
        expected = [NAIVE[agg](rows["x"][seen & (rows["t"] >= time - (days or 99) * 86_400)]) for agg, days in asked]
        assert found.to_numpy()[0] == pytest.approx(expected, abs=1e-9)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, rng.integers(10**5, 10**6, 24)))
    assert store.memory_cache.size <= max(room, DEFAULT_BYTES)  # The newest value always stays.


def test_another_writer_is_seen_at_once(store):
    store.add_events("e", {"a": [1], "t": ["2024-01-01"], "x": [1.0]}, ids="a", time="t")
    store.publish("v", [1], [[1.0]], key="a", as_of="2024-01-01")

    def ask():
        return store.online({"a": [1]}, [eb.Window("e", by="a", agg="sum", column="x"), "v"]).to_numpy().tolist()

    assert ask() == ask() == [[1, 1]]
    other = eb.Store(store.root)
    other.add_events("e", {"a": [1], "t": ["2024-01-02"], "x": [2.0]}, mode="append")
    assert ask() == [[3, 1]]
    other.publish("v", [1], [[5.0]], as_of="2024-01-02", space="same")
    assert ask() == [[3, 5]]
    assert store.embedding("v").version == 2
