"""Scores of predictions, and confidence intervals for the gain of one model over another.

Predictions are the positive class's probability or a value, (n,), or the probability of each class, (n, k).
"""

from typing import TypeVar, cast

import numpy as np

from embedbank.aliases import Array

Score = TypeVar("Score", float, Array)

HEADLINES = {"binary": "auc", "multiclass": "logloss", "regression": "rmse"}
CALIBRATION_BINS = 10
BOOTSTRAP_BLOCKS = 200
BOOTSTRAP_DRAWS = 1000
_SMALLEST = 1e-15


def auc(y: Array, scores: Array) -> float:
    """The chance that a positive row outranks a negative one, with ties as half. NaN if either class is absent.

    >>> auc(np.array([0, 0, 1, 1]), np.array([0.1, 0.5, 0.5, 0.9]))
    0.875
    """
    negatives = np.sort(scores[y == 0])
    positives = np.sort(scores[y == 1])
    if not len(negatives) or not len(positives):
        return float("nan")
    return float(_beaten(negatives, positives).mean() / len(negatives))


def _beaten(ordered: Array, scores: Array) -> Array:
    """For each score, how many of the `ordered` ones are lower, with ties as half."""
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / 2


def mid_ranks(values: Array) -> Array:
    """Each value's share of lower values, with ties as half. NaN ranks last. SciPy's `rankdata` sorts more slowly.

    >>> mid_ranks(np.array([5, np.nan, 5, 1])).tolist()
    [0.5, 0.875, 0.5, 0.125]
    """
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[codes] / len(values)


def hits(y: Array, scores: Array) -> tuple[Array, Array]:
    """For each distinct score, highest first: the rows at or above it, and the positives among them."""
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(y) - 1)
    return ends + 1, np.cumsum(y[order])[ends]


def row_losses(task: str, y: Array, predictions: Array) -> Array:
    """Each row's log loss, or squared error."""
    if task == "regression":
        return (predictions - y) ** 2
    given = np.where(y == 1, predictions, 1 - predictions) if task == "binary" else predictions[np.arange(len(y)), y]
    return -np.log(np.maximum(given, _SMALLEST))


def headline(task: str, y: Array, predictions: Array) -> float:
    """AUC, log loss or RMSE: the score by which models of this task are compared."""
    if task == "binary":
        return auc(y, predictions)
    loss = float(row_losses(task, y, predictions).mean())
    return loss**0.5 if task == "regression" else loss


def gain(task: str, new: Score, old: Score) -> Score:
    """How much better one headline score is than another: in AUC, or as a share of the old loss."""
    return new - old if task == "binary" else cast("Score", (old - new) / np.maximum(old, _SMALLEST))


def calibration(observed: Array, predicted: Array) -> list[tuple[float, float]]:
    """The mean prediction and the mean outcome in equally full bins of predictions."""
    edges = np.quantile(predicted, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])
    bins = edges.searchsorted(predicted)
    return [(float(predicted[bins == at].mean()), float(observed[bins == at].mean())) for at in np.unique(bins)]


def calibration_error(observed: Array, predicted: Array) -> float:
    """The mean gap between prediction and outcome over the bins of `calibration`."""
    return float(np.mean([abs(mean - outcome) for mean, outcome in calibration(observed, predicted)]))


def scores(task: str, y: Array, predictions: Array, top: float = 0.1) -> dict[str, float]:
    """Every metric of this task, the headline first. `top` is the share of rows for precision and recall."""
    found = {HEADLINES[task]: headline(task, y, predictions)}
    if task == "regression":
        return found | {"mae": float(np.abs(predictions - y).mean())}
    if task == "multiclass":
        right = predictions.argmax(axis=1) == y
        error = calibration_error(right, predictions.max(axis=1))
        return found | {"accuracy": float(right.mean()), "calibration": error}
    rows, positives = hits(y, predictions)
    count = max(1, round(top * len(y)))
    total = max(1, int(positives[-1]))
    caught = float(np.interp(count, [0, *rows], [0, *positives]))  # rows tied at the cut count in proportion
    return found | {
        "logloss": float(row_losses(task, y, predictions).mean()),
        "pr_auc": float(np.diff(positives, prepend=0) @ (positives / rows) / total),
        "top_precision": caught / count,
        "top_recall": caught / total,
        "accuracy": float(((predictions > 0.5) == y).mean()),
        "calibration": calibration_error(y, predictions),
    }


class Bootstrap:
    """Paired resamples of scored rows. The rows of one entity are not independent, so they are drawn together.

    Entities are dealt into blocks and the blocks are resampled, so a draw costs the same for any number of rows.
    """

    def __init__(self, task: str, y: Array, entities: Array, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        distinct, members = np.unique(entities, return_inverse=True)
        if len(distinct) < BOOTSTRAP_BLOCKS // 10:
            distinct = members = np.arange(len(y))
        self.task = task
        self.y = y
        self.count = min(BOOTSTRAP_BLOCKS, len(distinct))
        self.blocks = random.permutation(len(distinct))[members] % self.count
        drawn = random.multinomial(self.count, np.full(self.count, 1 / self.count), BOOTSTRAP_DRAWS)
        self.draws = np.vstack([np.ones(self.count), drawn])

    def headlines(self, predictions: Array) -> Array:
        """The headline score of all the rows, then of each resample."""
        if self.task != "binary":
            loss = self._totals(row_losses(self.task, self.y, predictions)) / self._totals(np.ones(len(self.y)))
            return np.sqrt(loss) if self.task == "regression" else loss
        positive = np.flatnonzero(self.y == 1)
        positive = positive[np.argsort(predictions[positive])]
        ranked = predictions[positive]
        blocks = self.blocks[positive]
        negative_blocks = np.where(self.y, -1, self.blocks)
        # wins[i][j] counts the pairs in which a positive row of block j outranks a negative row of block i.
        wins = [
            np.bincount(blocks, _beaten(np.sort(predictions[negative_blocks == block]), ranked), self.count)
            for block in range(self.count)
        ]
        with np.errstate(invalid="ignore"):
            return ((self.draws @ wins) * self.draws).sum(axis=1) / (self._totals(self.y) * self._totals(1 - self.y))

    def lift(self, new: Array, old: Array, name: str = "lift") -> dict[str, float]:
        """The gain of `new` over `old`, which are both results of `headlines`, and its 95% interval."""
        gains = gain(self.task, new, old)
        low, high = np.nanquantile(gains[1:], [0.025, 0.975])
        return {name: float(gains[0]), f"{name}_low": float(low), f"{name}_high": float(high)}

    def _totals(self, values: Array) -> Array:
        return self.draws @ np.bincount(self.blocks, values, self.count)
