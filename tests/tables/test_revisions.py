import importlib
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import embedbank as eb
from embedbank.catalog import schema
from embedbank.catalog.records import Use, record_uses

ROWS = {"user": [1, 2, 2], "t": ["2024-01-01"] * 3, "x": [1.5, None, None], "note": ["a", None, None]}
MORE = {"user": [3], "t": ["2024-01-02"], "x": [2.5], "note": ["b"]}


@pytest.fixture
def store(tmp_path, catalog_url):
    store = eb.Store.create(tmp_path / "store", catalog=catalog_url)
    store.add_features("f", ROWS, key="user", time="t", delay="1h")
    return store


def test_the_migrations_give_the_schema_that_the_code_uses(store):
    with store.catalog.read() as db:
        ours = {"include_name": lambda name, kind, _: kind != "table" or name in schema.metadata.tables}
        assert compare_metadata(MigrationContext.configure(db, opts=ours), schema.metadata) == []


def test_the_same_batch_again_changes_nothing_whatever_library_holds_it(store):
    store.add_features("f", MORE, mode="append")
    halves = pa.concat_tables([pa.table(ROWS).slice(0, 1), pa.table(ROWS).slice(1)])
    for again in (pd.DataFrame(ROWS), pl.DataFrame(ROWS), halves, MORE):
        for mode in (None, "append"):
            assert store.add_features("f", again, key="user", time="t", mode=mode).ref == "f@2"
    assert store.table("f").rows == 4


def test_equal_rows_in_another_batch_are_kept(store):
    assert store.add_features("f", pa.table(ROWS).slice(1), mode="append").rows == 5


def test_other_rows_need_a_mode_and_old_revisions_stay(store):
    with pytest.raises(eb.ConflictError, match="mode='append' or mode='replace'"):
        store.add_features("f", MORE, key="user", time="t")
    replaced = store.add_features("f", MORE, key="user", time="t", mode="replace")
    assert (replaced.rows, store.table("f@1").rows) == (1, 3)
    assert replaced.definition == store.table("f@1").definition
    assert store.add_features("f", ROWS, mode="append").rows == 4


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (MORE | {"x": ["high"]}, {}, "'x' is text, not double"),
        (MORE | {"x": [2**53 + 1]}, {}, "'x' is int64, not double"),
        (MORE | {"user": ["007"]}, {}, "'user' is text, not int64"),
        (MORE | {"t": [None]}, {}, "'t' has no time"),
        (MORE | {"X": [1]}, {}, "letter case"),
        (MORE, {"delay": "2h"}, "delay is 1h, not 2h"),
    ],
)
def test_an_append_that_does_not_fit_names_the_difference_and_writes_nothing(store, rows, options, message):
    before = sorted(store.files.folder.iterdir())
    with pytest.raises(eb.EmbedbankError, match=message):
        store.add_features("f", rows, mode="append", **options)
    assert (store.table("f").ref, sorted(store.files.folder.iterdir())) == ("f@1", before)


def test_an_append_may_differ_in_ways_that_lose_nothing(store):
    table = store.add_features("f", {"note": [None], "x": [3], "t": ["2024-01-03"], "user": ["9"]}, mode="append")
    assert table.scan(["user", "x"]).rows.to_pylist()[-1] == {"user": 9, "x": 3.0}


def test_many_appends_leave_few_segments_and_keep_their_order(store):
    for number in range(40):
        table = store.add_features("f", MORE | {"x": [number]}, mode="append")
    assert len(table.segments) <= 8
    assert table.scan(["x"]).rows["x"].to_pylist() == [1.5, None, None, *range(40)]
    assert store.online({"user": [3]}, ["f:x"]).features["x"].to_pylist() == [39]


def test_a_scan_stops_strictly_before_a_time(store):
    known = pd.Timestamp("2024-01-01T01:00").value
    assert [len(store.table("f").scan(known_before=time).rows) for time in (known, known + 1)] == [0, 3]


def test_a_replace_may_not_break_a_model(store):
    with store.catalog.write() as db:
        record_uses(db, "model", "churn", 1, [Use("table", "f", (1,), ("user", "x"), follows=True)])
    for rows, message in ((pa.table(MORE).drop_columns("x"), "drop column 'x'"), (MORE | {"x": ["a"]}, "turn column")):
        with pytest.raises(eb.ConflictError, match=f"{message}.*churn@1"):
            store.add_features("f", rows, mode="replace")
    assert store.add_features("f", pa.table(MORE).drop_columns("note"), mode="replace").revision == 2


