"""Requests of one row, which reuse what earlier ones prepared."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.joins.windows import cached_keys, pooling
from embedbank.storage.memory_cache import BUDGET_BYTES, DEFAULT_BYTES
from tests.joins.reference import FIRST_CORRECTED, HOUR, aggregate, make_world, pooled, versions_of
from tests.joins.test_against_reference import WINDOWS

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


@pytest.fixture
def short_is_long(monkeypatch):
    """Histories of a few events are then kept as those of a million are."""
    monkeypatch.setattr(cached_keys, "LONG_HISTORY", 12)
    monkeypatch.setattr(pooling, "_BLOCK_SIZE", 4)


def grow(store, world, rng, ids):
    """Write most of a world's rows, and then the rest a few at a time. Yield the world as it is after each write."""
    sent = world.rows if world.writes is None else [row for _, rows in world.writes for row in rows]
    cuts = [0, *(len(sent) - left for left in (48, 45, 41, 30, 27, 3, 0))]
    moments = sorted(rng.choices([row["t"] for row in sent], k=len(cuts)))
    writes = [(moment, sent[start:stop]) for moment, start, stop in zip(moments, cuts, cuts[1:], strict=False)]
    for count, write in enumerate(writes, 1):
        now = copy.copy(world)
        now.rows, now.writes = write[1], world.writes and [write]
        now.load(store.add_events, "e", rng, ids=ids)
        lateness = next(iter(world.options), "none")
        now.rows = sent[: cuts[count]] if world.writes is None else versions_of(writes[:count], lateness)
        yield now


def large_seeds(first):
    """A seed for each kind of lateness, whose world has many rows."""
    seeds = {seed % 3: seed for seed in range(first, first + 24) if len(make_world(seed)[0].rows) > 300}
    return list(seeds.values())


@pytest.mark.parametrize("seed", [*large_seeds(0), *large_seeds(FIRST_CORRECTED)])
def test_long_histories_follow_appends_and_corrections(store, short_is_long, seed):
    world, rng = make_world(seed)
    vectors = {item: np.float32([rng.gauss(0, 1) for _ in range(3)]) for item in range(10)}
    store.publish("v", list(vectors), list(vectors.values()), key="item", as_of="1969-01-01")
    filters = {None: (None, lambda row: True), 70: ({"tag": {"!=": "r"}}, lambda row: row["tag"] in ("p", "q"))}
    pools = [("mean", None, None), ("mean", "n", 9), ("sum", "x", 40)]
    features = []
    for hours, (where, _) in filters.items():
        shared = {"by": world.keys, "over": hours and f"{hours}h", "where": where}
        features += [eb.Window("e", agg=agg, column=of, name=f"{agg} {of} {hours}", **shared) for agg, of in WINDOWS]
        for agg, weight, life in pools:
            options = {"agg": agg, "weight": weight, "half_life": life and f"{life}h", "name": f"v {weight} {hours}"}
            features.append(eb.History("e", embedding="v", **options, **shared))
    key = next(row for row in world.rows if len(world.own_rows(row | {"time": 10**18})) > 40)
    end = max(row["t"] for row in world.rows) // HOUR

    for now in grow(store, world, rng, ids=rng.choice([[*world.keys, "item"], ["item", *world.keys]])):
        for asked in ([end + 1], [rng.randrange(end + 90) for _ in range(3)]):
            now.labels = [key | {"time": hour * HOUR} for hour in asked]
            found = store.training_set(now.label_table(), time="time", features=features).to_arrow().to_pylist()
            for label, got in zip(now.labels, found, strict=True):
                for hours, (_, passes) in filters.items():
                    rows = list(filter(passes, now.window(label, hours and hours * HOUR)))
                    for agg, of in WINDOWS:
                        expected = aggregate(rows, agg, of, label["time"])
                        expected = expected if agg == "recent" else pytest.approx(expected, abs=1e-9)
                        assert got[f"{agg} {of} {hours}"] == expected, (agg, of, hours)
                    for agg, weight, life in pools:
                        expected = pooled(rows, vectors, label["time"], agg, weight, life and life * HOUR)
                        expected = expected if expected is None else pytest.approx(expected, rel=1e-5, abs=1e-6)
                        assert got[f"v {weight} {hours}"] == expected, (weight, hours)


