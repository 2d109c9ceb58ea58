"""Reading and exporting files.

Simulated events: an ID, a time, six numbers and a category. Each reader gives a typed table with its times parsed, from
a warm page cache; embedbank also judges every value before it settles a column's type. The peer is the faster of Polars
and DuckDB, or for workbooks pandas with calamine. An export is a training set's `to_file`. Each contender has a process
of its own; the figures are the best of 3 runs (2 at 10M rows, 1 streaming) and the peak of resident memory that no file
backs. The tables, and the exports read back, must agree.
"""

import gzip
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import embedbank as eb
from benchmarks.contests import beside, contend
from benchmarks.harness import Figure
from benchmarks.workloads import write_events
from embedbank.tables.reading import read, read_batches

DAY_FIRST = "%d/%m/%Y %H:%M"
WANTED = {"ids": ["user_id"], "times": ["time"]}
READS: list[tuple[str, str, tuple[float, ...], dict[str, Any]]] = [
    ("CSV with ISO times", ".csv", (1e4, 2e5, 2e6), {}),
    ("CSV with day-first times", ".csv", (2e6,), {"time_format": DAY_FIRST}),
    ("CSV with 200 columns", ".csv", (1e5,), {"numbers": 197}),
    ("CSV with quotes and gzip", ".csv.gz", (5e5,), {}),
    ("Parquet", ".parquet", (1e4, 1e6, 1e7), {}),
    ("JSON Lines", ".jsonl", (1e4, 1e5, 1e6), {}),
    ("A workbook", ".xlsx", (5e2, 5e3, 5e4), {}),
]
EXPORTS = {".csv": (1e4, 2e5, 2e6), ".jsonl": (2e5,), ".parquet": (2e6,)}


def with_embedbank(path: str, time_format: str | None) -> Callable[[], Any]:
    return partial(read, path, time_format=time_format, **WANTED)


def with_polars(path: str, time_format: str | None) -> Callable[[], Any]:
    import polars as pl

    if path.endswith(".parquet"):
        return partial(pl.read_parquet, path)
    reader = pl.read_ndjson if path.endswith(".jsonl") else pl.read_csv
    return lambda: reader(path).with_columns(pl.col("time").str.to_datetime(time_format))


def with_duckdb(path: str, time_format: str | None) -> Callable[[], Any]:
    import duckdb

    if ".csv" in path:
        return lambda: duckdb.read_csv(path, timestamp_format=time_format).to_arrow_table()
    return lambda: duckdb.sql(f"FROM '{path}'").to_arrow_table()


def with_pandas(path: str, time_format: str | None) -> Callable[[], Any]:
    import pandas as pd

    if path.endswith(".xlsx"):
        return partial(pd.read_excel, path, engine="calamine")
    return partial(pd.read_csv, path, parse_dates=["time"], date_format=time_format or "ISO8601")


def streamed(path: str) -> Callable[[], int]:
    return lambda: sum(map(len, read_batches(path, **WANTED)))


def export(source: str, target: str, who: str) -> Callable[[], Any]:
    import polars as pl

    rows = pq.read_table(source)
    frame = pl.from_arrow(rows)
    theirs = {"csv": frame.write_csv, "jsonl": frame.write_ndjson}
    write = theirs.get(target.rpartition(".")[2], partial(frame.write_parquet, compression="snappy"))
    write = eb.TrainingSet(rows, {}, {}).to_file if who == "embedbank" else write
    return lambda: write(target) or with_embedbank(target, None)


def saved_as(folder: Path, suffix: str, rows: int, **shape: Any) -> Path:
    import polars as pl

    repeats = 10 if rows > 2e6 else 1  # Making the rows takes longer than reading them.
    source, path = write_events(folder / "events.csv", rows // repeats, repeats, **shape), folder / f"events{suffix}"
    if suffix != ".csv":
        frame = pl.read_csv(source, try_parse_dates=suffix in (".parquet", ".xlsx"))
    if suffix == ".csv.gz":
        frame.write_csv(source, quote_style="non_numeric")
        with source.open("rb") as plain, gzip.open(path, "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
    elif suffix == ".parquet":
        frame.write_parquet(path, compression="snappy")
    elif suffix == ".jsonl":
        frame.write_ndjson(path)
    elif suffix == ".xlsx":
        frame.to_pandas().to_excel(path, index=False)
    return path


def reading(folder: Path, scale: float) -> Iterator[Figure]:
    for what, suffix, sizes, shape in READS:
        for size in sizes:
            path = saved_as(folder, suffix, rows := max(50, int(size * scale)), **shape)
            case, usual_csv = f"{what}, {rows:,} rows", suffix == ".csv" and size == 2e6
            readers = {} if suffix == ".xlsx" else {"Polars": with_polars, "DuckDB": with_duckdb}
            readers |= {"pandas": with_pandas} if usual_csv or not readers else {}
            *peers, ours = (
                contend(who, reader, path, shape.get("time_format"), runs=2 if size > 2e6 else 3)
                for who, reader in (readers | {"embedbank": with_embedbank}).items()
            )
            yield from (beside(case, ours, peer) for peer in peers) if usual_csv else [beside(case, ours, *peers)]


def streaming(folder: Path, scale: float) -> Iterator[Figure]:
    for repeats in (3, 10):
        path = write_events(folder / "events.csv", rows := max(50, int(2e6 * scale)), repeats)
        result = contend("embedbank", streamed, path, runs=1)
        assert result.fingerprint == rows * repeats
        yield Figure(f"Streaming a CSV of {path.stat().st_size / 1e6:,.0f} MB", result.seconds, heap=result.heap)


def run(scale: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        yield from reading(folder := Path(name), scale)
        yield from streaming(folder, scale)
        for suffix, sizes in EXPORTS.items():
            for size in sizes:
                source, target = (
                    saved_as(folder, ".parquet", rows := max(50, int(size * scale))),
                    folder / f"out{suffix}",
                )
                theirs, ours = (contend(who, export, source, target, who) for who in ("Polars", "embedbank"))
                yield beside(f"Export to `{suffix}`, {rows:,} rows", ours, theirs)
