"""Windows.

Simulated: count, sum, mean, standard deviation and maximum over 1, 7, 30 and 90 days, for 1M label rows over 10M
events of 250,000 users. Users are drawn by Zipf's law, for labels too. The peers read events that are already sorted
by user and time, take the first four aggregates from running sums, and slide a window for the maximum. Best of 2
runs (DuckDB: 1), with the results checked to agree.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.harness import Figure, best_of
from benchmarks.workloads import DAY, YEAR, skewed, timestamps

DAYS = (1, 7, 30, 90)
AGGREGATES = ("count", "sum", "mean", "std", "max")
WINDOWS = [
    eb.Window("events", by="user_id", agg=agg, column="cost", over=f"{days}d", name=f"{agg}_{days}")
    for days in DAYS
    for agg in AGGREGATES
]


def with_embedbank(folder: Path) -> pa.Table:
    return eb.Store(folder / "store").training_set(folder / "labels.parquet", time="time", features=WINDOWS).to_arrow()


def with_polars(folder: Path) -> pa.Table:
    """User and second make one sorted integer, so that nothing has to be grouped."""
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


def with_duckdb(folder: Path) -> pa.Table:
    """Running sums are read at each window's two ends. Labels sort just before the events of their second."""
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


def run(scale: float) -> Iterator[Figure]:
    rng = np.random.default_rng(11)
    labels, events, users = (int(count * scale) for count in (1e6, 1e7, 250e3))
    with tempfile.TemporaryDirectory() as name:
        folder, drawn = Path(name), skewed(rng, users, labels + events)
        rows = pa.table({"user_id": drawn, "time": timestamps(rng.integers(0, YEAR, len(drawn)))})
        pq.write_table(rows[:labels], folder / "labels.parquet")
        happened = rows[labels:].append_column("cost", [rng.gamma(2, 1, events)])
        ordered = pl.from_arrow(happened).sort("user_id", "time").to_arrow()
        pq.write_table(ordered, folder / "events.parquet", use_dictionary=False)
        eb.Store.create(folder / "store").add_events("events", happened, ids="user_id", time="time")
        seconds, ours = best_of(partial(with_embedbank, folder), 2)
        for peer, function, runs in (("Polars", with_polars, 2), ("DuckDB", with_duckdb, 1)):
            theirs, table = best_of(partial(function, folder), runs)
            for window in WINDOWS:  # The peers' running sums lose digits.
                np.testing.assert_allclose(ours[window.name].to_numpy(), table[window.name].to_numpy(), 1e-6, 1e-3)
            yield Figure("20 windows", seconds, peer=peer, theirs=theirs, target=3)
