"""XGBoost and LightGBM behind one interface. Both are slow to import, so they are imported on first use.

XGBoost only fits: its trees are saved as a `Forest`, which predicts and explains without it.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from embedbank.aliases import Float32s, Json
from embedbank.errors import require
from embedbank.learning.boosting import booster_params, column_types, leaf_numbers
from embedbank.learning.splits import at_most
from embedbank.models.features.groups import CODES, EMBEDDINGS, LEARNED
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.boosting.forest import Forest
from embedbank.models.learners.boosting.tree_shap import tree_shap
from embedbank.models.learners.protocol import BASE, Predictor, Problem, Threads, by_label
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack

EMBEDDING_DRAWS = 3
"""When columns are sampled, all of an embedding's dimensions together are drawn as often as this many columns."""
QUANTILE_ROWS = 10_000
"""A table of over twice this many rows gets XGBoost's bins from a sample of this many, which leaves 150 to a bin."""
FEW_ROWS = 32
"""LightGBM predicts up to this many rows on one thread, which is quicker than waking the others."""


@dataclass(frozen=True, eq=False)
class Trees(ABC):
    """Boosted trees as a `Predictor`.

    Attributes:
        names: The columns that the trees read.
        outputs: The number of margins. Tree `i` adds to output `i % outputs`.
        booster: The library's `Booster`.
        first_round: `margins` leaves out the rounds before this one.
    """

    names: list[str]
    outputs: int
    booster: Any
    first_round: int = 0

    @classmethod
    @abstractmethod
    def grow(
        cls, problem: Problem, params: Json, rounds: Sequence[int], seed: int, threads: Threads | None = None
    ) -> Iterator[Self]:
        """Boost, and yield the trees so far after each of these numbers of rounds."""

    @abstractmethod
    def margins(self, design: DesignMatrix) -> Matrix: ...

    @abstractmethod
    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]: ...

    @abstractmethod
    def leaves(self, design: DesignMatrix) -> Matrix:
        """The (n, trees) number of each row's leaf in each tree."""

    @abstractmethod
    def with_leaf_values(self, values: Sequence[Matrix]) -> Predictor:
        """The same trees with other values, given for each tree by leaf number."""

    @abstractmethod
    def gains(self) -> Matrix:
        """How much the splits on each column lowered the loss."""

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    @classmethod
    def from_bytes(cls, data: bytes) -> Predictor:
        saved, arrays = unpack(data)
        if saved["library"] != "lightgbm":
            return SavedTrees.from_bytes(data)
        return LightGBMTrees(saved["names"], saved["outputs"], _lightgbm_booster(arrays["booster"].tobytes().decode()))


@dataclass(frozen=True, eq=False)
class SavedTrees:
    """XGBoost's trees as a saved model holds them."""

    names: list[str]
    forest: Forest

    def margins(self, design: DesignMatrix) -> Matrix:
        return self.forest.margins(design.matrix(self.names)).astype(np.float64)

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        return _by_label(design, self.names, tree_shap(self.forest, design.matrix(self.names)))

    def to_bytes(self) -> bytes:
        return pack({"library": "xgboost", "names": self.names}, self.forest._asdict())

    @classmethod
    def from_bytes(cls, data: bytes) -> "SavedTrees":
        saved, arrays = unpack(data)
        if "booster" not in arrays:
            return cls(saved["names"], Forest._make(arrays[name] for name in Forest._fields))
        import xgboost  # Older models hold XGBoost's own binary format.

        return cls(
            saved["names"], Forest.from_json(xgboost.Booster(model_file=bytearray(arrays["booster"])).save_raw("json"))
        )


def _by_label(design: DesignMatrix, names: list[str], parts: Matrix) -> dict[str, Matrix]:
    """Label (n, outputs, columns + 1) SHAP values, of which the last is the mean margin."""
    return by_label(design, names, parts) | {BASE: parts[:, :, -1]}


def _is_categorical(design: DesignMatrix) -> list[bool]:
    return [column.group == CODES for column in design.columns]


def _sample_with_extremes(values: Float32s) -> Float32s:
    """Some rows, and each column's least and greatest value, so that a rare flag or category keeps a bin of its own."""
    sample = values[at_most(np.arange(len(values)), QUANTILE_ROWS)]
    return np.vstack([sample, np.fmin.reduce(values), np.fmax.reduce(values)])


