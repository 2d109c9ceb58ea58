"""Arithmetic on label columns and joined columns, written with operators and kept as JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.errors import InputError
from embedbank.learning.preprocessing import categories, number_matrix, numbers
from embedbank.models.margins import Matrix

_OPERATIONS: dict[str, Callable[..., Matrix]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "filled": lambda values: np.where(np.isfinite(values), values, 0.0),
}


@dataclass(frozen=True)
class Formula:
    """`tree` is a number, a column's name, or an operation followed by its arguments.

    `joins` holds the store's features that it reads, each under the name of its column.

    >>> (Formula("cost") / (Formula("visits") + 1)).tree
    ['/', 'cost', ['+', 'visits', 1]]
    """

    tree: Any
    joins: dict[str, Any] = field(default_factory=dict)

    def apply(self, operation: str, *others: Any) -> "Formula":
        parts = [self, *(other if isinstance(other, Formula) else Formula(other) for other in others)]
        joins = {name: join for part in parts for name, join in part.joins.items()}
        return Formula([operation, *(part.tree for part in parts)], joins)

    def __add__(self, other: Any) -> "Formula":
        return self.apply("+", other)

    def __sub__(self, other: Any) -> "Formula":
        return self.apply("-", other)

    def __mul__(self, other: Any) -> "Formula":
        return self.apply("*", other)

    def __truediv__(self, other: Any) -> "Formula":
        return self.apply("/", other)


NOW = Formula(["now"])
"""The row's time, in seconds."""


def columns_read(tree: Any) -> list[str]:
    if not isinstance(tree, list):
        return [tree] if isinstance(tree, str) else []
    arguments = tree[1:2] if tree[0] in ("is", "dimension") else tree[1:]
    return [name for argument in arguments for name in columns_read(argument)]


class Evaluator:
    """Works out formulas on one set of rows, converting each column once."""

    def __init__(self, columns: dict[str, Any], times: Matrix) -> None:
        self._columns, self._times = columns, times
        self._converted: dict[tuple[str, str], Any] = {}

    def __call__(self, tree: Any) -> Any:
        match tree:
            case str():
                return self._once(_numbers, tree)
            case ["now"]:
                return self._times / 1e9
            case ["is", name, value]:
                codes, places = self._once(_spelt, name)
                return codes == places.get(value, -2)
            case ["dimension", name, place, width]:
                vectors = self._once(_vectors, name)
                if vectors.shape[1] != width:
                    raise InputError(
                        f"{name!r} has {vectors.shape[1]} dimensions, but the model was fitted on {width}. "
                        "Roll the embedding back, or fit the model again."
                    )
                return vectors[:, place]
            case [operation, *arguments]:
                return _OPERATIONS[operation](*map(self, arguments))
        return tree

    def _once(self, convert: Callable[[Any, str], Any], name: str) -> Any:
        if (key := (convert.__name__, name)) not in self._converted:
            self._converted[key] = convert(self._columns[name], name)
        return self._converted[key]


def _numbers(column: Any, name: str) -> Matrix:
    if isinstance(column, pa.Array) and column.type in (pa.float64(), pa.int64()):
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    return numbers(column, name)


def _vectors(column: Any, name: str) -> Matrix:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        width = max((len(vector) for vector in column.drop_null()[:1].to_pylist()), default=1)
        try:
            column = column.cast(pa.list_(pa.float32(), width))
        except pa.ArrowException as error:
            raise InputError(f"Column {name!r} must hold vectors of one length: {error}.") from error
    return number_matrix(pa.table({name: column}), [name])


def _spelt(column: Any, name: str) -> tuple[Matrix, dict[str, int]]:
    """A code for each row, and the code of each value as text."""
    coded = categories(column).dictionary_encode()
    return coded.indices.fill_null(-1).to_numpy(), {
        str(value): at for at, value in enumerate(coded.dictionary.to_pylist())
    }
