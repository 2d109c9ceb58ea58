"""Faults that people meet in point-in-time joins, each with its right answer."""

import time
import tracemalloc
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import embedbank as eb

D1, D2, D3, D4, D5, D6, D9 = (f"2024-01-0{day}" for day in (1, 2, 3, 4, 5, 6, 9))


def add(store, keys, times, values, **options):
    rows = {"user": keys, "t": times, "x": values} | options.pop("columns", {})
    return store.add_features("f", rows, key="user", time="t", **options)


def ask(store, keys, times, feature="f:x"):
    table = store.training_set({"user": keys, "time": times}, time="time", features=[feature])
    return table.to_arrow().column(-1).to_pylist()


def test_repeated_and_unknown_labels_keep_their_rows_and_order(store):
    add(store, [1], [D1], [10])
    assert ask(store, [1, 1, 9], [D2, D2, D2]) == [10, 10, None]


def test_composite_keys_do_not_run_together(store):
    rows = {"user": [1, 11], "ticket": [11, 1], "t": [D1, D1], "x": ["first", "second"]}
    store.add_features("f", rows, key=["user", "ticket"], time="t")
    labels = {"user": [11, 1, 1], "ticket": [1, 11, 1], "time": [D2] * 3}
    assert store.training_set(labels, time="time", features=["f:x"]).features["x"].to_pylist() == [
        "second",
        "first",
        None,
    ]


def test_a_null_key_matches_nothing_not_even_a_null(store):
    add(store, [1], [D1], [10])
    store.add_features("g", {"ticket": [None, 5], "t": [D1, D1], "y": [1, 2]}, key="ticket", time="t")
    table = store.training_set({"user": [1], "ticket": [None], "time": [D2]}, time="time", features=["f:x", "g:y"])
    assert table.to_arrow().select(["x", "y"]).to_pylist() == [{"x": 10, "y": None}]


def test_a_correction_shows_once_it_is_known(store):
    add(store, [1, 1], [D1, D1], [1, 2], columns={"known": [D1, D5]}, known_at="known")
    assert ask(store, [1, 1], [D3, D6]) == [1, 2]


def test_a_newer_row_that_is_not_yet_known_hides_nothing(store):
    add(store, [1, 1], [D2, D1], [2, 1], columns={"known": [D9, D1]}, known_at="known")
    assert ask(store, [1], [D3]) == [1]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_the_zone_of_the_machine_does_not_matter(store, monkeypatch, request, zone):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", zone)
    time.tzset()
    add(store, [1, 1], [datetime(2024, 1, 1), datetime(2024, 1, 1, 12)], [1, 2])
    assert ask(store, [1], ["2024-01-01T20:00+09:00"]) == [1]


def test_the_ttl_is_inclusive_offline_and_online(store, monkeypatch):
    add(store, [1], [D1], [7], ttl="1d")
    assert ask(store, [1, 1], [f"{D2}T00:00:00", f"{D2}T00:00:01"]) == [7, None]
    for seconds, expected in ((0, 7), (1, None)):
        monkeypatch.setattr(time, "time_ns", lambda late=seconds: pd.Timestamp(D2).value + late * 10**9)
        assert store.online({"user": [1]}, ["f:x"]).features["x"].to_pylist() == [expected]


def test_fractions_of_a_second_count(store):
    start = pd.Timestamp(D1, tz="UTC")
    add(store, [1, 2], [start, start + pd.Timedelta(900, "ns")], [1, 2], ttl="500ms")
    times = [start + pd.Timedelta(milliseconds=500), start + pd.Timedelta(milliseconds=501), start]
    assert ask(store, [1, 1, 2], times) == [1, None, None]


@pytest.mark.parametrize(
    "times",
    [
        [date(2024, 1, 1), date(2024, 1, 2)],
        [D1, D2],
        *[np.array([D1, D2], f"datetime64[{unit}]") for unit in ("s", "ms", "us", "ns")],
    ],
)
def test_times_of_any_type_are_the_same_instants(store, times):
    add(store, [1], [D2], [7], ttl="0s")
    assert ask(store, [1, 1], times) == [None, 7]


def test_text_that_is_no_time_is_named(store):
    add(store, [1], [D1], [7])
    with pytest.raises(eb.EmbedbankError, match=r"'time'.*yesterday"):
        ask(store, [1], ["yesterday"])


def test_large_integers_stay_exact_beside_nulls(store):
    big = 2**53
    add(store, [big, big + 1, None], [D1] * 3, [big, big + 1, 0])
    labels = pd.DataFrame({"user": pd.array([big + 1, big, None], "Int64"), "time": [D2] * 3})
    frame = store.training_set(labels, time="time", features=["f:x"]).to_pandas()
    assert frame["x"].tolist() == frame["user"].tolist() == [big + 1, big, pd.NA]


@pytest.mark.parametrize("keys", [pa.array([7], pa.int32()), [7.0], ["7"], pd.Categorical([7]), pl.Series(["7"])])
def test_an_integer_key_in_another_type_is_the_same_key(store, keys):
    add(store, [7], [D1], ["seven"])
    assert ask(store, keys, [D2]) == ["seven"]


@pytest.mark.parametrize(("keys", "named"), [([1.9], "1.9"), (["1.9"], "1.9"), ([2.0**53], "too large")])
def test_a_float_that_is_no_exact_integer_is_refused_as_a_key(store, keys, named):
    add(store, [1], [D1], [1])
    with pytest.raises(eb.InputError, match=named):
        ask(store, keys, [D2])


