"""Null vectors for the keys that a version dropped. Without them, Feast would find such a key's older vector."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.storage.files import Files
from embedbank.tables.keys import TEXT

_NAME = "dropped.parquet"


def dropped_file(files: Files, old: str, new: str) -> Path | None:
    """Rows as of the version in the file `new`, for the keys that only `old` has, if there are any."""

    def build(folder: Path) -> None:
        import pyarrow.parquet as pq

        with pq.ParquetFile(files.checked(old)) as earlier, pq.ParquetFile(files.checked(new)) as later:
            before, after = earlier.read(["key"])["key"], later.read(["key"])["key"]
            if before.equals(after[: len(before)]):
                return
            as_of = later.read_row_group(0, ["as_of"])["as_of"][0]
        sides = (before, after) if before.type == after.type else (before.cast(TEXT), after.cast(TEXT))
        if len(keys := before.filter(pc.invert(pc.is_in(*sides)))):
            nulls = pa.nulls(len(keys), pa.list_(pa.float32()))
            rows = pa.table({"key": keys, "vector": nulls, "as_of": pa.repeat(as_of, len(keys))})
            pq.write_table(rows, folder / _NAME)

    path = files.cached(new, f"keys dropped since {old}", build) / _NAME
    return path if path.exists() else None
