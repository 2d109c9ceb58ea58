"""`leaves`: where a boosted forest sends an entity's rows, as a dense vector."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.embeddings.versions import Version
from embedbank.errors import InputError
from embedbank.learning.labels import Labels, Target
from embedbank.learning.precision import Rescaling, fit_rescalings, rescaled
from embedbank.learning.preprocessing import Vocabulary, is_list, is_quantity, number_matrix
from embedbank.trainers.advice import check_embeddable
from embedbank.trainers.counting import count_matrix
from embedbank.trainers.protocol import Learned, TrainingData
from embedbank.trainers.sources import known_labels
from embedbank.trainers.supervised.settings import LARGEST_COUNT, LARGEST_DIM, check_range, default_dimension
from embedbank.trainers.svd import components

MOST_CATEGORIES = 1000
ROWS_PER_LEAF = 4096
"""Trees are grown on a sample of the labels, since a leaf is no better placed by more than this many."""
BLOCK = 2**16
REGROWTH = 2
"""A backfill grows new trees once it has this many times the labels that the last ones were grown on."""
_OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob", "regression": "reg:squarederror"}


@dataclass(frozen=True)
class _Forest:
    booster: Any
    numeric: list[str]
    rescalings: list[Rescaling]
    vocabularies: dict[str, Vocabulary]
    rows: int
    losses: list[float]
    nodes: int
    """The most that a tree can have."""

    def leaves(self, rows: pa.Table) -> NDArray[Any]:
        """For each row and tree, its leaf's number among all the forest's nodes, from 1."""
        matrix = _matrix(rows, self.numeric, self.rescalings, self.vocabularies)
        found = self.booster.predict(matrix, pred_leaf=True).reshape(len(rows), -1)
        kind = np.min_scalar_type(found.shape[1] * self.nodes)
        return found.astype(kind) + (1 + np.arange(found.shape[1]) * self.nodes).astype(kind)


@dataclass(frozen=True, kw_only=True)
class Leaves:
    """Entities are near if their rows fall in the same leaves of XGBoost trees, which never see the key itself."""

    dim: int | None = None
    trees: int = 40
    depth: int = 4
    learning_rate: float = 0.15
    min_count: int = 1

    def __post_init__(self) -> None:
        check_range("dim", self.dim, 1, LARGEST_DIM)
        check_range("trees", self.trees, 1, 10_000)
        check_range("depth", self.depth, 1, 12)
        check_range("learning_rate", self.learning_rate, 0, 1)
        check_range("min_count", self.min_count, 1, LARGEST_COUNT)

    def fit(self, data: TrainingData, start: Version | None) -> Learned:
        labels = known_labels(data, "leaves")
        if len(labels.targets) > 1 or is_list(labels.rows[data.key].type):
            raise InputError("leaves takes one target, and one key in each row. supervised takes several of both.")
        if start is None:
            check_embeddable(labels.rows[data.key], data.key, self.min_count)
        forest, leaves = data.memory.get("forest"), data.memory.get("leaves", [])
        if forest is None or len(labels) >= REGROWTH * forest.rows:
            forest, leaves = self._grow(data, labels), []
        done = sum(map(len, leaves))
        leaves = [*leaves, *(forest.leaves(labels.rows.slice(at, BLOCK)) for at in range(done, len(labels), BLOCK))]
        data.memory.update(forest=forest, leaves=leaves)

        entities, codes = Vocabulary.coding(labels.rows[data.key], min_count=self.min_count)
        nodes = np.concatenate(leaves)
        shares = (nodes.shape[1] ** -0.5 / np.bincount(codes)[codes]).astype(np.float32)
        means = count_matrix(codes, nodes, shares, (len(entities.values), nodes.shape[1] * forest.nodes))

        dim = start.dim if start else self.dim or default_dimension(len(entities))
        learned = components(entities.values, means, dim, data, start, centre=True)
        curves = {"epoch": list(range(1, self.trees + 1)), "train": forest.losses}
        return replace(learned, info={**learned.info, "curves": curves})

    def _grow(self, data: TrainingData, labels: Labels) -> _Forest:
        import xgboost

        sample = _sample(labels, ROWS_PER_LEAF << self.depth, data.random())
        rows, target = labels.rows.take(sample), labels.target
        named = dict.fromkeys([*data.ids, *(data.features or labels.other_columns)])
        names = [name for name in named if name != data.key and not is_list(rows[name].type)]
        if not names:
            raise InputError(f"leaves needs columns besides {data.key!r} for its trees to split on. Give features.")
        numeric = [name for name in names if name not in data.ids and is_quantity(rows[name].type)]
        vocabularies = {
            name: Vocabulary.fit(rows[name], min_count=2, limit=MOST_CATEGORIES)
            for name in names
            if name not in numeric
        }
        rescalings = fit_rescalings(number_matrix(rows, numeric))
        y = target.values[sample]
        if target.task == "regression":
            y = Rescaling.fit(y).apply(y)
        matrix = _matrix(rows, numeric, rescalings, vocabularies, y)
        parameters = objective(target) | {"max_depth": self.depth, "eta": self.learning_rate}
        parameters |= {"seed": data.seed, "colsample_bynode": 0.8, "max_bin": 64}
        history: dict[str, dict[str, Any]] = {}
        booster = xgboost.train(
            parameters, matrix, self.trees, evals=[(matrix, "train")], evals_result=history, verbose_eval=False
        )
        [losses] = history["train"].values()
        return _Forest(booster, numeric, rescalings, vocabularies, len(labels), losses, 2 ** (self.depth + 1))


def objective(target: Target) -> dict[str, Any]:
    """XGBoost's parameters for this target."""
    classes = {"num_class": len(target.classes)} if target.task == "multiclass" else {}
    return {"objective": _OBJECTIVES[target.task], **classes}


def _sample(labels: Labels, most: int, random: np.random.Generator) -> NDArray[np.intp]:
    """All the rows, or about `most` of them. Only common classes are thinned."""
    if len(labels) <= most:
        return np.arange(len(labels))
    classes = np.zeros(len(labels), np.int64) if labels.target.task == "regression" else labels.y
    counts = np.bincount(classes)
    return np.flatnonzero(random.random(len(labels)) * counts[classes] < most / len(counts))


def _matrix(
    rows: pa.Table,
    numeric: list[str],
    rescalings: list[Rescaling],
    vocabularies: dict[str, Vocabulary],
    answers: NDArray[Any] | None = None,
) -> Any:
    import xgboost

    quantities = rescaled(number_matrix(rows, numeric), rescalings)
    codes = [known.encode_with_null(rows[name])[None] for name, known in vocabularies.items()]
    values = np.concatenate([quantities.T, *codes], dtype=np.float32).T
    kinds = ["q"] * quantities.shape[1] + ["c"] * len(vocabularies)
    return xgboost.DMatrix(values, answers, feature_types=kinds, enable_categorical=True)
