"""Storing a table by hand: sorted by key and time, in Parquet, and flushed to the disk.

Each peer imports only what it uses, so that `python -m benchmarks.write_peers NAME SOURCE TARGET` is a fair script.
"""

import os
import sys
from pathlib import Path


def flushed(path: Path) -> Path:
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


def with_polars(source: Path, target: Path) -> Path:
    import polars as pl

    rows = pl.read_parquet(source) if source.suffix == ".parquet" else pl.read_csv(source, try_parse_dates=True)
    rows.sort(rows.columns[:2]).write_parquet(target, compression="snappy")
    return flushed(target)


def with_duckdb(source: Path, target: Path) -> Path:
    import duckdb

    duckdb.sql(f"COPY (FROM '{source}' ORDER BY 1, 2) TO '{target}'")
    return flushed(target)


SORTERS = {"Polars": with_polars, "DuckDB": with_duckdb}

if __name__ == "__main__":
    SORTERS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
