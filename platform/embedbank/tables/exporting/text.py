"""Writing CSV, TSV and JSON Lines with DuckDB.

DuckDB formats numbers, quotes and escapes text, and joins the lines. Arrow's writer would lose the point of 2.0, and
cannot leave an ISO time unquoted. What DuckDB would not write exactly is turned into text here first:

- times, because it drops their nanoseconds and puts a space for ISO's T;
- lists and objects, because it writes `[NULL, nan]` and `{'a': 1}`, which are not JSON;
- column names, because it renames those that differ only in letter case.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import duckdb
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError
from embedbank.kernels import in_parallel
from embedbank.storage.disk import TemporaryFolder
from embedbank.tables.arrays import plain, vector_items
from embedbank.tables.buffers import text_array, to_numbers
from embedbank.tables.duck import connect
from embedbank.tables.exporting.marks import JSON_SIGNATURE, guard_formulas, signed_header
from embedbank.tables.keys import TEXT, contiguous

_BATCH_BYTES = 32 << 20  # bounds the memory and the temporary file of an export
_THREAD_ROWS = 1 << 14  # DuckDB gives each batch of a stream to one thread.
_FLOATS = {pa.float32(): "float32", pa.float64(): "float64"}
# JSON has no infinity or NaN. Going through text keeps the short digits of a float32.
_JSON_FLOAT = "CASE WHEN isfinite({0}) THEN {0}::VARCHAR::JSON WHEN isinf({0}) THEN to_json({0}::VARCHAR) END"


def write_text(tables: Iterable[pa.Table], file: BinaryIO, separator: str | None) -> None:
    """Write the tables as delimited text, or as JSON Lines if there is no `separator`."""
    with connect() as db, TemporaryFolder() as folder:
        piece = Path(folder) / "piece"  # DuckDB cannot append to a file.
        for table in tables:
            if separator and file.tell() == 0:
                file.write(signed_header(table.column_names, separator).encode())
            step = max(1, _BATCH_BYTES * len(table) // max(1, table.nbytes))
            for start in range(0, len(table), step):
                _copy(db, table.slice(start, step), piece, separator)
                with piece.open("rb") as lines:
                    if file.tell() == 0:
                        file.write(lines.readline().removesuffix(b"}\n") + JSON_SIGNATURE)
                    shutil.copyfileobj(lines, file)


def _copy(db: duckdb.DuckDBPyConnection, rows: pa.Table, path: Path, separator: str | None) -> None:
    """Write the rows to `path`, without a header."""
    kinds = {f"c{at}": plain(column[:0]).type for at, column in enumerate(rows.columns)}
    writable = in_parallel(
        lambda at: _writable(rows[at], rows.field(at).name, not separator), range(len(kinds)), rows=len(rows)
    )
    columns = dict(zip(kinds, writable, strict=True))
    if separator:
        quoted = [alias for alias, kind in kinds.items() if not pa.types.is_primitive(kind)]
        columns |= {alias: guard_formulas(columns[alias]) for alias in quoted}
        select = "*"
        if len(columns) == 1 and columns["c0"].null_count:  # An empty line would be no row, so a null is written "".
            select = "coalesce(c0::VARCHAR, '') AS c0"
        options = f"DELIMITER '{separator}'"
        options += f", FORCE_QUOTE ({', '.join(quoted)})" if quoted else ""
    else:
        pairs = [f"?, {_json_value(alias, kind)}" for alias, kind in kinds.items()]
        select = f"json_object({', '.join(pairs)})"
        options = "QUOTE '', ESCAPE ''"
    # Given the table itself, and not its stream, DuckDB would import pandas.
    db.from_arrow(pa.table(columns).to_reader(_THREAD_ROWS).__arrow_c_stream__()).create_view("batch")
    target = str(path).replace("'", "''")
    query = f"COPY (SELECT {select} FROM batch) TO '{target}' (FORMAT csv, HEADER false, {options})"
    try:
        db.execute(query, [] if separator else rows.column_names)
    except duckdb.IOException as error:
        raise OSError(error) from error


def _json_value(column: str, kind: pa.DataType) -> str:
    """The SQL for a column's value in a JSON object."""
    if pa.types.is_nested(kind) or pa.types.is_duration(kind):
        return f"{column}::JSON"
    return _JSON_FLOAT.format(column) if pa.types.is_floating(kind) else column


def _writable(column: pa.ChunkedArray, name: str, for_json: bool) -> pa.Array:
    """The column as numbers, booleans or text."""
    values = contiguous(plain(column))
    kind = values.type
    if pa.types.is_floating(kind):
        return values if kind in _FLOATS else values.cast(pa.float32())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values
    try:
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return _iso_text(values)
        if pa.types.is_nested(kind) or (for_json and pa.types.is_duration(kind)):
            return _json_text(values)
        return values.cast(TEXT)
    except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
        raise InputError(
            f"Column {name!r} ({kind}) cannot be written as text: {error.__cause__ or error}. Write .parquet instead."
        ) from error


def _iso_text(times: pa.Array) -> pa.Array:
    """Dates and times in ISO 8601, with no more digits than each one needs."""
    kind = times.type
    text = (times if pa.types.is_date(kind) else times.cast(pa.timestamp(kind.unit))).cast(TEXT)
    if pc.match_substring_regex(text, r"^\d{4}-").false_count:
        raise ValueError("it has a date that is infinite, or beyond the year 9999")
    if pa.types.is_date(kind):
        return text
    text = pc.binary_replace_slice(text, 10, 11, "T")
    if kind.unit != "s":
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return pc.binary_replace_slice(text, 99, 99, "Z") if kind.tz else text  # A slice past the end appends.


def _as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _json_text(values: pa.Array) -> pa.Array:
    """Lists and objects as JSON. Vectors go through NumPy, which keeps the short digits of a float32."""
    kind = values.type
    if pa.types.is_fixed_size_list(kind) and kind.value_type in _FLOATS and not values.flatten().null_count:
        rows = to_numbers(vector_items(values), _FLOATS[kind.value_type]).reshape(len(values), kind.list_size)
    else:
        rows = values.to_pylist()
    text = text_array([orjson.dumps(row, _as_text, orjson.OPT_SERIALIZE_NUMPY).decode() for row in rows])
    return pc.if_else(values.is_valid(), text, pa.NA)
