"""Reading a text file into a typed table with its times parsed, and writing one."""

from pathlib import Path

from benchmarks.timing import Job


def read_with_polars(path: Path) -> Job:
    import polars as pl

    read = pl.read_csv if path.suffix == ".csv" else pl.read_ndjson
    return lambda: read(path).with_columns(pl.col("time").str.to_datetime())


def read_with_duckdb(path: Path) -> Job:
    import duckdb

    return lambda: duckdb.sql(f"FROM '{path}'").to_arrow_table()


def export_with_polars(source: Path, out: Path) -> Job:
    import polars as pl

    rows = pl.read_parquet(source)
    return lambda: rows.write_csv(out)


READERS = {"Polars": read_with_polars, "DuckDB": read_with_duckdb}
