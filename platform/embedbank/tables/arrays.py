"""Python, NumPy and pandas columns as Arrow arrays, with no value changed on the way."""

from collections.abc import Callable, Iterable, ValuesView
from contextlib import suppress
from datetime import date, datetime
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.arguments import MAX_DEPTH
from embedbank.errors import InputError

_REFUSALS = (ValueError, TypeError, OverflowError, NotImplementedError)
_CONTAINERS = (list, tuple, dict, ValuesView, np.ndarray)


def as_array(values: Any, where: str, *, times: bool = False) -> pa.Array | pa.ChunkedArray:
    """Convert one column. NaN becomes null, and a matrix a column of vectors.

    `where` names the column in errors, and `times` says that it holds times.
    """
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | dict) or not hasattr(values, "__len__"):
        raise InputError(f"The values of {where} must be a list or an array; got {values!r:.80}.")
    if hasattr(values, "to_arrow"):
        return from_polars(values, where)
    if _holds_bins(values):
        bins = getattr(values, "array", values)
        return _printed(bins.categories).take(pa.array(bins.codes, mask=bins.codes < 0))
    check_nesting(values, where)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and values.dtype.str[-2] in "YMWhm":
        values = values.astype(f"{values.dtype.kind}8[s]")  # Arrow lacks the coarser units
    if times and getattr(values, "dtype", object) == object:  # noqa: E721
        # Arrow would drop nanoseconds, and give every datetime the zone and the type of the first.
        values = list(map(_iso, values))
    try:
        array = pa.array(values, from_pandas=True)
    except _REFUSALS as error:
        return _mixed(list(values), where, error)
    is_python_times = pa.types.is_temporal(array.type) and getattr(values, "dtype", object) == object  # noqa: E721
    return _whole_times(values, array, where) if is_python_times else array


def from_polars(series: Any, where: str) -> pa.Array | pa.ChunkedArray:
    """A Polars column. Arrow has no 128-bit integers, and would get the addresses of Python objects."""
    kind = str(series.dtype)
    if kind in ("Int128", "UInt128"):
        return _from_decimals(series.cast(str).to_arrow().cast(pa.decimal256(76, 0)))
    if kind == "Object":
        return as_array(series.to_list(), where)
    try:
        return series.to_arrow()
    except _REFUSALS as error:
        raise InputError(f"In {where}: Arrow has no type for {kind}. Cast the column or leave it out.") from error


def _holds_bins(values: Any) -> bool:
    """Whether a column is the result of `pd.cut`, or has other categories that are intervals or periods."""
    categories = getattr(getattr(values, "dtype", None), "categories", None)
    return type(categories).__name__ in ("IntervalIndex", "PeriodIndex")


def _whole_times(values: Any, array: pa.Array, where: str) -> pa.Array:
    """Python times, as Arrow gave them unless it lost something: it gives all the type and the zone of the first."""
    present = list(compress(values, array.is_valid().to_pylist()))
    if pa.types.is_duration(array.type) and any(getattr(value, "nanoseconds", 0) for value in present):
        return pa.array(values, pa.duration("ns"), from_pandas=True)
    zoned = {getattr(value, "tzinfo", None) is not None for value in present}
    if len(zoned) > 1 or any(isinstance(value, int | float) for value in present):
        raise InputError(f"In {where}: times with a zone, times without one and numbers are mixed. Give one kind.")
    exact = any(getattr(value, "nanosecond", 0) for value in present)
    if not exact and not (pa.types.is_date(array.type) and any(isinstance(value, datetime) for value in present)):
        return array
    kind = pa.timestamp("ns" if exact else "us", getattr(array.type, "tz", None))
    return pa.array(list(map(_iso, values)), pa.string(), from_pandas=True).cast(kind)


def check_nesting(values: Iterable[object], where: str) -> None:
    """Refuse Python values that hold themselves or nest very deep, because Arrow would overflow its stack on them."""
    level = [values]
    for _ in range(MAX_DEPTH):
        contents = list(map(_python_items, level))
        if not any(issubclass(kind, _CONTAINERS) for kind in set(map(type, chain.from_iterable(contents)))):
            return
        inner = {id(item): item for item in chain.from_iterable(contents) if isinstance(item, _CONTAINERS)}
        level = list(inner.values())
    raise InputError(f"In {where}: a value nests over {MAX_DEPTH} deep, or holds itself. Flatten it or leave it out.")


