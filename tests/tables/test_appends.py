"""A retry adds nothing, a real change is never dropped, and each file's content goes in once."""

import gzip
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embedbank as eb
from embedbank.catalog import schema
from embedbank.catalog.records import Use, record_uses
from embedbank.tables.reading import read
from embedbank.tables.reading.text import converting


@pytest.fixture
def store(tmp_path):
    return eb.Store.create(tmp_path / "store")


@pytest.fixture
def inbox(tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    return folder


def day(number, users=range(3), cost=1):
    return pd.DataFrame({"user": list(users), "at": f"2024-01-{number:02}", "cost": cost})


def save(path, *frames):
    pd.concat(frames).to_csv(path, index=False)
    return path


def events(store, data, **options):
    return store.add_events("e", data, ids="user", time="at", **{"mode": "append", **options})


def plans(store, data):
    return store.add_features("plans", data, key="user", mode="append")


def plan_file(path, plan):
    path.write_text(f"user,plan\n1,{plan}\n")
    return path


def plan(store):
    return store.online({"user": [1]}, ["plans:plan"]).features["plan"][0].as_py()


def test_answers_are_those_of_appending_everything_and_a_retry_makes_no_revision(store):
    rng = random.Random(0)
    slots = [(user, at) for user in (1, 2) for at in ("2024-01-01", "2024-01-02")]
    batches = [
        [{"user": user, "at": at, "x": rng.choice([[0.0, 1.0], [2.0, 1.0]])} for user, at in rng.choices(slots, k=3)]
        for _ in range(5)
    ]
    asked = {"user": [user for user, _ in slots], "at": [at for _, at in slots]}
    naive = {}
    given = []
    revision = 0
    for batch in rng.choices(batches, k=25):
        before = dict(naive)
        naive |= {(row["user"], row["at"]): row["x"] for row in batch}
        revision += batch not in given or naive != before
        given.append(batch)
        assert store.add_features("f", batch, key="user", time="at", ttl="1h", mode="append").revision == revision
        found = store.training_set(asked, time="at", features=["f:x"]).to_arrow()["x"].to_pylist()
        assert found == [naive.get(slot) for slot in slots]


def test_a_value_can_go_back_however_it_is_given(store, inbox):
    for value in ["free", "pro", "free"]:
        plans(store, {"user": [1], "plan": [value]})
        assert plan(store) == value
    for value in ["pro", "free", "pro"]:
        plans(store, plan_file(inbox / "today.csv", value))
        assert plan(store) == value
    for value in ["free", "pro"]:
        plan_file(inbox / "today.csv", value)
        plans(store, inbox)
        assert plan(store) == value
    for number, value in enumerate(["free", "pro", "free"]):
        plan_file(inbox / f"day{number}.csv", value)
        table = plans(store, inbox / "day*.csv")
        assert plan(store) == value
    assert plans(store, inbox / "day*.csv").ref == table.ref
    store.add_features("plans", inbox / "day*.csv", mode="replace")
    assert plan(store) == "free"


def test_old_files_of_a_glob_do_not_undo_a_correction_but_a_named_file_does(store, inbox):
    plans(store, plan_file(inbox / "a.csv", "free"))
    plans(store, {"user": [1], "plan": ["pro"]})
    (inbox / "b.csv").write_text("user,plan\n2,big\n")
    plans(store, inbox / "*.csv")
    (inbox / "a.csv").write_text("user,plan\n1,free\n3,new\n")
    assert plans(store, inbox / "*.csv").rows == 4
    assert plan(store) == "pro"
    plans(store, {"user": [4], "plan": ["big"]})
    plans(store, inbox / "a.csv")
    assert plan(store) == "free"


def rename_files(folder, target):
    for path in folder.iterdir():
        path.rename(path.with_name(f"old {path.name}"))
    folder.rename(target)


def copy_anew_and_delete(folder, target):
    shutil.copytree(folder, target, copy_function=shutil.copyfile)
    shutil.rmtree(folder)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree, rename_files, copy_anew_and_delete])
def test_moved_files_do_not_undo_a_correction(store, inbox, move):
    for number, value in enumerate(["free", "big", "free"]):
        os.utime(plan_file(inbox / f"day{number}.csv", value), (number, number))
        plans(store, inbox)
    corrected = plans(store, {"user": [1], "plan": ["pro"]})
    move(inbox, moved := inbox.with_name("moved"))
    assert plans(store, moved).ref == plans(store, moved / "*.csv").ref == corrected.ref
    assert plan(store) == "pro"
    plan_file(moved / "day3.csv", "big")
    plans(store, moved)
    assert plan(store) == "big"


def test_a_new_delivery_with_an_old_content_is_no_move(store, inbox):
    for number, value in enumerate(["free", "pro", "free"]):
        (folder := inbox / f"day{number}").mkdir()
        os.utime(plan_file(folder / "plans.csv", value), (number, number))
        plans(store, folder)
        assert plan(store) == value


def test_a_file_is_parsed_once_alone_or_among_others_and_after_gc(store, inbox, monkeypatch):
    parsed = []
    source = converting._source
    monkeypatch.setattr(converting, "_source", lambda file: parsed.append(file.path.name) or source(file))
    events(store, save(inbox / "1.csv", day(1)))
    for number in (2, 3):
        save(inbox / f"{number}.csv", day(number))
    events(store, inbox / "*.csv")
    store.gc(older_than=0)
    save(inbox / "2 (copy).csv", day(2))
    save(inbox / "4.csv", day(4))
    for again in (inbox, inbox / "3.csv", [inbox / "1.csv", inbox / "*.csv"]):
        table = events(store, again)
    assert (table.ref, table.rows, parsed) == ("e@3", 12, ["1.csv", "2.csv", "3.csv", "4.csv"])
    assert events(store, inbox, mode=None).ref == events(store, day(2)).ref == "e@3"
    assert events(store, inbox / "2.csv", mode="replace").rows == 3
    assert events(store, inbox).rows == 12


