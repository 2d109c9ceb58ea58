"""A training set by hand. Each `with_` function returns the labels in their order, with the features and the vector."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import Job
from benchmarks.workloads.columns import vector_column
from benchmarks.workloads.joins import SNAPSHOT_COLUMNS


def _files(folder: Path) -> dict[str, str]:
    return {name: str(folder / f"{name}.parquet") for name in ("labels", "usage", "vectors")}


def with_polars(folder: Path) -> pa.Table:
    """Joins narrow frames for row numbers, then gathers the wide columns once."""
    import polars as pl

    labels, usage, vectors = map(pl.read_parquet, _files(folder).values())
    asked = labels.lazy().with_row_index("label").sort("time")
    for name, frame, time in (("row", usage, "day"), ("vector", vectors, "as_of")):
        numbered = frame.lazy().with_row_index(name)
        numbered = numbered.select("user_id", time, name).set_sorted(time)
        asked = asked.join_asof(numbered, left_on="time", right_on=time, by="user_id", check_sortedness=False)
    found = asked.select("label", "row", "vector").sort("label").collect()
    gathered = usage.select(pl.col(SNAPSHOT_COLUMNS).gather(found["row"]))
    return labels.hstack(gathered).with_columns(vectors["user"].gather(found["vector"])).to_arrow()


def with_pandas(folder: Path) -> pa.Table:
    """Also joins for row numbers, and keeps the vectors in a NumPy matrix."""
    import pandas as pd

    files = _files(folder)
    labels = pd.read_parquet(files["labels"])
    usage = pd.read_parquet(files["usage"])
    vectors = pq.read_table(files["vectors"])
    order = np.argsort(labels["time"].to_numpy("datetime64[us]"))
    asked = labels.take(order)
    found = {}
    for frame, time in ((usage, "day"), (vectors.drop_columns("user").to_pandas(), "as_of")):
        numbered = frame[["user_id", time]].assign(row=np.arange(len(frame)))
        rows = pd.merge_asof(asked, numbered, left_on="time", right_on=time, by="user_id")["row"]
        found[time] = np.empty(len(labels), np.int64)
        found[time][order] = rows.fillna(-1)
    take = pd.api.extensions.take
    features = {name: take(usage[name].to_numpy(), found["day"], allow_fill=True) for name in SNAPSHOT_COLUMNS}
    table = pa.table({**labels, **features})
    matrix = vectors["user"].combine_chunks().flatten().to_numpy().reshape(len(vectors), -1)
    return table.append_column("user", vector_column(matrix.take(found["as_of"], axis=0)))


def with_duckdb(folder: Path) -> pa.Table:
    """Only row numbers pass through the ASOF joins, which is faster than carrying the columns."""
    import duckdb

    files = _files(folder)
    with duckdb.connect() as db:
        db.execute("SET asof_loop_join_threshold = 0")
        found = db.execute(
            """
            SELECT u.file_row_number AS row, v.file_row_number AS vector
            FROM read_parquet($labels, file_row_number = true) l
            ASOF LEFT JOIN read_parquet($usage, file_row_number = true) u
                ON l.user_id = u.user_id AND l.time >= u.day
            ASOF LEFT JOIN read_parquet($vectors, file_row_number = true) v
                ON l.user_id = v.user_id AND l.time >= v.as_of
            ORDER BY l.file_row_number
            """,
            files,
        ).to_arrow_table()
    labels = pq.read_table(files["labels"])
    features = pq.read_table(files["usage"], columns=SNAPSHOT_COLUMNS).take(found["row"])
    vectors = pq.read_table(files["vectors"], columns=["user"])["user"].take(found["vector"])
    return pa.table([*labels.columns, *features.columns, vectors], [*labels.column_names, *SNAPSHOT_COLUMNS, "user"])


JOINS = {"Polars": with_polars, "pandas": with_pandas, "DuckDB": with_duckdb}


def join(library: str, folder: Path) -> Job:
    import_module(library.lower())
    return partial(JOINS[library], folder)


def store_sorted(folder: Path) -> Job:
    """Sort the table and the versions by key and time with Polars, and flush them to the disk."""
    import polars as pl

    def job() -> None:
        for name in ("usage", "vectors"):
            rows = pl.read_parquet(folder / f"{name}.parquet")
            with (folder / f"sorted_{name}.parquet").open("wb") as file:
                rows.sort(rows.columns[:2]).write_parquet(file, compression="snappy")
                os.fsync(file.fileno())

    return job


def stream(folder: Path, out: Path) -> Job:
    """Join one version of the vectors to the labels, from file to file, with Polars' streaming engine."""
    import polars as pl

    labels = pl.scan_parquet(folder / "labels.parquet")
    vectors = pl.scan_parquet(folder / "vectors.parquet").drop("as_of")
    joined = labels.join(vectors, on="user_id", how="left", maintain_order="left")
    return partial(joined.sink_parquet, out, compression="snappy")
