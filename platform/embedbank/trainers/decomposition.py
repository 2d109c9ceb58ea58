"""Truncated SVD and PCA by subspace iteration, without ever making a sparse matrix dense.

scikit-learn's `randomized_svd` is the same algorithm. It cannot centre a sparse matrix, which `leaves` needs, or start
from the previous version's vectors, which lets a backfill make two passes over the matrix for a cut-off, not six.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from embedbank.aliases import Float32s, Float64s, Int32s, Int64s
from embedbank.kernels import fast_kernel, in_parallel

if TYPE_CHECKING:
    from scipy import sparse

SparseMatrix: TypeAlias = "sparse.csr_array"
AnyMatrix: TypeAlias = "Float32s | sparse.csr_array"

SPARE_DIRECTIONS = 16
"""The subspace is this much wider than the result, so that the last directions converge too."""
ITERATIONS = 5
"""The default of scikit-learn's `TruncatedSVD`."""
EXACT_SIDE = 1024
"""A dense matrix whose shorter side is at most this long is decomposed exactly."""
MOST_PIECES = 8
"""The number of a product's pieces follows from the matrix and not from the cores, so any machine sums in one order."""
BLOCK_ROWS = 2048
"""So many rows of a basis are converted to float64 at a time, few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Reduced:
    """Each row's coordinates (U times S), and the share of the variance that they keep."""

    vectors: Float32s
    explained: float

    def directions(self, matrix: AnyMatrix) -> Float32s:
        """The (columns, dim) matrix that gives these coordinates to the rows of the `matrix` that was reduced.

        It holds only if the rows had no weights.
        """
        return (matrix.T @ self.vectors) / np.square(self.vectors).sum(axis=0).clip(1e-30)


def reduce(
    matrix: AnyMatrix,
    dim: int,
    random: np.random.Generator,
    *,
    centre: bool,
    guess: Float32s | None = None,
    iterations: int = ITERATIONS,
    weights: Float32s | None = None,
) -> Reduced:
    """Truncated SVD of a float32 matrix, or PCA if `centre`. Dimensions beyond the matrix's rank are 0.

    It finds the eigenvectors of the shorter side's Gram matrix. With a `guess` at the vectors, fewer `iterations` do.
    Positive `weights` scale a sparse matrix's rows while the axes are fitted, but not when they are projected on them.
    """
    rows, columns = matrix.shape
    dense = isinstance(matrix, np.ndarray)
    if weights is None:
        weights = np.ones(rows, np.float32)
    else:
        matrix = _scaled_rows(matrix, weights)
    mass = np.square(weights, dtype=np.float64).sum()
    mean = np.zeros(columns, np.float32)
    if centre:
        mean[:] = matrix.mean(axis=0, dtype=np.float64) if dense else matrix.T @ (weights / mass)
    tall = rows >= columns
    short = min(rows, columns)
    times_gram = _gram_product(matrix, weights, mean) if tall else _gram_product(matrix.T, mean, weights)

    # BLAS's threads spin between calls, on the cores that the sparse products need.
    with _thread_pools().limit(limits=None if dense else 1, user_api="blas"):
        if dense and short <= EXACT_SIDE:
            basis = np.eye(short, dtype=np.float32)
        else:
            basis = _aligned_zeros(short, min(short, dim + SPARE_DIRECTIONS))
            random.standard_normal(dtype=np.float32, out=basis)
            if guess is not None:
                hint = guess[:, : basis.shape[1]] * weights[:, None]
                if tall:
                    hint = matrix.T @ hint - np.outer(mean, weights @ hint)
                basis[:, : hint.shape[1]] = hint + 1e-3 * np.abs(hint).mean() * basis[:, : hint.shape[1]]
            for _ in range(iterations):
                basis = times_gram(basis)
                _orthonormalise(basis)
        image = times_gram(basis)
        squares, rotation = np.linalg.eigh(_inner(basis, image))

    order = np.argsort(-squares)[: min(dim, np.count_nonzero(squares > 1e-6 * max(squares.max(), 1e-6)))]
    squares = squares[order]
    rotation = rotation[:, order]
    if tall:
        directions = basis @ rotation.astype(np.float32)
        vectors = matrix @ directions / weights[:, None] - mean @ directions
    else:
        vectors = image @ (rotation / np.sqrt(squares)).astype(np.float32) / weights[:, None]
    # An axis has no sign of its own, so make its largest coordinate positive.
    vectors *= np.where(vectors.max(axis=0) < -vectors.min(axis=0), np.float32(-1), np.float32(1))
    values = matrix.ravel() if isinstance(matrix, np.ndarray) else matrix.data
    total = np.einsum("i,i->", values, values, dtype=np.float64) - mass * float(mean @ mean)
    explained = float(min(squares.sum() / total, 1)) if total > 0 else 0.0
    return Reduced(np.pad(vectors, ((0, 0), (0, dim - len(order)))), explained)


