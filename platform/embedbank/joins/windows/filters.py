"""Checking and applying `where`, the filter of windows, pooled history and neighbour searches."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import lru_cache, reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools
from embedbank.errors import InputError, check_choice, shown
from embedbank.tables.revisions import Table
from embedbank.tables.time_parsing import UNITS
from embedbank.tables.time_units import NEVER
from embedbank.tables.times import instant

Filter = dict[str, dict[str, Any]]
"""A checked filter: `{column: {operator: value}}`, with values that JSON can hold."""

MAX_LISTED = 1_000_000
"""The limit that docs/python.md states."""
_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_OPERATORS = (*_COMPARISONS, "in", "not in")
_scalar = lru_cache(maxsize=1024, typed=True)(pa.scalar)  # Making a scalar takes longer than testing a few rows.


def _is_many(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "shape", None) != ()


def _plain(value: object) -> object:
    """Return one value as JSON can hold it, since saved models and training sets keep their filters."""
    if _is_many(value):
        raise InputError(f"where compares a column with single values; got {shown(value)}.")
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def _operand(operator: str, value: Any) -> object:
    check_choice("A comparison in where", operator, _OPERATORS)
    if operator in ("in", "not in"):
        listed = _is_many(value) and not isinstance(value, Mapping)
        values = list(islice(value, MAX_LISTED + 1)) if listed else [value]
        if len(values) > MAX_LISTED:
            raise InputError(f"where may list at most {MAX_LISTED:,} values. Store them as a column instead.")
        return [_plain(one) for one in values]
    if value is None and operator not in ("==", "!="):
        raise InputError(f"Nothing is {operator} None. Test for a missing value with == or !=.")
    return _plain(value)


def checked_filter(where: Mapping[str, object] | None, table: Table) -> Filter | None:
    """Normalise a user's filter, and try it on the table's types."""
    if not where:
        return None
    table.check_columns(list(where))
    checked = {}
    for column, test in where.items():
        tests = test if isinstance(test, Mapping) else {"in" if _is_many(test) else "==": test}
        checked[column] = {operator: _operand(operator, value) for operator, value in tests.items()}
        kind = table.schema.field(column).type
        for operator, value in checked[column].items():
            try:
                _test(pa.nulls(1, kind), operator, value)
            except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
                raise InputError(
                    f"Column {column!r} holds {kind}, which cannot be tested {operator} {shown(value)}."
                ) from error
    return checked


def _test(values: pa.Array, operator: str, value: Any) -> pa.Array:
    if operator in ("in", "not in"):
        by_type: dict[type, list[object]] = {}
        for one in value:
            by_type.setdefault(type(one), []).append(one)
        tests = (pc.fill_null(_is_in(values, wanted), False) for wanted in by_type.values())
        among = reduce(pc.or_, tests, pa.repeat(False, len(values)))
        return among if operator == "in" else pc.and_(pc.invert(among), values.is_valid())
    if value is None:
        return values.is_null(nan_is_null=True) if operator == "==" else pc.invert(values.is_null(nan_is_null=True))
    if _holds_times(values):
        return _test(_nanoseconds(values), operator, instant(value))
    return pc.call_function(_COMPARISONS[operator], [values, _scalar(value)])


def _is_in(values: pa.Array, wanted: list[Any]) -> pa.Array:
    """Test whether each value is among `wanted`, which are all of one type."""
    if len(wanted) == 1 or wanted[0] is None:
        return _test(values, "==", wanted[0])
    if _holds_times(values):
        return _is_in(_nanoseconds(values), [instant(one) for one in wanted])
    _test(values[:0], "==", wanted[0])  # `is_in` would cast between types that cannot be compared.
    options = pa.array([one for one in wanted if one == one])  # NaN equals nothing.
    if pa.types.is_floating(values.type) or pa.types.is_floating(options.type):
        # Adding zero turns -0.0 into 0.0, which `is_in` would tell apart.
        values = pc.add(values.cast(pa.float64(), safe=False), 0.0)
        options = pc.add(options.cast(pa.float64(), safe=False), 0.0)
    return pc.is_in(values, options)


def _holds_times(values: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def _nanoseconds(times: pa.Array) -> pa.Array:
    """Times as integers. Those beyond the range of nanoseconds, such as 9999-12-31 for "no end", stop at its ends."""
    times = times.cast(pa.timestamp("ms")) if pa.types.is_date(times.type) else times
    scale = UNITS[times.type.unit]
    limit = NEVER // scale
    ticks = pc.min_element_wise(times.cast(pa.int64()), limit, skip_nulls=False)
    return pc.multiply(pc.max_element_wise(ticks, -limit, skip_nulls=False), scale)


def passing(where: Filter, required: str | None, column: Callable[[str], pa.Array]) -> Bools | None:
    """Return which rows pass a filter and have a value in the column `required`, or None if all do."""
    tests = [_test(column(name), operator, value) for name in where for operator, value in where[name].items()]
    if required is not None:
        values = column(required)
        floats = pa.types.is_floating(values.type)
        if values.null_count or (floats and np.isnan(values.to_numpy().min(initial=0))):
            tests.append(pc.invert(values.is_null(nan_is_null=True)))
    return pc.fill_null(reduce(pc.and_, tests), _scalar(False)).to_numpy(zero_copy_only=False) if tests else None
