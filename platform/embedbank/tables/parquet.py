"""Writing and reading the store's own Parquet files."""

import base64
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from embedbank.storage.files import Files
from embedbank.storage.mapped import SMALL_BYTES, Parts, put_with_caches
from embedbank.tables.arrays import is_text
from embedbank.tables.definition import is_vector


def parquet_options(table: pa.Table) -> dict[str, object]:
    """Options for the writer. To save time, only text gets dictionaries, and floats get no statistics.

    Vectors hardly shrink, and trying takes a quarter of the writer's time. Parquet's paths into a nested column differ
    from the column's name, so naming the columns to compress leaves all nested ones as they are.
    """
    has_vectors = any(is_vector(field.type) for field in table.schema)
    compression = dict.fromkeys(table.schema.names, "snappy") if has_vectors else "snappy"
    text = [field.name for field in table.schema if is_text(field.type) or pa.types.is_dictionary(field.type)]
    ranged = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    return {
        "use_dictionary": text,
        "write_statistics": ranged,
        "compression": compression,
        "max_rows_per_page": 1 << 20,
    }


def put_table(files: Files, table: pa.Table, caches: Mapping[str, Parts]) -> str:
    """Store a table, with the caches of its file by their variants, and return the file's name."""
    write = partial(pq.write_table, table, **parquet_options(table))
    return put_with_caches(files, write, ".parquet", caches if table.nbytes >= SMALL_BYTES else {})


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read columns, each in one chunk and in its Arrow type, even one that Parquet lacks such as timestamp[s]."""
    with pq.ParquetFile(path, memory_map=True) as file:
        table = file.read(columns)
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(file.metadata.metadata[b"ARROW:schema"])))
    wanted = pa.schema(written if columns is None else map(written.field, columns))
    table = table.select(wanted.names).replace_schema_metadata()
    return (table if table.schema == wanted else table.cast(wanted)).combine_chunks()
