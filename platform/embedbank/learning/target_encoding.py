"""Target encoding: the mean residual of the rows that share a code, shrunk towards zero while they are few.

A training row must not see its own target. `out_of_fold` hides it by cross-fitting, and `RunningTotals` by time.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from embedbank.aliases import Array, Int64s

Floats = NDArray[np.floating]

PRIOR_ROWS = 10
"""Each code is shrunk as if it had this many more rows with a residual of zero. Saved models rely on the value."""
CROSS_FITS = 5
"""As in scikit-learn's `TargetEncoder`."""


@dataclass(frozen=True)
class Totals:
    """For each of n codes or rows: the number or weight of labels, (n,), and the sum of their residuals, (n, k)."""

    counts: Array
    sums: Floats

    def means(self, prior: Floats | float = 0.0) -> Floats:
        """The target encoding, (n, k): mean residuals, shrunk towards `prior`."""
        return (self.sums + PRIOR_ROWS * prior) / (self.counts + PRIOR_ROWS)[:, None]


def commonest_classes(y: Floats, limit: int) -> NDArray[np.intp]:
    """The columns of an (n, classes) target that are worth encoding, in their own order."""
    return np.sort(np.argsort(-y.sum(axis=0), kind="stable")[:limit])


def out_of_fold(codes: Int64s, residuals: Floats, weights: Floats, seed: int) -> tuple[Totals, Totals]:
    """The totals of each code from 0 up, and for each row the totals of its code in the other folds.

    >>> by_code, by_row = out_of_fold(np.array([0, 0, 1]), np.array([[1.0], [3.0], [5.0]]), np.ones(3), seed=0)
    >>> by_code.sums.tolist(), by_row.sums.tolist()
    ([[4.0], [5.0]], [[3.0], [1.0], [0.0]])
    """
    slots = codes * CROSS_FITS + np.random.default_rng(seed).permutation(len(codes)) % CROSS_FITS
    size = (codes.max() + 1) * CROSS_FITS
    by_slot = np.column_stack([np.bincount(slots, column, size) for column in [weights, *(weights * residuals.T)]])
    by_code = by_slot.reshape(-1, CROSS_FITS, by_slot.shape[1]).sum(axis=1)
    by_row = by_code[codes] - by_slot[slots]
    return Totals(by_code[:, 0], by_code[:, 1:]), Totals(by_row[:, 0], by_row[:, 1:])


class RunningTotals:
    """The totals of any code over any first part of the rows, which come in the order that they became known."""

    def __init__(self, codes: Int64s, residuals: Floats) -> None:
        order = np.argsort(codes, kind="stable")
        self._stride = len(codes) + 1
        self._sorted = codes[order] * self._stride + order  # By code, then by row.
        self._sums = np.vstack([np.zeros(residuals.shape[1]), np.cumsum(residuals[order], axis=0, dtype=np.float64)])

    def among_first(self, rows: Int64s, codes: Int64s | int) -> Totals:
        """The totals of `codes[i]` among the first `rows[i]` rows."""
        end = codes * self._stride + rows
        low, high = self._sorted.searchsorted([end - rows, end])
        return Totals(high - low, self._sums[high] - self._sums[low])
