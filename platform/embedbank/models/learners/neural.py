"""The embedding network as a model: ID embeddings and the design's columns through a few dense layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from embedbank.embeddings.versions import to_vector_column
from embedbank.kernels import in_parallel
from embedbank.learning.labels import Labels, Target
from embedbank.learning.preprocessing import unseen_ids
from embedbank.models.features.matrix import Design
from embedbank.models.learners.protocol import BASE, MANY_ROWS, Problem, Step, Tuning
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.trainer import fit_network

VALUES, OFFSET, WEIGHT = "_eb_values", "_eb_offset", "_eb_weight"
SHAPES: tuple[dict[str, Any], ...] = (
    {"hidden": (256,), "id_dropout": 0.5, "noise": 0.5},
    {"hidden": (128, 64), "id_dropout": 0.2},
    {"hidden": (256,), "id_dropout": 0.2, "noise": 0.8},
)
ORDERS = 4
EXPLAINED_ROWS = 512
"""How many rows are revealed together. Their first layer should stay in the processor's cache."""


def _rows(values: Matrix, ids: dict[str, pa.Array], offsets: Matrix) -> pa.Table:
    numbers = {VALUES: values, OFFSET: offsets.astype(np.float32)}
    return pa.table(ids | {name: to_vector_column(np.ascontiguousarray(part)) for name, part in numbers.items()})


@dataclass(frozen=True, eq=False)
class Neural:
    """`typical` is the row from which contributions are measured: each column's median, and IDs that are unknown."""

    names: list[str]
    networks: list[Network]
    typical: Matrix

    def _without_offsets(self, values: Matrix, ids: dict[str, pa.Array]) -> pa.Table:
        return _rows(values, ids, np.zeros((len(values), self.networks[0].heads[0].width)))

    def margins(self, design: Design) -> Matrix:
        rows = self._without_offsets(design.matrix(self.names), design.ids)
        return np.mean([network.margins(rows) for network in self.networks], axis=0).reshape(len(design), -1)

    def contributions(self, design: Design) -> dict[str, Matrix]:
        """Shapley values, estimated by revealing the features in a few random orders and their reverses."""
        design, ids = design.select(self.names), list(self.networks[0].tables)
        labels = [column.label for column in design.columns]
        inputs: dict[str, list[int]] = {label: [] for label in [*labels, *ids]}
        for place, label in enumerate([*ids, *labels]):
            inputs[label].append(place)
        random, steps = np.random.default_rng(0), list(inputs.values())
        turns = [random.permutation(len(steps)) for _ in range(ORDERS // 2)]
        turns += [len(steps) - 1 - turn for turn in turns]
        revealed = [[steps[label] for label in turn.argsort()] for turn in turns]
        rows = self._without_offsets(design.values, design.ids)
        unknown = {name: unseen_ids(1, pa.int64()) for name in design.ids}
        start = self._without_offsets(self.typical[None], unknown)

        def explain(first: int) -> Matrix:
            piece = rows.slice(first, EXPLAINED_ROWS)
            paths = np.stack([network.revealing(piece, start, revealed) for network in self.networks])
            paths = paths.mean(axis=0, dtype=np.float64)
            gains = [np.diff(path, axis=0)[turn] for turn, path in zip(turns, paths, strict=True)]
            return np.concatenate([np.mean(gains, axis=0), paths[0, :1]])

        with threadpool_limits(1, "blas"):
            parts = np.concatenate(in_parallel(explain, range(0, len(rows), EXPLAINED_ROWS)), axis=1)
        return dict(zip([*inputs, BASE], parts, strict=True))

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
    design, ids = problem.without_overlapping_id().design, list(problem.design.ids)
    rows = _rows(design.values, design.ids, problem.offsets).append_column(WEIGHT, pa.array(problem.weights))
    classes = {"binary": (0, 1), "multiclass": tuple(range(problem.outputs)), "regression": ()}[problem.task]
    kind: Any = problem.task
    target = Target("target", kind, classes, problem.labels.astype(np.int64 if classes else np.float64), True)
    labels, networks = Labels(rows, (target,), tuple(ids)), []
    for place, shape in enumerate(SHAPES[: 1 if tuning.fast or len(problem) > MANY_ROWS else None]):
        settings = Settings(dim=tuning.dim, offset=OFFSET, weight=WEIGHT, dropout=0.2, min_count=3, patience=3, **shape)
        seed = tuning.seed * len(SHAPES) + place
        networks.append(fit_network(labels, ids=ids, features=[VALUES], settings=settings, seed=seed))
    medians = networks[0].inputs.scaler.median[: len(design.columns)]
    yield Step(len(networks), Neural(design.names, networks, np.array(medians, np.float32)))
