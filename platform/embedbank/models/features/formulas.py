"""Arithmetic on label columns and joined columns, written with operators and kept as JSON."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Float32s, Int64s
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError
from embedbank.joins.resolved import Join
from embedbank.learning.columns import categories, number_matrix, numbers
from embedbank.learning.precision import LARGEST, Rescaling, to_float32
from embedbank.tables.definition import is_vector

Tree: TypeAlias = float | str | list["Tree"]
"""A number, a column's name, or an operation followed by its arguments. Saved models hold these trees."""
Compiled = Callable[[list[Any]], Any]
"""Computes a tree from a list that holds the rows' times in seconds, and then the converted columns."""
Conversion = Callable[[pa.Array | pa.ChunkedArray, str], object]

_OPERATIONS: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "sin": np.sin,
    "cos": np.cos,
    "filled": lambda values: np.where(np.isfinite(values), values, 0.0),
}


@dataclass(frozen=True)
class Formula:
    """An expression, and the joins that it reads, each under the name of its column.

    >>> (Formula("cost") / (Formula("visits") + 1)).tree
    ['/', 'cost', ['+', 'visits', 1]]
    """

    tree: Tree
    joins: dict[str, Join] = field(default_factory=dict)

    def apply(self, operation: str, *others: "Formula | Tree") -> "Formula":
        parts = [self, *(other if isinstance(other, Formula) else Formula(other) for other in others)]
        joins = {name: join for part in parts for name, join in part.joins.items()}
        return Formula([operation, *(part.tree for part in parts)], joins)

    def __add__(self, other: "Formula | float") -> "Formula":
        return self.apply("+", other)

    def __sub__(self, other: "Formula | float") -> "Formula":
        return self.apply("-", other)

    def __mul__(self, other: "Formula | float") -> "Formula":
        return self.apply("*", other)

    def __truediv__(self, other: "Formula | float") -> "Formula":
        return self.apply("/", other)


NOW = Formula(["now"])
"""The row's time, in seconds."""


class Formulas:
    """Trees compiled to functions, so that a one-row prediction does not parse them again.

    Each column is converted once, however many trees read it. `categories` has, for each column that is read as a
    category, the values that have a flag.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        self._conversions: dict[tuple[Conversion, str], int] = {}
        self.categories: dict[str, list[str]] = {}
        self._functions = [self._compile(tree) for tree in trees]

    @property
    def inputs(self) -> list[str]:
        """The names of the columns that the trees read."""
        return list(dict.fromkeys(name for _, name in self._conversions))

    def run(self, columns: Mapping[str, pa.Array | pa.ChunkedArray], times: Int64s) -> Float32s:
        """A float32 row for each formula, with NaN for what is not finite."""
        values = np.empty((len(self._functions), len(times)), np.float32)
        try:
            with np.errstate(all="ignore", over="raise"):
                for place, exact in enumerate(self.exact(columns, times)):
                    values[place] = exact
        except FloatingPointError:  # A value is beyond float32, which is rare, so only then take the slower way.
            with np.errstate(all="ignore"):
                for place, exact in enumerate(self.exact(columns, times)):
                    values[place] = to_float32(exact)
        values[np.isinf(values)] = np.nan
        return values.clip(-LARGEST, LARGEST, out=values)

    def exact(self, columns: Mapping[str, pa.Array | pa.ChunkedArray], times: Int64s) -> Iterator[Array]:
        """Each formula's values before they are rounded to float32."""
        given = [times / 1e9, *(convert(columns[name], name) for convert, name in self._conversions)]
        return (function(given) for function in self._functions)

    def _converted(self, convert: Conversion, name: str) -> Compiled:
        return itemgetter(self._conversions.setdefault((convert, name), len(self._conversions) + 1))

    def _compile(self, tree: Tree) -> Compiled:
        match tree:
            case str():
                return self._converted(numbers, tree)
            case ["now"]:
                return itemgetter(0)
            case ["is", str(name), str(value)]:
                coded = self._converted(_Coded.of, name)
                self.categories.setdefault(name, []).append(value)
                return lambda given: coded(given).equals(value)
            case ["missing", str(name)]:
                coded = self._converted(_Coded.of, name)
                self.categories.setdefault(name, [])
                return lambda given: coded(given).codes < 0
            case ["rescaled", inner, *_]:
                rescaling = rescaling_of(tree)
                argument = self._compile(inner)
                return lambda given: rescaling.apply(argument(given))
            case ["dimension", str(name), int(place), int(width)]:
                vectors = self._converted(_vectors, name)
                return lambda given: _dimension(vectors(given), name, place, width)
            case [str(operation), only]:
                argument = self._compile(only)
                return lambda given: _OPERATIONS[operation](argument(given))
            case [str(operation), first, second]:
                left = self._compile(first)
                right = self._compile(second)
                return lambda given: _OPERATIONS[operation](left(given), right(given))
        constant = np.array(tree, np.float64)
        return lambda _: constant


def rescaling_of(tree: Tree) -> Rescaling:
    """The rescaling that is the last step of a tree, or else the identity."""
    match tree:
        case ["rescaled", _, int() | float() as origin, int() | float() as unit, bool(compressed)]:
            return Rescaling(origin, unit, compressed)
    return Rescaling()


class _Coded(NamedTuple):
    """A categorical column as Arrow's dictionary indices, with -1 for null, and the index of each value as text."""

    codes: Array
    by_value: dict[str, int]

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray, name: str) -> "_Coded":
        coded = categories(column).dictionary_encode()
        by_value = {str(value): code for code, value in enumerate(coded.dictionary.to_pylist())}
        return cls(coded.indices.fill_null(-1).to_numpy(), by_value)

    def equals(self, value: str) -> Array:
        return self.codes == self.by_value.get(value, len(self.by_value))


def _dimension(vectors: Array, name: str, place: int, width: int) -> Array:
    if vectors.shape[1] != width:
        raise InputError(
            f"{name!r} has {vectors.shape[1]} dimensions, but the model was fitted on {width}. "
            "Roll the embedding back, or fit the model again."
        )
    return vectors[:, place]


def _vectors(column: pa.Array | pa.ChunkedArray, name: str) -> Array:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        width = max((len(vector) for vector in column.drop_null()[:1].to_pylist()), default=1)
        try:
            column = column.cast(pa.list_(pa.float64(), width))
        except pa.ArrowException as error:
            raise InputError(f"Column {name!r} must hold vectors of one length: {error}.") from error
    return to_matrix(column) if is_vector(column.type) else number_matrix(pa.table({name: column}), [name])
