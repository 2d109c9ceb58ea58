"""`network`: the `supervised` trainer's network as a model. ID embeddings and features go through dense layers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from embedbank.kernels import in_parallel
from embedbank.learning.labels import Target, Task
from embedbank.learning.vocabulary import unseen_ids
from embedbank.models.blas import one_blas_thread
from embedbank.models.features.groups import EMBEDDINGS, LEARNED, TARGET_ENCODING
from embedbank.models.features.matrix import DesignMatrix, row_blocks
from embedbank.models.learners.protocol import BASE, Learner, Problem, Step, Tuning
from embedbank.models.margins import Matrix
from embedbank.storage.packing import pack, unpack
from embedbank.trainers.supervised.inputs import Dataset, Inputs
from embedbank.trainers.supervised.network import Network
from embedbank.trainers.supervised.settings import Settings
from embedbank.trainers.supervised.trainer import train_network

SETTINGS = Settings(hidden=(256,), dropout=0.2, id_dropout=0.5, noise=0.5, min_count=3, patience=3)
"""Strong regularisation, as a rule of thumb. A mean of three unlike networks gained the wide suite's stacks nothing."""
PERMUTATIONS = 2
"""How many random orders of the features estimate Shapley values. Each is also used in reverse."""
BLOCK_ROWS = 512
"""How many rows are explained together. Their first layer should stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class NetworkEnsemble:
    """One network, or in older saved models the mean of three.

    Contributions are measured from a row of `medians` whose IDs are unknown.
    """

    names: list[str]
    networks: list[Network]
    medians: Matrix

    def margins(self, design: DesignMatrix) -> Matrix:
        inputs = Inputs(design.ids, design.matrix(self.names))
        return np.mean([network.margins(inputs) for network in self.networks], axis=0)

    def contributions(self, design: DesignMatrix) -> dict[str, Matrix]:
        """Shapley values, estimated by revealing the features one by one in a few random orders."""
        design = design.select(self.names)
        ids = list(self.networks[0].tables)
        labels = [column.label for column in design.columns]
        inputs_by_label: dict[str, list[int]] = {label: [] for label in [*labels, *ids]}
        for place, label in enumerate([*ids, *labels]):
            inputs_by_label[label].append(place)
        groups = list(inputs_by_label.values())
        random = np.random.default_rng(0)
        ranks = [random.permutation(len(groups)) for _ in range(PERMUTATIONS)]  # The step that reveals each group.
        ranks += [len(groups) - 1 - rank for rank in ranks]
        orders = [[groups[group] for group in rank.argsort()] for rank in ranks]
        reference = Inputs({name: unseen_ids(1, pa.int64()) for name in ids}, self.medians[None])

        def explain(rows: slice) -> Matrix:
            inputs = Inputs({name: design.ids[name][rows] for name in ids}, design.values[rows])
            by_network = [network.margin_paths(inputs, reference, orders) for network in self.networks]
            paths = np.array(by_network, np.float64).mean(axis=0)
            changes = [np.diff(path, axis=0)[rank] for rank, path in zip(ranks, paths, strict=True)]
            return np.concatenate([np.mean(changes, axis=0), paths[0, :1]])

        with one_blas_thread():
            parts = np.concatenate(in_parallel(explain, row_blocks(len(design), BLOCK_ROWS)), axis=1)
        return dict(zip([*inputs_by_label, BASE], parts, strict=True))

    def to_bytes(self) -> bytes:
        saved = {f"network{place}": network.to_bytes() for place, network in enumerate(self.networks)}
        return pack(self.names, {**saved, "typical": self.medians})

    @classmethod
    def from_bytes(cls, data: bytes) -> "NetworkEnsemble":
        names, arrays = unpack(data)
        medians = arrays.pop("typical")
        return cls(names, [Network.from_bytes(arrays[name].tobytes()) for name in sorted(arrays)], medians)


def grow_network(problem: Problem, tuning: Tuning) -> Iterator[Step]:
    """Yield one model, which has stopped early by itself."""
    design = problem.without_overlapping_id().design
    classes = () if problem.task == "regression" else tuple(range(max(2, problem.outputs)))
    values = problem.labels.astype(np.int64 if classes else np.float64)
    target = Target("target", cast(Task, problem.task), classes, values)
    dataset = Dataset(Inputs(design.ids, design.values, problem.offsets), (target,), problem.weights)
    network = train_network(dataset, replace(SETTINGS, dim=tuning.dim), seed=tuning.seed)
    medians = network.encoder.scaler.median[: len(design.columns)]
    yield Step(1, NetworkEnsemble(design.names, [network], np.array(medians, np.float32)))


LEARNER = Learner(
    grow=grow_network,
    step_unit="networks",
    excluded_groups=(TARGET_ENCODING, LEARNED),
    cost=10,
    fast=False,
    applies=lambda design, ids: bool(ids) and (design.has(LEARNED) or design.has(EMBEDDINGS)),
    shap="estimated by sampling feature orders from a typical row",
)
