"""XGBoost and LightGBM behind one interface. Both are slow to import, so they are imported on first use."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import orjson

from embedbank.aliases import Json
from embedbank.errors import InputError, require
from embedbank.learning.boosting import booster_params, column_types, leaf_numbers
from embedbank.models.features.groups import CODES, EMBEDDINGS, LEARNED
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.protocol import BASE, Problem, by_label
from embedbank.models.learners.tree_shap import Forest
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack

EMBEDDING_DRAWS = 3
"""When columns are sampled, all of an embedding's dimensions together are drawn as often as this many columns."""


@dataclass(frozen=True, eq=False)
class Trees(ABC):
    """Boosted trees as a `Predictor`.

    Attributes:
        names: The columns that the trees read.
        outputs: The number of margins. Tree `i` adds to output `i % outputs`.
        booster: The library's `Booster`.
        first_round: `margins` leaves out the rounds before this one.
    """

    library: ClassVar[str]
    names: list[str]
    outputs: int
    booster: Any
    first_round: int = 0

    @classmethod
    @abstractmethod
    def grow(cls, problem: Problem, params: Json, rounds: Sequence[int], seed: int) -> Iterator[Self]:
        """Boost, and yield the trees so far after each of these numbers of rounds."""

    @abstractmethod
    def margins(self, design: DesignMatrix) -> Matrix:
        """The (n, outputs) sums of the leaves' values."""

    @abstractmethod
    def leaves(self, design: DesignMatrix) -> Matrix:
        """The (n, trees) number of each row's leaf in each tree."""

    @abstractmethod
    def with_leaf_values(self, values: Sequence[Matrix]) -> Self:
        """The same trees with other values, given for each tree by leaf number."""

    @abstractmethod
    def gains(self) -> Matrix:
        """How much the splits on each column lowered the loss."""

    @abstractmethod
    def _shap(self, design: DesignMatrix) -> Matrix:
        """For each row and output, a SHAP value for each column and then the mean margin."""

    @abstractmethod
    def _dump(self) -> bytes: ...

    @staticmethod
    @abstractmethod
    def _load(data: bytes) -> object: ...

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        """Exact TreeSHAP values."""
        parts = self._shap(design).reshape(len(design), self.outputs, len(self.names) + 1)
        return by_label(design, self.names, parts) | {BASE: parts[:, :, -1]}

    def to_bytes(self) -> bytes:
        return pack({"library": self.library, "names": self.names, "outputs": self.outputs}, {"booster": self._dump()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Trees":
        saved, arrays = unpack(data)
        subclass = BOOSTERS[saved["library"]]
        return subclass(saved["names"], saved["outputs"], subclass._load(arrays["booster"].tobytes()))


def _is_categorical(design: DesignMatrix) -> list[bool]:
    return [column.group == CODES for column in design.columns]


class XGBoostTrees(Trees):
    library = "xgboost"

    @classmethod
    def grow(cls, problem: Problem, params: Json, rounds: Sequence[int], seed: int) -> Iterator[Self]:
        import xgboost

        design = problem.design
        dims = Counter(column.label for column in design.columns if column.group in (LEARNED, EMBEDDINGS))
        draws = np.array([min(1, EMBEDDING_DRAWS / dims.get(column.label, 1)) for column in design.columns])
        types = column_types(_is_categorical(design))
        data = xgboost.QuantileDMatrix(design.values, max_bin=params["max_bin"], nthread=params.get("n_jobs"), **types)
        data.set_info(label=problem.labels, weight=problem.weights, base_margin=problem.offsets, feature_weights=draws)
        params = booster_params(problem.task, problem.outputs, params | {"seed": seed, "base_score": 0.5})
        booster = xgboost.Booster(params, [data])
        for before, count in pairwise([0, *rounds]):
            try:
                for iteration in range(before, count):
                    booster.update(data, iteration)
            except xgboost.core.XGBoostError as error:
                raise InputError(f"XGBoost refused the params: {str(error).splitlines()[0]}") from error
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

    def with_leaf_values(self, values: Sequence[Matrix]) -> Self:
        model = orjson.loads(self.booster.save_raw("json"))
        for tree, by_node in zip(model["learner"]["gradient_booster"]["model"]["trees"], values, strict=True):
            for node, child in enumerate(tree["left_children"]):
                if child < 0:  # XGBoost keeps a leaf's value where a split keeps its threshold.
                    tree["split_conditions"][node] = float(by_node[node])
        return replace(self, booster=self._load(orjson.dumps(model)))

    def gains(self) -> Matrix:
        gains = self.booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{place}", 0.0) for place in range(len(self.names))])

    @cached_property
    def _forest(self) -> Forest:
        return Forest.from_json(orjson.loads(self.booster.save_raw("json"))["learner"]["gradient_booster"]["model"])

    def _shap(self, design: DesignMatrix) -> Matrix:
        return self._forest.shap(design.matrix(self.names))

    def _dump(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))

    @staticmethod
    def _load(data: bytes) -> object:
        import xgboost

        return xgboost.Booster(model_file=bytearray(data))


class LightGBMTrees(Trees):
    library = "lightgbm"

    @classmethod
    def grow(cls, problem: Problem, params: Json, rounds: Sequence[int], seed: int) -> Iterator[Self]:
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
        booster = lightgbm.Booster(like_xgboost | params | fixed | repeatable, data)
        for before, count in pairwise([0, *rounds]):
            for _ in range(before, count):
                booster.update()
            yield cls(design.names, problem.outputs, cls._load(booster.model_to_string().encode()))

    def margins(self, design: DesignMatrix) -> Matrix:
        margins = self.booster.predict(design.matrix(self.names), start_iteration=self.first_round, raw_score=True)
        return margins.reshape(len(design), self.outputs)

    def leaves(self, design: DesignMatrix) -> Matrix:
        return self.booster.predict(design.matrix(self.names), pred_leaf=True).reshape(len(design), -1)

    def with_leaf_values(self, values: Sequence[Matrix]) -> Self:
        copy = replace(self, booster=self._load(self._dump()))
        for tree, by_leaf in enumerate(values):
            for leaf, value in enumerate(by_leaf):
                copy.booster.set_leaf_output(tree, leaf, float(value))
        return copy

    def gains(self) -> Matrix:
        return self.booster.feature_importance("gain")

    def _shap(self, design: DesignMatrix) -> Matrix:
        return self.booster.predict(design.matrix(self.names), pred_contrib=True)

    def _dump(self) -> bytes:
        return str(self.booster.model_to_string()).encode()

    @staticmethod
    def _load(data: bytes) -> object:
        return require("lightgbm", "lightgbm").Booster(model_str=data.decode())


BOOSTERS: dict[str, type[Trees]] = {"xgboost": XGBoostTrees, "lightgbm": LightGBMTrees}
