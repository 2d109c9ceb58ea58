"""The one set-up of XGBoost, shared by `fit`, `compare` and the `leaves` trainer.

XGBoost is slow to import, so each function imports it when called.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from embedbank.aliases import Array, Json

if TYPE_CHECKING:
    from scipy.sparse import sparray
    from xgboost import Booster

Features: TypeAlias = "NDArray[np.float32] | sparray"
Params: TypeAlias = Mapping[str, float | str]

MAX_BIN = 64
"""Histogram bins per column: a quarter of XGBoost's default, because split finding takes time for each bin."""
EARLY_STOPPING_ROUNDS = 20
OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob", "regression": "reg:squarederror"}


def column_types(categorical: Sequence[bool]) -> Json:
    """The `DMatrix` arguments that mark which columns hold category codes. With no flags, all columns are numbers."""
    return {"feature_types": ["c" if flag else "q" for flag in categorical] or None, "enable_categorical": True}


def booster_params(task: str, classes: int, params: Params) -> dict[str, float | str]:
    """`params` with the default `max_bin`, and the objective for the task. Only a multiclass task uses `classes`."""
    objective: dict[str, float | str] = {"objective": OBJECTIVES[task]}
    if task == "multiclass":
        objective["num_class"] = classes
    return {"max_bin": MAX_BIN, **params, **objective}


def train_booster(
    params: Params,
    rounds: int,
    training: tuple[Features, Array],
    validation: tuple[Features, Array] | None = None,
    categorical: Sequence[bool] = (),
) -> tuple["Booster", list[float]]:
    """Train on a pair `(X, y)`, with `params` from `booster_params`.

    With a `validation` pair, stop early and keep the rounds up to the best.

    Returns:
        The booster, and the loss after each round: on the validation rows if there are any, else on the training rows.
    """
    import xgboost

    threads = int(params.get("nthread", -1))
    pairs = [training] if validation is None else [training, validation]
    matrices = [xgboost.DMatrix(X, y, nthread=threads, **column_types(categorical)) for X, y in pairs]
    history: xgboost.callback.TrainingCallback.EvalsLog = {}
    booster = xgboost.train(
        dict(params),
        matrices[0],
        rounds,
        evals=[(matrices[-1], "scored")],
        evals_result=history,
        early_stopping_rounds=None if validation is None else EARLY_STOPPING_ROUNDS,
        verbose_eval=False,
    )
    [losses] = history["scored"].values()
    return booster if validation is None else booster[: booster.best_iteration + 1], np.array(losses).tolist()


def leaf_numbers(booster: "Booster", X: Features, categorical: Sequence[bool]) -> NDArray[np.int32]:
    """The (rows, trees) number of the leaf that each row falls in."""
    import xgboost

    leaves = booster.predict(xgboost.DMatrix(X, **column_types(categorical)), pred_leaf=True)
    return leaves.astype(np.int32).reshape(X.shape[0], -1)
