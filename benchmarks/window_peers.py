"""Windows, pooled history and calendar features by hand, from Parquet files with events sorted by user and time."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.read_peers import matrix

DAY = 86_400
DAYS = (1, 7, 30, 90)
AGGREGATES = ("count", "sum", "mean", "std", "max")
PARTS = ("hour", "weekday", "month", "weekend")
ZONE = "Europe/Paris"


def windows_by_polars(folder: Path) -> pa.Table:
    """User and second make one sorted integer, so that nothing has to be grouped."""
    import polars as pl

    place = (pl.col("user_id") * 2**32 + pl.col("time").dt.epoch("s")).alias("place")
    events = pl.read_parquet(folder / "events.parquet").select(place, "cost").set_sorted("place")
    labels = pl.read_parquet(folder / "labels.parquet").select(place).with_row_index("row").sort("place")
    sums, squares = (pl.concat([pl.Series([0.0]), (events["cost"] ** power).cum_sum()]) for power in (1, 2))
    high, columns = events["place"].search_sorted(labels["place"], side="left"), {}
    for days in DAYS:
        low = events["place"].search_sorted(labels["place"] - days * DAY, side="left")
        count, total = high - low, sums.gather(high) - sums.gather(low)
        spread = (squares.gather(high) - squares.gather(low) - total**2 / count).clip(0) / (count - 1.0)
        columns |= {f"count_{days}": count, f"sum_{days}": total, f"mean_{days}": total / count}
        columns[f"std_{days}"] = pl.select(pl.when(count > 1).then(spread.sqrt())).to_series()
    asked = labels.select("place", cost=pl.lit(-np.inf))
    both = events.lazy().merge_sorted(asked.lazy(), "place")
    rolled = {f"max_{d}": pl.col("cost").rolling_max_by("place", f"{d * DAY}i", closed="left") for d in DAYS}
    highest = both.select("cost", **rolled).filter(pl.col("cost") == -np.inf).drop("cost").collect()
    result = pl.DataFrame(columns).hstack(highest.select(pl.all().replace(-np.inf, None)))
    return result[labels["row"].arg_sort()].to_arrow()


def windows_by_duckdb(folder: Path) -> pa.Table:
    """Running sums are read at each window's two ends. Labels sort just before the events of their second."""
    import duckdb

    frame = "PARTITION BY user_id ORDER BY place RANGE BETWEEN {} PRECEDING AND CURRENT ROW"
    maxima = ", ".join(f"max(cost) OVER ({frame.format(2 * days * DAY)}) AS max_{days}" for days in DAYS)
    spans = ", ".join(
        f"sum(CASE back WHEN 0 THEN {name} WHEN {days} THEN -{name} END) AS {name}_{days}"
        for days in DAYS
        for name in ("count", "sum", "squares")
    )
    finished = ", ".join(
        f"count_{d}::BIGINT AS count_{d}, sum_{d}, sum_{d} / nullif(count_{d}, 0) AS mean_{d}, max_{d}, CASE WHEN "
        f"count_{d} > 1 THEN sqrt(greatest(squares_{d} - sum_{d} ** 2 / count_{d}, 0) / (count_{d} - 1)) END AS std_{d}"
        for d in DAYS
    )
    query = f"""
        WITH events AS (SELECT user_id, 2 * epoch(time)::BIGINT + 1 AS place, cost FROM read_parquet($events)),
        labels AS (
            SELECT user_id, 2 * epoch(time)::BIGINT AS place, file_row_number AS label
            FROM read_parquet($labels, file_row_number = true)),
        ends AS (
            SELECT user_id, place - back::BIGINT * {2 * DAY} AS place, label, back
            FROM labels, unnest({[0, *DAYS]}) AS spans(back)),
        running AS (
            SELECT label, back, count(cost) OVER w AS count, coalesce(sum(cost) OVER w, 0) AS sum,
                coalesce(sum(cost * cost) OVER w, 0) AS squares
            FROM (FROM events UNION ALL BY NAME FROM ends)
            WINDOW w AS (PARTITION BY user_id ORDER BY place ROWS UNBOUNDED PRECEDING) QUALIFY label IS NOT NULL),
        highest AS (SELECT label, {maxima} FROM (FROM events UNION ALL BY NAME FROM labels) QUALIFY label IS NOT NULL)
        SELECT {finished} FROM (SELECT label, {spans} FROM running GROUP BY label) JOIN highest USING (label)
        ORDER BY label
    """
    with duckdb.connect() as db:
        files = {name: str(folder / f"{name}.parquet") for name in ("events", "labels")}
        return db.execute(query, files).to_arrow_table()


def _places(rows: pa.Table) -> np.ndarray:
    return rows["user_id"].to_numpy() * 2**32 + rows["time"].to_numpy().astype("datetime64[s]").view(np.int64)


def history_by_numpy(folder: Path) -> pa.Table:
    """The mean of the items' vectors over 30 days, from running sums."""
    events, asked = pq.read_table(folder / "events.parquet"), _places(pq.read_table(folder / "labels.parquet"))
    vectors, order = matrix(pq.read_table(folder / "items.parquet")), asked.argsort()
    sums = np.zeros((len(events) + 1, vectors.shape[1]))
    np.cumsum(vectors.take(events["item"].to_numpy(), axis=0), axis=0, dtype=np.float64, out=sums[1:])
    bounds = np.empty((2, len(asked)), np.int64)
    bounds[:, order] = _places(events).searchsorted([asked[order] - 30 * DAY, asked[order]])
    with np.errstate(invalid="ignore"):
        means = ((sums[bounds[1]] - sums[bounds[0]]) / (bounds[1] - bounds[0])[:, None]).astype(np.float32)
    return pa.table({"items": pa.FixedSizeListArray.from_arrays(means.ravel(), vectors.shape[1])})


def calendar_by_polars(folder: Path) -> pa.Table:
    import polars as pl

    clock = pl.col("time").dt.convert_time_zone(ZONE).dt.replace_time_zone(None).dt
    parts = {"hour": clock.hour(), "weekday": clock.weekday() - 1, "month": clock.month()}
    return (
        pl.scan_parquet(folder / "events.parquet")
        .with_columns(**parts, weekend=clock.weekday() > 5)
        .collect()
        .to_arrow()
    )


class Slices:
    """One row's windows, from the events in memory: in order of user and time, and for the whole table, of time."""

    def __init__(self, folder: Path) -> None:
        events = pq.read_table(folder / "events.parquet")
        self.own, costs = _places(events), events["cost"].to_numpy()
        order = (seconds := self.own % 2**32).argsort()
        self.everyone, self.costs = seconds[order], {True: costs, False: costs[order]}

    def __call__(self, user: int | None, second: int) -> list[float]:
        places, end = (self.everyone, second) if user is None else (self.own, user * 2**32 + second)
        high, *lows = places.searchsorted([end - days * DAY for days in (0, *DAYS)]).tolist()
        found = []
        for costs in (self.costs[user is not None][low:high] for low in lows):
            count, total = len(costs), costs.sum()
            found += [count, total, total / count if count else np.nan]
            found += [costs.std(ddof=1) if count > 1 else np.nan, costs.max() if count else np.nan]
        return found


if __name__ == "__main__":
    given = Path(sys.argv[1])
    found, labels = windows_by_polars(given), pq.read_table(given / "labels.parquet")
    both = pa.table([*labels.columns, *found.columns], [*labels.column_names, *found.column_names])
    pq.write_table(both, given / "theirs.parquet", use_dictionary=False)
