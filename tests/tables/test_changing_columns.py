"""An append may bring new columns, lack some, or widen integers. It says so, and the past stays as it was."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.catalog.records import Use, record_uses
from embedbank.tables.writing import incoming

pytestmark = pytest.mark.filterwarnings("ignore::embedbank.TableWarning")

JANUARY = {"user": [1, 2], "at": ["2024-01-01", "2024-01-02"], "items": [1, 2], "note": ["a", "b"]}
FEBRUARY = {"user": [1], "at": ["2024-02-01"], "items": [2.5], "channel": ["web"]}


def add(store, rows):
    return store.add_events("sales", rows, ids="user", time="at", mode="append")


def test_it_says_what_changed(store):
    add(store, JANUARY)
    with pytest.warns(eb.TableWarning) as said:
        table = add(store, FEBRUARY)
    assert (said[0].filename, str(said[0].message)) == (
        __file__,
        "Table sales@2: New, and empty in the earlier rows: 'channel'. Column 'items' was widened from int64 to "
        "double. Missing from the new rows: 'note'.",
    )
    assert table.scan(["items", "note", "channel"]).rows.to_pydict() == {
        "items": [1.0, 2.0, 2.5],
        "note": ["a", "b", None],
        "channel": [None, None, "web"],
    }
    assert store.table("sales@1").schema.field("items").type == pa.int64()
    assert add(store, JANUARY).ref == add(store, FEBRUARY).ref == "sales@2"


def test_whole_floats_widen_nothing_and_large_integers_are_never_rounded(store):
    add(store, JANUARY | {"items": [1, 2**53 + 1]})
    assert add(store, FEBRUARY | {"items": [3.0]}).schema.field("items").type == pa.int64()
    with pytest.raises(eb.ConflictError, match="cannot hold its earlier values exactly"):
        add(store, FEBRUARY)
    with pytest.raises(eb.ConflictError, match="none of its own"):
        add(store, {"user": [1], "at": ["2024-02-01"], "minutes": [1]})
    assert store.table("sales").revision == 2


def test_a_late_batch_of_a_write_may_widen(store, monkeypatch):
    monkeypatch.setattr(incoming, "SEGMENT_BYTES", 1000)
    add(store, JANUARY)
    items = [*range(199), 0.5]
    table = add(store, {"user": [1] * 200, "at": ["2024-02-01"] * 200, "items": items})
    assert table.to_pandas()["items"].tolist() == [1, 2, *items]


def test_a_cumulative_export_that_gains_a_column_adds_only_its_new_rows(store):
    rows = pd.DataFrame({"user": range(60), "at": pd.date_range("2024-01-01", periods=60), "items": 1})
    add(store, rows[:20])
    add(store, rows[:40].assign(channel="web"))
    assert add(store, rows.assign(channel="web")).to_pandas()["user"].tolist() == list(range(60))


def test_files_loaded_together_equal_those_appended_one_by_one(store, tmp_path):
    for month, rows in enumerate((JANUARY, FEBRUARY)):
        pd.DataFrame(rows).to_csv(tmp_path / f"{month}.csv", index=False)
        appended = add(store, tmp_path / "*.csv")
    with pytest.warns(eb.TableWarning, match=r"Missing from \S*1.csv: 'note'"):
        together = store.add_events("all", Path(tmp_path, "*.csv"), ids="user", time="at")
    assert together.scan().rows == appended.scan().rows


def test_a_full_load_cannot_lose_a_column_that_is_read_but_old_files_may_lack_it(store, tmp_path):
    def load(month, rows, mode):
        pd.DataFrame(rows | {"user": [month] * len(rows["user"])}).to_csv(tmp_path / f"{month}.csv", index=False)
        return store.add_events("sales", tmp_path / "*.csv", ids="user", time="at", mode=mode)

    load(1, JANUARY, "append")
    load(2, FEBRUARY, "append")
    with store.catalog.write() as db:
        record_uses(db, "model", "m", 1, [Use("table", "sales", (2,), ("channel",), follows=True)])
    assert load(3, FEBRUARY, "replace").rows == 4
    for mode in ("append", "replace"):
        with pytest.raises(eb.ConflictError, match="add rows without column 'channel', which model m@1 reads"):
            load(4, JANUARY, mode)


def test_what_was_fitted_stays_as_it_was(store):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2023-01-01")
    rows = pd.DataFrame({"user": rng.integers(0, 60, 3000), "at": start + pd.to_timedelta(rng.random(3000) * 300, "D")})
    rows = rows.assign(items=rng.integers(1, 4, 3000) + rows["user"] % 2, shop=rng.choice(list("abcd"), 3000), spare=0)
    add(store, rows)
    labels = pd.DataFrame({"user": np.arange(600) % 60, "time": start + pd.to_timedelta(np.arange(600) / 2, "D")})
    labels["y"] = labels["user"] % 2
    features = [eb.Window("sales", by="user", agg=agg, column="items") for agg in ("mean", "last", "max")]
    model = store.fit(
        "m", labels, target="y", time="time", horizon="1d", features=features, models=["xgboost", "linear"]
    )

    def train():
        options = {"events": "sales", "key": "user", "as_of": "2023-11-01"}
        return [
            store.train("p", method="profile", ignore="spare", **options).ref,
            store.train("s", **options, method="svd").ref,
        ]

    def past():
        vectors = store.training_set(labels, time="time", features=["p"]).to_numpy()
        return train(), model.predict(labels).tolist(), vectors.tobytes()

    train()
    before = past()
    add(store, FEBRUARY | {"shop": ["a"]})
    assert past() == before
    with pytest.raises(eb.ConflictError, match=r"add rows without column 'items', which (model m|embedding p)@1 reads"):
        add(store, {"user": [1], "at": ["2024-03-01"], "shop": ["a"]})
