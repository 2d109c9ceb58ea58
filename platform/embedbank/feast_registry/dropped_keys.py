"""Null vectors for the keys that a version dropped. Without them, Feast would find such a key's older vector."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.storage.files import Files
from embedbank.tables.keys import TEXT

_NAME = "dropped.parquet"


def dropped_file(files: Files, old: str, new: str) -> Path | None:
    """A Parquet file of null vectors for the keys in the version file `old` but not in `new`, or None if none are."""

    def build(folder: Path) -> None:
        import pyarrow.parquet as pq

        with pq.ParquetFile(files.checked(old)) as earlier, pq.ParquetFile(files.checked(new)) as later:
            before = earlier.read(["key"])["key"]
            after = later.read(["key"])["key"]
            if not len(after) or before.equals(after[: len(before)]):  # An erasure may leave no key.
                return
            as_of = later.read_row_group(0, ["as_of"])["as_of"][0]
        common_type = before.type if before.type == after.type else TEXT
        keys = before.filter(pc.invert(pc.is_in(before.cast(common_type), after.cast(common_type))))
        if len(keys):
            nulls = pa.nulls(len(keys), pa.list_(pa.float32()))
            rows = pa.table({"key": keys, "vector": nulls, "as_of": pa.repeat(as_of, len(keys))})
            pq.write_table(rows, folder / _NAME)

    path = files.cached(new, f"keys dropped since {old}", build) / _NAME
    return path if path.exists() else None
