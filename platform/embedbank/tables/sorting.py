"""Putting rows in order of key and time: a counting sort by key, then a merge sort inside each key's run."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.kernels import in_parallel, kernel_sized_by, slices
from embedbank.tables.buffers import frozen

Indices = NDArray[np.int64]
_INSERTION = 24


@kernel_sized_by("codes")
def _group(codes: Any, starts: Any, order: Any) -> None:
    last = len(starts) - 2
    for code in codes:
        starts[(code if code >= 0 else last) + 1] += 1
    for group in range(last + 1):
        starts[group + 1] += starts[group]
    free = starts.copy()
    for row, code in enumerate(codes):
        group = code if code >= 0 else last
        order[free[group]] = row
        free[group] += 1


@kernel_sized_by("order")
def _sort_runs(starts: Any, order: Any, values: Any) -> None:
    longest = 0
    for run in range(len(starts) - 1):
        longest = max(longest, starts[run + 1] - starts[run])
    spare_order, spare_values = np.empty(longest, np.int64), np.empty(longest, np.int64)
    for run in range(len(starts) - 1):
        first, end = starts[run], starts[run + 1]
        for block in range(first, end, _INSERTION):
            for at in range(block + 1, min(block + _INSERTION, end)):
                row, value, hole = order[at], values[at], at
                while hole > block and values[hole - 1] > value:
                    order[hole], values[hole] = order[hole - 1], values[hole - 1]
                    hole -= 1
                order[hole], values[hole] = row, value
        width = _INSERTION
        while width < end - first:
            for start in range(first, end - width, 2 * width):
                right, stop = start + width, min(start + 2 * width, end)
                if values[right - 1] <= values[right]:
                    continue
                for at in range(width):
                    spare_order[at], spare_values[at] = order[start + at], values[start + at]
                left, out = 0, start
                while left < width:
                    if right < stop and values[right] < spare_values[left]:
                        order[out], values[out] = order[right], values[right]
                        right += 1
                    else:
                        order[out], values[out] = spare_order[left], spare_values[left]
                        left += 1
                    out += 1
            width *= 2


def group(codes: NDArray[np.int32], groups: int) -> tuple[Indices, Indices]:
    """The rows in stable order of their code, with code -1 last, and where each of the `groups` runs starts."""
    if groups < 256:  # NumPy sorts bytes by counting too, and spares a join the loading of Numba.
        small = codes.astype(np.uint8)
        order = small.argsort(kind="stable")
        return order, small.take(order).searchsorted(np.arange(groups + 1, dtype=np.uint8))
    starts, order = np.zeros(groups + 2, np.int64), np.empty(len(codes), np.int64)
    _group(frozen(codes), starts, order)
    return order, starts[:-1]


def run_ranges(starts: Indices) -> list[tuple[int, int]]:
    """Share the runs among the cores: each range of runs holds about as many rows."""
    cuts = [int(starts.searchsorted(piece.start)) for piece in slices(int(starts[-1]))]
    return list(pairwise(sorted({*cuts, len(starts) - 1})))


def sort_runs(starts: Indices, order: Indices, values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sort `order` in place and stably, inside each run, by `values[order]`. Returns those values, in order."""
    picked = values.take(order)
    in_parallel(lambda runs: _sort_runs(frozen(starts[runs[0] : runs[1] + 1]), order, picked), run_ranges(starts))
    return picked
