"""The join workload by hand. Each peer returns the labels in their order, with the features and the vector."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads import JoinWorkload
from embedbank.embeddings.versions import to_matrix, to_vector_column


def with_polars(work: JoinWorkload) -> pa.Table:
    """Joins narrow frames for row numbers, then gathers the wide columns once."""
    labels, usage, vectors = (pl.read_parquet(path) for path in (work.labels, work.usage, work.vectors))
    asked = labels.lazy().with_row_index("label").sort("time")
    for name, frame, time in (("row", usage, "day"), ("vector", vectors, "as_of")):
        numbered = frame.lazy().select("user_id", time).with_row_index(name).set_sorted(time)
        asked = asked.join_asof(numbered, left_on="time", right_on=time, by="user_id", check_sortedness=False)
    found = asked.select("label", "row", "vector").sort("label").collect()
    gathered = usage.select(pl.col(work.columns).gather(found["row"]))
    return labels.hstack(gathered).with_columns(vectors["user"].gather(found["vector"])).to_arrow()


def with_pandas(work: JoinWorkload) -> pa.Table:
    """Also joins for row numbers, and keeps the vectors in a NumPy matrix."""
    labels, usage, vectors = pd.read_parquet(work.labels), pd.read_parquet(work.usage), pq.read_table(work.vectors)
    order = np.argsort(labels["time"].to_numpy("datetime64[us]"))
    asked, found = labels.take(order), {}
    for frame, time in ((usage, "day"), (vectors.drop_columns("user").to_pandas(), "as_of")):
        numbered = frame[["user_id", time]].assign(row=np.arange(len(frame)))
        rows = pd.merge_asof(asked, numbered, left_on="time", right_on=time, by="user_id")["row"]
        found[time] = np.empty(len(labels), np.int64)
        found[time][order] = rows.fillna(-1)
    take = pd.api.extensions.take
    features = {name: take(usage[name].to_numpy(), found["day"], allow_fill=True) for name in work.columns}
    table = pa.Table.from_pandas(labels.assign(**features))
    return table.append_column("user", to_vector_column(to_matrix(vectors["user"]).take(found["as_of"], axis=0)))


def with_duckdb(work: JoinWorkload) -> pa.Table:
    """Only row numbers pass through the ASOF joins, which is faster than carrying the columns."""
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
            {"labels": str(work.labels), "usage": str(work.usage), "vectors": str(work.vectors)},
        ).to_arrow_table()
    labels, features = pq.read_table(work.labels), pq.read_table(work.usage, columns=work.columns).take(found["row"])
    vectors = pq.read_table(work.vectors, columns=["user"])["user"].take(found["vector"])
    return pa.table([*labels.columns, *features.columns, vectors], [*labels.column_names, *work.columns, "user"])


HAND_WRITTEN = {"Polars join_asof": with_polars, "DuckDB ASOF JOIN": with_duckdb, "pandas merge_asof": with_pandas}


def check_equal(work: JoinWorkload, ours: pa.Table, theirs: pa.Table) -> None:
    assert ours["user_id"].cast(pa.large_string()).equals(theirs["user_id"].cast(pa.large_string()))
    for name in work.columns:
        np.testing.assert_array_equal(ours[name].to_numpy(), theirs[name].to_numpy())
    vectors = theirs["user"].combine_chunks().flatten().to_numpy()
    assert np.array_equal(to_matrix(ours["user"]).reshape(-1), vectors)
