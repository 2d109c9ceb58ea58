"""The second level: a weighted sum of the models' margins, fitted on predictions that each made out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embedbank.models.ensemble.candidates import TREES
from embedbank.models.features.level_tracking import Tracker
from embedbank.models.features.matrix import Design
from embedbank.models.learners.boosters import Trees
from embedbank.models.learners.coded import CodedTrees
from embedbank.models.learners.linear import LeafLinear, Linear
from embedbank.models.learners.neural import Neural
from embedbank.models.learners.protocol import BASE, Predictor, add_parts
from embedbank.models.margins import Matrix, intercept, losses, to_means
from embedbank.models.validation.fold import Answered
from embedbank.storage.packing import pack, unpack

USUAL = {"trees": 0.45, "id_trees": 0.22, "network": 0.15, "linear": 0.1, "gbdt_lr": 0.1}
"""One period is weak evidence, so weights are pulled towards these. The three tree models split their share."""
PULL = 0.08
"""The cost of straying from them, as a share of what the best model gains over a constant."""
SCALE_PULL = 1.5
LEAST_WEIGHT = 0.06
_KINDS: dict[str, Any] = {
    "trees": Trees,
    "linear": Linear,
    "leaves": LeafLinear,
    "coded": CodedTrees,
    "network": Neural,
    "level": Tracker,
}


@dataclass(frozen=True)
class OutOfFold:
    """One fold's outcomes, each model's margins for them, and how much the fold counts."""

    truth: Matrix
    margins: dict[str, Matrix]
    weight: float


def stack_weights(kind: str, folds: Sequence[OutOfFold]) -> dict[str, float]:
    """Weights of at least 0. They sum to over 1 if the models are too timid. Each fold's level is left free."""
    from scipy.optimize import minimize

    names = list(folds[0].margins)
    shares = np.array([fold.weight for fold in folds]) / sum(fold.weight for fold in folds)
    stacked = [np.stack(list(fold.margins.values()), axis=-1).astype(np.float64) for fold in folds]

    def loss(weights: Matrix) -> tuple[float, Matrix]:
        total, slope = 0.0, np.zeros(len(names))
        for fold, margins, share in zip(folds, stacked, shares, strict=True):
            combined = margins @ weights
            means = to_means(kind, combined + intercept(kind, fold.truth, combined))
            total += share * losses(kind, fold.truth, means).mean()
            slope += share * np.einsum("nk,nkm->m", means - fold.truth, margins - margins.mean(axis=0)) / len(means)
        return total, slope

    constant, best = loss(np.zeros(len(names)))[0], min(loss(alone)[0] for alone in np.eye(len(names)))
    pull = PULL * min(max(constant - best, 0.05 * constant), best + 1e-6 * constant)

    usual = np.array([USUAL["trees"] / np.isin(names, TREES).sum() if name in TREES else USUAL[name] for name in names])
    usual /= usual.sum()

    def objective(weights: Matrix) -> tuple[float, Matrix]:
        (total, slope), uneven, excess = loss(weights), weights - usual * weights.sum(), weights.sum() - 1
        cost, cost_slope = uneven @ uneven + SCALE_PULL * excess**2, uneven - uneven @ usual + SCALE_PULL * excess
        return total / pull + cost, slope / pull + 2 * cost_slope

    bounds = [(0, None)] * len(names)
    found = minimize(
        objective, usual, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25, "gtol": 1e-2}
    ).x
    kept = np.where(found >= LEAST_WEIGHT * found.sum(), found, 0)
    return {
        name: float(weight * found.sum() / kept.sum()) for name, weight in zip(names, kept, strict=True) if weight
    } or {names[0]: 1.0}


def combine(answers: dict[str, Answered], weights: dict[str, float]) -> Answered:
    shares, parts = np.array(list(weights.values())), [answers[name] for name in weights]
    scored, latest = np.stack([part.scored for part in parts], -1), np.stack([part.latest for part in parts], -1)
    return Answered(scored @ shares, latest @ shares)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """What a saved model computes: `level` plus the weighted margins of its members, of which it may have just one."""

    members: dict[str, Predictor]
    weights: dict[str, float]
    level: Matrix

    @property
    def names(self) -> set[str]:
        return {name for member in self.members.values() for name in member.names}

    def margins(self, design: Design) -> Matrix:
        return sum((self.weights[name] * member.margins(design) for name, member in self.members.items()), self.level)

    def contributions(self, design: Design) -> dict[str, Matrix]:
        total = {BASE: np.tile(self.level, (len(design), 1))}
        for name, member in self.members.items():
            add_parts(total, member.contributions(design), self.weights[name])
        return total

    def to_bytes(self) -> bytes:
        kinds = {
            name: kind for name, member in self.members.items() for kind in _KINDS if isinstance(member, _KINDS[kind])
        }
        document = {"kinds": kinds, "weights": self.weights, "level": self.level.tolist()}
        return pack(document, {name: member.to_bytes() for name, member in self.members.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ensemble":
        saved, arrays = unpack(data)
        members = {name: _KINDS[kind].from_bytes(arrays[name]) for name, kind in saved["kinds"].items()}
        return cls(members, saved["weights"], np.array(saved["level"]))
