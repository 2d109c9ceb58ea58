"""A linear model with a ridge penalty over scaled columns and one-hot IDs; and GBDT+LR, which adds one-hot leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.learning.preprocessing import Scaler, categories, is_missing, one_hot, partly_null
from embedbank.models.features.matrix import Design
from embedbank.models.learners.boosters import Trees
from embedbank.models.learners.protocol import BASE, MANY_ROWS, Problem, Step, Tuning, add_parts, by_label, scalar_ids
from embedbank.models.learners.trees import fixed_trees
from embedbank.models.margins import Matrix, losses, to_means
from embedbank.storage.packing import pack, unpack
from embedbank.tables.key_index import KeyIndex

PENALTIES = (3000.0, 600.0, 120.0, 25.0, 5.0, 1.0)
"""On the coefficient of a scaled column, against the summed log loss. Squared error has four times the curvature."""
ID_PENALTY = 5.0
LEAF_PENALTY = 0.25
"""As a share of the columns' penalty."""
LEAF_TREES = 100
ITERATIONS = 40


def _places(index: KeyIndex, keys: pa.Array) -> Matrix:
    places = index.find([keys])
    return np.where(is_missing(keys), len(index), places) if keys.null_count else places


def _with_new_key(effects: Matrix, codes: Matrix, keys: pa.Array) -> Matrix:
    """Where null has an effect of its own, a new key gets the mean effect of the rows that have a key."""
    return np.vstack([effects, effects[codes[codes >= 0]].mean(axis=0)]) if partly_null(keys) else effects


@dataclass(frozen=True, eq=False)
class Linear:
    """`effects` have a row for each key in an ID column's index, then one for null, and a last one for new keys."""

    names: list[str]
    scaler: Scaler
    centre: Matrix
    coefficients: Matrix
    indexes: dict[str, KeyIndex]
    effects: dict[str, Matrix]

    def _scaled(self, design: Design) -> Matrix:
        scaled = self.scaler.transform(design.matrix(self.names))
        return np.subtract(scaled, self.centre, out=scaled)

    def _id_parts(self, design: Design) -> dict[str, Matrix]:
        return {name: self.effects[name][_places(index, design.ids[name])] for name, index in self.indexes.items()}

    def margins(self, design: Design) -> Matrix:
        return sum(self._id_parts(design).values(), np.einsum("nc,ck->nk", self._scaled(design), self.coefficients))

    def contributions(self, design: Design) -> dict[str, Matrix]:
        """Each term's distance from its mean, which is the SHAP value of a linear model."""
        names = [*self.names, *(self.names[place] for place in self.scaler.flagged)]
        parts = by_label(design, names, self._scaled(design)[:, None, :] * self.coefficients.T)
        return add_parts(parts, self._id_parts(design) | {BASE: np.zeros((len(design), self.coefficients.shape[1]))})

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {"centre": self.centre, "coefficients": self.coefficients}
        for place, (name, index) in enumerate(self.indexes.items()):
            arrays |= {f"index{place}": pack(None, index.to_arrays()), f"effects{place}": self.effects[name]}
        return pack({"names": self.names, "scaler": self.scaler.to_json(), "ids": list(self.indexes)}, arrays)

    @classmethod
    def from_bytes(cls, data: Any) -> "Linear":
        saved, arrays = unpack(data)
        ids = list(enumerate(saved["ids"]))
        indexes = {name: KeyIndex.from_arrays(unpack(arrays[f"index{place}"])[1]) for place, name in ids}
        effects = {name: arrays[f"effects{place}"] for place, name in ids}
        return cls(
            saved["names"], Scaler(**saved["scaler"]), arrays["centre"], arrays["coefficients"], indexes, effects
        )


@dataclass(frozen=True, eq=False)
class LeafLinear:
    """GBDT+LR. Each leaf's coefficient is written back into its tree, so the trees predict and explain their part."""

    trees: Trees
    linear: Linear

    @property
    def names(self) -> list[str]:
        return self.linear.names

    def margins(self, design: Design) -> Matrix:
        return self.trees.margins(design) + self.linear.margins(design)

    def contributions(self, design: Design) -> dict[str, Matrix]:
        return add_parts(self.trees.contributions(design), self.linear.contributions(design))

    def to_bytes(self) -> bytes:
        return pack(None, {"trees": self.trees.to_bytes(), "linear": self.linear.to_bytes()})

    @classmethod
    def from_bytes(cls, data: Any) -> "LeafLinear":
        arrays = unpack(data)[1]
        return cls(Trees.from_bytes(arrays["trees"]), Linear.from_bytes(arrays["linear"]))


