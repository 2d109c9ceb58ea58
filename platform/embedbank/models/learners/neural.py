"""The embedding network as a model: ID embeddings and the design's columns through a few dense layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.embeddings.versions import to_vector_column
from embedbank.learning.labels import Labels, Target
from embedbank.models.design import Design
from embedbank.models.learners.protocol import BASE, MANY_ROWS, Problem, Step, Tuning, add_parts
from embedbank.models.margins import Matrix
from embedbank.models.packing import pack, unpack
from embedbank.trainers.network import Network
from embedbank.trainers.settings import Settings
from embedbank.trainers.supervised import fit_network

VALUES, OFFSET, WEIGHT = "_eb_values", "_eb_offset", "_eb_weight"
SHAPES: tuple[dict[str, Any], ...] = (
    {"hidden": (256,), "id_dropout": 0.5, "noise": 0.5},
    {"hidden": (128, 64), "id_dropout": 0.2},
    {"hidden": (256,), "id_dropout": 0.2, "noise": 0.8},
)
ORDERS = 4
EXPLAINED_ROWS = 100_000
"""How many half-revealed rows go through the network at once."""


def _rows(values: Matrix, ids: dict[str, pa.Array], offsets: Matrix) -> pa.Table:
    numbers = {VALUES: values, OFFSET: offsets.astype(np.float32)}
    return pa.table(ids | {name: to_vector_column(np.ascontiguousarray(part)) for name, part in numbers.items()})


@dataclass(frozen=True, eq=False)
class Neural:
    """`typical` is the row from which contributions are measured: each column's median, and IDs that are unknown."""

    names: list[str]
    networks: list[Network]
    typical: Matrix

    def _margins(self, values: Matrix, ids: dict[str, pa.Array]) -> Matrix:
        offsets = np.zeros((len(values), self.networks[0].heads[0].width))
        rows = _rows(values, ids, offsets)
        return np.mean([network.margins(rows) for network in self.networks], axis=0).reshape(offsets.shape)

    def margins(self, design: Design) -> Matrix:
        return self._margins(design.matrix(self.names), design.ids)

    def contributions(self, design: Design) -> dict[str, Matrix]:
        """Shapley values, estimated by revealing the features in a few random orders and their reverses."""
        design = design.select(self.names)
        labels = list(dict.fromkeys([*(column.label for column in design.columns), *design.ids]))
        random, total = np.random.default_rng(0), np.zeros((len(design), len(labels), self.networks[0].heads[0].width))
        orders = [random.permutation(len(labels)) for _ in range(ORDERS // 2)]
        for rows in np.array_split(np.arange(len(design)), len(design) * len(labels) // EXPLAINED_ROWS + 1):
            for turns in [*orders, *(len(labels) - 1 - order for order in orders)]:
                path = self._revealed(design.take(rows), dict(zip(labels, turns, strict=True)))
                total[rows] += np.diff(path, axis=1)[:, turns] / ORDERS
        parts = {label: total[:, place] for place, label in enumerate(labels)}
        return add_parts(parts, {BASE: np.broadcast_to(path[0, 0], total[:, 0].shape)})

    def _revealed(self, design: Design, turns: dict[str, int]) -> Matrix:
        """The (n, labels + 1, outputs) margins as each label in its turn goes from typical to the row's own."""
        steps = np.arange(len(turns) + 1)
        shown = steps[:, None] > [turns[column.label] for column in design.columns]
        values = np.where(shown, design.values[:, None, :], self.typical).reshape(-1, len(self.names))
        rows, step = np.repeat(np.arange(len(design)), len(steps)), np.tile(steps, len(design))
        ids = {name: keys.take(pa.array(rows, mask=step <= turns[name])) for name, keys in design.ids.items()}
        return self._margins(values, ids).reshape(len(design), len(steps), -1)

    def to_bytes(self) -> bytes:
        saved = {f"network{place}": network.to_bytes() for place, network in enumerate(self.networks)}
        return pack(self.names, {**saved, "typical": self.typical})

    @classmethod
    def from_bytes(cls, data: Any) -> "Neural":
        names, arrays = unpack(data)
        typical = arrays.pop("typical")
        return cls(names, [Network.from_bytes(arrays[name].tobytes()) for name in sorted(arrays)], typical)


def grow_network(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """The mean of a few networks, or one if the rows are many. Each stops early by itself, on a slice of its rows."""
    design, ids = problem.without_echo().design, list(problem.design.ids)
    rows = _rows(design.values, design.ids, problem.offsets).append_column(WEIGHT, pa.array(problem.weights))
    classes = {"binary": (0, 1), "multiclass": tuple(range(problem.outputs)), "regression": ()}[problem.kind]
    kind: Any = problem.kind
    target = Target("target", kind, classes, problem.y.astype(np.int64 if classes else np.float64), True)
    labels, networks = Labels(rows, (target,), tuple(ids)), []
    for place, shape in enumerate(SHAPES[: 1 if tuning.fast or len(problem) > MANY_ROWS else None]):
        settings = Settings(dim=tuning.dim, offset=OFFSET, weight=WEIGHT, dropout=0.2, min_count=3, patience=3, **shape)
        seed = tuning.seed * len(SHAPES) + place
        networks.append(fit_network(labels, ids=ids, features=[VALUES], settings=settings, seed=seed))
    yield Step(len(networks), Neural(design.names, networks, np.array(networks[0].inputs.scaler.median, np.float32)))
