"""A table step reads only new files, and always ends with the rows that a load from scratch would give."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.tables import reading
from embedbank.tables.reading import files

ORIGINS = {
    "file": 'file: "in/*.csv"',
    "source": "source: raw",
    "row-wise query": 'query: "SELECT *, 2 * cost AS twice FROM raw WHERE cost > 1"',
    "aggregate": 'query: "SELECT user, max(day) AS day, sum(cost) AS cost FROM raw GROUP BY user"',
    "window": 'query: "SELECT user, day, cost - min(cost) OVER () AS cost FROM raw"',
    "distinct": 'query: "SELECT DISTINCT user, max(day) OVER () AS day FROM raw"',
}


def pipeline(folder, origin="file", kind="ids: user, time: day"):
    (folder / "in").mkdir(exist_ok=True)
    text = f'sources: {{raw: {{file: "in/*.csv", times: day}}}}\ntables: {{t: {{{ORIGINS[origin]}, {kind}}}}}\n'
    (folder / "p.yaml").write_text(text)
    return folder / "p.yaml"


def deliver(folder, month, seed=0, **extra):
    random = np.random.default_rng([month, seed])
    days = [f"2024-{month:02}-{day:02}" for day in random.integers(1, 28, 12)]
    rows = {"user": random.permutation(20)[:12], "day": days, "cost": random.integers(0, 9, 12), **extra}
    pd.DataFrame(rows).to_csv(folder / "in" / f"{month:02}.csv", index=False)


def rows(store):
    table = store.table("t").to_pandas()
    if store.table("t").definition.kind == "features":
        table = store.snapshot(["t"]).to_pandas()
    columns = sorted(table.columns)
    return table[columns].sort_values(columns).reset_index(drop=True)


@pytest.fixture
def opened(monkeypatch):
    """The names of the files whose bytes were read."""
    names = set()
    local_files = reading.local_files
    checksum = files.checksum
    monkeypatch.setattr(
        reading, "local_files", lambda some: names.update(Path(one.location).name for one in some) or local_files(some)
    )
    monkeypatch.setattr(files, "checksum", lambda file: names.add(file.name) or checksum(file))
    return names


@pytest.mark.parametrize("origin", ["file", "source", "row-wise query"])
def test_only_the_new_file_is_read(store, tmp_path, opened, origin):
    path = pipeline(tmp_path, origin)
    for month in (1, 3, 2):
        deliver(tmp_path, month)
        opened.clear()
        eb.run(path, store)
        assert opened == {f"{month:02}.csv"}
    opened.clear()
    assert eb.run(path, store).steps[0].skipped
    assert opened == set()


@pytest.mark.filterwarnings("ignore::embedbank.TableWarning")
@pytest.mark.parametrize(
    ("origin", "kind"), [*((origin, "ids: user, time: day") for origin in ORIGINS), ("file", "key: user")]
)
def test_any_history_of_files_equals_a_load_from_scratch(store, tmp_path, origin, kind):
    path = pipeline(tmp_path, origin, kind)
    folder = tmp_path / "in"

    def edit_keeping_size_and_time():
        stat = (folder / "01.csv").stat()
        (folder / "01.csv").write_text((folder / "01.csv").read_text().replace("2024", "2023"))
        os.utime(folder / "01.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))

    changes = [
        lambda: deliver(tmp_path, 1),
        lambda: deliver(tmp_path, 4),
        lambda: deliver(tmp_path, 2),
        lambda: (folder / "05.csv").write_bytes((folder / "01.csv").read_bytes()),
        lambda: deliver(tmp_path, 6, channel="web"),
        lambda: deliver(tmp_path, 2, seed=1),
        edit_keeping_size_and_time,
        (folder / "04.csv").unlink,
    ]
    for step, change in enumerate(changes):
        change()
        eb.run(path, store)
        fresh = eb.run(path, eb.Store.create(tmp_path / f"fresh{step}")).store
        pd.testing.assert_frame_equal(rows(store), rows(fresh), obj=f"step {step}")


def test_a_new_file_whose_dates_are_unclear_alone_is_read_with_the_rest(store, tmp_path):
    path = pipeline(tmp_path, "source")
    for name, day in (("a", "25/01/2024"), ("b", "01/02/2024")):
        (tmp_path / "in" / f"{name}.csv").write_text(f"user,day\n1,{day}\n")
        eb.run(path, store)
    assert rows(store)["day"].dt.month.tolist() == [1, 2]


def test_a_bad_new_file_changes_nothing(store, tmp_path):
    path = pipeline(tmp_path)
    deliver(tmp_path, 1)
    eb.run(path, store)
    (tmp_path / "in" / "02.csv").write_text("user,day,cost\n1,soon,2\n")
    with pytest.raises(eb.InputError, match="soon"):
        eb.run(path, store)
    deliver(tmp_path, 2)
    assert eb.run(path, store).steps[0].ref == "t@2"


def test_a_changed_file_of_rows_with_ids_leaves_the_past_as_it_was(store, tmp_path):
    path = pipeline(tmp_path, kind="ids: user, time: day, unique: line")
    for text in ("1,7,2024-01-01,5\n2,7,2024-01-02,1\n", "1,7,2024-01-01,50\n2,7,2024-01-02,1\n"):
        (tmp_path / "in" / "a.csv").write_text(f"line,user,day,cost\n{text}")
        eb.run(path, store)
    spent = [eb.Window("t", by="user", agg="sum", column="cost")]
    assert [store.snapshot(spent, at=at).to_numpy().item() for at in ("2024-02-01", "now")] == [6, 51]


def test_a_table_takes_columns_from_the_tables_above_it(store, tmp_path, opened):
    (tmp_path / "p.yaml").write_text("""
tables:
  products: {file: products.csv, key: sku}
  orders: {file: "orders*.csv", key: order, time: time}
  lines: {file: "lines*.csv", ids: [user, sku], time: time, join: ["orders:user", "orders:time", "products:kind"]}
""")
    (tmp_path / "products.csv").write_text("sku,kind\na,tea\n")
    for month in (1, 2):
        (tmp_path / f"orders{month}.csv").write_text(f"order,user,time\n{month},7,2024-0{month}-01\n")
        (tmp_path / f"lines{month}.csv").write_text(f"order,sku\n{month},a\n")
        opened.clear()
        eb.run(tmp_path / "p.yaml", store)
    assert opened == {"orders2.csv", "lines2.csv"}
    (tmp_path / "products.csv").write_text("sku,kind\na,coffee\n")
    eb.run(tmp_path / "p.yaml", store)
    assert store.sql("SELECT user, month(time), kind FROM lines ORDER BY 2").to_numpy().tolist() == [
        [7, 1, "coffee"],
        [7, 2, "coffee"],
    ]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("{outcome: {window: t, by: user, over: 7d}}", "needs every"),
        ("{outcome: {window: t, by: user, over: 7d}, every: month, horizon: 7d}", "take no horizon"),
        ("{outcome: {window: t, by: user, over: 7d}, every: fortnite}", "fortnite"),
        ("{file: a.csv, every: month}", "made from an outcome"),
        ("{target: y}", "exactly one of .* or outcome"),
    ],
)
def test_mistakes_in_a_label_set_are_named_before_anything_runs(store, tmp_path, labels, message):
    (tmp_path / "p.yaml").write_text(f"labels:\n  a: {labels}\n")
    with pytest.raises(eb.InputError, match=f"line 2.*{message}"):
        eb.run(tmp_path / "p.yaml", store)
