"""Target encodings of ID columns and of pairs of them, as columns for the `id_trees` model to split on.

A crossing is one ID column or a pair of them. A cell is one value of a crossing, such as one user with one item.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from embedbank.aliases import Int64s
from embedbank.learning.target_encoding import commonest_classes, out_of_fold
from embedbank.learning.vocabulary import Vocabulary
from embedbank.models.features.matrix import DesignMatrix, ModelColumn
from embedbank.models.learners.protocol import Problem, scalar_ids
from embedbank.models.margins import Matrix, to_means
from embedbank.storage.packing import pack, unpack

MAX_PAIRED_COLUMNS = 8
MAX_CLASSES = 4
"""These two bound the number of columns that are added."""
RECURRING_ROWS = 5
RECURRING_SHARE = 0.4
"""A pair is used if this share of the rows lies in cells of at least `RECURRING_ROWS` rows. A rule of thumb."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Gives each cell of several crossings its own number. Null counts as a value."""

    vocabularies: dict[str, Vocabulary]
    crossings: list[list[str]]

    @classmethod
    def fit(cls, design: DesignMatrix) -> "Grid":
        """Cross every ID column alone, and then the pairs whose values recur together."""
        vocabularies = {name: Vocabulary.fit(keys, min_count=2) for name, keys in scalar_ids(design).items()}
        used = [name for name, vocabulary in vocabularies.items() if len(vocabulary.values)]
        pairs = cls(vocabularies, [list(pair) for pair in combinations(used[:MAX_PAIRED_COLUMNS], 2)])
        recurring = [pair for pair, cells in zip(pairs.crossings, pairs.cells(design), strict=True) if _recur(cells)]
        return cls({name: vocabularies[name] for name in used}, [[name] for name in used] + recurring)

    @property
    def has_pairs(self) -> bool:
        return len(self.crossings) > len(self.vocabularies)

    def cells(self, design: DesignMatrix) -> Int64s:
        """The (crossings, n) cell numbers: the crossing and its two codes, as the digits of one number."""
        # Saved models hold these numbers, in which null is 0 and the other codes are one higher than usual.
        codes = {
            name: (vocabulary.encode_with_null(design.ids[name]) + 1) % (len(vocabulary) + 1)
            for name, vocabulary in self.vocabularies.items()
        }
        base = max(map(len, self.vocabularies.values()), default=0) + 1
        first = np.array([codes[names[0]] for names in self.crossings], np.int64)
        second = np.array([codes[names[-1]] for names in self.crossings], np.int64)
        return (np.arange(len(first))[:, None] * base + first) * base + second


def _recur(cells: Int64s) -> bool:
    counts = np.unique(cells, return_counts=True)[1]
    return bool(counts[counts >= RECURRING_ROWS].sum() > RECURRING_SHARE * len(cells))


@dataclass(frozen=True, eq=False)
class CellMeans:
    """The target encoding of each cell that training saw.

    Attributes:
        grid: Numbers the cells.
        cells: The numbers of the known cells, sorted.
        table: For each cell, its share of the training rows and then its mean residuals. A last row of zeros serves
            unknown cells.
    """

    grid: Grid
    cells: Int64s
    table: Matrix

    @classmethod
    def fit(cls, grid: Grid, problem: Problem, seed: int) -> tuple["CellMeans", DesignMatrix]:
        """Return the encoding, and the training rows' columns, which are cross-fitted to hide each row's own target."""
        residuals = (problem.y - to_means(problem.task, problem.offsets))[:, commonest_classes(problem.y, MAX_CLASSES)]
        cells = []
        tables = []
        cross_fitted = []
        for numbers in grid.cells(problem.design):
            distinct, codes = np.unique(numbers, return_inverse=True)
            by_cell, by_row = out_of_fold(codes, residuals, problem.weights, seed)
            shares = by_cell.counts[:, None] / problem.weights.sum()
            cells.append(distinct)
            tables.append(np.hstack([shares, by_cell.means()], dtype=np.float32))
            cross_fitted.append(np.hstack([shares[codes], by_row.means()], dtype=np.float32))
        means = cls(grid, np.concatenate(cells), np.vstack([*tables, np.zeros_like(tables[0][:1])]))
        return means, means._design(np.hstack(cross_fitted))

    def encode(self, design: DesignMatrix) -> DesignMatrix:
        """The columns for rows that training did not see."""
        cells = self.grid.cells(design)
        places = self.cells.searchsorted(cells)
        places[self.cells.take(places, mode="clip") != cells] = -1
        return self._design(self.table[places.T].reshape(len(design), -1))

    @cached_property
    def _columns(self) -> dict[int, ModelColumn]:
        """The columns to keep, by position: all but the share of each pair."""
        parts = [(names, part) for names in self.grid.crossings for part in range(self.table.shape[1])]
        return {
            place: ModelColumn(f"_eb_cell {names} {part}", " and ".join(names), "cells")
            for place, (names, part) in enumerate(parts)
            if part or len(names) == 1
        }

    def _design(self, values: Matrix) -> DesignMatrix:
        return DesignMatrix(values.take(list(self._columns), axis=1), list(self._columns.values()))

    def to_bytes(self) -> bytes:
        values = {name: vocabulary.to_json() for name, vocabulary in self.grid.vocabularies.items()}
        return pack({"values": values, "crossings": self.grid.crossings}, {"cells": self.cells, "table": self.table})

    @classmethod
    def from_bytes(cls, data: bytes) -> "CellMeans":
        saved, arrays = unpack(data)
        vocabularies = {name: Vocabulary.from_json(values) for name, values in saved["values"].items()}
        return cls(Grid(vocabularies, saved["crossings"]), arrays["cells"], arrays["table"])
