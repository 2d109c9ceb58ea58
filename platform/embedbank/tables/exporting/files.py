"""Writing a table to a file, in the format that its name says, whole or not at all."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath

import pyarrow as pa
import pyarrow.parquet as pq

from embedbank.aliases import PathLike
from embedbank.arguments import checked
from embedbank.errors import InputError
from embedbank.storage.disk import TemporaryFolder
from embedbank.storage.objects import as_location, upload
from embedbank.tables.parquet import parquet_options

SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl")


@checked
def write_table(table: pa.Table | Iterable[pa.Table], path: PathLike) -> None:
    """Write a table, or batches of one, in the format that the suffix names. The file appears whole or not at all.

    In CSV and TSV, text that a spreadsheet would run as a formula gets an apostrophe in front, and lists are JSON.
    """
    target = as_location(path)
    suffix = PurePath(target).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"The name of {target} must end in one of {', '.join(SUFFIXES)}.")
    tables = [table] if isinstance(table, pa.Table) else table
    if suffix == ".parquet":
        write_parquet(tables, target)
        return
    from embedbank.tables.exporting.text import write_text  # DuckDB takes 0.07 s to load.

    with replacing(target) as partial, partial.open("wb") as file:
        write_text(tables, file, {".csv": ",", ".tsv": "\t"}.get(suffix))


def write_parquet(
    tables: Iterable[pa.Table], target: PathLike, metadata: Callable[[], Mapping[str, str]] = dict
) -> None:
    """Write the tables as one Parquet file. `metadata` is called after the last table is written."""
    with replacing(target) as partial, ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(pq.ParquetWriter(partial, table.schema, **parquet_options(table)))
            writer.write_table(table)
        if writer:
            writer.add_key_value_metadata(metadata())


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces the file or object at `path` if the block raises no error."""
    target = as_location(path)
    try:
        if isinstance(target, str):
            with TemporaryFolder() as folder:
                yield Path(folder, "upload")
                upload(Path(folder, "upload"), target)
            return
        partial = target.parent / f".{target.name[:200]}.{secrets.token_hex(4)}"
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror or error}.") from error
