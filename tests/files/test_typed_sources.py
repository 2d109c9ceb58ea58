import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from embedbank.errors import InputError
from embedbank.tables.reading import database, query_files, read, read_batches

BIG = 2**53 + 1
COLUMNS = {"id": [BIG, None], "at": ["2024-01-02", None], "vector": [[0.5, 1.5], None], "seen": [["a"], []]}
EXPECTED = COLUMNS | {"at": [datetime(2024, 1, 2, tzinfo=UTC), None]}


def as_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    "make",
    [dict, as_rows, pa.table, pl.DataFrame, pl.LazyFrame, lambda columns: pd.DataFrame(columns, dtype=object)],
)
def test_tables_in_memory(make):
    assert read(make(COLUMNS), ids=["id"], times=["at"]).to_pydict() == EXPECTED


def test_pandas_habits():
    frame = pd.DataFrame(
        {
            "id": [7, 8],
            "cost": [1.5, np.nan],
            "plan": pd.Categorical(["a", None]),
            "code": [85123, "85123A"],
            "vector": list(np.eye(2, dtype=np.float32)),
        }
    )
    table = read(frame.set_index("id"), ids=["id"])
    assert table.to_pydict() == {
        "id": [7, 8],
        "cost": [1.5, None],
        "plan": ["a", None],
        "code": ["85123", "85123A"],
        "vector": [[1, 0], [0, 1]],
    }
    assert table["plan"].type == pa.string()
    assert read(frame.iloc[::-1]).column_names == list(frame)


def test_arrow_is_not_copied():
    table = pa.table({"id": np.arange(5), "at": pa.array(range(5), pa.timestamp("ns", "UTC"))})
    assert read(table, ids=["id"], times=["at"]) is table


def test_parquet_loads_neither_pandas_nor_duckdb(tmp_path):
    pq.write_table(pa.table({"id": [1], "at": [datetime(2024, 1, 2)]}), tmp_path / "a.parquet")
    script = (
        "import sys; from embedbank.tables.reading import read; read('a.parquet', ids=['id'], times=['at']);"
        "print({'pandas', 'duckdb'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"user": [1]}, "no column 'user_id'.*Did you mean 'user'"),
        ({"user_id": [1, 2], "a": [1]}, "equally long"),
        ({"user_id": 7}, "column 'user_id' must be a list"),
        ({"user_id": [1, 2], "a": [1.5, "x"]}, "column 'a', row 2: 'x'"),
        (pd.DataFrame([[1, 2]], columns=["user_id"] * 2), "two columns named 'user_id'"),
        (7, "got int"),
        ("absent.csv", "no file 'absent.csv'"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        read(data, ids=["user_id"])


def test_a_misspelled_option():
    with pytest.raises(InputError, match="Did you mean 'null_values'"):
        read({"a": [1]}, nul_values="?")


def test_parquet_folders_and_globs(tmp_path):
    pd.DataFrame({"id": [1, 2], "land": ["FR", "a b"]}, index=[5, 3]).to_parquet(
        tmp_path / "t", partition_cols=["land"]
    )
    assert read(tmp_path / "t").to_pydict() == {"id": [1, 2], "land": ["FR", "a b"]}

    pq.write_table(pa.table({"id": pa.array([1], pa.int32()), "x": [None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"x": [0.5], "id": [BIG]}), tmp_path / "2.parquet")
    assert pa.concat_tables(read_batches(f"{tmp_path}/*.parquet")).to_pydict() == {"id": [1, BIG], "x": [None, 0.5]}

    pq.write_table(pa.table({"id": [3], "y": [1]}), tmp_path / "3.parquet")
    with pytest.raises(InputError, match="3.parquet and .*1.parquet have different columns: only one has 'x', 'y'"):
        read(f"{tmp_path}/*.parquet")
    (tmp_path / "3.parquet").write_text("not parquet")
    with pytest.raises(InputError, match="3.parquet cannot be read as Parquet"):
        read(tmp_path / "3.parquet")


def test_a_sqlite_query_whose_types_show_late(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_FETCH_ROWS", 1)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
        db.execute("CREATE TABLE t (id, at, cost)")
        db.executemany("INSERT INTO t VALUES (?, ?, ?)", [(None, None, 1), (BIG, "2024-01-02", 1.5)])
    url = f"sqlite:///{tmp_path}/shop.db"
    table = read(url, query="SELECT * FROM t WHERE 'a:b' LIKE '%'", ids=["id"], times=["at"])
    assert table.to_pydict() == {"id": [None, BIG], "at": EXPECTED["at"][::-1], "cost": [1, 1.5]}
    assert read(url, query="SELECT id FROM t WHERE 0").to_pydict() == {"id": []}
    with pytest.raises(InputError, match="no such table: u"):
        read(url, query="SELECT * FROM u")
    with pytest.raises(InputError, match="no SQLite database"):
        read(f"sqlite:///{tmp_path}/other.db", query="SELECT 1")


def test_a_postgres_query(postgres_url):
    uuid = "00000000-0000-0000-0000-000000000007"
    query = f"SELECT {BIG}::numeric AS id, '{uuid}'::uuid AS u, 1.25 AS cost, timestamptz '2024-01-02 09:00+09' AS at"
    table = read(postgres_url, query=query, times=["at"])
    assert table.to_pylist() == [{"id": BIG, "u": uuid, "cost": 1.25, "at": EXPECTED["at"][0]}]
    assert table.schema.types[::2] == [pa.int64(), pa.float64()]


def test_sql_over_files(tmp_path):
    (tmp_path / "log.csv").write_text("ticket,at,cost\n007,02/01/2024 00:00,1\n007,03/01/2024 00:00,?\n")
    sources = {"log": tmp_path / "log.csv"}
    options = {"null_values": "?", "time_format": "%d/%m/%Y %H:%M"}
    table = query_files('SELECT ticket, min("at") AS first, sum(cost) AS cost FROM log GROUP BY 1', sources, **options)
    assert table.to_pylist() == [{"ticket": "007", "first": EXPECTED["at"][0], "cost": 1}]
    for sql, message in [
        ("SELECT tiket FROM log", "tiket"),
        ("DROP VIEW log", "one SELECT"),
        (f"FROM '{tmp_path}/log.csv'", "disabled"),
    ]:
        with pytest.raises(InputError, match=message):
            query_files(sql, sources, **options)


def test_values_that_hold_themselves_are_refused_wherever_they_lie(store):
    loop = []
    loop += [loop, loop]
    ring = {"a": 1}
    ring["b"] = ring
    store.publish("e", [1], np.ones((1, 2)), key="k")
    for odd in (loop, [None, loop], ring, (None, {"a": 1, "b": loop})):
        column = [None, odd]
        for rows in (
            {"k": [1, 2], "x": column},
            [{"k": 1}, {"k": 2, "x": odd}],
            pd.DataFrame({"k": [1, 2], "x": pd.Series(column, dtype=object)}),
        ):
            with pytest.raises(InputError, match=r"column 'x'.*holds itself"):
                store.add_features("f", rows, key="k")
        for keys in (column, iter(column)):
            with pytest.raises(InputError, match="holds itself"):
                store.embedding("e").lookup(keys)
