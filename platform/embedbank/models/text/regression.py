"""Logistic and linear regression on sparse rows, by stochastic gradient descent with dropout.

Each step sees a random few of a row's entries. On bank queries that cross-validates nearly a point better than a ridge
penalty, and a step costs only the entries that it keeps. scikit-learn's solvers have neither dropout nor offsets.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from embedbank.aliases import Array, Float32s, Float64s, Int64s
from embedbank.kernels import fast_kernel, in_parallel
from embedbank.learning.splits import Fold
from embedbank.models.learners.protocol import Problem
from embedbank.models.margins import Matrix, losses, to_means

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MOST_KEPT = 0.6
"""The share that dropout keeps for one output. More outputs have more coefficients for the same rows, and keep less.
Chosen by cross-validation on bank queries, bug titles and product names."""
EPOCHS = 20
FEWEST_EPOCHS = 3
STEPS = 250_000
"""Many rows need fewer epochs: enough for this many steps."""
RATES = (6.0, 1.5, 0.4, 0.1, 0.025)
"""The learning rates that are tried, until one is worse. Noisy targets need a low one, which acts as a penalty."""
_GAPS = 65_537
"""How many random gaps between kept entries are drawn. The steps go round them, so the number is a prime."""


def fit_coefficients(
    matrix: "csr_matrix", problem: Problem, folds: Sequence[Fold], least_kept: float, seed: int
) -> tuple[Float32s, list[Float32s]]:
    """Choose a learning rate on the folds. Return the (columns, outputs) coefficients of all rows, and of each fold."""
    kept_share = max(least_kept, MOST_KEPT / problem.outputs**0.5)
    epochs = int(np.clip(STEPS // len(problem), FEWEST_EPOCHS, EPOCHS))
    targets = (problem.y.astype(np.float32), problem.offsets.astype(np.float32), problem.weights)

    def descend(rows: Int64s, rate: float) -> Float32s:
        random = np.random.default_rng(seed)
        order = np.concatenate([random.permutation(rows) for _ in range(epochs)])
        gaps = random.geometric(kept_share, _GAPS)
        coefficients = np.zeros((matrix.shape[1], problem.outputs), np.float32)
        entries = (matrix.data, matrix.indices, matrix.indptr)
        _descend(*entries, *targets, problem.task == "regression", order, gaps, kept_share, rate, coefficients)
        return coefficients

    best_loss = np.inf
    for rate in RATES:
        tried = in_parallel(partial(descend, rate=rate), [fold.train for fold in folds])
        scores = np.empty(problem.y.shape, np.float32)
        for fold, coefficients in zip(folds, tried, strict=True):
            scores[fold.test] = matrix[fold.test] @ coefficients
        loss = best_scales(problem, [scores])[1]
        if loss > best_loss:
            break
        best_loss = loss
        best_rate = rate
        by_fold = tried
    return descend(np.arange(len(problem)), best_rate), by_fold


def best_scales(problem: Problem, scores: Sequence[Matrix]) -> tuple[Float64s, float]:
    """The non-negative factors under which the sum of some out-of-fold scores predicts best, and the loss then."""
    from scipy.optimize import minimize

    stacked = np.stack(scores)
    spreads = np.maximum(stacked.std(axis=(1, 2)), 1e-12)  # Scores of one size make the search quick.
    stacked /= spreads[:, None, None]
    offsets = problem.offsets.astype(np.float32)
    weights = (problem.weights / problem.weights.sum()).astype(np.float32)

    def loss_and_gradient(scales: Float64s) -> tuple[float, Float64s]:
        means = to_means(problem.task, offsets + np.tensordot(scales.astype(np.float32), stacked, 1))
        gradient = np.tensordot(stacked, (means - problem.y) * weights[:, None], 2)
        return float(losses(problem.task, problem.y, means) @ weights), gradient.astype(np.float64)

    bounds = [(0, None)] * len(scores)
    best = minimize(loss_and_gradient, spreads / len(scores), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-4)
    return best.x / spreads, float(best.fun)


@fast_kernel
def _descend(
    values: Float32s, columns: Array, starts: Array, y: Float32s, offsets: Float32s, weights: Float64s,
    is_regression: bool, order: Int64s, gaps: Int64s, kept_share: float, rate: float, coefficients: Float32s,
) -> None:  # fmt: skip
    """Take a step for each row in `order`, at a rate that falls to 0. `gaps` lead from one kept entry to the next."""
    outputs = y.shape[1]
    kept = np.empty(np.diff(starts).max(), np.int64)
    means = np.empty(outputs, np.float32)
    errors = np.empty(outputs, np.float32)
    gap = 0
    for step, row in enumerate(order):
        count = 0
        entry = starts[row] - 1
        while True:
            entry += gaps[gap]
            gap = gap + 1 if gap + 1 < len(gaps) else 0
            if entry >= starts[row + 1]:
                break
            kept[count] = entry
            count += 1

        for output in range(outputs):
            means[output] = offsets[row, output]
        squares = 0.0
        for entry in kept[:count]:
            value = np.float32(values[entry] / kept_share)
            squares += value * values[entry]
            column = columns[entry]
            for output in range(outputs):
                means[output] += value * coefficients[column, output]

        size = weights[row] * rate * (1 - step / len(order))
        if is_regression:
            size /= 1 + size * squares  # An implicit step, which never passes the target.
        elif outputs == 1:
            means[0] = 1 / (1 + np.exp(min(-means[0], 35)))
        else:
            largest = means.max()
            for output in range(outputs):
                means[output] = np.exp(max(means[output] - largest, np.float32(-35)))
            means /= means.sum()
        for output in range(outputs):
            errors[output] = y[row, output] - means[output]

        for entry in kept[:count]:
            value = np.float32(size * values[entry])
            column = columns[entry]
            for output in range(outputs):
                coefficients[column, output] += value * errors[output]
