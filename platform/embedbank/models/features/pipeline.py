"""A feature plan: what to fetch from the store, and how to turn it into a model's columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.joins.plan import Plan
from embedbank.learning.columns import decoded, is_id_list, is_missing
from embedbank.learning.precision import Rescaling
from embedbank.learning.splits import at_most
from embedbank.learning.vocabulary import Vocabulary
from embedbank.models.features.formulas import Formula, Formulas, rescaling_of
from embedbank.models.features.matrix import EMBEDDINGS, Column, Design
from embedbank.models.margins import Matrix
from embedbank.tables.keys import as_keys

PIECE_CELLS = 30_000_000
"""Rows are joined in pieces of about this many values, so that the joined columns are never all in memory."""
RESCALING_ROWS = 1000
"""Whether a feature needs rescaling is judged on this many rows."""
FEWEST_FLAGGED = 3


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


def flag_features(label: str, group: str, source: Formula, values: pa.Array, limit: int) -> Iterator[Feature]:
    """A flag for each of the commonest values, and one for null. Rare values and new values set none.

    In a null's row each value's flag holds that value's share. Were they all 0, as they are for a new value, a linear
    model would learn part of null's effect from them and give it to new values.
    """
    vocabulary = Vocabulary.fit(values, min_count=FEWEST_FLAGGED, limit=limit)
    present = len(values) - int(is_missing(values).sum())
    null = source.apply("missing") if 0 < present <= len(values) - FEWEST_FLAGGED else None
    counts = np.bincount(vocabulary.encode(values))[1:].tolist()
    for value, count in zip(vocabulary.to_json(), counts, strict=True):
        flag = source.apply("is", str(value))
        yield Feature.of(f"{label} = {value}", group, flag + null * (count / present) if null else flag, label)
    if null:
        yield Feature.of(f"{label} is missing", group, null, label)


def keep_precision(features: Sequence[Feature], rows: pa.Table, times: Matrix) -> list[Feature]:
    """The same features, with those rescaled whose values in these rows float32 would not tell apart."""
    checked = [feature for feature in features if feature.column.group != EMBEDDINGS]
    sample = at_most(np.arange(len(times)), RESCALING_ROWS)
    fitted = Recipe.of(checked).fit_rescalings(rows.take(sample), times[sample])
    return [replace(one, formula=one.formula.rescaled(fitted.get(one.column.name, Rescaling()))) for one in features]


def id_columns(rows: pa.Table, names: Iterable[str]) -> dict[str, pa.Array]:
    return {name: decoded(rows[name]) if is_id_list(rows[name].type) else as_keys(rows[name], name) for name in names}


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
            given = self._joined(rows.slice(start, step), times[piece])
            values[piece] = self._formulas.run(given, times[piece]).T
        return Design(values, self.columns)

    def fit_rescalings(self, rows: pa.Table, times: Matrix) -> dict[str, Rescaling]:
        exact = self._formulas.exact(self._joined(rows, times), times)
        with np.errstate(all="ignore"):
            return {
                column.name: Rescaling.fit(np.asarray(values, np.float64))
                for column, values in zip(self.columns, exact, strict=True)
            }

    @property
    def rescalings(self) -> dict[str, Rescaling]:
        return {column.name: rescaling_of(tree) for column, tree in zip(self.columns, self.trees, strict=True)}

    def _joined(self, rows: pa.Table, times: Matrix) -> dict[str, Any]:
        rows = rows.select(self.inputs)
        return dict(zip(rows.column_names, rows.columns, strict=True)) | self.plan.run(rows, times).features

    @cached_property
    def _formulas(self) -> Formulas:
        return Formulas(self.trees)

    def to_json(self) -> dict[str, Any]:
        return {"columns": list(map(asdict, self.columns)), "formulas": self.trees, "plan": self.plan.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any], plan: Plan) -> "Recipe":
        return cls([Column(**column) for column in saved["columns"]], saved["formulas"], plan)
