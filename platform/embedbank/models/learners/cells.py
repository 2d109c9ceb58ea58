"""The mean outcome of each value of an ID column, and of each pair of values, as columns for trees to split on."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from embedbank.learning.preprocessing import Vocabulary
from embedbank.models.features.matrix import Column, Design
from embedbank.models.learners.protocol import Problem, scalar_ids
from embedbank.models.margins import Matrix, to_means
from embedbank.storage.packing import pack, unpack

MOST_PAIRED = 8
RECURRING_ROWS, RECURRING_SHARE = 5, 0.4
"""A pair of columns is used if this share of the rows is in cells with at least so many."""
MOST_CLASSES = 4
PRIOR_ROWS = 10
CROSS_FITS = 5


@dataclass(frozen=True, eq=False)
class Grid:
    """Numbers the cells of several `crossings`, each one ID column or two, without a clash. Null is a value too."""

    vocabularies: dict[str, Vocabulary]
    crossings: list[list[str]]

    @classmethod
    def fit(cls, design: Design) -> "Grid":
        """Every ID column alone, then the pairs whose values recur together."""
        vocabularies = {name: Vocabulary.fit(keys, min_count=2) for name, keys in scalar_ids(design).items()}
        varied = [name for name, vocabulary in vocabularies.items() if len(vocabulary) > 1]
        pairs = cls(vocabularies, [list(pair) for pair in combinations(varied[:MOST_PAIRED], 2)])
        recurring = [pair for pair, cells in zip(pairs.crossings, pairs.cells(design), strict=True) if _recur(cells)]
        return cls({name: vocabularies[name] for name in varied}, [[name] for name in varied] + recurring)

    @property
    def has_pairs(self) -> bool:
        return len(self.crossings) > len(self.vocabularies)

    @cached_property
    def _steps(self) -> tuple[Matrix, Matrix]:
        """Each crossing's first and last column."""
        places = {name: place for place, name in enumerate(self.vocabularies)}
        first, last = (np.array([places[names[end]] for names in self.crossings], np.intp) for end in (0, -1))
        return first, last

    def cells(self, design: Design) -> Matrix:
        """(crossings, n) numbers."""
        codes = np.empty((len(self.vocabularies), len(design)), np.int64)
        for found, (name, vocabulary) in zip(codes, self.vocabularies.items(), strict=True):
            keys = design.ids[name]
            found[:] = vocabulary.encode(keys) + 1
            if keys.null_count:
                found[keys.is_null().to_numpy(zero_copy_only=False)] = 0
        (first, last), side = self._steps, max(map(len, self.vocabularies.values()), default=0) + 1
        return (np.arange(len(first))[:, None] * side + codes[first]) * side + codes[last]


def _recur(cells: Matrix) -> bool:
    counts = np.unique(cells, return_counts=True)[1]
    return bool(counts[counts >= RECURRING_ROWS].sum() > RECURRING_SHARE * len(cells))


@dataclass(frozen=True, eq=False)
class CellMeans:
    """A row of `table` has a cell's share of the training rows, then its means. The last is for cells that had none."""

    grid: Grid
    cells: Matrix
    table: Matrix

    @classmethod
    def fit(cls, grid: Grid, problem: Problem, seed: int) -> tuple["CellMeans", Design]:
        """Also the training rows' own columns, in which each has the means of other rows than itself."""
        commonest = np.sort(np.argsort(-problem.y.sum(axis=0), kind="stable")[:MOST_CLASSES])
        surprises = (problem.y - to_means(problem.task, problem.offsets))[:, commonest]
        weighted = np.vstack([problem.weights, problem.weights * surprises.T])
        folds = np.random.default_rng(seed).permutation(len(problem)) % CROSS_FITS
        cells, tables, own = [], [], []
        for numbers in grid.cells(problem.design):
            distinct, places = np.unique(numbers, return_inverse=True)
            slots, size = places * CROSS_FITS + folds, len(distinct) * CROSS_FITS
            parts = np.column_stack([np.bincount(slots, one, size) for one in weighted])
            totals = parts.reshape(len(distinct), CROSS_FITS, -1).sum(axis=1)
            shares = totals[:, :1] / problem.weights.sum()
            cells.append(distinct)
            tables.append(np.hstack([shares, _shrunk(totals)], dtype=np.float32))
            own.append(np.hstack([shares[places], _shrunk(totals[places] - parts[slots])], dtype=np.float32))
        means = cls(grid, np.concatenate(cells), np.vstack([*tables, np.zeros_like(tables[0][:1])]))
        return means, means._design(np.hstack(own))

    def encode(self, design: Design) -> Design:
        cells = self.grid.cells(design)
        places = self.cells.searchsorted(cells)
        places[self.cells.take(places, mode="clip") != cells] = -1
        return self._design(self.table[places.T].reshape(len(design), -1))

    @cached_property
    def _columns(self) -> dict[int, Column]:
        """By place. A pair's share is left out."""
        parts = [(names, part) for names in self.grid.crossings for part in range(self.table.shape[1])]
        return {
            place: Column(f"_eb_cell {names} {part}", " and ".join(names), "cells")
            for place, (names, part) in enumerate(parts)
            if part or len(names) == 1
        }

    def _design(self, values: Matrix) -> Design:
        return Design(values.take(list(self._columns), axis=1), list(self._columns.values()))

    def to_bytes(self) -> bytes:
        values = {name: vocabulary.to_json() for name, vocabulary in self.grid.vocabularies.items()}
        return pack({"values": values, "crossings": self.grid.crossings}, {"cells": self.cells, "table": self.table})

    @classmethod
    def from_bytes(cls, data: Any) -> "CellMeans":
        saved, arrays = unpack(data)
        vocabularies = {name: Vocabulary.from_json(values) for name, values in saved["values"].items()}
        return cls(Grid(vocabularies, saved["crossings"]), arrays["cells"], arrays["table"])


def _shrunk(totals: Matrix) -> Matrix:
    return totals[:, 1:] / (totals[:, :1] + PRIOR_ROWS)
