"""Margins: log-odds, class logits or plain values, always as an (n, outputs) matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.learning.labels import Target

Matrix = NDArray[Any]


def answers(target: Target) -> Matrix:
    """What the means of perfect margins would be: the value, or a 1 in the column of the row's class."""
    if target.task == "multiclass":
        return np.eye(len(target.classes), dtype=np.float32)[target.values]
    return target.values[:, None].astype(np.float64)


def to_means(kind: str, margins: Matrix) -> Matrix:
    """Probabilities, or values."""
    if kind == "binary":
        return 1 / (1 + np.exp(-np.clip(margins, -35, 35)))
    if kind == "multiclass":
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)
    return margins


def to_margins(kind: str, means: Matrix) -> Matrix:
    if kind == "regression":
        return means
    shares = np.clip(means, 1e-5, 1 - 1e-5)
    return np.log(shares / (1 - shares) if kind == "binary" else shares)


def to_predictions(kind: str, margins: Matrix) -> Matrix:
    """As users get them: (n, k) for a multiclass target, else (n,)."""
    means = to_means(kind, margins)
    return means if kind == "multiclass" else means[:, 0]


def losses(kind: str, truth: Matrix, means: Matrix) -> Matrix:
    """Each row's log loss or half squared error. Its gradient in the margins is `means - truth`."""
    if kind == "regression":
        return (means - truth)[:, 0] ** 2 / 2
    given = np.abs(1 - truth - means)[:, 0] if kind == "binary" else np.einsum("nk,nk->n", truth, means)
    return -np.log(np.maximum(given, 1e-15))


def intercept(kind: str, truth: Matrix, margins: Matrix) -> Matrix:
    """What to add to the margins for predictions to be right on average."""
    if kind == "regression":
        return (truth - margins).mean(axis=0)
    wanted = (truth.sum(axis=0) + 0.1) / (len(truth) + 0.1 * max(2, truth.shape[1]))
    shift = to_margins(kind, wanted) - margins.mean(axis=0)
    for _ in range(30):
        step = to_margins(kind, wanted) - to_margins(kind, to_means(kind, margins + shift).mean(axis=0))
        shift += step
        if np.abs(step).max() < 1e-3:
            break
    return shift


def shape_losses(kind: str, truth: Matrix, margins: Matrix) -> Matrix:
    """The losses that remain once the overall level is right. Choices go by these, because the level drifts."""
    return losses(kind, truth, to_means(kind, margins + intercept(kind, truth, margins)))