def test_the_same_rows_in_other_bytes_go_in_once(store, inbox):
    events(store, day(1))
    save(inbox / "1.csv", day(1))
    (inbox / "2.csv.gz").write_bytes(gzip.compress(save(inbox / "2.csv", day(2)).read_bytes()))
    assert events(store, inbox).rows == 6
    assert events(store, inbox, mode="replace").rows == 6


def test_equal_files_count_once_in_labels_but_partitions_differ(store, inbox):
    one = save(inbox / "a.csv", day(1))
    assert len(read([one, save(inbox / "b.csv", day(1)), one])) == 3
    for country in ("DE", "FR"):
        (folder := inbox / f"country={country}").mkdir()
        pq.write_table(pa.table(day(1)), folder / "part.parquet")
        table = events(store, inbox / "*" / "*.parquet")
    assert table.scan().rows["country"].to_pylist() == ["DE"] * 3 + ["FR"] * 3


def test_a_file_that_changes_under_its_name(store, inbox):
    path = inbox / "log.csv"
    assert events(store, save(path, day(1))).rows == 3
    assert events(store, save(path, day(1), day(1, [0]), day(2))).rows == 7  # grown, by an equal event too
    assert events(store, save(path, day(3), day(2))).rows == 10  # the last two days, newest first
    assert events(store, save(path, day(4))).rows == 13
    for corrected in (day(4, cost=[1, 1, 5]), day(4, cost=2), day(4, [0, 1])):
        with pytest.raises(eb.ConflictError, match=r"log\.csv.*altered or removed"):
            events(store, save(path, corrected))
    assert store.table("e").rows == 13


def test_a_file_of_events_cannot_be_read_in_a_second_way(store, inbox):
    path = save(inbox / "a.csv", day(1, cost=[1, 2, -999]))
    events(store, path)
    assert events(store, path, decimal=".").ref == "e@1"
    with pytest.raises(eb.ConflictError, match="read with other options"):
        events(store, path, null_values="-999")


def test_files_are_recognised_in_a_table_that_kept_no_list_of_them(store, inbox):
    for number in (1, 2):
        save(inbox / f"{number}.csv", day(number))
    events(store, inbox)
    with store.catalog.write() as db:
        row = db.execute(schema.revisions.select()).one()
        content = {part: row.content[part] for part in ("definition", "schema", "segments")}
        db.execute(schema.revisions.update().values(batch=row.batch.split()[0], content=content))
    save(inbox / "2.csv", day(2), day(2, [7]))
    save(inbox / "3.csv", day(3))
    assert events(store, inbox).rows == events(store, inbox).rows == 10


def test_writers_side_by_side_add_each_file_once(tmp_path, inbox, catalog_url):
    root = eb.Store.create(tmp_path / "shared", catalog=catalog_url).root
    paths = [save(inbox / f"{number}.csv", day(number)) for number in range(1, 7)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: events(eb.Store(root), paths[first : first + 3]), range(4)))
    assert sorted(eb.Store(root).table("e").scan().times) == sorted(
        pd.date_range("2024-01-01", periods=6).as_unit("ns").asi8.repeat(3)
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (day(1)[:0], "remove all its rows"),
        (day(1, cost=float("nan")), "no value in column 'cost'"),
        (day(1, [None] * 3, cost=1.5), "no value in column 'user'"),
    ],
)
def test_a_replace_cannot_empty_what_a_model_reads(store, rows, message):
    events(store, day(1, cost=0.5))
    with store.catalog.write() as db:
        record_uses(db, "model", "churn", 1, [Use("table", "e", (1,), ("cost",), follows=True)])
    with pytest.raises(eb.ConflictError, match=f"{message}.*churn@1"):
        events(store, rows, mode="replace")
    assert store.table("e").ref == "e@1"


def visits(first, stop):
    return pd.DataFrame({"u": range(first, stop), "t": pd.Timestamp("2024-01-01")})


@pytest.mark.parametrize("size", [2, 30])
def test_a_retry_of_events_in_another_order_adds_nothing(store, size):
    for batch in (visits(0, size), visits(100, 140)):
        store.add_events("e", batch, ids="u", time="t", mode="append")
    assert store.add_events("e", visits(0, size)[::-1], mode="append").ref == "e@2"


def test_a_cumulative_export_adds_only_its_new_events(store, inbox):
    for stop in (20, 23, 50):
        visits(0, stop).sample(frac=1, random_state=stop).to_csv(inbox / f"until-{stop}.csv", index=False)
        table = store.add_events("e", inbox, ids="u", time="t", mode="append")
        assert sorted(table.scan().rows["u"].to_pylist()) == list(range(stop))


def test_events_that_are_often_equal_are_not_taken_for_a_repeat(store):
    store.add_events("e", visits(0, 12), ids="u", time="t")
    assert store.add_events("e", pd.concat([visits(0, 12)] * 3), mode="append").rows == 48
    assert store.add_events("e", visits(1, 30), mode="append").rows == 77
