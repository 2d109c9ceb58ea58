"""The join workload by hand. Each peer returns the labels in their order, with the features and the vector.

Each imports only what it uses, so that `python -m benchmarks.join_peers NAME FOLDER` is a fair script to time.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def _matrix(vectors: pa.ChunkedArray) -> np.ndarray:
    return vectors.combine_chunks().flatten().to_numpy().reshape(len(vectors), -1)


def _files(folder: Path) -> dict[str, str]:
    return {name: str(folder / f"{name}.parquet") for name in ("labels", "usage", "vectors")}


def feature_columns(folder: Path) -> list[str]:
    return [name for name in pq.read_schema(folder / "usage.parquet").names if name not in ("user_id", "day", "known")]


def with_polars(folder: Path) -> pa.Table:
    """Joins narrow frames for row numbers, then gathers the wide columns once."""
    import polars as pl

    labels, usage, vectors = map(pl.read_parquet, _files(folder).values())
    asked = labels.lazy().with_row_index("label").sort("time")
    for name, frame, time in (("row", usage, "day"), ("vector", vectors, "as_of")):
        numbered = frame.lazy().with_row_index(name)
        if "known" in frame.columns:  # Keep the rows that are their user's newest when they become known.
            newest = pl.col("day") == pl.col("day").cum_max().over("user_id")
            numbered = numbered.select("user_id", "day", "known", name).sort("known", "day").filter(newest)
            time = "known"
        numbered = numbered.select("user_id", time, name).set_sorted(time)
        asked = asked.join_asof(numbered, left_on="time", right_on=time, by="user_id", check_sortedness=False)
    found = asked.select("label", "row", "vector").sort("label").collect()
    gathered = usage.select(pl.col(feature_columns(folder)).gather(found["row"]))
    return labels.hstack(gathered).with_columns(vectors["user"].gather(found["vector"])).to_arrow()


def with_pandas(folder: Path) -> pa.Table:
    """Also joins for row numbers, and keeps the vectors in a NumPy matrix."""
    import pandas as pd

    files = _files(folder)
    labels, usage = pd.read_parquet(files["labels"]), pd.read_parquet(files["usage"])
    vectors = pq.read_table(files["vectors"])
    order = np.argsort(labels["time"].to_numpy("datetime64[us]"))
    asked, found = labels.take(order), {}
    for frame, time in ((usage, "day"), (vectors.drop_columns("user").to_pandas(), "as_of")):
        numbered = frame[["user_id", time]].assign(row=np.arange(len(frame)))
        rows = pd.merge_asof(asked, numbered, left_on="time", right_on=time, by="user_id")["row"]
        found[time] = np.empty(len(labels), np.int64)
        found[time][order] = rows.fillna(-1)
    take = pd.api.extensions.take
    features = {name: take(usage[name].to_numpy(), found["day"], allow_fill=True) for name in feature_columns(folder)}
    table = pa.table({**labels, **features})
    matrix = _matrix(vectors["user"]).take(found["as_of"], axis=0)
    return table.append_column("user", pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1]))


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
    labels, features = (
        pq.read_table(files["labels"]),
        pq.read_table(files["usage"], columns=feature_columns(folder)).take(found["row"]),
    )
    vectors = pq.read_table(files["vectors"], columns=["user"])["user"].take(found["vector"])
    return pa.table(
        [*labels.columns, *features.columns, vectors], [*labels.column_names, *feature_columns(folder), "user"]
    )


HAND_WRITTEN = {"Polars join_asof": with_polars, "DuckDB ASOF JOIN": with_duckdb, "pandas merge_asof": with_pandas}


def check_equal(work: Any, ours: pa.Table, theirs: pa.Table) -> None:
    assert ours["user_id"].cast(pa.large_string()).equals(theirs["user_id"].cast(pa.large_string()))
    for name in work.columns:
        np.testing.assert_array_equal(ours[name].to_numpy(), theirs[name].to_numpy())
    assert np.array_equal(_matrix(ours["user"]), _matrix(theirs["user"]))


if __name__ == "__main__":
    joined = {"polars": with_polars, "pandas": with_pandas}[sys.argv[1]](Path(sys.argv[2]))
    pq.write_table(joined, Path(sys.argv[2]) / "theirs.parquet", use_dictionary=False)