def test_an_append_leaves_a_long_history_unread_and_changes_no_bit(store, monkeypatch):
    rng = np.random.default_rng(0)
    store.publish("v", np.arange(500), rng.normal(size=(500, 4)), key="item", as_of="2023-01-01")

    def add(first, count, **options):
        rows = {"id": first + np.arange(count), "a": np.arange(count) % 2, "t": START + rng.integers(0, 10**7, count)}
        rows |= {"item": rng.integers(0, 50_000, count), "x": rng.lognormal(0, 4, count)} | options
        store.add_events("e", rows, ids=["a", "item"], time="t", unique="id", mode="append")

    asked = [("distinct", "item"), ("active_days", None), ("sum", "x"), ("std", "x"), ("recent", "x")]
    features = [eb.Window("e", by="a", agg=agg, column=column) for agg, column in asked]
    features.append(eb.History("e", by="a", embedding="v"))
    read = []
    timeline = cached_keys.Timeline
    monkeypatch.setattr(cached_keys, "Timeline", lambda *wanted: read.append(timeline(*wanted)) or read[-1])

    def events_read():
        read.clear()
        alone, together = (store.online({"a": keys}, features).to_arrow().to_pylist() for keys in ([0], [0, 1]))
        assert alone == together[:1]
        return max(len(one.events.times) for one in read)

    add(0, 30_000)
    add(1, 1, a=[1])
    assert events_read() == 15_000
    for count in range(1, 6):  # enough for small segments to be merged
        add(count * 10**5, 200)
        assert events_read() == 100 * count
    add(3, 1, a=[1])  # corrects an event of the other key
    assert events_read() == 500
    add(2, 1)
    assert events_read() == 15_000


def test_values_of_any_type_are_compared_across_an_append(store, short_is_long):
    numbers = pa.array([*range(3, 8)] * 4 + [2, 7, 9])
    kinds = [pa.uint64(), pa.int8(), pa.float16(), pa.float32(), pa.timestamp("s"), pa.duration("ms"), pa.string()]
    columns = [*map(numbers.cast, kinds), numbers.cast(pa.int32()).cast(pa.date32())]
    columns += [numbers.cast(pa.string()).cast(pa.binary()), pa.array([True] * 21 + [False, True]), pa.nulls(23)]
    columns = {f"c{at}": column for at, column in enumerate(columns)}
    rows = pa.table({"a": [1] * 23, "t": START + np.arange(23), **columns})
    store.add_events("e", rows[:20], ids="a", time="t")
    store.add_events("e", rows[20:], mode="append")
    naive = {"distinct": lambda x: len(set(x)), "min": min, "max": max, "last": lambda x: x[-1]}
    features = [eb.Window("e", by="a", agg=agg, column=name, name=agg + name) for agg in naive for name in columns]

    [found] = store.online({"a": [1]}, features).to_arrow().to_pylist()

    for name, column in columns.items():
        values = column.drop_null().to_pylist()
        expected = [function(values) for function in naive.values()] if values else [0, None, None, None]
        assert [found[agg + name] for agg in naive] == expected, column.type


def test_a_long_history_follows_its_vectors_and_refuses_an_infinite_weight(store, short_is_long):
    rows = {"a": [1] * 20, "item": [7] * 20, "t": START + np.arange(20), "w": [1.0] * 19 + [np.inf]}
    store.add_events("e", rows | {"own": np.arange(20.0)[:, None]}, ids="a", time="t")

    def ask(embedding, second=19, **options):
        feature = eb.History("e", by="a", embedding=embedding, **options)
        return store.training_set({"a": [1]}, at=START + second, features=[feature]).to_numpy().item()

    for value in (1.0, 2.0):
        store.publish("v", [7], [[value]], key="item", as_of=f"2023-01-0{value:.0f}", space="same")
        store.add_features("items", {"item": [7], "vector": [[-value]]}, key="item", mode="replace")
        assert [ask("v", weight="w"), ask("items:vector"), ask("e:own")] == [value, -value, 9]
    with pytest.raises(eb.InputError, match="holds inf"):
        ask("v", 20, weight="w")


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
