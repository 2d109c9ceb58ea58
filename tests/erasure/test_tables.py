"""Erasing from tables, and writing to them afterwards."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.tables.erased import ErasedKeys, from_hashes
from tests.erasure import scan

EVENTS = {"ids": ["user", "item"], "time": "at"}


def events(month, rows=60):
    rng = np.random.default_rng(month)
    days = pd.Timestamp(2024, month, 1) + pd.to_timedelta(rng.permutation(rows), "h")
    return pd.DataFrame({"user": rng.integers(0, 6, rows), "item": rng.integers(0, 9, rows), "at": days})


def held(store, ref="clicks", column="user"):
    return store.table(ref).scan([column]).rows[column].to_pylist()


def others(*frames):
    return [user for frame in frames for user in frame.user if user != 3]


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ([7, 8, None], [8, None]),
        ([7.0, 7.5, float("nan")], [7.5, float("nan")]),
        (["7", "7.0", "007", "77"], ["007", "77"]),
        (pa.array([7, 8], pa.uint8()), [8]),
        (pa.array([7, 8]).cast(pa.decimal128(25, 2)), [8]),
        (pa.array(["7", "8"]).dictionary_encode(), ["8"]),
        ([[7, 8], None, [], [7], [8]], [[8], None, [], [], [8]]),
        (pa.array([[9], [7, 8], [8]])[1:], [[8], [8]]),
        (pa.array([[7, 8], None, [8, 9]], pa.list_(pa.int64(), 2)), [None, [8, 9]]),
        ([[[7, 8], [7]], None], [[[8], []], None]),
        ([{"user": 7}, None, {"user": 8}], [None, {"user": 8}]),
        ([{"user": [7, 8]}, None], [{"user": [8]}, None]),
        ([[{"user": 7, "n": 1}, {"user": 8, "n": 7}]], [[{"user": 8, "n": 7}]]),
    ],
)
def test_a_key_is_found_in_any_type_by_its_text_or_its_hash(given, left):
    rows = pa.table({"user": given, "other": [7] * len(given)})
    by_text = ErasedKeys({}).with_keys({"user": [7]})
    for erased in (by_text, from_hashes([by_text.hashes()])):
        kept = erased.without(rows)
        assert kept.schema == rows.schema and erased.holding(rows).any() and not erased.holding(kept).any()
        np.testing.assert_equal(kept["user"].to_pylist(), left)


def test_every_revision_loses_the_rows_and_keeps_its_number_and_order(store):
    months = [events(month) for month in range(1, 8)]
    for month in months:
        store.add_events("clicks", month, mode="append", **EVENTS)
    digest = store.table("clicks").digest
    store.erase("user", [3, 99])
    assert [held(store, f"clicks@{count}") for count in range(1, 8)] == [others(*months[:n]) for n in range(1, 8)]
    assert (store.table("clicks").ref, store.table("clicks").digest) == ("clicks@7", digest)


@pytest.mark.parametrize("mode", [None, "append", "replace"])
def test_the_same_rows_again_change_nothing(store, mode):
    store.add_events("clicks", events(1), **EVENTS)
    store.erase("user", 3)
    assert store.add_events("clicks", events(1), mode=mode).ref == "clicks@1"


def test_files_are_still_recognised_when_they_come_again_or_have_grown(store, tmp_path):
    months = [events(month) for month in range(1, 6)]
    for number in range(3):
        months[number].to_csv(tmp_path / f"{number}.csv", index=False)
        store.add_events("clicks", tmp_path / "*.csv", mode="append", **EVENTS)
    store.erase("user", 3)
    assert store.add_events("clicks", tmp_path / "*.csv", mode="append").ref == "clicks@3"
    assert store.add_events("clicks", months[2].sample(frac=1, random_state=0), mode="append").ref == "clicks@3"

    pd.concat([months[1], months[3]]).to_csv(tmp_path / "1.csv", index=False)
    months[4].to_csv(tmp_path / "4.csv", index=False)
    store.add_events("clicks", tmp_path / "*.csv", mode="append")
    assert held(store) == others(*months)


def test_a_table_may_lose_all_its_rows(store):
    store.add_features("plans", {"user": [3], "plan": ["pro"]}, key="user")
    store.erase("user", 3)
    assert store.online({"user": [3]}, ["plans:plan"]).to_arrow()["plan"].to_pylist() == [None]
    store.add_features("plans", {"user": [3, 4], "plan": ["max", "free"]}, mode="append")
    assert held(store, "plans") == [4] and store.verify()


def test_a_row_that_an_erased_correction_replaced_does_not_come_back(store):
    lines = {"line": [1, 2, 3], "user": [1, 1, 3], "at": ["2024-01-01"] * 3}
    store.add_events("lines", lines, ids="user", time="at", unique="line")
    store.add_events("lines", {"line": [2, 3], "user": [3, 1], "at": ["2024-01-01"] * 2}, mode="append")
    store.erase("user", 3)
    assert sorted(held(store, "lines", "line")) == [1, 3] and set(held(store, "lines")) == {1}


def test_lines_that_take_their_customer_from_orders_stay_out(store):
    orders = {"order": [10, 11], "user": [3, 4], "at": ["2024-01-01", "2024-01-02"]}
    store.add_features("orders", orders, key="order", time="at")
    lines = {"order": [10, 10, 11], "item": [1, 2, 1]}
    options = {"ids": ["user", "item"], "time": "at", "join": ["orders:at", "orders:user"]}
    store.add_events("lines", lines, **options)
    store.erase("user", 3)
    assert held(store, "lines", "order") == [11]
    store.add_events("fresh", lines, **options)
    assert held(store, "fresh", "order") == [11]


def test_vectors_of_a_customers_tickets_go_and_those_of_products_stay(store):
    tickets = {"ticket": [1, 2, 3, 4], "user": [3, 3, 4, 5], "item": [7, 8, 8, 8], "at": ["2024-01-01"] * 4}
    store.add_events("tickets", tickets, ids=["ticket", "user", "item"], time="at")
    store.add_features("status", {"ticket": [1, 3], "open": [True, False]}, key="ticket")
    store.publish("meaning", [1, 2, 3, 4], np.eye(4), key="ticket", as_of="2024-01-01")
    store.publish("product", [7, 8], np.eye(2), key="item", as_of="2024-01-01")
    store.training_set({"ticket": [1, 3]}, at="now", features=["meaning"], save="asked")

    receipt = store.erase("user", 3)

    assert store.embedding("meaning").keys.tolist() == [3, 4] and store.embedding("product").keys.tolist() == [7, 8]
    assert store.saved_training_set("asked").rows["ticket"].to_pylist() == [3]
    assert receipt.linked == {"ticket": [1, 2]} and "'status' keeps 1 of its rows" in receipt.notes[0]
    store.erase("ticket", receipt.linked["ticket"])
    assert held(store, "status", "ticket") == [3]


def test_text_that_spells_a_key_and_another_name_of_the_column_are_reported(store, tmp_path):
    pd.DataFrame({"id": [17850, 5], "x": [1, 2]}).to_csv(tmp_path / "about_17850.csv", index=False)
    store.add_features("people", tmp_path / "about_17850.csv", key="id")
    store.training_set({"user": [17850]}, features=["people:x"], keys={"id": "user"}, save="asked")
    notes = "\n".join(store.erase("user", 17850).notes)
    assert "joined to the store's column 'id'" in notes and "revisions of 'people' spells a key" in notes
    assert "17850" not in notes and held(store, "people", "id") == [17850, 5]
    store.erase(["user", "id"], 17850)
    assert held(store, "people", "id") == [5]


def test_mistakes_erase_nothing(store):
    store.add_events("clicks", events(1), **EVENTS)
    with pytest.raises(eb.NotFoundError, match="Nothing .* column 'users'.*'user'"):
        store.erase("users", [3])
    for keys in ([], [3, None], [3.5]):
        with pytest.raises(eb.InputError, match="key"):
            store.erase("user", keys)
    file = store.files.path(store.table("clicks").segments[0].file)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(eb.DamagedError):
        store.erase("user", [3])
    assert store.erasures() == []


def test_the_rows_that_a_killed_reader_left_behind_go_too(store, tmp_path, monkeypatch):
    from embedbank.storage.disk import TemporaryFolder

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    store.add_features("plans", {"user": ["planted-7f3a"], "plan": ["pro"]}, key="user")
    for folder in (tmp_path / "embedbank-rows-killed", store.state / "scratch" / "killed"):
        folder.mkdir()
        (folder / "rows").write_text("planted-7f3a")
    with TemporaryFolder() as in_use:
        (tmp_path / in_use / "rows").write_text("another")
        store.erase("user", "planted-7f3a")
        assert (tmp_path / in_use / "rows").exists()
    assert scan.in_files(tmp_path, scan.forms("planted-7f3a")) == []
