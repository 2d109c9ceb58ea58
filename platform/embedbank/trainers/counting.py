"""Counting rows into a sparse matrix of entities by columns.

A product of SciPy's one-hot matrices gives the same counts. It took 3 times the CPU time on 4 million events, and 11
times on 500,000 rows of 40 leaves.
"""

from itertools import pairwise

import numpy as np

from embedbank.aliases import Array, Float32s, Int32s, Int64s
from embedbank.kernels import in_parallel, kernel, slices
from embedbank.tables.sorting import counting_sort
from embedbank.trainers.decomposition import SparseMatrix


def count_matrix(entities: Int32s, cells: Array, weights: Float32s, shape: tuple[int, int]) -> SparseMatrix:
    """A CSR matrix in which row `r` has added `weights[r]` to each of the columns `cells[r]` of its entity.

    Entities and cells are a vocabulary's codes: they start at 1, and the unknown code 0 is not counted.

    >>> count_matrix(np.int32([2, 0, 2, 1]), np.int32([[1], [1], [1], [2]]), np.float32([1, 9, 2, 5]), (2, 2)).toarray()
    array([[0., 5.],
           [3., 0.]], dtype=float32)
    """
    from scipy import sparse

    order, starts = counting_sort(entities, shape[0] + 1)
    ends = starts[1:]  # ends[0] is where the unknown code's rows end, and so where those of entity 1 begin.
    cuts = np.searchsorted(ends, [piece.start for piece in slices(len(entities))]).clip(max=shape[0])
    pieces = [ends[first : last + 1] for first, last in pairwise([*cuts, shape[0]])]
    parts = in_parallel(lambda piece: _add_up(order, piece, cells, weights, shape[1]), pieces)
    sizes, columns, values = map(np.concatenate, zip(*parts, strict=True))
    row_starts = np.append(0, sizes.cumsum()).astype(np.int32 if len(values) < 2**31 else np.int64)
    return sparse.csr_array((values, columns, row_starts), shape=shape)


@kernel
def _add_up(order: Int64s, ends: Int64s, cells: Array, weights: Float32s, width: int) -> tuple[Array, Array, Array]:
    """For the entities between these ends, return how many columns each has, which they are, and their sums."""
    sizes = np.empty(len(ends) - 1, np.int64)
    most = min((ends[-1] - ends[0]) * cells.shape[1], len(sizes) * width) + 1
    columns = np.empty(most, np.int32)
    values = np.empty(most, np.float32)
    sums = np.zeros(width + 1)
    seen = np.zeros(width + 1, np.bool_)
    seen[0] = True
    used = 0
    for entity in range(len(sizes)):
        first = used
        for row in order[ends[entity] : ends[entity + 1]]:
            for part in range(cells.shape[1]):
                cell = np.int32(cells[row, part])
                columns[used] = cell - 1  # Kept only if the cell is new, without a branch to mispredict.
                used += not seen[cell]
                seen[cell] = True
                sums[cell] += weights[row]
        for at in range(first, used):
            cell = columns[at] + 1
            values[at] = sums[cell]
            sums[cell] = 0
            seen[cell] = False
        sizes[entity] = used - first
    return sizes, columns[:used], values[:used]
