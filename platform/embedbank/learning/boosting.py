"""The one set-up of XGBoost, shared by `fit`, `compare` and the `leaves` trainer.

XGBoost is slow to import, so it is imported only where it is called.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from embedbank.aliases import Float32s, Int32s, Json

if TYPE_CHECKING:
    from xgboost import Booster

MAX_BIN = 64
"""Histogram bins per column: a quarter of XGBoost's default, because split finding takes time for each bin."""
OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob", "regression": "reg:squarederror"}


def column_types(categorical: Sequence[bool]) -> Json:
    """The `DMatrix` arguments that mark which columns hold category codes. With no flags, all columns are numbers."""
    return {"feature_types": ["c" if flag else "q" for flag in categorical] or None, "enable_categorical": True}


def booster_params(task: str, classes: int, params: Mapping[str, float | str]) -> dict[str, float | str]:
    """`params` with the default `max_bin`, and the objective for the task. Only a multiclass task uses `classes`."""
    objective: dict[str, float | str] = {"objective": OBJECTIVES[task]}
    if task == "multiclass":
        objective["num_class"] = classes
    return {"max_bin": MAX_BIN, **params, **objective}


def leaf_numbers(booster: "Booster", X: Float32s, categorical: Sequence[bool]) -> Int32s:
    """The (rows, trees) number of the leaf that each row falls in."""
    import xgboost

    leaves = booster.predict(xgboost.DMatrix(X, **column_types(categorical)), pred_leaf=True)
    return leaves.astype(np.int32).reshape(X.shape[0], -1)
