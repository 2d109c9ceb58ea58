"""A simulated export of events, in the formats that users bring."""

from pathlib import Path

import numpy as np
import polars as pl

NUMBERS = [f"x{number}" for number in range(6)]


def write_events(path: Path, rows: int) -> None:
    """An ID, a time, a category and six numbers, as CSV, JSON Lines or Parquet according to the ending."""
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(1_700_000_000, 1_710_000_000, rows))
    columns = {
        "user_id": rng.integers(0, 250_000, rows),
        "time": pl.from_epoch(pl.Series(seconds), "s"),
        "plan": pl.Series(["free", "basic", "pro"]).gather(rng.integers(0, 3, rows)),
    }
    events = pl.DataFrame(columns | {name: rng.normal(size=rows).round(4) for name in NUMBERS})
    if path.suffix == ".parquet":
        events.write_parquet(path)
        return
    events = events.with_columns(pl.col("time").dt.strftime("%Y-%m-%d %H:%M:%S"))
    if path.suffix == ".csv":
        events.write_csv(path)
    else:
        events.write_ndjson(path)
