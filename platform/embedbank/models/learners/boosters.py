"""XGBoost and LightGBM behind one interface."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import orjson

from embedbank.errors import InputError, require
from embedbank.models.features.matrix import CODES, EMBEDDINGS, LEARNED, Design
from embedbank.models.learners.protocol import BASE, Problem, by_label
from embedbank.models.learners.tree_shap import Forest
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack

EMBEDDING_DRAWS = 3
"""When columns are sampled, all of an embedding's dimensions together are drawn as often as this many columns."""


@dataclass(frozen=True, eq=False)
class Trees(ABC):
    """Tree `i` adds to output `i % outputs`. `margins` leaves out the rounds before `first_round`."""

    library: ClassVar[str]
    names: list[str]
    outputs: int
    booster: Any
    first_round: int = 0

    @classmethod
    @abstractmethod
    def grow(cls, problem: Problem, params: dict[str, Any], rounds: Sequence[int], seed: int) -> Iterator[Self]: ...

    @abstractmethod
    def margins(self, design: Design) -> Matrix: ...

    @abstractmethod
    def leaves(self, design: Design) -> Matrix:
        """The number of each row's leaf in each tree."""

    @abstractmethod
    def with_leaf_values(self, values: Sequence[Matrix]) -> Self:
        """The same trees with other values, given for each tree by leaf number."""

    @abstractmethod
    def gains(self) -> Matrix:
        """How much the splits on each column lowered the loss."""

    @abstractmethod
    def _shap(self, design: Design) -> Matrix: ...

    @abstractmethod
    def _dump(self) -> bytes: ...

    @staticmethod
    @abstractmethod
    def _load(data: bytes) -> Any: ...

    def contributions(self, design: Design) -> dict[str, Matrix]:
        """Exact TreeSHAP values."""
        parts = self._shap(design).reshape(len(design), self.outputs, len(self.names) + 1)
        return by_label(design, self.names, parts) | {BASE: parts[:, :, -1]}

    def to_bytes(self) -> bytes:
        return pack({"library": self.library, "names": self.names, "outputs": self.outputs}, {"booster": self._dump()})

    @staticmethod
    def from_bytes(data: Any) -> "Trees":
        saved, arrays = unpack(data)
        kind = BOOSTERS[saved["library"]]
        return kind(saved["names"], saved["outputs"], kind._load(arrays["booster"].tobytes()))


def _types(design: Design) -> dict[str, Any]:
    return {"feature_types": ["c" if c.group == CODES else "q" for c in design.columns], "enable_categorical": True}


