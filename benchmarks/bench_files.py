"""Reading CSV.

Reading a CSV file of simulated events: an ID, a time, six numbers and a category. Each reader gives a typed table with
its times parsed, from a warm page cache; the best of three runs counts. embedbank also judges every value before it
settles a column's type. The heap is that of a fresh process that streams the file.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.harness import Figure, best_of, in_process, watch_heap
from embedbank.tables.reading import read, read_batches

DAY_FIRST = "%d/%m/%Y %H:%M"


def write_events(path: Path, rows: int, time_format: str, repeats: int = 1) -> Path:
    rng = np.random.default_rng(0)
    times = pa.array(np.sort(rng.integers(1_700_000_000, 1_710_000_000, rows)), pa.timestamp("s"))
    table = pa.table(
        {
            "user_id": rng.integers(0, 250_000, rows),
            "time": pc.strftime(times, time_format),
            "plan": pa.array(["free", "basic", "pro"]).take(rng.integers(0, 3, rows)),
            **{f"x{column}": rng.normal(size=rows).round(4) for column in range(6)},
        }
    )
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.concat_tables([table] * repeats), path, options)
    return path


def compare(case: str, path: Path, time_format: str | None) -> Iterator[Figure]:
    import duckdb
    import pandas as pd
    import polars as pl

    def with_polars() -> pl.DataFrame:
        return pl.read_csv(path).with_columns(pl.col("time").str.to_datetime(time_format))

    ours, table = best_of(lambda: read(path, ids=["user_id"], times=["time"], time_format=time_format))
    peers = {
        "pandas": lambda: pd.read_csv(path, parse_dates=["time"], date_format=time_format or "ISO8601"),
        "Polars": with_polars,
        "DuckDB": lambda: duckdb.read_csv(str(path), timestamp_format=time_format).to_arrow_table(),
    }
    for peer, call in peers.items():
        theirs, other = best_of(call)
        assert pa.array(other["time"][-9:].to_numpy()).cast(table["time"].type) == table["time"][-9:].combine_chunks()
        yield Figure(f"{case}, {len(table):,} rows", ours, peer=peer, theirs=theirs, target=2)


def run(scale: float) -> Iterator[Figure]:
    rows = int(2_000_000 * scale)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.csv"
        yield from compare("CSV with day-first times", write_events(path, rows, DAY_FIRST), DAY_FIRST)
        yield from compare("CSV with ISO times", write_events(path, rows, "%Y-%m-%d %H:%M:%S"), None)
        for repeats in (3, 10):
            write_events(path, rows, "%Y-%m-%d %H:%M:%S", repeats)
            case = f"Peak heap streaming a CSV of {path.stat().st_size / 1e6:,.0f} MB"
            yield Figure(case, in_process("benchmarks.bench_files", path), unit="MB")


if __name__ == "__main__":
    peak = watch_heap()
    for _ in read_batches(sys.argv[1], ids=["user_id"], times=["time"]):
        pass
    print(json.dumps(peak() / 1e6))
