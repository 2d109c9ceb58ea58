import math
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import embedbank as eb
from embedbank import kernels
from embedbank.tables import corrections, matching
from tests.joins.reference import FIRST_CORRECTED, HOUR, aggregate, make_world, pooled

SEEDS = range(FIRST_CORRECTED + 24)
WINDOWS = [
    *[(agg, "x") for agg in ("count", "sum", "mean", "min", "max", "std", "last", "distinct", "since_last")],
    *[(agg, None) for agg in ("count", "active_days", "since_first", "since_last")],
    *[(agg, "tag") for agg in ("min", "last", "recent", "distinct")],
    ("max", "n"),
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return eb.Store.create(tmp_path_factory.mktemp("worlds"))


@pytest.fixture(autouse=True)
def way_of_running(request, monkeypatch):
    """Some worlds are cut among threads as large inputs are, and some run as plain Python as commands do."""
    way = request.node.callspec.params["seed"] % 5
    if way < 2:
        monkeypatch.setattr(kernels, "PARALLEL_ROWS", 3)
        monkeypatch.setattr(matching, "_PIECE_ROWS", 7)
        monkeypatch.setattr(corrections, "_MANY_CORRECTIONS", 25)
    with kernels.one_off() if way == 2 else nullcontext():
        yield


@pytest.mark.parametrize("seed", SEEDS)
def test_as_of_join(store, seed):
    world, rng = make_world(seed)
    ttl = rng.choice([None, 0, 2, 30])
    world.load(store.add_features, f"f{seed}", rng, key=world.keys, ttl=None if ttl is None else f"{ttl}h")

    table = store.training_set(world.label_table(), time="time", features=[f"f{seed}:n"])

    newest = [(world.own_rows(label) or [None])[-1] for label in world.labels]
    alive = [
        row["n"] if row and (ttl is None or label["time"] - row["t"] <= ttl * HOUR) else None
        for row, label in zip(newest, world.labels, strict=True)
    ]
    assert table.features["n"].to_pylist() == alive
    assert table.rows.equals(world.label_table())
    missing, found = newest.count(None), len(alive) - alive.count(None)
    expired = len(alive) - found - missing
    assert table.coverage["n"] == {"found": found, "expired": expired, "missing": missing, "fallback": 0}


@pytest.mark.parametrize("seed", SEEDS)
def test_windows(store, seed):
    world, rng = make_world(seed)
    world.load(store.add_events, f"w{seed}", rng, ids=rng.choice([world.keys, ["item", *world.keys]]))
    filters = [
        (None, lambda row: True),
        ({"tag": ["p", "q"], "n": {">": 2}}, lambda r: r["tag"] in ("p", "q") and r["n"] > 2),
    ]
    spans = [(hours, *rng.choice(filters)) for hours in (1, 30, rng.choice([None, 200]))]
    asked = [(agg, column, *span) for agg, column in WINDOWS for span in spans]
    features = [
        eb.Window(
            f"w{seed}", by=world.keys, agg=agg, column=column, over=hours and f"{hours}h", where=where, name=f"w{at}"
        )
        for at, (agg, column, hours, where, _) in enumerate(asked)
    ]

    table = store.training_set(world.label_table(), time="time", features=features)

    held = {hours: [world.window(label, hours and hours * HOUR) for label in world.labels] for hours, *_ in spans}
    for at, (agg, column, hours, where, passes) in enumerate(asked):
        expected = [
            aggregate(list(filter(passes, rows)), agg, column, label["time"])
            for rows, label in zip(held[hours], world.labels, strict=True)
        ]
        expected = expected if agg == "recent" else pytest.approx(expected, abs=1e-9)
        assert table.features[f"w{at}"].to_pylist() == expected, (agg, column, hours, where)
    for row in range(min(4, len(table))):
        alone = store.training_set(world.label_table()[row : row + 1], time="time", features=features)
        assert alone.to_arrow().to_pylist() == table.to_arrow()[row : row + 1].to_pylist()


@pytest.mark.parametrize("seed", SEEDS)
def test_pooled_history_and_vectors(store, seed):
    world, rng = make_world(seed)
    world.load(store.add_events, f"h{seed}", rng, ids=[*world.keys, "item"])
    versions = {}
    for hour in sorted(rng.sample(range(8), 2) + rng.sample(range(8, 300), 2)):
        items = rng.sample(range(14), 9)
        versions[hour * HOUR] = {item: np.float32([rng.gauss(0, 1) for _ in range(3)]) for item in items}
        as_of = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(hours=hour)
        store.publish(f"e{seed}", items, list(versions[hour * HOUR].values()), key="item", as_of=as_of, space="same")
    asked = [
        (agg, weight, half_life, over)
        for agg, weight in (("mean", None), ("mean", "n"), ("sum", None), ("sum", "x"))
        for half_life, over in ((None, None), (None, 20), (2, None), (9, 60))
    ]
    features = [
        eb.History(
            f"h{seed}", by=world.keys, embedding=f"e{seed}", agg=agg, weight=weight, name=f"h{at}",
            half_life=half_life and f"{half_life}h", over=over and f"{over}h",
        )
        for at, (agg, weight, half_life, over) in enumerate(asked)
    ]  # fmt: skip
    items = [rng.choice([None, *range(14)]) for _ in world.labels]
    labels = world.label_table().append_column("item", [items])

    table = store.training_set(labels, time="time", features=[f"e{seed}", *features]).to_arrow().to_pylist()

    for label, got in zip(world.labels, table, strict=True):
        vectors = ([{}] + [one for as_of, one in versions.items() if as_of <= label["time"]])[-1]
        if not vectors or got["item"] is None:
            assert (got[f"e{seed}"], got[f"e{seed}_status"]) == (None, "missing")
        else:
            assert got[f"e{seed}_status"] == ("found" if got["item"] in vectors else "fallback")
            mean = np.mean(list(vectors.values()), axis=0)
            assert got[f"e{seed}"] == pytest.approx(vectors.get(got["item"], mean), abs=1e-6)
        for at, (agg, weight, half_life, over) in enumerate(asked):
            rows = world.window(label, over and over * HOUR)
            expected = pooled(rows, vectors, label["time"], agg, weight, half_life and half_life * HOUR)
            assert got[f"h{at}_status"] == ("missing" if expected is None else "found"), asked[at]
            assert got[f"h{at}"] == (expected if expected is None else pytest.approx(expected, rel=1e-5, abs=1e-6)), (
                asked[at]
            )


@pytest.mark.parametrize("seed", range(6))
def test_a_row_gets_the_same_bits_whatever_else_is_asked(store, seed):
    rng = np.random.default_rng(seed)
    times = np.datetime64("2024-01-01", "s") + rng.integers(0, 10**6, 20_000)
    rows = {"a": rng.integers(0, 3, 20_000), "t": times, "known": times + rng.integers(0, 1 + seed % 2 * 10**4, 20_000)}
    rows["x"] = rng.lognormal(0, 2, 20_000) * rng.choice([-1, 1], 20_000) + 100 * seed
    store.add_events(f"b{seed}", rows, ids="a", time="t", known_at="known" if seed % 2 else None)
    features = [eb.Window(f"b{seed}", by="a", agg=agg, column="x", over="2d") for agg in ("sum", "mean", "std")]

    def ask(some):
        labels = {"a": rows["a"][some], "time": times[some]}
        return store.training_set(labels, time="time", features=features).to_numpy()

    together = ask(slice(3000))
    np.testing.assert_array_equal(np.concatenate([ask(slice(at, at + 100)) for at in range(0, 3000, 100)]), together)
    own = (
        (rows["a"] == rows["a"][0])
        & (times < times[0])
        & (times >= times[0] - 2 * 86_400)
        & (rows["known"] <= times[0])
    )
    assert together[0, 0] == math.fsum(rows["x"][own])
