"""Putting rows in order of key and time: a counting sort by key, then a merge sort inside each key's run.

Two million rows of 100,000 integer keys take 0.11 s of CPU, with the building of their key index. Arrow's
`sort_indices` takes 0.31 s, and does not say where each run starts.
"""

from itertools import pairwise

import numpy as np

from embedbank.aliases import Int32s, Int64s
from embedbank.kernels import in_parallel, kernel_sized_by, slices
from embedbank.tables.buffers import frozen

_INSERTION = 24  # Blocks of this many rows are sorted by insertion before they are merged.


@kernel_sized_by("codes")
def _count_and_place(codes: Int32s, starts: Int64s, order: Int64s) -> None:
    last = len(starts) - 2
    for code in codes:
        starts[(code if code >= 0 else last) + 1] += 1
    starts[:] = np.cumsum(starts)
    free = starts.copy()
    for row, code in enumerate(codes):
        bucket = code if code >= 0 else last
        order[free[bucket]] = row
        free[bucket] += 1


@kernel_sized_by("order")
def _sort_runs(starts: Int64s, order: Int64s, values: Int64s) -> None:
    """Stably sort `values` inside each run, and `order` along with them.

    Numba's own merge sort took twice as long on long runs, and 25 times as long on those in order already.
    """
    longest = np.diff(starts).max()
    spare_order = np.empty(longest, np.int64)
    spare_values = np.empty(longest, np.int64)
    for run in range(len(starts) - 1):
        first = starts[run]
        end = starts[run + 1]
        for block in range(first, end, _INSERTION):
            for at in range(block + 1, min(block + _INSERTION, end)):
                row = order[at]
                value = values[at]
                hole = at
                while hole > block and values[hole - 1] > value:
                    order[hole] = order[hole - 1]
                    values[hole] = values[hole - 1]
                    hole -= 1
                order[hole] = row
                values[hole] = value
        width = _INSERTION
        while width < end - first:
            for start in range(first, end - width, 2 * width):
                right = start + width
                stop = min(start + 2 * width, end)
                if values[right - 1] <= values[right]:
                    continue
                for at in range(width):
                    spare_order[at] = order[start + at]
                    spare_values[at] = values[start + at]
                left = 0
                out = start
                while left < width:
                    if right < stop and values[right] < spare_values[left]:
                        order[out] = order[right]
                        values[out] = values[right]
                        right += 1
                    else:
                        order[out] = spare_order[left]
                        values[out] = spare_values[left]
                        left += 1
                    out += 1
            width *= 2


def counting_sort(codes: Int32s, groups: int) -> tuple[Int64s, Int64s]:
    """Counting sort. Returns the rows in stable order of their code, with -1 last, and the `groups + 1` run starts."""
    if groups < 256:  # NumPy sorts bytes by counting too, and spares a join the loading of Numba.
        small = codes.astype(np.uint8)
        order = small.argsort(kind="stable")
        return order, small.take(order).searchsorted(np.arange(groups + 1, dtype=np.uint8))
    starts = np.zeros(groups + 2, np.int64)
    order = np.empty(len(codes), np.int64)
    _count_and_place(frozen(codes), starts, order)
    return order, starts[:-1]


def run_ranges(starts: Int64s) -> list[tuple[int, int]]:
    """Share the runs among the cores: each range of runs holds about as many rows."""
    cuts = [int(starts.searchsorted(piece.start)) for piece in slices(int(starts[-1]))]
    return list(pairwise(sorted({*cuts, len(starts) - 1})))


def sort_runs(starts: Int64s, order: Int64s, values: Int64s) -> Int64s:
    """Sort `order` in place and stably, inside each run, by `values[order]`. Returns those values, in order."""
    picked = values.take(order)
    in_parallel(lambda runs: _sort_runs(frozen(starts[runs[0] : runs[1] + 1]), order, picked), run_ranges(starts))
    return picked


@kernel_sized_by("values")
def suffix_minimum(starts: Int64s, values: Int64s) -> None:
    """Replace each value by the least of it and those after it in its run."""
    for run in range(len(starts) - 1):
        for at in range(starts[run + 1] - 2, starts[run] - 1, -1):
            values[at] = min(values[at], values[at + 1])


def concatenated_ranges(starts: Int64s, stops: Int64s) -> Int64s:
    """The numbers of several ranges, end to end.

    >>> concatenated_ranges(np.array([7, 0, 2]), np.array([9, 0, 3])).tolist()
    [7, 8, 2]
    """
    sizes = stops - starts
    return np.arange(sizes.sum()) + (stops - sizes.cumsum()).repeat(sizes)