def grow_linear(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """The model under ever weaker penalties."""
    for penalty, linear, _ in _ridge_path(problem, _penalties(tuning)):
        yield Step(penalty, linear)


def fit_linear(problem: Problem, penalty: float) -> Linear:
    return next(_ridge_path(problem, [penalty]))[1]


def _penalties(tuning: Tuning) -> Sequence[float]:
    return PENALTIES[:: 2 if tuning.fast else 1]


def grow_leaf_linear(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Shallow trees, then the linear model over their leaves and the original columns, under ever weaker penalties."""
    shallow = {"rounds": max(20, LEAF_TREES // problem.outputs), "max_depth": 3 if len(problem) < MANY_ROWS else 4}
    trees = fixed_trees(problem, tuning, shallow | tuning.params)
    for penalty, linear, values in _ridge_path(problem, _penalties(tuning), trees.leaves(problem.design)):
        yield Step(penalty, LeafLinear(trees.with_leaf_values(values), linear))


def _ridge_path(
    problem: Problem, penalties: Sequence[float], leaves: Matrix | None = None
) -> Iterator[tuple[float, Linear, list[Matrix]]]:
    """For each penalty, the model and each tree's leaf values. Each solution starts from the one before."""
    design, outputs = problem.design, problem.outputs
    leaves = np.empty((len(problem), 0), np.int32) if leaves is None else leaves
    scaler = Scaler.fit(design.values)
    dense = scaler.transform(design.values)
    dense -= (centre := dense.mean(axis=0, dtype=np.float64).astype(np.float32))
    coded = {name: KeyIndex.encode([categories(keys)]) for name, keys in scalar_ids(design).items()}
    sizes = [len(index) + 1 for index, _ in coded.values()]
    ids = one_hot(np.column_stack([leaves[:, :0], *(codes for _, codes in coded.values())]), sizes)
    leaf_counts = leaves.max(axis=0) + 1
    by_output = [one_hot(leaves[:, output::outputs], leaf_counts[output::outputs]) for output in range(outputs)]

    ridge = _Ridge(problem, dense, ids, by_output)
    for penalty in penalties:
        coefficients, effects, *leaf_values = ridge.solve(penalty)
        split = [np.split(found, np.cumsum(leaf_counts[output::outputs])) for output, found in enumerate(leaf_values)]
        indexes = {name: index for name, (index, _) in coded.items()}
        by_id = {
            name: _with_new_key(block, codes, design.ids[name])
            for (name, (_, codes)), block in zip(coded.items(), np.split(effects, np.cumsum(sizes)), strict=False)
        }
        linear = Linear(design.names, scaler, centre, coefficients, indexes, by_id)
        yield penalty, linear, [split[tree % outputs][tree // outputs] for tree in range(leaves.shape[1])]


class _Ridge:
    """Penalised likelihood by L-BFGS. scikit-learn's solvers take neither offsets nor a penalty for each block."""

    def __init__(self, problem: Problem, dense: Matrix, ids: Any, leaves: list[Any]) -> None:
        self.problem, self.dense, self.ids, self.leaves = problem, dense, ids, leaves
        outputs = problem.outputs
        self.shapes = [(dense.shape[1], outputs), (ids.shape[1], outputs), *((block.shape[1],) for block in leaves)]
        self.sizes = [int(np.prod(shape)) for shape in self.shapes]
        self.solution = np.zeros(sum(self.sizes))
        squares = [np.einsum("nc,nc->c", dense, dense), ids.sum(axis=0).A1]
        counts = [*(np.repeat(block, outputs) for block in squares), *(block.sum(axis=0).A1 for block in leaves)]
        self.curvature = np.concatenate(counts) * max(float(problem.y.var(axis=0).mean()), 1e-3)

    def _blocks(self, flat: Matrix) -> list[Matrix]:
        parts = np.split(flat, np.cumsum(self.sizes)[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def solve(self, penalty: float) -> list[Matrix]:
        """The coefficients of the dense columns, of the IDs, and of each output's leaves."""
        from scipy.optimize import minimize

        problem, dense = self.problem, self.dense
        penalties = np.repeat([penalty, ID_PENALTY, *[LEAF_PENALTY * penalty] * problem.outputs], self.sizes)
        penalties *= 4 if problem.task == "regression" else 1
        unit = 1 / np.sqrt(penalties + self.curvature)

        def objective(scaled: Matrix) -> tuple[float, Matrix]:
            flat = scaled * unit
            coefficients, effects, *values = self._blocks(flat.astype(np.float32))
            margins = problem.offsets + dense @ coefficients + self.ids @ effects
            margins += np.column_stack([block @ found for block, found in zip(self.leaves, values, strict=True)])
            means = to_means(problem.task, margins)
            errors = ((means - problem.y) * problem.weights[:, None]).astype(np.float32)
            slopes = [dense.T @ errors, self.ids.T @ errors]
            slopes += [block.T @ error for block, error in zip(self.leaves, errors.T, strict=True)]
            loss = (losses(problem.task, problem.y, means) * problem.weights).sum() + (penalties * flat**2).sum() / 2
            return loss, (np.concatenate([slope.ravel() for slope in slopes]) + penalties * flat) * unit

        limits = {"maxiter": ITERATIONS, "ftol": 1e-5, "maxcor": 6}
        self.solution = minimize(objective, self.solution / unit, jac=True, method="L-BFGS-B", options=limits).x * unit
        return self._blocks(self.solution)
