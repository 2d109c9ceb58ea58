"""Column types that SQL and Arrow have and a store lacks: converted where the meaning is plain, else refused."""

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError
from embedbank.tables.time_units import DAY


def storable(values: pa.ChunkedArray, where: str) -> pa.Array | pa.ChunkedArray:
    """The column in a type that can be sorted and written to Parquet. `where` names it in errors."""
    kind = values.type
    if pa.types.is_interval(kind):
        return _durations(values, where)
    if pa.types.is_binary_view(kind):
        return values.cast(pa.large_binary())
    if pa.types.is_run_end_encoded(kind):
        return storable(pc.run_end_decode(values), where)
    if pa.types.is_nested(kind) and not _can_store(kind):
        raise InputError(f"In {where}: the type {kind} cannot be stored. Cast the column to text or leave it out.")
    return values


def _durations(intervals: pa.ChunkedArray, where: str) -> pa.Array:
    spans = intervals.to_pylist()
    if any(span and span.months for span in spans):
        raise InputError(f"In {where}: an interval of months or years has no fixed length. Give it in days.")
    lengths = [span and (span.days * DAY + span.nanoseconds) // 1000 for span in spans]
    try:
        return pa.array(lengths, pa.duration("us"))
    except OverflowError as error:
        raise InputError(f"In {where}: an interval is too long to store. Give it as a number of days.") from error


def _can_store(kind: pa.DataType) -> bool:
    if pa.types.is_union(kind) or pa.types.is_interval(kind) or pa.types.is_run_end_encoded(kind):
        return False
    empty_struct = pa.types.is_struct(kind) and not kind.num_fields
    return not empty_struct and all(_can_store(kind.field(position).type) for position in range(kind.num_fields))
