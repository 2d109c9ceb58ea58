"""Label rows as the arrays that the supervised network takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.errors import check_columns
from embedbank.learning.preprocessing import (
    Scaler,
    Vocabulary,
    decoded,
    is_list,
    is_missing,
    is_quantity,
    number_matrix,
    partly_null,
)
from embedbank.trainers.supervised.settings import Settings


def members(column: pa.ChunkedArray) -> pa.Array:
    """The IDs in a column, whether each row holds one or a list."""
    values = decoded(column)
    return values.flatten() if is_list(values.type) else values


def owners(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """The row that each of `members(column)` comes from."""
    rows = np.arange(len(column))
    return np.repeat(rows, pc.list_value_length(column).fill_null(0).to_numpy()) if is_list(column.type) else rows


def ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """The positions of several runs, one run after another.

    >>> ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Encoded:
    """Rows as bags of codes and as scaled numbers.

    Row `r` has `sizes[r, c]` codes for ID column `c`: one, unless the column holds lists. `codes` has them row after
    row, and numbers the IDs of all columns in one sequence.
    """

    codes: NDArray[np.int64]
    sizes: NDArray[np.int64]
    numbers: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def pooled(self) -> bool:
        return len(self.codes) != self.sizes.size

    def take(self, rows: NDArray[np.int64]) -> "Encoded":
        if self.pooled:
            lengths = self.sizes.sum(axis=1)
            codes = self.codes[ranges((np.cumsum(lengths) - lengths)[rows], lengths[rows])]
        else:
            codes = self.codes.reshape(self.sizes.shape).take(rows, axis=0).ravel()
        return Encoded(codes, self.sizes.take(rows, axis=0), self.numbers.take(rows, axis=0))


def _numbers(rows: pa.Table, numeric: list[str], nullable: list[str]) -> NDArray[np.float64]:
    matrix = number_matrix(rows, numeric)
    return np.column_stack([matrix, *(is_missing(rows[name]) for name in nullable)]) if nullable else matrix


@dataclass(frozen=True)
class Inputs:
    """A vocabulary for each ID or category column, and a scaler for the numeric ones.

    A null shares its code with unknown values. So each `nullable` column, which had nulls in training, has a flag after
    the numeric columns, and what is special about having no value is learned from that.
    """

    vocabularies: dict[str, Vocabulary]
    numeric: list[str]
    scaler: Scaler
    nullable: list[str]

    @classmethod
    def fit(cls, rows: pa.Table, ids: Sequence[str], features: Sequence[str], settings: Settings) -> "Inputs":
        check_columns([*ids, *features], rows.column_names, "the labels")
        numeric = [name for name in features if name not in ids and is_quantity(rows[name].type)]
        coded = [name for name in dict.fromkeys([*ids, *features]) if name not in numeric]
        vocabularies = {name: Vocabulary.fit(members(rows[name]), min_count=settings.min_count) for name in coded}
        nullable = [name for name in coded if partly_null(rows[name])]
        return cls(vocabularies, numeric, Scaler.fit(_numbers(rows, numeric, nullable), settings.scaling), nullable)

    def continuing(self, earlier: "Inputs") -> "Inputs":
        """These inputs in the layout of `earlier`: its codes come first, and its columns are the flagged ones."""
        grown = {name: old.extended(self.vocabularies[name].values) for name, old in earlier.vocabularies.items()}
        return Inputs(grown, self.numeric, replace(self.scaler, flagged=earlier.scaler.flagged), self.nullable)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Where each column's codes begin. That first code is the column's unknown."""
        return np.cumsum([0, *map(len, self.vocabularies.values())])[:-1]

    def encode(self, rows: pa.Table) -> Encoded:
        check_columns([*self.vocabularies, *self.numeric], rows.column_names, "the rows")
        sizes = np.ones((rows.num_rows, len(self.vocabularies)), np.int64)
        columns = []
        for index, ((name, vocabulary), start) in enumerate(zip(self.vocabularies.items(), self.starts, strict=True)):
            codes = vocabulary.encode(members(column := rows[name]))
            if is_list(column.type):
                lengths = pc.list_value_length(column).fill_null(0).to_numpy()
                codes = np.insert(codes, np.cumsum(lengths)[lengths == 0], 0)  # an empty list is one unknown ID
                sizes[:, index] = np.maximum(lengths, 1)
            columns.append(codes + start)
        first = (np.cumsum(sizes) - sizes.ravel()).reshape(sizes.shape)
        flat = np.empty(sizes.sum(), np.int64)
        for index, codes in enumerate(columns):
            flat[first[:, index] if len(codes) == len(sizes) else ranges(first[:, index], sizes[:, index])] = codes
        return Encoded(flat, sizes, self.scaler.transform(_numbers(rows, self.numeric, self.nullable)))
