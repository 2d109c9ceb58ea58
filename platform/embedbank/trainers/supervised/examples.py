"""A dataset as the arrays that training goes over: encoded rows, with each target's values and weights."""

from dataclasses import dataclass

import numpy as np

from embedbank.aliases import Float32s, Float64s, Int64s
from embedbank.errors import InputError, suggest
from embedbank.learning.labels import Target
from embedbank.trainers.supervised.inputs import Dataset, Encoded
from embedbank.trainers.supervised.network import Head, Network
from embedbank.trainers.supervised.settings import Settings


@dataclass(frozen=True)
class Examples:
    """`y` and `weights` are (n, targets), and `offsets` is (n, outputs). Regression targets are standardised."""

    encoded: Encoded
    y: Float32s
    weights: Float32s
    offsets: Float32s

    @classmethod
    def from_dataset(cls, dataset: Dataset, network: Network, settings: Settings) -> "Examples":
        heads = network.heads
        pairs = zip(dataset.targets, heads, strict=True)
        y = np.column_stack([(target.values - head.centre) / head.spread for target, head in pairs])
        weights = np.column_stack([_class_weights(target, settings) for target in dataset.targets])
        if dataset.weights is not None:
            weights *= dataset.weights[:, None]
        if not weights.any(axis=0).all():
            raise InputError("Every label has a weight of 0. Check weight and class_weight.")
        weights /= weights.mean(axis=0)
        offsets = np.zeros((len(dataset), sum(head.width for head in heads)), np.float32)
        if dataset.inputs.offsets is not None:
            offsets[:, : heads[0].width] = dataset.inputs.offsets / heads[0].spread
        return cls(network.encoder.encode(dataset.inputs), y.astype(np.float32), weights.astype(np.float32), offsets)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Int64s) -> "Examples":
        return Examples(self.encoded.take(rows), self.y[rows], self.weights[rows], self.offsets[rows])

    def constant_loss(self, heads: list[Head]) -> float:
        """The mean loss of the best constant prediction."""
        total = 0.0
        for head, y, weights in zip(heads, self.y.T, self.weights.T, strict=True):
            if head.task == "regression":
                total += weights @ (y - weights @ y / max(weights.sum(), 1e-30)) ** 2
            else:
                mass = np.bincount(y.astype(np.int64), weights)
                total -= mass[mass > 0] @ np.log(mass[mass > 0] / mass.sum())
        return float(total / self.y.size)


def _class_weights(target: Target, settings: Settings) -> Float64s:
    if settings.class_weight is None or target.task == "regression":
        return np.ones(len(target.values))
    if settings.class_weight == "balanced":
        return 1 / np.bincount(target.values)[target.values]
    given = {str(value).casefold(): weight for value, weight in settings.class_weight.items()}
    names = [str(value).casefold() for value in target.classes]
    if not given.keys() & set(names):
        hint = suggest(next(iter(given), ""), names)
        raise InputError(f"class_weight names no class of {target.name!r}, which has {list(target.classes)}.{hint}")
    return np.array([given.get(name, 1.0) for name in names], np.float64)[target.values]