class XGBoostTrees(Trees):
    library = "xgboost"
    OBJECTIVES: ClassVar = {
        "binary": "binary:logistic",
        "multiclass": "multi:softprob",
        "regression": "reg:squarederror",
    }

    @classmethod
    def grow(cls, problem: Problem, params: dict[str, Any], rounds: Sequence[int], seed: int) -> Iterator[Self]:
        import xgboost

        design = problem.design
        widths = Counter(column.label for column in design.columns if column.group in (LEARNED, EMBEDDINGS))
        data = xgboost.QuantileDMatrix(
            design.values, max_bin=params["max_bin"], nthread=params.get("n_jobs"), **_types(design)
        )
        data.set_info(
            label=problem.labels,
            weight=problem.weights,
            base_margin=problem.offsets,
            feature_weights=np.array([min(1, EMBEDDING_DRAWS / widths.get(c.label, 1)) for c in design.columns]),
        )
        fixed = {"objective": cls.OBJECTIVES[problem.task], "seed": seed, "base_score": 0.5}
        booster = xgboost.Booster(
            params | fixed | ({"num_class": problem.outputs} if problem.outputs > 1 else {}), [data]
        )
        for count in rounds:
            try:
                for done in range(booster.num_boosted_rounds(), count):
                    booster.update(data, done)
            except xgboost.core.XGBoostError as error:
                raise InputError(f"XGBoost refused the params: {str(error).splitlines()[0]}") from error
            yield cls(design.names, problem.outputs, booster[:count])

    def _no_offsets(self, design: Design) -> Matrix:
        return np.zeros((len(design), self.outputs), np.float32)

    def _data(self, design: Design) -> Any:
        import xgboost

        design = design.select(self.names)
        return xgboost.DMatrix(design.values, base_margin=self._no_offsets(design), **_types(design))

    def margins(self, design: Design) -> Matrix:
        values, offsets = design.matrix(self.names), self._no_offsets(design)
        found = self.booster.inplace_predict(
            values,
            iteration_range=(self.first_round, 0),
            predict_type="margin",
            base_margin=offsets,
            validate_features=False,
        )
        return np.asarray(found, np.float64).reshape(offsets.shape)

    def leaves(self, design: Design) -> Matrix:
        return self.booster.predict(self._data(design), pred_leaf=True).astype(np.int32).reshape(len(design), -1)

    def with_leaf_values(self, values: Sequence[Matrix]) -> Self:
        model = orjson.loads(self.booster.save_raw("json"))
        for tree, wanted in zip(model["learner"]["gradient_booster"]["model"]["trees"], values, strict=True):
            for node, child in enumerate(tree["left_children"]):
                if child < 0:  # XGBoost keeps a leaf's value where a split keeps its threshold
                    tree["split_conditions"][node] = float(wanted[node])
        return type(self)(self.names, self.outputs, self._load(orjson.dumps(model)))

    def gains(self) -> Matrix:
        found = self.booster.get_score(importance_type="total_gain")
        return np.array([found.get(f"f{place}", 0.0) for place in range(len(self.names))])

    @cached_property
    def _forest(self) -> Forest:
        return Forest.of(orjson.loads(self.booster.save_raw("json"))["learner"]["gradient_booster"]["model"])

    def _shap(self, design: Design) -> Matrix:
        return self._forest.shap(design.matrix(self.names))

    def _dump(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))

    @staticmethod
    def _load(data: bytes) -> Any:
        import xgboost

        return xgboost.Booster(model_file=bytearray(data))


class LightGBMTrees(Trees):
    library = "lightgbm"

    @classmethod
    def grow(cls, problem: Problem, params: dict[str, Any], rounds: Sequence[int], seed: int) -> Iterator[Self]:
        lightgbm = require("lightgbm", "lightgbm")
        fixed = {"objective": problem.task, "num_class": problem.outputs, "seed": seed, "verbose": -1}
        shaped = {"num_leaves": 2 ** min(params["max_depth"], 10), "bagging_freq": 1, "min_data_in_leaf": 5}
        options = shaped | params | fixed | {"deterministic": True, "force_col_wise": True, "feature_pre_filter": False}
        offsets = problem.offsets if problem.outputs > 1 else problem.offsets[:, 0]
        codes = [place for place, column in enumerate(problem.design.columns) if column.group == CODES]
        data = lightgbm.Dataset(
            problem.design.values, problem.labels, weight=problem.weights, init_score=offsets, categorical_feature=codes
        )
        booster, done = lightgbm.Booster(options, data), 0
        for count in rounds:
            for _ in range(count - done):
                booster.update()
            done = count
            yield cls(problem.design.names, problem.outputs, cls._load(booster.model_to_string().encode()))

    def margins(self, design: Design) -> Matrix:
        found = self.booster.predict(design.matrix(self.names), start_iteration=self.first_round, raw_score=True)
        return found.reshape(len(design), self.outputs)

    def leaves(self, design: Design) -> Matrix:
        return self.booster.predict(design.matrix(self.names), pred_leaf=True).reshape(len(design), -1)

    def with_leaf_values(self, values: Sequence[Matrix]) -> Self:
        booster = self._load(self._dump())
        for tree, wanted in enumerate(values):
            for leaf, value in enumerate(wanted):
                booster.set_leaf_output(tree, leaf, float(value))
        return type(self)(self.names, self.outputs, booster)

    def gains(self) -> Matrix:
        return self.booster.feature_importance("gain")

    def _shap(self, design: Design) -> Matrix:
        return self.booster.predict(design.matrix(self.names), pred_contrib=True)

    def _dump(self) -> bytes:
        return str(self.booster.model_to_string()).encode()

    @staticmethod
    def _load(data: bytes) -> Any:
        return require("lightgbm", "lightgbm").Booster(model_str=data.decode())


BOOSTERS: dict[str, type[Trees]] = {"xgboost": XGBoostTrees, "lightgbm": LightGBMTrees}
