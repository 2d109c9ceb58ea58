"""Arithmetic on label columns and joined columns, written with operators and kept as JSON."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError
from embedbank.learning.columns import categories, number_matrix, numbers
from embedbank.learning.precision import LARGEST, Rescaling, to_float32
from embedbank.models.margins import Matrix
from embedbank.tables.definition import is_vector

_PLAIN = {pa.float64().id, pa.int64().id}
Compiled = Callable[[list[Any]], Any]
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

    def rescaled(self, rescaling: Rescaling) -> "Formula":
        return self if rescaling == Rescaling() else self.apply("rescaled", *astuple(rescaling))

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


class Formulas:
    """Trees made ready to run on any rows. Each column is converted once, however many formulas read it."""

    def __init__(self, trees: Sequence[Any]) -> None:
        self._conversions: dict[tuple[Callable[[Any, str], Any], str], int] = {}
        self.categories: dict[str, list[str]] = {}
        """For each column that is read as a category, the values that have a flag."""
        self._functions = [self._compile(tree) for tree in trees]

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self._conversions))

    def run(self, columns: Mapping[str, Any], times: Matrix) -> Matrix:
        """A float32 row for each formula, with NaN for what is not finite."""
        values = np.empty((len(self._functions), len(times)), np.float32)
        try:
            with np.errstate(all="ignore", over="raise"):
                for place, exact in enumerate(self.exact(columns, times)):
                    values[place] = exact
        except FloatingPointError:
            with np.errstate(all="ignore"):
                for place, exact in enumerate(self.exact(columns, times)):
                    values[place] = to_float32(exact)
        values[np.isinf(values)] = np.nan
        return values.clip(-LARGEST, LARGEST, out=values)

    def exact(self, columns: Mapping[str, Any], times: Matrix) -> Iterator[Matrix]:
        """Each formula's values before they are rounded to float32."""
        given = [times / 1e9, *(convert(columns[name], name) for convert, name in self._conversions)]
        return (function(given) for function in self._functions)

    def _converted(self, convert: Callable[[Any, str], Any], name: str) -> Compiled:
        return itemgetter(self._conversions.setdefault((convert, name), len(self._conversions) + 1))

    def _compile(self, tree: Any) -> Compiled:
        match tree:
            case str():
                return self._converted(_numbers, tree)
            case ["now"]:
                return itemgetter(0)
            case ["is", name, value]:
                spelt = self._converted(_spelt, name)
                self.categories.setdefault(name, []).append(value)
                return lambda given: _is(spelt(given), value)
            case ["missing", name]:
                spelt = self._converted(_spelt, name)
                self.categories.setdefault(name, [])
                return lambda given: spelt(given)[0] < 0
            case ["rescaled", inner, *fields]:
                rescaling, argument = Rescaling(*fields), self._compile(inner)
                return lambda given: rescaling.apply(argument(given))
            case ["dimension", name, place, width]:
                vectors = self._converted(_vectors, name)
                return lambda given: _dimension(vectors(given), name, place, width)
            case [operation, only]:
                function, argument = _OPERATIONS[operation], self._compile(only)
                return lambda given: function(argument(given))
            case [operation, first, second]:
                function, left, right = _OPERATIONS[operation], self._compile(first), self._compile(second)
                return lambda given: function(left(given), right(given))
        constant = np.array(tree, np.float64)
        return lambda _: constant


def rescaling_of(tree: Any) -> Rescaling:
    """What was done to a formula's values last of all, to keep them apart in float32."""
    match tree:
        case ["rescaled", _, *fields]:
            return Rescaling(*fields)
    return Rescaling()


def _is(spelt: tuple[Matrix, dict[str, int]], value: str) -> Matrix:
    codes, places = spelt
    return codes == places.get(value, -2)


def _dimension(vectors: Matrix, name: str, place: int, width: int) -> Matrix:
    if vectors.shape[1] != width:
        raise InputError(
            f"{name!r} has {vectors.shape[1]} dimensions, but the model was fitted on {width}. "
            "Roll the embedding back, or fit the model again."
        )
    return vectors[:, place]


def _numbers(column: Any, name: str) -> Matrix:
    if isinstance(column, pa.Array) and column.type.id in _PLAIN:
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
    return numbers(column, name)


def _vectors(column: Any, name: str) -> Matrix:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        width = max((len(vector) for vector in column.drop_null()[:1].to_pylist()), default=1)
        try:
            column = column.cast(pa.list_(pa.float32(), width))
        except pa.ArrowException as error:
            raise InputError(f"Column {name!r} must hold vectors of one length: {error}.") from error
    if is_vector(column.type):
        return to_matrix(column)
    return number_matrix(pa.table({name: column}), [name])


def _spelt(column: Any, name: str) -> tuple[Matrix, dict[str, int]]:
    """A code for each row, and the code of each value as text."""
    coded = categories(column).dictionary_encode()
    return coded.indices.fill_null(-1).to_numpy(), {
        str(value): at for at, value in enumerate(coded.dictionary.to_pylist())
    }
