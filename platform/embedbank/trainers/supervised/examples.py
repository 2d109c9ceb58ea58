"""What the supervised network is trained on: encoded rows, with each target's answers and weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from embedbank.errors import InputError, check_columns, suggest
from embedbank.learning.labels import Labels, Target
from embedbank.learning.preprocessing import number_matrix, numbers
from embedbank.trainers.supervised.inputs import Encoded
from embedbank.trainers.supervised.network import Floats, Head, Network
from embedbank.trainers.supervised.settings import Settings


@dataclass(frozen=True)
class Examples:
    """`answers` and `weights` are (n, targets). `offsets` is (n, outputs), or has no columns when there are none."""

    encoded: Encoded
    answers: Floats
    weights: Floats
    offsets: Floats

    @classmethod
    def of(cls, labels: Labels, network: Network, settings: Settings) -> "Examples":
        heads = network.heads
        pairs = zip(labels.targets, heads, strict=True)
        answers = np.column_stack([(target.values - head.centre) / head.spread for target, head in pairs])
        weights = np.column_stack([_class_weights(target, settings) for target in labels.targets])
        weights *= _row_weights(labels, settings.weight)[:, None]
        if not weights.any(axis=0).all():
            raise InputError("Every label has a weight of 0. Check weight and class_weight.")
        weights /= weights.mean(axis=0)

        given = offsets_of(labels, settings)
        offsets = np.zeros((len(labels), 0 if given is None else sum(head.width for head in heads)), np.float32)
        if given is not None:
            offsets[:, : heads[0].width] = given / heads[0].spread
        return cls(network.inputs.encode(labels.rows), answers.astype(np.float32), weights.astype(np.float32), offsets)

    def __len__(self) -> int:
        return len(self.answers)

    def take(self, rows: NDArray[np.int64]) -> "Examples":
        return Examples(self.encoded.take(rows), self.answers[rows], self.weights[rows], self.offsets[rows])

    def blind_loss(self, heads: list[Head]) -> float:
        """The mean loss of the best constant answer."""
        total = 0.0
        for head, answers, weights in zip(heads, self.answers.T, self.weights.T, strict=True):
            if head.task == "regression":
                total += weights @ (answers - weights @ answers / max(weights.sum(), 1e-30)) ** 2
            else:
                mass = np.bincount(answers.astype(np.int64), weights)
                total -= mass[mass > 0] @ np.log(mass[mass > 0] / mass.sum())
        return float(total / self.answers.size)


def offsets_of(labels: Labels, settings: Settings) -> NDArray[np.float64] | None:
    """The margins that the network starts from for the first target, as an (n, outputs) matrix."""
    if settings.offset is None:
        return None
    check_columns([settings.offset], labels.rows.column_names, "the labels")
    offsets = number_matrix(labels.rows, [settings.offset])
    width = len(labels.target.classes) if labels.target.task == "multiclass" else 1
    if offsets.shape[1] != width or not np.isfinite(offsets).all():
        raise InputError(
            f"Column {settings.offset!r} is the offset, so it must hold {width} finite numbers in each row."
        )
    return offsets


def _row_weights(labels: Labels, column: str | None) -> NDArray[np.float64]:
    if column is None:
        return np.ones(len(labels))
    check_columns([column], labels.rows.column_names, "the labels")
    weights = numbers(labels.rows[column], column)
    if bad := np.count_nonzero(~(np.isfinite(weights) & (weights >= 0))):
        raise InputError(
            f"Column {column!r} is the weight, but is negative or null in {bad:,} rows. Drop or fill them."
        )
    return weights


def _class_weights(target: Target, settings: Settings) -> NDArray[np.float64]:
    if settings.class_weight is None or target.task == "regression":
        return np.ones(len(target.values))
    if settings.class_weight == "balanced":
        return 1 / np.bincount(target.values)[target.values]
    given = {str(value).casefold(): weight for value, weight in settings.class_weight.items()}
    names = [str(value).casefold() for value in target.classes]
    if not given.keys() & set(names):
        stray = next(iter(given), "")
        raise InputError(
            f"class_weight names no class of {target.name!r}, which has {list(target.classes)}.{suggest(stray, names)}"
        )
    return np.array([given.get(name, 1.0) for name in names], np.float64)[target.values]
