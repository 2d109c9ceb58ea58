"""Reading and exporting files.

Simulated events with an ID, a time, a category and six numbers are read into a typed table, beside the faster of Polars
and DuckDB. embedbank reads them as labels with no features, and checks every value. The tables must agree.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import embedbank as eb
from benchmarks.peers import files
from benchmarks.results import Figure
from benchmarks.timing import Job, fastest, measure
from benchmarks.workloads.columns import sample
from benchmarks.workloads.files import NUMBERS, write_events

CASES = [("CSV", 500_000), ("CSV", 2_000_000), ("JSON Lines", 250_000), ("JSON Lines", 1_000_000)]
CASES += [("export", 2_000_000)]
SUFFIXES = {"CSV": ".csv", "JSON Lines": ".jsonl", "export": ".parquet"}
TARGETS = {"CSV": 2, "JSON Lines": 0.8, "export": 2}


def read(path: Path) -> Job:
    store = eb.Store.create(path.with_name("store"))
    return lambda: store.training_set(path, time="time", features=[]).to_arrow()


def export(source: Path, out: Path) -> Job:
    rows = eb.Store.create(source.with_name("store")).training_set(source, time="time", features=[])
    return lambda: rows.to_file(out)


def numbers_and_times(result: object) -> np.ndarray:
    table = pa.table(result)
    seconds = table["time"].to_numpy().astype("datetime64[s]").view(np.int64)
    return sample(table.append_column("seconds", [seconds]), ["user_id", "seconds", *NUMBERS])


def run(case: tuple[str, int], scale: float, folder: Path) -> Iterator[Figure]:
    kind, size = case
    rows = int(size * scale)
    path = folder / f"events{SUFFIXES[kind]}"
    write_events(path, rows)
    if kind == "export":
        outs = [folder / "ours.csv", folder / "theirs.csv"]
        ours = measure(export, path, outs[0], runs=3)
        theirs = measure(files.export_with_polars, path, outs[1], runs=3)
        np.testing.assert_array_equal(*(numbers_and_times(pyarrow.csv.read_csv(out)) for out in outs))
        yield Figure(f"Exporting {rows:,} rows to CSV", ours.seconds, "Polars", theirs.seconds, target=TARGETS[kind])
        return

    ours = measure(read, path, runs=3, answer=numbers_and_times)
    peers = {name: measure(reader, path, runs=3, answer=numbers_and_times) for name, reader in files.READERS.items()}
    for peer in peers.values():
        np.testing.assert_array_equal(ours.answer, peer.answer)
    yield Figure(f"Reading {rows:,} rows of {kind}", ours.seconds, *fastest(peers), target=TARGETS[kind])
