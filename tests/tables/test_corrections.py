"""With `unique=`, a later row replaces the earlier one from when it became known, and a repeat changes nothing."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.tables import row_ids
from embedbank.tables.corrections import with_earlier_versions
from embedbank.tables.times import instant
from embedbank.tables.writing import incoming, versions
from tests.joins.reference import FIRST_CORRECTED, HOUR, make_world

HEADER = "line,user,at,amount\n"
SPENT = eb.Window("lines", by="user", agg="sum", column="amount", name="spent")


def lines(*rows):
    return pd.DataFrame(rows, columns=["line", "user", "at", "amount", "known"][: len(rows[0])])


def add(store, data, **options):
    return store.add_events(
        "lines", data, **{"ids": "user", "time": "at", "unique": "line", "mode": "append"} | options
    )


def spent(store, at="now"):
    return store.training_set({"user": [1, 2]}, at=at, features=[SPENT]).features["spent"].to_pylist()


def amounts(table):
    return dict(zip(*table.to_arrow().select(["line", "amount"]).to_pydict().values(), strict=True))


@pytest.fixture
def exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, *rows: Path(name).write_text(HEADER + "".join(f"{row}\n" for row in rows))


def test_a_correction_without_known_at_counts_from_now_and_leaves_the_past(store):
    add(store, lines((1, 1, "2024-01-01", 10), (2, 1, "2024-01-02", 5)))
    before = pd.Timestamp.now("UTC")
    table = add(store, lines((2, 1, "2024-01-02", 5), (1, 2, "2024-01-03", 7)))
    assert (table.ref, table.rows, table.stored_rows, table.feature_columns) == ("lines@2", 2, 3, ["amount"])
    assert spent(store, "2024-06-01") == spent(store, before) == [15, 0]
    assert spent(store) == [5, 7]
    assert store.online({"user": [1, 2]}, [SPENT]).features["spent"].to_pylist() == [5, 7]
    assert table.to_pandas()["amount"].tolist() == table.head(9)["amount"].tolist() == [5, 7]
    assert table.head(1)["line"].tolist() == [2]
    assert amounts(store.table("lines@1")) == {1: 10, 2: 5}


@pytest.mark.parametrize("known", [["2024-01-02", None], [None, "2024-01-03"]])
def test_an_id_that_comes_with_and_without_a_known_at_in_one_batch_is_one_row(store, known):
    rows = lines((1, 1, "2024-01-01", 10, known[0]), (1, 1, "2024-01-01", 7, known[1]))
    table = add(store, rows, known_at="known", delay="1d")
    assert (table.rows, spent(store), spent(store, "2024-01-02")) == (1, [7, 0], [10, 0])


def test_a_correction_counts_from_its_known_at_unless_that_is_the_old_one(store):
    add(store, lines((1, 1, "2024-01-01", 10, "2024-01-01")), known_at="known")
    add(store, lines((1, 1, "2024-01-01", 30, "2024-03-01")))
    add(store, lines((1, 1, "2024-01-01", 20, "2024-02-01")))
    assert add(store, lines((1, 1, "2024-01-01", 10, "2024-01-01"))).revision == 3
    add(store, lines((1, 1, "2024-01-01", 40, "2024-03-01")))
    assert [spent(store, at)[0] for at in ("2024-01-31", "2024-02-01", "2024-03-01", "now")] == [10, 20, 30, 40]


def test_a_value_can_be_set_back_and_a_retry_changes_nothing(store):
    for amount in (10, 20, 10, 20):
        table = add(store, lines((1, 1, "2024-01-01", amount)))
        assert add(store, lines((1, 1, "2024-01-01", amount))).ref == table.ref
        assert amounts(table) == {1: amount}


def test_old_files_undo_no_correction(store, exports):
    exports("1.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,5")
    add(store, "*.csv")
    exports("2.csv", "2,1,2024-01-02,5", "1,1,2024-01-01,11", "3,2,2024-02-01,1")
    assert add(store, "*.csv").stored_rows == 4
    exports("3.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,5")  # the first, sent twice
    assert add(store, "*.csv").revision == add(store, "1.csv").revision == 2
    exports("1.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,5", "4,2,2024-01-03,2")  # grown
    assert amounts(add(store, "*.csv")) == {1: 11, 2: 5, 3: 1, 4: 2}
    exports("1.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,6", "4,2,2024-01-03,2")  # edited
    assert amounts(add(store, "*.csv")) == {1: 11, 2: 6, 3: 1, 4: 2}


def test_an_export_under_one_name_can_change_back(store, exports):
    for amount in (10, 20, 10, 20):
        exports("export.csv", f"1,1,2024-01-01,{amount}")
        assert amounts(add(store, "export.csv")) == {1: amount}


def test_sync_drops_rows_that_are_gone_and_keeps_the_past_of_the_others(store, exports):
    exports("1.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,5")
    exports("2.csv", "3,2,2024-02-01,1", "1,1,2024-01-01,11")
    assert amounts(add(store, "*.csv", mode="sync")) == {1: 11, 2: 5, 3: 1}
    assert add(store, "*.csv", mode="sync").revision == 1
    exports("3.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,5")  # the first, sent twice
    assert add(store, "*.csv", mode="sync").revision == 1
    Path("3.csv").unlink()
    Path("2.csv").unlink()
    exports("1.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,6")
    assert amounts(add(store, "*.csv", mode="sync")) == {1: 10, 2: 6}
    assert (spent(store, "2024-06-01"), spent(store)) == ([15, 0], [16, 0])
    exports("2.csv", "3,2,2024-02-01,1", "1,1,2024-01-01,11")
    assert amounts(add(store, "*.csv")) == {1: 11, 2: 6, 3: 1}
    add(store, "1.csv", mode="replace")
    assert spent(store, "2024-06-01") == [16, 0]


@pytest.mark.filterwarnings("ignore::embedbank.TableWarning")
def test_a_correction_keeps_the_values_of_columns_that_it_lacks(store, exports):
    exports("1.csv", "1,1,2024-01-01,10", "2,1,2024-01-02,5", "3,1,2024-01-03,1")
    add(store, "*.csv")
    Path("2.csv").write_text("line,user,at\n1,2,2024-01-01\n2,1,2024-01-02\n4,1,2024-01-04\n")
    add(store, "*.csv")
    exports("3.csv", "3,1,2024-01-03,")
    table = add(store, "*.csv")
    assert (amounts(table), table.stored_rows, spent(store)) == ({1: 10, 2: 5, 3: None, 4: None}, 6, [5, 10])
    assert add(store, "*.csv", mode="sync").ref == table.ref
    assert add(store, "*.csv", mode="replace").scan().rows == table.scan().rows


def test_a_table_can_be_given_an_id_later(store):
    add(store, lines((1, 1, "2024-01-01", 10), (2, 1, "2024-01-02", 5)).astype({"line": "int32"}), unique=None)
    add(store, lines((2, 1, "2024-01-02", 5), (3, 2, "2024-01-03", 1)), unique=None)
    table = store.add_events("lines", lines((1, 1, "2024-01-01", 11)), unique="line", mode="append")
    assert (table.rows, spent(store, "2024-06-01"), spent(store)) == (3, [20, 1], [16, 1])
    with pytest.raises(eb.ConflictError, match="its unique is"):
        add(store, lines((1, 1, "2024-01-01", 11)), unique="user")


def test_an_id_may_have_several_columns_and_a_time(store):
    add(store, lines(("a", 1, "2024-01-01", 10), ("a", 1, "2024-01-02", 5)), unique=["line", "at"])
    add(store, lines(("a", 2, "2024-01-02", 6), ("b", 2, "2024-01-02", 1)), unique=["line", "at"])
    assert spent(store) == [10, 7]


def test_a_column_that_is_no_id_is_pointed_out(store):
    with pytest.warns(eb.TableWarning, match="1 of the rows have the user of an earlier row"):
        add(store, lines((1, 1, "2024-01-01", 10), (2, 1, "2024-01-02", 5)), unique="user")


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (None, {}, "'line' is empty in 1 of the rows"),
        (1.5, {}, "cannot be a key"),
        (1, {"unique": "lien"}, "Did you mean 'line'"),
        (1, {"unique": None, "mode": "sync"}, "needs unique"),
    ],
)
def test_rows_without_an_id_are_refused(store, line, options, message):
    with pytest.raises(eb.InputError, match=message):
        add(store, lines((line, 1, "2024-01-01", 10)), **options)
    with pytest.raises(eb.InputError, match="unique needs time"):
        store.add_features("lines", {"user": [1]}, key="user", unique="user")
    assert not store.tables()


@pytest.mark.parametrize("seed", range(FIRST_CORRECTED, FIRST_CORRECTED + 12))
def test_a_scan_gives_the_table_as_it_stood(store, seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(incoming, "SEGMENT_BYTES", 5000)
    world, rng = make_world(seed)
    world.load(store.add_events, "lines", rng, ids=world.keys)
    table = store.table("lines")
    assert table.scan(["n"], versions=True).rows["n"].to_pylist() == [row["n"] for row in world.rows]
    assert table.scan(["n"]).rows["n"].to_pylist() == [row["n"] for row in world.rows if row["replaced"] == math.inf]
    for time in (rng.randrange(120) * HOUR for _ in range(5)):
        stood = [row["n"] for row in world.rows if max(row["t"], row["known"]) <= time < row["replaced"]]
        assert table.scan(["n"], known_before=time + 1).rows["n"].to_pylist() == stood
        assert sorted(table.to_arrow(time)["n"].to_pylist()) == sorted(stood)
        at = pd.Timestamp(time, tz="UTC")
        entities = store.snapshot([eb.Window("lines", by="tag")], at=at).rows["tag"].to_pylist()
        rows = [row for row in world.rows if max(row["t"], row["known"]) <= time < row["replaced"]]
        assert entities == sorted({row["tag"] for row in rows} - {None})


def test_ids_with_one_fingerprint_stay_apart(store, monkeypatch):
    monkeypatch.setattr(row_ids, "_hash_text", lambda starts, data: np.zeros(len(starts) - 1, np.uint64))
    add(store, lines(("a", 1, "2024-01-01", 10), ("b", 1, "2024-01-02", 5)))
    assert amounts(add(store, lines(("c", 1, "2024-01-01", 1), ("b", 1, "2024-01-02", 6)))) == {"a": 10, "b": 6, "c": 1}


@pytest.mark.parametrize("wanted", [3, 3000])
def test_the_row_index_finds_what_numpy_does(wanted):
    rng = np.random.default_rng(wanted)
    ids = rng.integers(-2000, 2000, 3000)
    asked = np.sort([*rng.integers(-2500, 2500, wanted), ids.min(), ids.max()])
    index = row_ids.RowIndex(row_ids.RowIndex.arrays(pa.table({"id": ids})))
    np.testing.assert_array_equal(np.sort(index.find(asked)), np.flatnonzero(np.isin(ids, asked)))


def test_removing_a_correction_takes_the_versions_before_it(store, monkeypatch):
    monkeypatch.setattr(versions, "now", lambda: instant("2024-06-01"))
    for user in (1, 2, 3):
        table = add(store, lines((1, user, "2024-01-01", 10)))
    masks = [np.array([user == 2]) for user in (1, 2, 3)]
    assert np.concatenate(with_earlier_versions(table, masks)).tolist() == [True, True, False]