def _scaled_rows(matrix: SparseMatrix, scales: Float32s) -> SparseMatrix:
    """Multiply each row by its scale. Only the values are copied."""
    from scipy import sparse

    values = matrix.data * scales.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _gram_product(matrix: AnyMatrix, left: Float32s, right: Float32s) -> Callable[[Float32s], Float32s]:
    """Return multiplication by `A.T @ A`, where `A = matrix - outer(left, right)`."""
    if isinstance(matrix, np.ndarray):
        centred = matrix - np.outer(left, right)
        return lambda basis: centred.T @ (centred @ basis)
    rows = matrix.tocsr()
    starts = rows.indptr.astype(np.int64)
    columns = rows.indices.astype(np.int32, copy=False)
    # Each piece sums into an array of its own, which is worth it only if the piece has many entries for each column.
    count = int(np.clip(2 * (rows.nnz // (64 * len(right))), 2, MOST_PIECES))
    pieces = list(pairwise([0, *np.searchsorted(starts, np.arange(1, count) * rows.nnz // count), len(left)]))

    def product(basis: Float32s) -> Float32s:
        shift = right @ basis

        def part(piece: tuple[int, int]) -> Float32s:
            total = _aligned_zeros(len(basis) + 1, basis.shape[1])
            _gram_rows(starts, columns, rows.data, left, basis, shift, *piece, total)
            return total

        total, *others = in_parallel(part, pieces, rows=rows.nnz)
        for other in others:
            total += other
        if shift.any():
            total[:-1] -= np.outer(right, total[-1])
        return total[:-1]

    return product


@fast_kernel
def _gram_rows(
    starts: Int64s,
    columns: Int32s,
    values: Float32s,
    left: Float32s,
    basis: Float32s,
    shift: Float32s,
    first: int,
    last: int,
    total: Float32s,
) -> None:
    """For some rows `M` of a CSR matrix, add `M.T @ image` to `total`, where `image = M @ basis - outer(left, shift)`.

    The extra last row of `total` gets `left @ image`. One pass does both products, and never stores `image`. On a
    simulated 100,000 x 500,000 matrix of 10 million entries, at dimension 32 on two cores, the decomposition took 2.0 s
    with this loop and 4.5 s with SciPy's products. scikit-learn's `randomized_svd` took 7.8 s.
    """
    width = basis.shape[1]
    image = np.empty(width, np.float32)
    for row in range(first, last):
        for axis in range(width):
            image[axis] = -left[row] * shift[axis]
        for at in range(starts[row], starts[row + 1]):
            value = values[at]
            source = basis[np.uint32(columns[at])]  # Unsigned, so that Numba need not handle a negative index.
            for axis in range(width):
                image[axis] += value * source[axis]
        for at in range(starts[row], starts[row + 1]):
            value = values[at]
            target = total[np.uint32(columns[at])]
            for axis in range(width):
                target[axis] += value * image[axis]
        for axis in range(width):
            total[len(basis), axis] += left[row] * image[axis]


def _aligned_zeros(rows: int, width: int) -> Float32s:
    """A matrix that starts on a 64-byte cache line. Its rows are read in random order, so each should span few."""
    flat = np.zeros(rows * width + 16, np.float32)
    skipped = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skipped : skipped + rows * width].reshape(rows, width)


def _orthonormalise(matrix: Float32s) -> None:
    """Replace the columns by an orthonormal basis of their span. Their small Gram matrix is far quicker than QR."""
    gram = _inner(matrix, matrix)
    lengths = np.sqrt(np.diag(gram))
    inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    squares, rotation = np.linalg.eigh(gram * np.outer(inverse, inverse))
    scale = (squares > 1e-12 * squares[-1]) / np.sqrt(squares.clip(1e-30))
    change = rotation * scale * inverse[:, None]
    in_parallel(lambda rows: np.matmul(matrix[rows], change, out=matrix[rows]), _blocks(matrix), rows=matrix.size)


def _inner(first: Float32s, second: Float32s) -> Float64s:
    """`first.T @ second` in float64, without a float64 copy of either."""

    def part(rows: slice) -> Float64s:
        wide = first[rows].astype(np.float64)
        return wide.T @ (wide if second is first else second[rows])

    return np.asarray(sum(in_parallel(part, _blocks(first), rows=first.size)))


def _blocks(matrix: Float32s) -> list[slice]:
    return [slice(first, first + BLOCK_ROWS) for first in range(0, len(matrix), BLOCK_ROWS)]
