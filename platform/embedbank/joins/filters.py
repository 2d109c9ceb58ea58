"""The `where` of windows and pooled history."""

from collections.abc import Callable, Mapping
from datetime import date
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.errors import InputError, check_choice
from embedbank.tables.revisions import Table
from embedbank.tables.times import instant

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


def _plain(value: Any) -> Any:
    """A value as JSON can hold it, since saved models and training sets keep their filters."""
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return [_plain(one) for one in value]
    return value.isoformat() if isinstance(value, date) else value.item() if isinstance(value, np.generic) else value


def checked_filter(where: Any, table: Table) -> dict[str, dict[str, Any]] | None:
    """A filter as {column: {operator: value}}, tried out on the table's types."""
    if not where:
        return None
    if not isinstance(where, Mapping):
        raise InputError(
            f"where maps columns to values, as in {{'status': 'open', 'cost': {{'>': 5}}}}; got {where!r}."
        )
    table.check_columns(list(where))
    checked = {}
    for column, test in where.items():
        tests = test if isinstance(test, Mapping) else {"in" if isinstance(_plain(test), list) else "==": test}
        checked[column] = {operator: _plain(value) for operator, value in tests.items()}
        kind = table.schema.field(column).type
        for operator, value in checked[column].items():
            check_choice("A comparison in where", operator, _OPERATORS)
            try:
                _test(pa.nulls(1, kind), operator, value)
            except (pa.ArrowException, TypeError, OverflowError) as error:
                raise InputError(
                    f"Column {column!r} holds {kind}, which cannot be tested {operator} {value!r}."
                ) from error
    return checked


def _test(values: pa.Array, operator: str, value: Any) -> pa.Array:
    if operator in ("in", "not in"):
        tests = [pc.fill_null(_test(values, "==", one), False) for one in value if not isinstance(one, str)]
        texts = [one for one in value if isinstance(one, str)]
        if texts and values.type == pa.large_string():
            tests.append(pc.is_in(values, pa.array(texts, values.type)))
        else:
            tests += [_test(values, "==", one) for one in texts]
        among = reduce(pc.or_kleene, tests, pa.repeat(False, len(values)))
        return among if operator == "in" else pc.and_(pc.invert(among), values.is_valid())
    if value is None:
        return values.is_null(nan_is_null=True) if operator == "==" else pc.invert(values.is_null(nan_is_null=True))
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        values, value = values.cast(pa.timestamp("ns")).cast(pa.int64()), instant(value)
    return pc.call_function(_COMPARISONS[operator], [values, _scalar(value)])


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
