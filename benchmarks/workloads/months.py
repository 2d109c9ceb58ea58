"""A simulated year of order lines, exported month by month."""

from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

Ids = Literal["none", "integers", "text"]
CORRECTED_SHARE = 0.01
_MONTH_SECONDS = 30 * 86_400
_START = 1_704_067_200
"""2024-01-01."""


def write_year(folder: Path, rows: int, ids: Ids) -> list[Path]:
    """Write twelve CSV files of `rows` new lines each.

    Where lines have IDs, each later file also corrects lines from all the months before: they get another customer,
    product, amount and time. Integer IDs count upwards, and text ones are in no order, as UUIDs are.
    """
    rng = np.random.default_rng(0)
    files = []
    for month in range(12):
        corrected = int(rows * CORRECTED_SHARE) if month and ids != "none" else 0
        numbers = np.append(rng.choice(month * rows, corrected, replace=False), np.arange(rows) + month * rows)
        seconds = _START + (numbers // rows) * _MONTH_SECONDS + rng.integers(0, _MONTH_SECONDS, len(numbers))
        line = pl.Series(numbers)
        columns = {
            "line_id": "L" + line.hash().cast(pl.String) if ids == "text" else line,
            "customer_id": rng.integers(0, max(1, rows // 3), len(numbers)),
            "product_id": rng.integers(0, 5_000, len(numbers)),
            "time": pl.from_epoch(pl.Series(seconds), "s"),
            "amount": rng.gamma(2, 10, len(numbers)).round(2),
        }
        files.append(folder / f"{month + 1:02}.csv")
        pl.DataFrame(columns).write_csv(files[-1], datetime_format="%Y-%m-%d %H:%M:%S")
    return files
