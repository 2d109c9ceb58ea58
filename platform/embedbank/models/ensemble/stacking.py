"""Stacking: a weighted sum of the models' margins, with weights fitted on out-of-fold predictions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from embedbank.kernels import CORES, in_parallel
from embedbank.models.blas import one_blas_thread
from embedbank.models.features.level_tracking import LevelTracker
from embedbank.models.features.matrix import DesignMatrix, row_blocks
from embedbank.models.learners.protocol import BASE, Predictor, add_parts
from embedbank.models.learners.registry import PREDICTORS
from embedbank.models.margins import Matrix, intercept, losses, to_means
from embedbank.models.validation.fold import FoldData, Margins
from embedbank.storage.packing import pack, unpack

UNEVEN_PENALTY = 0.08
"""The cost of uneven weights, as a share of the best model's gain over a constant."""
GAIN_LIMIT = 0.3
"""That gain counts up to this share of the best model's loss, so that a near-perfect model is not watered down."""
SUM_PENALTY = 1.5
"""The cost of weights that do not sum to 1, relative to that penalty."""
LEAST_WEIGHT = 0.06
"""A model with a smaller share of the weights is left out, which saves its refit.

The wide suite and `benchmarks.validation` chose all four. The other values that were tried cost up to 0.3%."""
SMALLEST_BLOCK = 1000
LARGEST_BLOCK = 4096
"""How many rows a thread predicts at once: enough to repay the calls, and few enough to stay in the cache."""
_STORED_CLASSES: dict[str, type[Predictor]] = {**PREDICTORS, "level": LevelTracker}


def stack_weights(names: Sequence[str], out_of_fold: Mapping[FoldData, Mapping[str, Margins]]) -> dict[str, float]:
    """The non-negative weights of these models that minimise the loss on the folds' uncensored test rows.

    Each fold gets an intercept of its own. One period is weak evidence, so the weights are pulled to their mean.
    They sum to over 1 if the models are underconfident.
    """
    from scipy.optimize import minimize

    total_weight = sum(fold.weight for fold in out_of_fold)
    stacked = {
        fold: np.stack([margins[name].test[fold.uncensored] for name in names], axis=-1).astype(np.float64)
        for fold, margins in out_of_fold.items()
    }

    def loss_and_gradient(weights: Matrix) -> tuple[float, Matrix]:
        loss = 0.0
        gradient = np.zeros(len(names))
        for fold, margins in stacked.items():  # The margins are (rows, outputs, models).
            task = fold.problem.task
            y = fold.test_y[fold.uncensored]
            share = fold.weight / total_weight
            combined = margins @ weights
            means = to_means(task, combined + intercept(task, y, combined))
            loss += share * losses(task, y, means).mean()
            gradient += share * np.einsum("nk,nkm->m", means - y, margins - margins.mean(axis=0)) / len(means)
        return loss, gradient

    constant_loss = loss_and_gradient(np.zeros(len(names)))[0]
    best_loss = min(loss_and_gradient(alone)[0] for alone in np.eye(len(names)))
    gain = max(constant_loss - best_loss, 0.05 * constant_loss)
    unit = UNEVEN_PENALTY * min(gain, GAIN_LIMIT * best_loss + 1e-6 * constant_loss)

    def penalised(weights: Matrix) -> tuple[float, Matrix]:
        loss, gradient = loss_and_gradient(weights)
        uneven = weights - weights.mean()
        excess = weights.sum() - 1
        penalty = uneven @ uneven + SUM_PENALTY * excess**2
        return loss / unit + penalty, gradient / unit + 2 * (uneven + SUM_PENALTY * excess)

    even = np.full(len(names), 1 / len(names))
    bounds = [(0, None)] * len(names)
    limits = {"maxiter": 25, "gtol": 1e-2}
    best = minimize(penalised, even, jac=True, method="L-BFGS-B", bounds=bounds, options=limits).x
    kept = np.where(best >= LEAST_WEIGHT * best.sum(), best, 0)
    weights = {name: float(share * best.sum() / kept.sum()) for name, share in zip(names, kept, strict=True) if share}
    return weights or {names[0]: 1.0}


def weighted_sum(margins: Mapping[str, Margins], weights: Mapping[str, float]) -> Margins:
    """The margins of a stack with these weights."""
    shares = np.array(list(weights.values()))
    test = np.stack([margins[name].test for name in weights], axis=-1)
    recent = np.stack([margins[name].recent for name in weights], axis=-1)
    return Margins(test @ shares, recent @ shares)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """What a saved model computes: the intercept, `level`, plus the weighted margins of one member or several."""

    members: dict[str, Predictor]
    weights: dict[str, float]
    level: Matrix

    @property
    def names(self) -> set[str]:
        """The columns that any member reads."""
        return {name for member in self.members.values() for name in member.names}

    def terms(self, design: DesignMatrix) -> dict[str, Matrix]:
        """Each member's margins, times its weight. The cores share out the rows."""

        def of(rows: DesignMatrix) -> dict[str, Matrix]:
            return {name: self.weights[name] * member.margins(rows) for name, member in self.members.items()}

        size = min(max(math.ceil(len(design) / CORES), SMALLEST_BLOCK), LARGEST_BLOCK)
        if len(design) <= size:
            return of(design)
        with one_blas_thread():
            blocks = in_parallel(of, map(design.block, row_blocks(len(design), size)))
        return {name: np.concatenate([block[name] for block in blocks]) for name in self.members}

    def margins(self, design: DesignMatrix) -> Matrix:
        return sum(self.terms(design).values(), self.level)

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        """SHAP values by feature. The margin is a weighted sum of the members', so these are the same sum of theirs."""
        total = {BASE: np.tile(self.level, (len(design), 1))}
        for name, member in self.members.items():
            add_parts(total, member.contributions(design), self.weights[name])
        return total

    def to_bytes(self) -> bytes:
        kinds = {
            name: next(kind for kind, stored in _STORED_CLASSES.items() if isinstance(member, stored))
            for name, member in self.members.items()
        }
        document = {"kinds": kinds, "weights": self.weights, "level": self.level.tolist()}
        return pack(document, {name: member.to_bytes() for name, member in self.members.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ensemble":
        saved, arrays = unpack(data)
        members = {name: _STORED_CLASSES[kind].from_bytes(bytes(arrays[name])) for name, kind in saved["kinds"].items()}
        return cls(members, saved["weights"], np.array(saved["level"]))
