"""The `where` of windows and pooled history."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import lru_cache, reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.errors import InputError, check_choice, shown
from embedbank.tables.revisions import Table
from embedbank.tables.times import instant

MAX_LISTED = 1_000_000
_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_OPERATORS = (*_COMPARISONS, "in", "not in")
_scalar = lru_cache(maxsize=1024, typed=True)(pa.scalar)  # Making one takes longer than a small test.


def _is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "shape", None) != ()


def _plain(value: Any) -> Any:
    """One value as JSON can hold it, since saved models and training sets keep their filters."""
    if _is_many(value):
        raise InputError(f"where compares a column with single values; got {shown(value)}.")
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def _operand(operator: str, value: Any) -> Any:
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


def checked_filter(where: Mapping[str, Any] | None, table: Table) -> dict[str, dict[str, Any]] | None:
    """A filter as {column: {operator: value}}, tried out on the table's types."""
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
        by_type: dict[type, list[Any]] = {}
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
    """Whether each value equals one of `wanted`, which are of one type, in one pass however many they are."""
    if len(wanted) == 1 or wanted[0] is None:
        return _test(values, "==", wanted[0])
    if _holds_times(values):
        return _is_in(_nanoseconds(values), [instant(one) for one in wanted])
    _test(values[:0], "==", wanted[0])  # `is_in` would cast between types that cannot be compared.
    options = pa.array([one for one in wanted if one == one])
    if pa.types.is_floating(values.type) or pa.types.is_floating(options.type):
        # Adding zero turns -0.0 into 0.0, which `is_in` would tell apart.
        values, options = (pc.add(one.cast(pa.float64(), safe=False), 0.0) for one in (values, options))
    return pc.is_in(values, options)


def _holds_times(values: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def _nanoseconds(times: pa.Array) -> pa.Array:
    return times.cast(pa.timestamp("ns")).cast(pa.int64())


def passing(
    where: Mapping[str, Mapping[str, Any]], filled: str | None, column: Callable[[str], pa.Array]
) -> NDArray[np.bool_] | None:
    """Which rows pass a checked filter and have a value in the column `filled`. None stands for all of them."""
    tests = [_test(column(name), *test) for name, tests in where.items() for test in tests.items()]
    if filled is not None:
        values = column(filled)
        floats = pa.types.is_floating(values.type)
        if values.null_count or (floats and np.isnan(values.to_numpy().min(initial=0))):
            tests.append(pc.invert(values.is_null(nan_is_null=True)))
    return pc.fill_null(reduce(pc.and_, tests), _scalar(False)).to_numpy(zero_copy_only=False) if tests else None
