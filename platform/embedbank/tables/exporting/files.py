"""Writing a table to a file for other programs and for people."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from embedbank.arguments import checked
from embedbank.errors import InputError
from embedbank.kernels import ahead
from embedbank.tables.exporting.spelling import JSON_MARK, delimited_lines, header_line, json_lines
from embedbank.tables.parquet import parquet_options

SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl")
_BATCH_BYTES = 2 << 20


@checked
def write_table(table: pa.Table | Iterable[pa.Table], path: str | os.PathLike[str]) -> None:
    """Write a table, or batches of one, in the format that the suffix names. The file appears whole or not at all.

    In CSV and TSV, text that a spreadsheet would run as a formula gets an apostrophe in front, and lists are JSON.
    """
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"The name of {target} must end in one of {', '.join(SUFFIXES)}.")
    tables = [table] if isinstance(table, pa.Table) else table
    if suffix == ".parquet":
        write_parquet(tables, target)
        return
    with replacing(target) as partial, partial.open("wb") as file:
        try:
            _write_text(tables, file, {".csv": ",", ".tsv": "\t"}.get(suffix))
        except (pa.ArrowInvalid, OverflowError) as error:
            raise InputError(f"{target} cannot be written as text: {error}. Write .parquet instead.") from error


def write_parquet(tables: Iterable[pa.Table], target: Path, metadata: Callable[[], Mapping[str, str]] = dict) -> None:
    """`metadata` is called after the last table is written."""
    import pyarrow.parquet as pq

    with replacing(target) as partial, ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(pq.ParquetWriter(partial, table.schema, **parquet_options(table)))
            writer.write_table(table)
        if writer:
            writer.add_key_value_metadata(metadata())


def _write_text(tables: Iterable[pa.Table], file: BinaryIO, separator: str | None) -> None:
    """Delimited text, or without a `separator` JSON Lines."""

    def batches() -> Iterator[pa.RecordBatch]:
        for position, table in enumerate(tables):
            if separator and position == 0:
                file.write(header_line(table.column_names, separator).encode())
            yield from table.to_batches(max(1, _BATCH_BYTES * len(table) // max(1, table.nbytes)))

    def lines(batch: pa.RecordBatch) -> pa.Buffer:
        return delimited_lines(batch.columns, separator) if separator else json_lines(batch.columns, batch.schema.names)

    for position, piece in enumerate(ahead(lines, filter(len, batches()))):
        marked = position == 0 and not separator
        file.write(piece.to_pybytes().replace(b"}\n", JSON_MARK, 1) if marked else piece)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `target` if the block ends well."""
    partial = target.parent / f".{target.name[:200]}.{secrets.token_hex(4)}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror or error}.") from error
