"""Python, NumPy and pandas columns as Arrow arrays, with no value changed on the way."""

from collections.abc import Callable, Iterable, ValuesView
from contextlib import suppress
from datetime import date
from itertools import chain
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
        return values.to_arrow()
    check_nesting(values, where)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and values.dtype.str[-2] in "YMWhm":
        values = values.astype(f"{values.dtype.kind}8[s]")  # Arrow lacks the coarser units
    if times and getattr(values, "dtype", object) == object:  # noqa: E721
        # Arrow would drop nanoseconds, and give every datetime the zone and the type of the first.
        values = list(map(_iso, values))
    try:
        return pa.array(values, from_pandas=True)
    except _REFUSALS as error:
        return _mixed(list(values), where, error)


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
    """The column in the types that the rest of embedbank handles: no dictionaries, views, UUIDs or decimals."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        inner = pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
        return plain(values.cast(pa.dictionary(kind.index_type, inner)).cast(inner))
    if pa.types.is_string_view(kind):
        return values.cast(pa.large_string())
    if kind == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if pa.types.is_decimal(kind):
        return values.cast(pa.int64() if kind.scale == 0 else pa.float64())
    if isinstance(kind, pa.ListType | pa.LargeListType) and pa.types.is_string_view(kind.value_type):
        return values.cast(pa.large_list(pa.large_string()))
    return values