def test_leading_zeros_make_another_entity(store, tmp_path):
    (tmp_path / "f.csv").write_text(f"user,t,x\n007,{D1},1\n7,{D1},2\n")
    store.add_features("f", tmp_path / "f.csv", key="user", time="t")
    store.add_features("integers", {"user": [7], "y": [3]}, key="user")
    assert ask(store, ["007", "7"], [D2, D2]) == [1, 2]
    assert ask(store, [7], [D2]) == [2]
    assert ask(store, ["007", "7", "99999999999999999999"], [D2] * 3, "integers:y") == [None, 3, None]


@pytest.mark.parametrize("name", ["rn", "pos_y", "select", "a b", 'a"b', "流量", "a:b"])
def test_any_column_name_works(store, name):
    store.add_features("f", {"user": [1], "t": [D1], name: [5]}, key="user", time="t")
    assert ask(store, [1], [D2], f"f:{name}") == [5]
    assert ask(store, [1], [D2], eb.Window("f", by="user", agg="sum", column=name)) == [5]


def test_a_label_column_named_like_a_feature_is_refused(store):
    add(store, [1], [D1], [1])
    labels = {"user": [1], "time": [D2], "x": [0]}
    with pytest.raises(eb.InputError, match="column 'x'"):
        store.training_set(labels, time="time", features=["f:*"])
    assert list(store.training_set(labels, time="time", features=["f:*"], full_names=True).features) == ["f__x"]


def test_one_hot_key_needs_no_memory_for_the_product(store):
    times = np.datetime64(D1, "s") + np.arange(10_000)
    add(store, [1] * 10_000, times, np.arange(10_000))
    count = eb.Window("f", by="user")
    ask(store, [1, 1], times[:2]), ask(store, [1, 1], times[:2], count)
    tracemalloc.start()
    values, counts = ask(store, [1] * 10_000, times), ask(store, [1] * 10_000, times, count)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values == counts == list(range(10_000))
    assert peak < 20e6


def test_no_labels_give_the_full_schema(store):
    add(store, [1], [D1], [1.5], columns={"item": ["a"]})
    store.publish("e", ["a"], [[1, 2]], key="item", as_of=D1)
    features = ["f:x", "e", eb.History("f", by="user", embedding="e"), eb.Calendar(country="US")]
    features += [eb.Window("f", by="user", agg=agg, column="x") for agg in ("count", "max", "last", "distinct")]
    labels = pd.DataFrame({"user": [1], "item": ["a"], "time": pd.to_datetime([D2])})
    full, empty = (store.training_set(rows, time="time", features=features) for rows in (labels, labels[:0]))
    assert len(empty.to_pandas()) == 0
    assert list(empty.to_pandas()) == list(full.to_pandas())
    assert [column.type for column in empty.features.values()] == [column.type for column in full.features.values()]


def test_an_older_row_appended_later_does_not_win(store):
    add(store, [1], [D5], [5])
    add(store, [1], [D1], [1], mode="append")
    assert store.online({"user": [1]}, ["f:x"]).features["x"].to_pylist() == [5]


def test_a_window_leaves_out_the_event_at_its_own_time(store):
    store.add_events("e", {"user": [1] * 3, "t": [D1, D2, D3], "x": [1, 2, 4]}, ids="user", time="t")
    assert ask(store, [1, 1], [D3, D4], eb.Window("e", by="user", agg="sum", column="x", over="7d")) == [3, 7]


def test_a_huge_value_outside_a_window_does_not_blur_it(store):
    times = np.datetime64(D1, "h") + np.arange(100)
    store.add_events("e", {"user": [1] * 100, "t": times, "x": [1e30, np.inf] + [0.1] * 98}, ids="user", time="t")
    for agg, expected in (("sum", pytest.approx(6.0)), ("std", 0.0), ("max", 0.1)):
        assert (
            ask(store, [1, 1], times[[3, 99]], eb.Window("e", by="user", agg=agg, column="x", over="60h"))[1]
            == expected
        )


def test_extremes_of_large_integers_are_exact(store):
    store.add_events("e", {"user": [1, 1], "t": [D1, D2], "x": [2**53 + 1, 2**53]}, ids="user", time="t")
    assert ask(store, [1], [D3], eb.Window("e", by="user", agg="max", column="x")) == [2**53 + 1]


def test_online_is_offline_at_now(store):
    rng, now = np.random.default_rng(0), datetime.now(UTC)
    times = [now + timedelta(hours=int(hours), minutes=30) for hours in rng.integers(-200, 50, 400)]
    rows = {"user": rng.integers(0, 20, 400), "item": rng.integers(0, 9, 400), "t": times, "x": rng.random(400)}
    store.add_features("f", rows, key="user", time="t", ttl="12h", delay="2h")
    store.add_events("e", rows, ids=["user", "item"], time="t", delay="2h")
    for days in (-9, -1, 1):
        vectors = rng.normal(size=(7, 4))
        store.publish("v", range(7), vectors, key="item", as_of=now + timedelta(days), space="same")
    features = ["f:x", "v", eb.History("e", by="user", embedding="v", over="3d")]
    features += [eb.Window("e", by="user", agg=agg, column="x", over="2d") for agg in ("count", "sum", "std", "last")]
    asked = {"user": [*range(22), None], "item": [*range(11), *range(11), None]}

    online = store.online(asked, features)

    offline = store.training_set(asked | {"time": [datetime.now(UTC)] * 23}, time="time", features=features)
    assert online.features == offline.features
    assert all(counts["found"] and counts["missing"] for counts in online.coverage.values())
