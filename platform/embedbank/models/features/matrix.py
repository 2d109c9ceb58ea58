"""Rows as models take them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.learning.splits import Rows
from embedbank.models.margins import Matrix

TARGET_ENCODING, FREQUENCY, LEVEL = "target encoding", "frequency", "level"
CODES = "codes"
"""The group of columns that hold category numbers, not amounts."""
LEARNED, EMBEDDINGS = "learned embeddings", "embeddings"
"""Groups: the vectors that a fit learns from its own labels, and all other vectors."""


@dataclass(frozen=True)
class Column:
    """One input of a model. Those with one `label`, such as an embedding's dimensions, are explained as one."""

    name: str
    label: str
    group: str


@dataclass(frozen=True, eq=False)
class Design:
    """A float32 matrix with NaN for gaps, and beside it the ID columns, which some models take as they are."""

    values: Matrix
    columns: Sequence[Column]
    ids: dict[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def places(self) -> dict[str, int]:
        return {column.name: place for place, column in enumerate(self.columns)}

    @property
    def names(self) -> list[str]:
        return list(self.places)

    def matrix(self, names: Sequence[str]) -> Matrix:
        places = [self.places[name] for name in names]
        return self.values if places == list(range(len(self.columns))) else self.values.take(places, axis=1)

    def select(self, names: Sequence[str]) -> "Design":
        return Design(self.matrix(names), [self.columns[self.places[name]] for name in names], self.ids)

    def without(self, groups: Collection[str]) -> "Design":
        return self.select([column.name for column in self.columns if column.group not in groups])

    def take(self, rows: Rows) -> "Design":
        ids = {name: keys.take(rows) for name, keys in self.ids.items()}
        return Design(self.values.take(rows, axis=0), self.columns, ids)

    @staticmethod
    def beside(parts: Sequence["Design"]) -> "Design":
        return Design(
            np.concatenate([part.values for part in parts], axis=1, dtype=np.float32),
            [column for part in parts for column in part.columns],
            {name: keys for part in parts for name, keys in part.ids.items()},
        )
