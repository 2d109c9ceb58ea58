"""Features, and the pipeline that joins and computes them for any rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Int64s, Json
from embedbank.embeddings.releases import Release
from embedbank.joins.plan import Plan
from embedbank.learning.columns import by_name, decoded, is_id_list, is_missing
from embedbank.learning.precision import Rescaling
from embedbank.learning.splits import at_most
from embedbank.learning.vocabulary import Vocabulary
from embedbank.models.features.formulas import Formula, Formulas, Tree, rescaling_of
from embedbank.models.features.groups import EMBEDDINGS
from embedbank.models.features.matrix import DesignMatrix, ModelColumn
from embedbank.tables.keys import as_keys

PIECE_CELLS = 30_000_000
"""Rows are joined in pieces of about this many values, so that the joined columns are never all in memory."""
RESCALING_ROWS = 1000
"""Whether a feature needs rescaling is judged on this many rows."""
FEWEST_FLAGGED = 3
"""A value, or null, needs this many rows to get a flag."""


@dataclass(frozen=True)
class ModelFeature:
    """A column of the design matrix, and the formula that computes it."""

    column: ModelColumn
    formula: Formula

    @classmethod
    def of(cls, name: str, group: str, formula: Formula, label: str | None = None) -> "ModelFeature":
        return cls(ModelColumn(name, label or name, group), formula)


def vector_features(label: str, group: str, source: Formula, dim: int) -> list[ModelFeature]:
    """One feature for each dimension of the vector column that `source` names."""
    return [
        ModelFeature.of(f"{label}[{place}]", group, source.apply("dimension", place, dim), label)
        for place in range(dim)
    ]


def _axis_groups(release: Release) -> list[str]:
    """The group of each dimension, or no groups unless the embedding's `info` gives one for every dimension."""
    axes = release.newest.info.get("axes")
    if not isinstance(axes, list):
        return []
    groups = [axis["group"] for axis in axes if isinstance(axis, dict) and "group" in axis]
    return groups if len(groups) == len(axes) == release.dim else []


def flag_features(label: str, group: str, source: Formula, values: pa.Array, limit: int) -> Iterator[ModelFeature]:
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
        yield ModelFeature.of(f"{label} = {value}", group, flag + null * (count / present) if null else flag, label)
    if null:
        yield ModelFeature.of(f"{label} is missing", group, null, label)


def keep_precision(features: Sequence[ModelFeature], rows: pa.Table, times: Int64s) -> list[ModelFeature]:
    """The features, rescaled where float32 would merge their values in these rows."""
    checked = [feature for feature in features if feature.column.group != EMBEDDINGS]
    sample = at_most(np.arange(len(times)), RESCALING_ROWS)
    pipeline = FeaturePipeline.of(checked)
    exact = pipeline.formulas.exact(pipeline.join(rows.take(sample), times[sample]), times[sample])
    kept = {feature.column.name: feature for feature in features}
    with np.errstate(all="ignore"):
        for feature, values in zip(checked, exact, strict=True):
            kept[feature.column.name] = rescaled(feature, values)
    return list(kept.values())


def rescaled(feature: ModelFeature, values: Array) -> ModelFeature:
    """The feature, rescaled if float32 would merge these values of it."""
    rescaling = Rescaling.fit(np.asarray(values, np.float64))
    if rescaling == Rescaling():
        return feature
    return ModelFeature(feature.column, feature.formula.apply("rescaled", *astuple(rescaling)))


def id_columns(rows: pa.Table, names: Iterable[str]) -> dict[str, pa.Array]:
    """The named columns as keys. Lists of IDs stay lists."""
    return {name: decoded(rows[name]) if is_id_list(rows[name].type) else as_keys(rows[name], name) for name in names}


@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """Computes a design matrix: `plan` joins from the store, and each of `trees` gives one of the `columns`.

    `texts` has, by the name of each free text, the column that holds it. `models/text/` makes numbers of those.
    """

    columns: Sequence[ModelColumn]
    trees: Sequence[Tree]
    plan: Plan
    texts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Sequence[ModelFeature], texts: Mapping[str, Formula] | None = None) -> "FeaturePipeline":
        texts = texts or {}
        formulas = [*(feature.formula for feature in features), *texts.values()]
        joins = {id(join): join for formula in formulas for join in formula.joins.values()}
        trees = [feature.formula.tree for feature in features]
        text_columns = {label: str(source.tree) for label, source in texts.items()}
        return cls([feature.column for feature in features], trees, Plan(list(joins.values())), text_columns)

    @cached_property
    def inputs(self) -> list[str]:
        """The columns of the labels that the features read."""
        joined = set(self.plan.outputs)
        read = [name for name in (*self.formulas.inputs, *self.texts.values()) if name not in joined]
        return list(dict.fromkeys([*self.plan.inputs, *read]))

    def run(self, rows: pa.Table, times: Int64s) -> DesignMatrix:
        """The features of each row, as they were at its time."""
        values = np.empty((len(times), len(self.columns)), np.float32)
        step = PIECE_CELLS // max(len(self.columns), len(self.plan.outputs), 1)
        for start in range(0, len(times) if self.columns else 0, step):
            piece = slice(start, start + step)
            given = self.join(rows.slice(start, step), times[piece])
            values[piece] = self.formulas.run(given, times[piece]).T
        return DesignMatrix(values, self.columns)

    def text_columns(self, rows: pa.Table, times: Int64s) -> dict[str, pa.Array | pa.ChunkedArray]:
        """Each row's texts, as they were at its time."""
        given = self._text_pipeline.join(rows, times) if self.texts else {}
        return {label: given[name] for label, name in self.texts.items()}

    @cached_property
    def _text_pipeline(self) -> "FeaturePipeline":
        joins = [join for join in self.plan.features if not set(join.outputs).isdisjoint(self.texts.values())]
        return FeaturePipeline([], [], Plan(joins), self.texts)

    @property
    def rescalings(self) -> dict[str, Rescaling]:
        """The rescaling of each column, which explanations undo."""
        return {column.name: rescaling_of(tree) for column, tree in zip(self.columns, self.trees, strict=True)}

    def by_axis_group(self, design: DesignMatrix) -> DesignMatrix:
        """The design with a label for each group of an embedding's named axes, so that each is explained apart."""
        labels = {
            f"{join.outputs[0]}[{place}]": f"{join.outputs[0]}: {group}"
            for join in self.plan.features
            if join.release is not None
            for place, group in enumerate(_axis_groups(join.release))
        }
        return replace(design, columns=[replace(one, label=labels.get(one.name, one.label)) for one in design.columns])

    def join(self, rows: pa.Table, times: Int64s) -> dict[str, pa.Array | pa.ChunkedArray]:
        """The columns that the formulas read: those of the labels, and those joined from the store."""
        rows = rows.select(self.inputs)
        return by_name(rows) | self.plan.run(rows, times).features

    @cached_property
    def formulas(self) -> Formulas:
        return Formulas(self.trees)

    def to_json(self) -> Json:
        columns = list(map(asdict, self.columns))
        return {"columns": columns, "formulas": self.trees, "plan": self.plan.to_json(), "texts": self.texts}

    @classmethod
    def from_json(cls, saved: Json, plan: Plan) -> "FeaturePipeline":
        return cls(
            [ModelColumn(**column) for column in saved["columns"]], saved["formulas"], plan, saved.get("texts", {})
        )
