"""The design matrix: rows in the form that the learners take."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Float32s, Int64s


def row_blocks(rows: int, size: int) -> list[slice]:
    """Cut this many rows into slices of at most `size`."""
    return [slice(start, start + size) for start in range(0, rows, size)]


@dataclass(frozen=True)
class ModelColumn:
    """One column of a design matrix.

    Attributes:
        name: Unique in the matrix. Saved learners find their columns by it.
        label: What users read. Columns with the same label, such as a vector's dimensions, are explained as one.
        group: One of the names in `groups`.
    """

    name: str
    label: str
    group: str


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A float32 matrix with NaN for missing values. `ids` has the raw ID columns, which some learners take too."""

    values: Float32s
    columns: Sequence[ModelColumn]
    ids: dict[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def places(self) -> dict[str, int]:
        """The position of each column, by name."""
        return {column.name: place for place, column in enumerate(self.columns)}

    @property
    def names(self) -> list[str]:
        return list(self.places)

    def has(self, group: str) -> bool:
        return any(column.group == group for column in self.columns)

    def matrix(self, names: Sequence[str]) -> Float32s:
        """The values of the named columns, without a copy if they are all the columns in order."""
        places = [self.places[name] for name in names]
        return self.values if places == list(range(len(self.columns))) else self.values.take(places, axis=1)

    def select(self, names: Sequence[str]) -> "DesignMatrix":
        """The named columns, and all the IDs."""
        return DesignMatrix(self.matrix(names), [self.columns[self.places[name]] for name in names], self.ids)

    def without(self, groups: Collection[str]) -> "DesignMatrix":
        """The columns that are in none of these groups."""
        return self.select([column.name for column in self.columns if column.group not in groups])

    def take(self, rows: Int64s) -> "DesignMatrix":
        """The rows at these positions."""
        ids = {name: keys.take(rows) for name, keys in self.ids.items()}
        return DesignMatrix(self.values.take(rows, axis=0), self.columns, ids)

    def block(self, rows: slice) -> "DesignMatrix":
        """These rows, without a copy."""
        return DesignMatrix(self.values[rows], self.columns, {name: keys[rows] for name, keys in self.ids.items()})

    @staticmethod
    def beside(parts: Sequence["DesignMatrix"]) -> "DesignMatrix":
        """The columns of several matrices that have the same rows."""
        return DesignMatrix(
            np.concatenate([part.values for part in parts], axis=1, dtype=np.float32),
            [column for part in parts for column in part.columns],
            {name: keys for part in parts for name, keys in part.ids.items()},
        )
