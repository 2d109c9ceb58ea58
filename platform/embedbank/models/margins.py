"""Margins, and the losses and predictions that follow from them.

A margin is a model's raw output: log-odds, class logits or a plain value, always as an (n, outputs) matrix. Its mean is
the probability or value that it stands for. `task` is "binary", "multiclass" or "regression".
"""

from typing import TypeAlias

import numpy as np

from embedbank.aliases import Array
from embedbank.learning.labels import Target

Matrix: TypeAlias = Array


def target_matrix(target: Target) -> Matrix:
    """The target as an (n, outputs) matrix `y`: one-hot for a multiclass task, else one column."""
    if target.task == "multiclass":
        return np.eye(len(target.classes), dtype=np.float32)[target.values]
    return target.values[:, None].astype(np.float64)


def to_means(task: str, margins: Matrix) -> Matrix:
    """Apply the inverse link: the sigmoid, the softmax, or nothing for a regression."""
    if task == "binary":
        return 1 / (1 + np.exp(-np.clip(margins, -35, 35)))
    if task == "multiclass":
        odds = np.exp(margins - margins.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)
    return margins


def to_margins(task: str, means: Matrix) -> Matrix:
    """Apply the link. Probabilities are first kept away from 0 and 1."""
    if task == "regression":
        return means
    probabilities = np.clip(means, 1e-5, 1 - 1e-5)
    return np.log(probabilities / (1 - probabilities) if task == "binary" else probabilities)


def to_predictions(task: str, margins: Matrix) -> Matrix:
    """The means in the shape that users get: (n, classes) for a multiclass task, else (n,)."""
    means = to_means(task, margins)
    return means if task == "multiclass" else means[:, 0]


def losses(task: str, y: Matrix, means: Matrix) -> Matrix:
    """Each row's log loss or half squared error. Its gradient in the margins is `means - y`."""
    if task == "regression":
        return (means - y)[:, 0] ** 2 / 2
    likelihood = np.abs(1 - y - means)[:, 0] if task == "binary" else np.einsum("nk,nk->n", y, means)
    return -np.log(np.maximum(likelihood, 1e-15))


def intercept(task: str, y: Matrix, margins: Matrix) -> Matrix:
    """The (outputs,) constant to add to the margins, for predictions to be right on average."""
    if task == "regression":
        return (y - margins).mean(axis=0)
    class_rates = (y.sum(axis=0) + 0.1) / (len(y) + 0.1 * max(2, y.shape[1]))  # Smoothed, as a class may be absent.
    shift = to_margins(task, class_rates) - margins.mean(axis=0)
    for _ in range(30):
        step = to_margins(task, class_rates) - to_margins(task, to_means(task, margins + shift).mean(axis=0))
        shift += step
        if np.abs(step).max() < 1e-3:
            break
    return shift


def recentred_losses(task: str, y: Matrix, margins: Matrix) -> Matrix:
    """Each row's loss once the intercept is refitted. Models are chosen by these, because base rates drift."""
    return losses(task, y, to_means(task, margins + intercept(task, y, margins)))