class XGBoostTrees(Trees):
    @classmethod
    def grow(
        cls, problem: Problem, params: Json, rounds: Sequence[int], seed: int, threads: Threads | None = None
    ) -> Iterator[Self]:
        import xgboost

        design = problem.design
        dims = Counter(column.label for column in design.columns if column.group in (LEARNED, EMBEDDINGS))
        draws = np.array([min(1, EMBEDDING_DRAWS / dims.get(column.label, 1)) for column in design.columns])
        used = threads() if threads else 0
        options = {"max_bin": params["max_bin"], "nthread": used, **column_types(_is_categorical(design))}
        if len(design) > 2 * QUANTILE_ROWS:
            options["ref"] = xgboost.QuantileDMatrix(_sample_with_extremes(design.values), **options)
        data = xgboost.QuantileDMatrix(design.values, **options)
        data.set_info(label=problem.labels, weight=problem.weights, base_margin=problem.offsets, feature_weights=draws)
        params = booster_params(
            problem.task, problem.outputs, params | {"seed": seed, "base_score": 0.5, "nthread": used}
        )
        booster = xgboost.Booster(params, [data])
        for before, count in pairwise([0, *rounds]):
            for iteration in range(before, count):
                if threads and threads() > used:
                    used = threads()
                    booster.set_param({"nthread": used})
                booster.update(data, iteration)
            yield cls(design.names, problem.outputs, booster[:count])

    def margins(self, design: DesignMatrix) -> Matrix:
        zeros = np.zeros((len(design), self.outputs), np.float32)  # Without them, XGBoost adds its base score.
        margins = self.booster.inplace_predict(
            design.matrix(self.names),
            iteration_range=(self.first_round, 0),
            predict_type="margin",
            base_margin=zeros,
            validate_features=False,
        )
        return np.asarray(margins, np.float64).reshape(zeros.shape)

    def leaves(self, design: DesignMatrix) -> Matrix:
        design = design.select(self.names)
        return leaf_numbers(self.booster, design.values, _is_categorical(design))

    def with_leaf_values(self, values: Sequence[Matrix]) -> Predictor:
        forest = self._saved.forest
        is_leaf = forest.children[:, 0] == forest.children[:, 1]
        value = np.where(is_leaf, np.concatenate(values), forest.value)  # XGBoost numbers a leaf among all the nodes.
        return SavedTrees(self.names, forest._replace(value=value.astype(np.float32)))

    def gains(self) -> Matrix:
        gains = self.booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{place}", 0.0) for place in range(len(self.names))])

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        return self._saved.contributions(design)

    def to_bytes(self) -> bytes:
        return self._saved.to_bytes()

    @cached_property
    def _saved(self) -> SavedTrees:
        return SavedTrees(self.names, Forest.from_json(self.booster.save_raw("json")))


class LightGBMTrees(Trees):
    @classmethod
    def grow(
        cls, problem: Problem, params: Json, rounds: Sequence[int], seed: int, threads: Threads | None = None
    ) -> Iterator[Self]:
        lightgbm = require("lightgbm", "lightgbm")
        like_xgboost = {"num_leaves": 2 ** min(params["max_depth"], 10), "bagging_freq": 1, "min_data_in_leaf": 5}
        fixed = {"objective": problem.task, "num_class": problem.outputs, "verbose": -1, "feature_pre_filter": False}
        repeatable = {"seed": seed, "deterministic": True, "force_col_wise": True}
        offsets = problem.offsets if problem.outputs > 1 else problem.offsets[:, 0]
        design = problem.design
        codes = np.flatnonzero(_is_categorical(design)).tolist()
        data = lightgbm.Dataset(
            design.values, problem.labels, weight=problem.weights, init_score=offsets, categorical_feature=codes
        )
        params = params | {"n_jobs": threads() if threads else 0}
        booster = lightgbm.Booster(like_xgboost | params | fixed | repeatable, data)
        for before, count in pairwise([0, *rounds]):
            for _ in range(before, count):
                booster.update()
            yield cls(design.names, problem.outputs, _lightgbm_booster(booster.model_to_string()))

    def margins(self, design: DesignMatrix) -> Matrix:
        values = design.matrix(self.names)
        threads = 1 if len(design) <= FEW_ROWS else 0
        margins = self.booster.predict(values, start_iteration=self.first_round, raw_score=True, num_threads=threads)
        return margins.reshape(len(design), self.outputs)

    def leaves(self, design: DesignMatrix) -> Matrix:
        return self.booster.predict(design.matrix(self.names), pred_leaf=True).reshape(len(design), -1)

    def with_leaf_values(self, values: Sequence[Matrix]) -> Predictor:
        booster = _lightgbm_booster(self.booster.model_to_string())
        for tree, by_leaf in enumerate(values):
            for leaf, value in enumerate(by_leaf):
                booster.set_leaf_output(tree, leaf, float(value))
        return LightGBMTrees(self.names, self.outputs, booster)

    def gains(self) -> Matrix:
        return self.booster.feature_importance("gain")

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        parts = self.booster.predict(design.matrix(self.names), pred_contrib=True)
        return _by_label(design, self.names, parts.reshape(len(design), self.outputs, -1))

    def to_bytes(self) -> bytes:
        document = {"library": "lightgbm", "names": self.names, "outputs": self.outputs}
        return pack(document, {"booster": self.booster.model_to_string().encode()})


def _lightgbm_booster(text: str) -> Any:
    return require("lightgbm", "lightgbm").Booster(model_str=text)


BOOSTERS: dict[str, type[Trees]] = {"xgboost": XGBoostTrees, "lightgbm": LightGBMTrees}
