import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.cli import main
from tests.joins.reference import HOUR, aggregate, make_world

AGGREGATES = {"count": None, "active_days": None, "since_first": None, "since_last": None, "distinct": "tag"}
AGGREGATES |= dict.fromkeys(["sum", "mean", "std", "min", "max", "last"], "x")
ORDERS = eb.Window("orders", by="user", over="14d", name="orders")


def orders(start="2024-01-01", end="2024-07-01", users=30, daily=20):
    random = np.random.default_rng(0)
    times = pd.date_range(start, end, freq=pd.Timedelta("1D") / daily, inclusive="left")
    return pd.DataFrame({"user": random.integers(users, size=len(times)), "time": times, "amount": 1.0})


def months(labels):
    return sorted(set(labels.to_pandas()["time"].dt.strftime("%m-%d")))


@pytest.mark.parametrize("seed", range(12))
def test_against_the_naive_definition(store, seed):
    world, rng = make_world(seed)
    times = [row["t"] for row in world.rows]
    over = 20 * HOUR
    world.load(store.add_features, "e", rng, key=world.keys)
    where = rng.choice([None, {"tag": ["p", "q"]}])
    windows = [
        eb.Window("e", by=world.keys, agg=agg, column=column, over="20h", where=where, name=agg)
        for agg, column in AGGREGATES.items()
    ]
    if max(times, default=0) < 7 * HOUR + over:
        with pytest.raises(eb.InputError, match="No outcome is complete"):
            store.make_labels(windows, every="31h", start="1970-01-01T07:00")
        return
    made = store.make_labels(windows, every="31h", active="50h", start="1970-01-01T07:00").to_arrow()

    expected = []
    for time in range(7 * HOUR, max(times) - over + 1, 31 * HOUR):
        for key in sorted(
            {tuple(row[name] for name in world.keys) for row in world.rows if None not in map(row.get, world.keys)}
        ):
            label = dict(zip(world.keys, key, strict=True)) | {"time": time}
            if not world.window(label, 50 * HOUR):
                continue
            rows = [row for row in world.own_rows(label | {"time": 2**62}) if time <= row["t"] < time + over]
            rows = [row for row in rows if not where or row["tag"] in where["tag"]]
            delay = 3 * HOUR * ("delay" in world.options)
            label["known_at"] = max([time + over + delay, *(row["known"] for row in rows)])
            label |= {agg: aggregate(rows, agg, column, time) for agg, column in AGGREGATES.items()}
            expected.append(label | {agg: label[agg] and -label[agg] for agg in ("since_first", "since_last")})
    numbers = pa.schema([field.with_type(pa.int64()) if "time" in str(field.type) else field for field in made.schema])
    assert made.cast(numbers).to_pylist() == [pytest.approx(row, abs=1e-9) for row in expected]


def test_a_yes_or_no_outcome_goes_straight_into_fit(store):
    store.add_events("orders", orders(users=300), ids="user", time="time")
    counts = store.make_labels(ORDERS, every="month").to_pandas()
    labels = store.make_labels(ORDERS, every="month", positive="== 0")
    assert labels.to_pandas()["orders"].tolist() == (counts["orders"] == 0).tolist()
    for positive in (">= 2", {"not in": [0, 1]}):
        busy = store.make_labels(ORDERS, every="month", positive=positive)
        assert busy.to_pandas()["orders"].tolist() == (counts["orders"] >= 2).tolist()
    roles = {"target": "orders", "time": "time", "known_at": "known_at", "ids": "user"}
    assert store.fit("lapse", labels, **roles, models="target_encoding").classes == [False, True]


