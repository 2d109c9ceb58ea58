"""Writing a table to a file for other programs and for people."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson
import pyarrow as pa

from embedbank.errors import InputError
from embedbank.tables.arrays import is_text, plain

SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl")
_BATCH_ROWS = 1 << 16
# A spreadsheet runs a cell that starts like a formula. A signed number is only a number.
_FORMULA = r"^\s*[=+\-@\t\r]"
_NUMBER = r"^[-+]?\d+(\.\d+)?$"


def write_table(table: pa.Table | Iterable[pa.Table], path: str | os.PathLike[str]) -> None:
    """Write a table, or batches of one, in the format that the suffix names. The file appears whole or not at all.

    In CSV and TSV, text that a spreadsheet would run as a formula gets an apostrophe in front, and lists are JSON.
    """
    target = Path(path).expanduser()
    suffix = target.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"The name of {target} must end in one of {', '.join(SUFFIXES)}.")
    tables = [table] if isinstance(table, pa.Table) else table
    with replacing(target) as partial, partial.open("wb") as file:
        writer = None
        for part in tables:
            if suffix == ".jsonl":
                for batch in part.to_batches(_BATCH_ROWS):
                    file.writelines(_json(row) + b"\n" for row in _readable_times(batch).to_pylist())
                continue
            part = part if suffix == ".parquet" else _for_spreadsheets(part)
            writer = writer or _writer(file, part.schema, suffix)
            writer.write_table(part)
        if writer:
            writer.close()


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `target` if the block ends well."""
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror or error}.") from error


def _writer(file: object, schema: pa.Schema, suffix: str) -> "pa.ipc.RecordBatchFileWriter":
    import pyarrow.csv
    import pyarrow.parquet

    if suffix == ".parquet":
        return pyarrow.parquet.ParquetWriter(file, schema)
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    return pyarrow.csv.CSVWriter(file, schema, write_options=options)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    columns = []
    for column in map(plain, _readable_times(table).columns):
        if pa.types.is_nested(column.type):
            column = pa.array([None if v is None else _json(v) for v in column.to_pylist()], pa.string())
        columns.append(_defused(column) if is_text(column.type) else column)
    return pa.table(columns, _defused(pa.array(table.column_names, pa.string())).to_pylist())


def _defused(text: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text) if pc.any(risky).as_py() else text


def _readable_times(table: pa.Table) -> pa.Table:
    """Times as ISO text with no more digits than they need."""
    import pyarrow.compute as pc

    for position, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type):
            text = table[position].cast(pa.timestamp(field.type.unit)).cast(pa.string())
            text = pc.replace_substring_regex(
                text, r" ([\d:]+)(?:(\.\d*[1-9])0*|\.0+)?$", r"T\1\2" + "Z" * bool(field.type.tz)
            )
            table = table.set_column(position, field.name, text)
    return table


def _json(value: object) -> bytes:
    return orjson.dumps(value, default=str)