def _python_items(container: Iterable[object]) -> Iterable[object]:
    """The Python objects in a container. An array of numbers has none."""
    if isinstance(container, dict):
        return container.values()
    if getattr(container, "dtype", object) != object:  # noqa: E721
        return ()
    return container.ravel() if isinstance(container, np.ndarray) else container


def _iso(value: object) -> object:
    if not isinstance(value, date | np.datetime64):
        return value
    if value != value:  # NaT
        return None
    return value.isoformat() if isinstance(value, date) else str(value)


def _mixed(values: list[object], where: str, error: Exception) -> pa.Array:
    """Convert values that Arrow refused. IDs that fit no one type (integers beside text, or huge ones) become text."""
    with suppress(*_REFUSALS):
        return pa.array(values, from_pandas=True)  # It was only the container that Arrow lacked, such as a sparse one.
    spelled = [str(v) if isinstance(v, int | np.integer) and not isinstance(v, bool) else v for v in values]
    with suppress(*_REFUSALS):
        return pa.array(spelled, pa.string(), from_pandas=True)
    row = first_refused(lambda part: pa.array(part, from_pandas=True), values)
    raise InputError(
        f"In {where}, row {row + 1}: {values[row]!r:.80} does not fit the column's other values ({error}). "
        "Give each column values of one type."
    ) from error


def first_refused(convert: Callable[[pa.Array], object], values: pa.Array | list[object]) -> int:
    """The position of the first value that makes `convert` fail, given that it fails on all of them together."""
    accepted = 0
    refused = len(values)
    while refused - accepted > 1:
        middle = min((accepted + refused) // 2, 4 * accepted + 1)  # early faults are the common ones
        try:
            convert(values[:middle])
            accepted = middle
        except _REFUSALS:
            refused = middle
    return accepted


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def vector_items(vectors: pa.FixedSizeListArray) -> pa.Array:
    """All the items of the vectors in a row. Unlike `flatten`, this keeps the slots of null vectors."""
    return vectors.values.slice(vectors.offset * vectors.type.list_size, len(vectors) * vectors.type.list_size)


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column in the types that the rest of embedbank handles: no dictionaries, views, extensions or decimals."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        if isinstance(values, pa.ChunkedArray):
            return pa.chunked_array([plain(chunk) for chunk in values.chunks or [pa.nulls(0, kind)]])
        return plain(values.dictionary).take(values.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(values)
    if pa.types.is_decimal(kind):
        return _from_decimals(values)
    simpler = _without_views(kind)
    return values if simpler == kind else values.cast(simpler)


def _from_decimals(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Decimals as the nearest floats. Whole ones are integers, or text if they need more than 64 bits."""
    if values.type.scale > 0:
        return values.cast(pa.string()).cast(pa.float64())  # The direct cast makes 19.99 into 19.990000000000002.
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return values.cast(pa.decimal256(76, 0)).cast(pa.string())


def _from_extension(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """UUIDs, and pandas' intervals and periods, as the text that they print as. Other types as they are stored."""
    kind = values.type
    if kind == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if kind.extension_name.startswith("pandas."):
        return _printed(kind.to_pandas_dtype().__from_arrow__(values))
    return plain(values.cast(pa.bool_() if kind == pa.bool8() else kind.storage_type))


def _printed(values: Any) -> pa.Array:
    """A pandas column as text."""
    return pa.array(list(map(str, values)), pa.string(), mask=np.asarray(values.isna()))


def _without_views(kind: pa.DataType) -> pa.DataType:
    """The type with no views or dictionaries at any depth. Arrow cannot sort the rows of Polars' views."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return _without_views(kind.value_type)
    if not pa.types.is_nested(kind):
        return kind
    fields = [kind.field(at) for at in range(kind.num_fields)]
    simpler = [field.with_type(_without_views(field.type)) for field in fields]
    if simpler == fields:
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*simpler[0].type)
    return pa.struct(simpler) if pa.types.is_struct(kind) else pa.large_list(simpler[0])
