"""Windows and pooled history by hand, from Parquet files with the events sorted by user and time.

Both put the user and the second into one sorted integer, the place, so that nothing has to be grouped.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import Job
from benchmarks.workloads.columns import vector_column, vector_matrix

DAY = 86_400
DAYS = (1, 7, 30, 90)
AGGREGATES = ("count", "sum", "mean", "std", "max")


def windows(folder: Path) -> Job:
    """Polars, with running sums for the first four aggregates and a sliding window for the maximum."""
    import polars as pl

    def job() -> pa.Table:
        place = (pl.col("user_id") * 2**32 + pl.col("time").dt.epoch("s")).alias("place")
        events = pl.read_parquet(folder / "events.parquet").select(place, "cost").set_sorted("place")
        labels = pl.read_parquet(folder / "labels.parquet").select(place).with_row_index("row").sort("place")
        sums = pl.concat([pl.Series([0.0]), events["cost"].cum_sum()])
        squares = pl.concat([pl.Series([0.0]), (events["cost"] ** 2).cum_sum()])
        high = events["place"].search_sorted(labels["place"], side="left")
        columns = {}
        for days in DAYS:
            low = events["place"].search_sorted(labels["place"] - days * DAY, side="left")
            count = high - low
            total = sums.gather(high) - sums.gather(low)
            variance = (squares.gather(high) - squares.gather(low) - total**2 / count).clip(0) / (count - 1.0)
            columns |= {f"count_{days}": count, f"sum_{days}": total, f"mean_{days}": total / count}
            columns[f"std_{days}"] = pl.select(pl.when(count > 1).then(variance.sqrt())).to_series()

        # The labels join the events with a cost of minus infinity, which no maximum can notice.
        both = events.lazy().merge_sorted(labels.select("place", cost=pl.lit(-np.inf)).lazy(), "place")
        rolled = {f"max_{d}": pl.col("cost").rolling_max_by("place", f"{d * DAY}i", closed="left") for d in DAYS}
        maxima = both.select("cost", **rolled).filter(pl.col("cost") == -np.inf).drop("cost").collect()
        result = pl.DataFrame(columns).hstack(maxima.select(pl.all().replace(-np.inf, None)))
        return result[labels["row"].arg_sort()].to_arrow()

    return job


def _places(rows: pa.Table) -> np.ndarray:
    return rows["user_id"].to_numpy() * 2**32 + rows["time"].to_numpy().astype("datetime64[s]").view(np.int64)


def pooled_history(folder: Path) -> Job:
    """The mean of the items' vectors over 30 days, from running sums in NumPy."""

    def job() -> pa.Table:
        events = pq.read_table(folder / "events.parquet")
        asked = _places(pq.read_table(folder / "labels.parquet"))
        vectors = vector_matrix(pq.read_table(folder / "items.parquet")["vector"])
        sums = np.zeros((len(events) + 1, vectors.shape[1]))
        np.cumsum(vectors.take(events["item"].to_numpy(), axis=0), axis=0, dtype=np.float64, out=sums[1:])
        order = asked.argsort()
        bounds = np.empty((2, len(asked)), np.int64)
        bounds[:, order] = _places(events).searchsorted([asked[order] - 30 * DAY, asked[order]])
        low, high = bounds
        with np.errstate(invalid="ignore"):
            means = (sums[high] - sums[low]) / (high - low)[:, None]
        return pa.table({"items": vector_column(means.astype(np.float32))})

    return job
