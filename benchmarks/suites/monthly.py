"""Month after month.

A pipeline reads a folder of simulated CSV exports, which gains one file a month until the table has 10M rows. The
figure is the time of the twelfth run over that of the second. With `unique`, each file also corrects 1% as many rows of
earlier months. The year is run twice, and each month's faster run counts. The table's rows and sum are checked.
"""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.compute as pc

import embedbank as eb
from benchmarks.results import Figure
from benchmarks.timing import stopwatch
from benchmarks.workloads.months import Ids, write_year

CASES = ["none", "integers", "text"]
TITLES = {"none": "without `unique`", "integers": "`unique` integers", "text": "`unique` text"}
PIPELINE = """
tables:
  lines: {file: "exports/*.csv", ids: [customer_id, product_id], time: time%s}
"""


def run_year(folder: Path, files: list[Path], ids: Ids) -> tuple[list[float], tuple[int, float]]:
    """The seconds of each month's run, and the table's rows and total amount after the last."""
    (folder / "exports").mkdir(parents=True)
    pipeline = folder / "pipeline.yaml"
    pipeline.write_text(PIPELINE % ("" if ids == "none" else ", unique: line_id"))
    store = eb.Store.create(folder / "store")
    seconds = []
    for file in files:
        (folder / "exports" / file.name).hardlink_to(file)
        seconds.append(stopwatch(lambda: eb.run(pipeline, store.root))[0])
    amounts = store.table("lines").to_arrow()["amount"]
    totals = (len(amounts), pc.sum(amounts).as_py())
    shutil.rmtree(folder)
    return seconds, totals


def run(ids: Ids, scale: float, folder: Path) -> Iterator[Figure]:
    files = write_year(folder, int(10_000_000 * scale) // 12 + 1, ids)
    years = [run_year(folder / "year", files, ids) for _ in range(2)]
    last_versions = pl.scan_csv(files).select("line_id", "amount").unique("line_id", keep="last").collect()
    for _, (rows, total) in years:
        assert rows == len(last_versions)
        assert math.isclose(total, last_versions["amount"].sum())

    seconds = np.min([seconds for seconds, _ in years], axis=0)
    note = f"{seconds[1]:.2f} s and {seconds[11]:.2f} s; the slowest later month took {seconds[1:].max():.2f} s"
    yield Figure(
        f"Twelfth month against the second, {TITLES[ids]}", seconds[11] / seconds[1], unit="x", limit=1.5, note=note
    )
