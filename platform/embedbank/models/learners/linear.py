"""`linear`: logistic or linear regression with a ridge penalty, over scaled columns and one-hot IDs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from embedbank.learning.columns import categories, partly_null
from embedbank.learning.scaling import Scaler
from embedbank.learning.vocabulary import key_codes, one_hot
from embedbank.models.features.groups import LEARNED, TARGET_ENCODING
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.protocol import BASE, Learner, Problem, Step, Tuning, add_parts, by_label, scalar_ids
from embedbank.models.learners.ridge import Ridge
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack
from embedbank.tables.key_index import KeyIndex

PENALTIES = (3000.0, 600.0, 120.0, 25.0, 5.0, 1.0)
"""The penalties that are validated: on the coefficient of a scaled column, against the summed log loss."""
FAST_PENALTIES = PENALTIES[::2]


@dataclass(frozen=True, eq=False)
class Linear:
    """A fitted linear model.

    Attributes:
        names: The columns that it reads.
        scaler: Scales them, and adds flags for missing values.
        centre: The training mean of each scaled column.
        coefficients: A (scaled columns, outputs) matrix.
        indexes: The known keys of each ID column.
        effects: For each ID column, a row for each known key and then one for null. The last row serves new keys.
    """

    names: list[str]
    scaler: Scaler
    centre: Matrix
    coefficients: Matrix
    indexes: dict[str, KeyIndex]
    effects: dict[str, Matrix]

    def _scaled(self, design: DesignMatrix) -> Matrix:
        return self.scaler.transform(design.matrix(self.names)) - self.centre

    def _id_effects(self, design: DesignMatrix) -> dict[str, Matrix]:
        return {name: rows[key_codes(self.indexes[name], design.ids[name]) - 1] for name, rows in self.effects.items()}

    def margins(self, design: DesignMatrix) -> Matrix:
        return sum(self._id_effects(design).values(), np.einsum("nc,ck->nk", self._scaled(design), self.coefficients))

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        """Each term's distance from its mean, which is the SHAP value of a linear model."""
        names = [*self.names, *(self.names[place] for place in self.scaler.flagged)]
        parts = by_label(design, names, self._scaled(design)[:, None, :] * self.coefficients.T)
        return add_parts(parts, self._id_effects(design) | {BASE: np.zeros((len(design), self.coefficients.shape[1]))})

    def to_bytes(self) -> bytes:
        arrays: dict[str, Matrix | bytes] = {"centre": self.centre, "coefficients": self.coefficients}
        for place, (name, index) in enumerate(self.indexes.items()):
            arrays |= {f"index{place}": pack(None, index.to_arrays()), f"effects{place}": self.effects[name]}
        return pack({"names": self.names, "scaler": self.scaler.to_json(), "ids": list(self.indexes)}, arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Linear":
        saved, arrays = unpack(data)
        ids = list(enumerate(saved["ids"]))
        indexes = {name: KeyIndex.from_arrays(unpack(arrays[f"index{place}"])[1]) for place, name in ids}
        effects = {name: arrays[f"effects{place}"] for place, name in ids}
        scaler = Scaler(**saved["scaler"])
        return cls(saved["names"], scaler, arrays["centre"], arrays["coefficients"], indexes, effects)


def grow_linear(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Yield the model under ever weaker penalties."""
    for penalty, linear, _ in ridge_path(problem, FAST_PENALTIES if tuning.fast else PENALTIES):
        yield Step(penalty, linear)


def fit_linear(problem: Problem, penalty: float) -> Linear:
    return next(ridge_path(problem, [penalty]))[1]


def ridge_path(
    problem: Problem, penalties: Sequence[float], leaves: Matrix | None = None
) -> Iterator[tuple[float, Linear, list[Matrix]]]:
    """Yield each penalty with its model, and with each tree's leaf values if (n, trees) leaf numbers are given."""
    design = problem.design
    outputs = problem.outputs
    scaler = Scaler.fit(design.values)
    dense = scaler.transform(design.values)
    centre = dense.mean(axis=0, dtype=np.float64).astype(np.float32)
    dense -= centre

    no_columns = np.empty((len(problem), 0), np.int32)
    indexes = {}
    positions = {}  # Of each row's key in its index, or -1 for null.
    for name, keys in scalar_ids(design).items():
        indexes[name], positions[name] = KeyIndex.encode([categories(keys)])
    id_counts = [len(index) + 1 for index in indexes.values()]
    ids = one_hot(np.column_stack([no_columns, *positions.values()]), id_counts)

    leaves = no_columns if leaves is None else leaves
    leaf_counts = leaves.max(axis=0) + 1
    by_output = [one_hot(leaves[:, output::outputs], leaf_counts[output::outputs]) for output in range(outputs)]

    ridge = Ridge(problem, dense, ids, by_output)
    for penalty in penalties:
        coefficients, all_effects, *leaf_values = ridge.solve(penalty)
        effects = dict(zip(indexes, np.split(all_effects, np.cumsum(id_counts)), strict=False))
        for name, rows in effects.items():
            if partly_null(design.ids[name]):  # Null has an effect of its own, so new keys get the known keys' mean.
                effects[name] = np.vstack([rows, rows[positions[name][positions[name] >= 0]].mean(axis=0)])
        split = [np.split(values, np.cumsum(leaf_counts[output::outputs])) for output, values in enumerate(leaf_values)]
        by_tree = [split[tree % outputs][tree // outputs] for tree in range(leaves.shape[1])]
        yield penalty, Linear(design.names, scaler, centre, coefficients, indexes, effects), by_tree


LEARNER = Learner(
    grow=grow_linear,
    step_unit="ridge penalty",
    excluded_groups=(TARGET_ENCODING, LEARNED),
    cost=1,
    shap="exact, from its coefficients",
)
