"""Rows grouped by entity, and counted into a sparse matrix, in time that grows only with the rows."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.kernels import in_parallel, kernel, slices


def grouped(groups: NDArray[np.int32], count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A stable counting sort: the positions of group 0, then those of group 1 and so on; and where each group ends."""
    order, places = np.empty(len(groups), np.int64), np.zeros(count + 1, np.int64)
    _sort(groups, order, places)
    return order, places[:-1]


@kernel
def _sort(groups: Any, order: Any, places: Any) -> None:
    for group in groups:
        places[group + 1] += 1
    for group in range(1, len(places)):
        places[group] += places[group - 1]
    for position, group in enumerate(groups):
        order[places[group]] = position
        places[group] += 1


def count_matrix(
    entities: NDArray[np.int32], cells: NDArray[Any], weights: NDArray[np.float32], shape: tuple[int, int]
) -> Any:
    """A CSR matrix in which row `r` has added `weights[r]` to each of the columns `cells[r]` of its entity.

    Entities and cells are a vocabulary's codes: they start at 1, and the unknown code 0 is not counted.

    >>> count_matrix(np.int32([2, 0, 2, 1]), np.int32([[1], [1], [1], [2]]), np.float32([1, 9, 2, 5]), (2, 2)).toarray()
    array([[0., 5.],
           [3., 0.]], dtype=float32)
    """
    from scipy import sparse

    order, ends = grouped(entities, shape[0] + 1)
    cuts = np.searchsorted(ends, [piece.start for piece in slices(len(entities))]).clip(max=shape[0])

    def part(piece: NDArray[np.int64]) -> tuple[Any, Any, Any]:
        most = min((piece[-1] - piece[0]) * cells.shape[1], (len(piece) - 1) * shape[1]) + 1
        sizes = np.empty(len(piece) - 1, np.int64)
        columns, values = np.empty(most, np.int32), np.empty(most, np.float32)
        used = _add_up(order, piece, cells, weights, shape[1], sizes, columns, values)
        return sizes, columns[:used], values[:used]

    parts = in_parallel(part, [ends[first : last + 1] for first, last in pairwise([*cuts, shape[0]])])
    sizes, columns, values = in_parallel(np.concatenate, zip(*parts, strict=True), rows=len(entities))
    starts = np.append(0, sizes.cumsum()).astype(np.int32 if len(values) < 2**31 else np.int64)
    return sparse.csr_array((values, columns, starts), shape=shape)


@kernel
def _add_up(order: Any, ends: Any, cells: Any, weights: Any, width: int, sizes: Any, columns: Any, values: Any) -> int:
    """For the entities between these ends, fill in how many columns each has, which they are, and their sums."""
    sums, seen, used = np.zeros(width + 1), np.zeros(width + 1, np.bool_), 0
    seen[0] = True
    for entity in range(len(sizes)):
        first = used
        for at in range(ends[entity], ends[entity + 1]):
            row = order[at]
            for part in range(cells.shape[1]):
                cell = np.int32(cells[row, part])
                columns[used] = cell - 1  # Kept only if the cell is new, without a branch to mispredict.
                used += not seen[cell]
                seen[cell] = True
                sums[cell] += weights[row]
        for at in range(first, used):
            cell = columns[at] + 1
            values[at], sums[cell], seen[cell] = sums[cell], 0, False
        sizes[entity] = used - first
    return used