def test_only_complete_outcomes_are_labelled(store):
    window = eb.Window("orders", by="user", over="30d")
    events = orders()
    store.add_events("orders", events, ids="user", time="time")
    assert months(store.make_labels(window, every="month"))[-1] == "06-01"  # It ends as the last day does.
    store.add_events("orders", events[events.time < "2024-06-30 12:00"], mode="replace")
    assert months(store.make_labels(window, every="month"))[-1] == "05-01"
    assert months(store.make_labels(window, every="month", complete_at="2024-07-01"))[-1] == "06-01"
    store.add_events("orders", {"user": [1], "time": ["2200-01-01"], "amount": [1.0]}, mode="append")
    assert months(store.make_labels(window, every="month", end="2100-01-01"))[-1] == "05-01"


def test_a_missing_file_does_not_make_everyone_lapse(store):
    events = orders()
    store.add_events("orders", events[events.time.dt.month != 4], ids="user", time="time")
    with pytest.warns(UserWarning, match="no event from 2024-04-01 to 2024-04-30"):
        assert months(store.make_labels(ORDERS, every="month")) == ["02-01", "03-01", "05-01", "06-01"]
    assert "04-01" in months(store.make_labels(ORDERS, every="month", allow_stale=True))


def test_active_may_be_a_window_and_the_calendar_is_the_tables(store):
    store.add_events("orders", orders(), ids="user", time="time", timezone="Asia/Tokyo")
    store.add_events("visits", {"visitor": [3, 99], "time": ["2024-02-20"] * 2}, ids="visitor", time="time")
    visited = eb.Window("visits", by="visitor", key="user", over="20d")
    labels = store.make_labels(ORDERS, every="month", active=visited).to_pandas()
    assert labels["user"].tolist() == [3, 99]
    assert set(labels["time"]) == {pd.Timestamp("2024-03-01", tz="Asia/Tokyo")}


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        (eb.Window("orders", by="user"), {}, "Window with over="),
        ("orders:amount", {}, "Window with over="),
        (eb.Window("orders", by="user", over="300d"), {}, "No outcome is complete yet"),
        (eb.Window("orders", by="user", over="1d", name="time"), {}, "two columns 'time'"),
        (ORDERS, {"positive": "none"}, "positive must be a comparison"),
        (ORDERS, {"active": eb.Window("orders", by=())}, "active must be"),
        (ORDERS, {"every": "1s"}, "the most is 10,000"),
        (ORDERS, {"start": "2024-03-01", "end": "2024-02-01"}, "before the first cut-off"),
    ],
)
def test_mistakes_are_named(store, outcome, options, message):
    store.add_events("orders", orders(daily=2), ids="user", time="time")
    with pytest.raises(eb.InputError, match=message):
        store.make_labels(outcome, **{"every": "month"} | options)


def test_command(store, capsys):
    store.add_events("orders", orders(users=300), ids="user", time="time")
    outcome = "{window: orders, by: user, over: 14d, name: orders}"
    with pytest.raises(SystemExit, match="0"):
        main(["make-labels", outcome, "--every=month", "--positive", "== 0", "--json", f"--store={store.root}"])
    expected = store.make_labels(ORDERS, every="month", positive=0).to_pandas()["orders"].tolist()
    assert [row["orders"] for row in json.loads(capsys.readouterr().out)] == expected


def test_a_correction_changes_a_label_from_when_it_was_known(store):
    events = orders().reset_index(names="line").assign(known=lambda rows: rows.time)
    store.add_events("orders", events, ids="user", time="time", known_at="known", unique="line")
    before = store.make_labels(ORDERS, every="month").to_pandas().set_index(["time", "user"])
    wrong = events[events.time == "2024-03-05"]
    (user,) = wrong["user"]
    store.add_events("orders", wrong.assign(user=(user + 1) % 30, known=pd.Timestamp("2024-05-20")), mode="append")
    after = store.make_labels(ORDERS, every="month").to_pandas().set_index(["time", "user"])
    changed = after[(after != before).any(axis=1)]
    assert dict((changed["orders"] - before["orders"]).dropna().droplevel("time")) == {user: -1, (user + 1) % 30: 1}
    assert set(changed["known_at"]) == {pd.Timestamp("2024-05-20", tz="UTC")}
