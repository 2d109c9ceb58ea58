"""A feature plan: what to fetch from the store, and how to turn it into a model's columns."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.joins.plan import Plan
from embedbank.learning.preprocessing import decoded, is_list
from embedbank.models.design import Column, Design
from embedbank.models.formulas import Formula, Formulas
from embedbank.models.margins import Matrix
from embedbank.tables.keys import as_keys

PIECE_CELLS = 30_000_000
"""Rows are joined in pieces of about this many values, so that the joined columns are never all in memory."""


@dataclass(frozen=True)
class Feature:
    column: Column
    formula: Formula

    @classmethod
    def of(cls, name: str, group: str, formula: Formula, label: str | None = None) -> "Feature":
        return cls(Column(name, label or name, group), formula)


def vector_features(label: str, group: str, source: Formula, dim: int) -> list[Feature]:
    """One feature for each dimension of the vector column that `source` names."""
    return [
        Feature.of(f"{label}[{place}]", group, source.apply("dimension", place, dim), label) for place in range(dim)
    ]


def id_columns(rows: pa.Table, names: Iterable[str]) -> dict[str, pa.Array]:
    return {name: decoded(rows[name]) if is_list(rows[name].type) else as_keys(rows[name], name) for name in names}


@dataclass(frozen=True, eq=False)
class Recipe:
    columns: Sequence[Column]
    trees: Sequence[Any]
    plan: Plan

    @classmethod
    def of(cls, features: Sequence[Feature]) -> "Recipe":
        """The joins of the features must be resolved."""
        joins = {id(join): join for feature in features for join in feature.formula.joins.values()}
        trees = [feature.formula.tree for feature in features]
        return cls([feature.column for feature in features], trees, Plan(list(joins.values())))

    @cached_property
    def inputs(self) -> list[str]:
        """The label columns that it reads."""
        joined = set(self.plan.outputs)
        read = [name for name in self._formulas.inputs if name not in joined]
        return list(dict.fromkeys([*self.plan.inputs, *read]))

    def run(self, rows: pa.Table, times: Matrix) -> Design:
        values = np.empty((len(times), len(self.columns)), np.float32)
        step = PIECE_CELLS // max(len(self.columns), len(self.plan.outputs), 1)
        for start in range(0, len(times) if self.columns else 0, step):
            piece = slice(start, start + step)
            values[piece] = self._values(rows.select(self.inputs).slice(start, step), times[piece]).T
        return Design(values, self.columns)

    def _values(self, rows: pa.Table, times: Matrix) -> Matrix:
        given = dict(zip(rows.column_names, rows.columns, strict=True))
        return self._formulas.run(given | self.plan.run(rows, times).features, times)

    @cached_property
    def _formulas(self) -> Formulas:
        return Formulas(self.trees)

    def to_json(self) -> dict[str, Any]:
        return {"columns": list(map(asdict, self.columns)), "formulas": self.trees, "plan": self.plan.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any], plan: Plan) -> "Recipe":
        return cls([Column(**column) for column in saved["columns"]], saved["formulas"], plan)