@pytest.mark.parametrize("name", ["F", "../up", "a b", "user__v3", "", "x" * 200, None])
def test_names_that_would_clash_or_escape_are_refused(store, name):
    with pytest.raises(eb.EmbedbankError, match="name"):
        store.add_features(name, MORE, key="user")


def test_an_empty_known_at_needs_a_delay(store):
    rows = MORE | {"known": [None]}
    with pytest.raises(eb.InputError, match="'known' is empty in 1"):
        store.add_features("g", rows, key="user", time="t", known_at="known")
    table = store.add_features("g", rows, key="user", time="t", known_at="known", delay="1d")
    assert table.scan().known.tolist() == [pd.Timestamp("2024-01-03").value]


def test_a_large_write_is_cut_into_segments_whose_caches_are_rebuilt(store, monkeypatch):
    monkeypatch.setattr(importlib.import_module("embedbank.tables.writing.incoming"), "SEGMENT_BYTES", 200_000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": rng.integers(0, 5000, 50_000).astype(str), "x": rng.random(50_000)})
    assert len(store.add_features("g", frame, key="user").segments) > 2
    expected = frame.groupby("user", as_index=False).last()

    def check():
        table = eb.Store(store.root).training_set(expected[["user"]], features=["g:x"])
        pd.testing.assert_frame_equal(table.to_pandas(), expected)

    check()
    for path in store.files.cache.rglob("*.arrow"):
        path.write_bytes(bytes(path.stat().st_size))
    check()
    shutil.rmtree(store.files.cache)
    check()


def test_opening_and_creating_say_what_is_there(store, tmp_path):
    with pytest.raises(eb.NotFoundError, match="embedbank init"):
        eb.Store(tmp_path / "nowhere")
    with pytest.raises(eb.ConflictError, match="a store already"):
        eb.Store.create(store.root)
    assert eb.Store.create(store.root, exist_ok=True).table("f").rows == 3


def test_text_stays_text_when_an_appended_file_holds_only_digits(store, tmp_path):
    (tmp_path / "more.csv").write_text("user,t,x,note\n3,2024-01-02,1,1.10\n")
    assert store.add_features("f", tmp_path / "more.csv", mode="append").scan().rows["note"][-1].as_py() == "1.10"


def test_a_column_without_values_takes_the_type_of_its_first_ones(store):
    batches = [
        {"user": [1], "a": [None], "b": [None]},
        {"user": [2], "a": ["x"], "b": [None]},
        {"user": [3], "a": [None], "b": [None]},
        {"user": [4], "a": [None], "b": [0.5]},
    ]
    for batch in batches * 2:  # The second round is recognised, although the types have changed.
        table = store.add_features("gaps", batch, key="user", mode="append")
    assert table.ref == "gaps@4"
    found = store.online({"user": [1, 2, 3, 4]}, ["gaps:*"]).to_arrow()
    assert found.to_pydict() == {"user": [1, 2, 3, 4], "a": [None, "x", None, None], "b": [None, None, None, 0.5]}
    assert store.table("gaps@1").scan().rows.schema.field("a").type == pa.null()


@pytest.mark.parametrize("kind", [pa.timestamp("s"), pa.date64()])
def test_types_that_parquet_lacks_come_back(store, kind):
    for user in range(6):
        store.add_features("odd", {"user": [user], "x": pa.array([0], kind)}, key="user", mode="append")
    assert store.online({"user": [0, 5]}, ["odd:x"]).features["x"] == pa.array([0, 0], kind)


def test_a_cache_in_several_files_holds_the_same_columns(store, monkeypatch):
    monkeypatch.setattr(importlib.import_module("embedbank.tables.segments"), "_GROUP_BYTES", 100_000)
    rows = pa.table({"user": np.arange(20_000)[::-1], **{name: np.random.rand(20_000) for name in ("z", "a.b", "a")}})
    store.add_features("wide", rows, key="user")
    for _ in range(2):
        assert eb.Store(store.root).table("wide").scan().rows == rows
        assert len(list(store.files.cache.glob("*/*/columns*"))) > 2
        shutil.rmtree(store.files.cache)
