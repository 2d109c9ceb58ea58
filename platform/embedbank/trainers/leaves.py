"""`leaves`: the leaves that boosted trees send an entity's rows to, reduced to a dense vector by SVD."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import xgboost

from embedbank.aliases import Array, Float32s, Int64s
from embedbank.arguments import Between
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError
from embedbank.learning.boosting import booster_params, column_types, leaf_numbers
from embedbank.learning.columns import is_id_list, is_quantity, number_matrix
from embedbank.learning.labels import Labels
from embedbank.learning.precision import Rescaling, to_float32
from embedbank.learning.vocabulary import Vocabulary
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.counting import count_matrix
from embedbank.trainers.options import Dim, MinCount, Share, TrainerOptions, default_dimension
from embedbank.trainers.protocol import Learned, TrainingData
from embedbank.trainers.sources import known_labels
from embedbank.trainers.svd import components

MAX_CATEGORIES = 1000
"""A column's rarer values are treated as one."""
ROWS_PER_LEAF = 4096
"""Trees are grown on a sample of the labels, with about this many rows for each leaf of a full tree."""
BLOCK_ROWS = 2**16
"""How many rows go through the trees at once, which bounds memory."""
REGROWTH = 2
"""A backfill grows new trees once it has this many times the labels that the last ones were grown on."""


@dataclass(frozen=True)
class _Columns:
    """The trees' inputs: the numeric columns, then a code from each vocabulary."""

    numeric: list[str]
    rescalings: list[Rescaling]
    vocabularies: dict[str, Vocabulary]

    @property
    def categorical(self) -> list[bool]:
        return [False] * len(self.rescalings) + [True] * len(self.vocabularies)

    def matrix(self, rows: pa.Table) -> Float32s:
        pairs = zip(self.rescalings, number_matrix(rows, self.numeric).T, strict=True)
        numbers = [to_float32(rescaling.apply(column)) for rescaling, column in pairs]
        codes = [vocabulary.encode_with_null(rows[name]) for name, vocabulary in self.vocabularies.items()]
        return np.array([*numbers, *codes], np.float32).T


@dataclass(frozen=True)
class _Forest:
    """Trees that were grown when there were `rows` labels, and the `leaves` of the labels so far, in blocks."""

    booster: xgboost.Booster
    columns: _Columns
    rows: int
    losses: list[float]
    leaves: list[Array] = field(default_factory=list)


@dataclass
class _State:
    forest: _Forest | None = None


@dataclass(frozen=True, kw_only=True)
class Leaves(TrainerOptions):
    """Learn vectors that are near if two entities' rows fall in the same leaves. The trees never see the key itself.

    Args:
        dim: The vectors' length. By default it follows the number of keys.
        trees: The number of boosting rounds.
        depth: The trees' greatest depth.
        learning_rate: XGBoost's learning rate.
        min_count: Keys with fewer rows get no vector of their own.
    """

    dim: Dim | None = None
    trees: Annotated[int, Between(1, 10_000)] = 40
    depth: Annotated[int, Between(1, 12)] = 4
    learning_rate: Share = 0.15
    min_count: MinCount = 1

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        """Learn one cut-off's vectors, from the share of each key's rows that falls in each leaf."""
        labels = known_labels(data, "leaves")
        if len(labels.targets) > 1 or is_id_list(labels.rows[data.key].type):
            raise InputError("leaves takes one target, and one key in each row. supervised takes several of both.")
        if start is None:
            check_embeddable(labels.rows[data.key], data.key, self.min_count)
        state = data.state(_State)
        if state.forest is None or len(labels) >= REGROWTH * state.forest.rows:
            state.forest = self._grow(data, labels)
        forest = state.forest
        for first in range(sum(map(len, forest.leaves)), len(labels), BLOCK_ROWS):
            forest.leaves.append(self._leaves(forest, labels.rows.slice(first, BLOCK_ROWS)))

        keys, codes = Vocabulary.coding(labels.rows[data.key], min_count=self.min_count)
        leaves = np.concatenate(forest.leaves)
        trees = leaves.shape[1]
        shares = (trees**-0.5 / np.bincount(codes)[codes]).astype(np.float32)
        means = count_matrix(codes, leaves, shares, (len(keys.values), trees * self._nodes_per_tree))
        dim = start.dim if start else self.dim or default_dimension(len(keys))
        learned = components(keys.values, means, dim, data, start, centre=True)
        curves = {"epoch": list(range(1, self.trees + 1)), "train": forest.losses}
        return replace(learned, info={**learned.info, "curves": curves})

    @property
    def _nodes_per_tree(self) -> int:
        return 2 << self.depth

    def _leaves(self, forest: _Forest, rows: pa.Table) -> Array:
        """For each row and tree, its leaf's number among the nodes of all trees, from 1."""
        leaves = leaf_numbers(forest.booster, forest.columns.matrix(rows), forest.columns.categorical)
        trees = leaves.shape[1]
        numbers = leaves + 1 + np.arange(trees, dtype=np.int32) * self._nodes_per_tree
        return numbers.astype(np.min_scalar_type(trees * self._nodes_per_tree))

    def _grow(self, data: TrainingData, labels: Labels) -> _Forest:
        sample = _sample(labels, ROWS_PER_LEAF * 2**self.depth, data.random())
        rows = labels.rows.take(sample)
        named = dict.fromkeys([*data.ids, *(data.features or labels.other_columns)])
        names = [name for name in named if name != data.key and not is_id_list(rows[name].type)]
        if not names:
            raise InputError(f"leaves needs columns besides {data.key!r} for its trees to split on. Give features.")
        numeric = [name for name in names if name not in data.ids and is_quantity(rows[name].type)]
        coded = [name for name in names if name not in numeric]
        vocabularies = {name: Vocabulary.fit(rows[name], min_count=2, limit=MAX_CATEGORIES) for name in coded}
        columns = _Columns(numeric, [Rescaling.fit(column) for column in number_matrix(rows, numeric).T], vocabularies)
        y = labels.y[sample]
        if labels.target.task == "regression":
            y = Rescaling.fit(y).apply(y)
        options = {"max_depth": self.depth, "eta": self.learning_rate, "colsample_bynode": 0.8, "seed": data.seed}
        params = booster_params(labels.target.task, len(labels.target.classes), options)
        matrix = xgboost.DMatrix(columns.matrix(rows), y, **column_types(columns.categorical))
        log: xgboost.callback.TrainingCallback.EvalsLog = {}
        trees = xgboost.train(params, matrix, self.trees, evals=[(matrix, "all")], evals_result=log, verbose_eval=False)
        [losses] = log["all"].values()
        return _Forest(trees, columns, len(labels), np.array(losses).tolist())


def _sample(labels: Labels, size: int, random: np.random.Generator) -> Int64s:
    """All the rows, or at most about `size` of them. Only common classes are thinned."""
    if len(labels) <= size:
        return np.arange(len(labels))
    classes = np.zeros(len(labels), np.int64) if labels.target.task == "regression" else labels.y
    counts = np.bincount(classes)
    return np.flatnonzero(random.random(len(labels)) * counts[classes] < size / len(counts))
