"""The leading singular directions of a matrix, without ever making a sparse one dense."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.embeddings.versions import Matrix
from embedbank.kernels import fast_kernel, in_parallel

SPARE_DIRECTIONS = 10
LANES = 16
"""Subspaces are widened to a multiple of this, which costs nothing: a processor takes that many numbers at once."""
ITERATIONS = 5
BRIEF_ITERATIONS = 1
EXACT_SIDE = 1024
MOST_PIECES = 8
"""A product is summed from pieces whose number follows from the matrix, so that its bits do not depend on the cores."""
BLOCK_ROWS = 2048


@dataclass(frozen=True)
class Reduced:
    """Each row's coordinates (U times S), and the share of the variance that they keep."""

    vectors: Matrix
    explained: float

    def directions(self, matrix: Any) -> Matrix:
        """The (columns, dim) matrix that gives these coordinates to the rows of the `matrix` that was reduced."""
        return (matrix.T @ self.vectors) / np.square(self.vectors).sum(axis=0).clip(1e-30)


def reduce(
    matrix: Any,
    dim: int,
    random: np.random.Generator,
    *,
    centre: bool,
    guess: Matrix | None = None,
    brief: bool = False,
) -> Reduced:
    """Truncated SVD of a sparse or dense float32 matrix, or PCA if `centre`. Dimensions beyond its rank are 0.

    It works on the Gram matrix of the short side: exactly if that is small and dense, and otherwise by subspace
    iteration, which starts from any `guess` at the vectors. With a good guess it can be `brief`.
    """
    # BLAS's threads spin between calls, on the cores that the sparse products need.
    with _libraries().limit(limits=None if isinstance(matrix, np.ndarray) else 1, user_api="blas"):
        return _reduce(matrix, dim, random, centre, guess, BRIEF_ITERATIONS if brief else ITERATIONS)


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _reduce(
    matrix: Any, dim: int, random: np.random.Generator, centre: bool, guess: Matrix | None, iterations: int
) -> Reduced:
    (rows, columns), dense = matrix.shape, isinstance(matrix, np.ndarray)
    mean = np.asarray(matrix.mean(axis=0, dtype=np.float64) if centre else np.zeros(columns), np.float32).ravel()
    tall, short, ones = rows >= columns, min(rows, columns), np.ones(rows, np.float32)
    times_gram = _gram_product(matrix, ones, mean) if tall else _gram_product(matrix.T, mean, ones)

    if dense and short <= EXACT_SIDE:
        basis = np.eye(short, dtype=np.float32)
    else:
        basis = _aligned_zeros(short, min(short, -(-(dim + SPARE_DIRECTIONS) // LANES) * LANES))
        random.standard_normal(dtype=np.float32, out=basis)
        if guess is not None:
            hint = (matrix.T @ guess - np.outer(mean, guess.sum(axis=0)) if tall else guess)[:, : basis.shape[1]]
            basis[:, : hint.shape[1]] = hint + 1e-3 * np.abs(hint).mean() * basis[:, : hint.shape[1]]
        for _ in range(iterations):
            basis = _orthonormal(times_gram(basis))

    image = times_gram(basis)
    squares, rotation = np.linalg.eigh(_inner(basis, image))
    order = np.argsort(-squares)[: min(dim, np.count_nonzero(squares > 1e-6 * max(squares.max(), 1e-6)))]
    squares, rotation = squares[order], rotation[:, order]
    if tall:
        directions = basis @ rotation.astype(np.float32)
        vectors = matrix @ directions - mean @ directions
    else:
        vectors = image @ (rotation / np.sqrt(squares)).astype(np.float32)
    vectors *= np.where(vectors.max(axis=0) < -vectors.min(axis=0), np.float32(-1), np.float32(1))
    values = matrix.ravel() if dense else matrix.data
    total = np.einsum("i,i->", values, values, dtype=np.float64) - rows * float(mean @ mean)
    explained = float(min(squares.sum() / total, 1)) if total > 0 else 0.0
    return Reduced(np.pad(vectors, ((0, 0), (0, dim - len(order)))), explained)


def _gram_product(matrix: Any, left: Matrix, right: Matrix) -> Callable[[Matrix], Matrix]:
    """Multiplication by `A.T @ A`, where `A = matrix - outer(left, right)`."""
    if isinstance(matrix, np.ndarray):
        centred = matrix - np.outer(left, right)
        return lambda basis: centred.T @ (centred @ basis)
    rows = matrix.tocsr()
    arrays = (rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data, left)
    count = int(np.clip(2 * (rows.nnz // (64 * len(right))), 2, MOST_PIECES))
    pieces = list(pairwise([0, *np.searchsorted(rows.indptr, np.arange(1, count) * rows.nnz // count), len(left)]))

    def product(basis: Matrix) -> Matrix:
        shift = right @ basis

        def part(piece: tuple[int, int]) -> Matrix:
            _gram_rows(*arrays, basis, shift, *piece, total := _aligned_zeros(len(basis) + 1, basis.shape[1]))
            return total

        total, *others = in_parallel(part, pieces, rows=rows.nnz)
        for other in others:
            total += other
        if shift.any():
            total[:-1] -= np.outer(right, total[-1])
        return total[:-1]

    return product


def _aligned_zeros(rows: int, width: int) -> Matrix:
    """Rows are read in random order, so each should span as few cache lines as it can."""
    flat = np.zeros(rows * width + LANES, np.float32)
    return flat[-flat.ctypes.data // flat.itemsize % LANES :][: rows * width].reshape(rows, width)


@fast_kernel
def _gram_rows(
    starts: NDArray[np.int64],
    columns: NDArray[np.int32],
    values: Matrix,
    left: Matrix,
    basis: Matrix,
    shift: Matrix,
    first: int,
    last: int,
    total: Matrix,
) -> None:
    """Both halves of the product in one pass, with nothing as big as the long side. The last row is for `left`."""
    width = basis.shape[1]
    image = np.empty(width, np.float32)
    for row in range(first, last):
        for axis in range(width):
            image[axis] = -left[row] * shift[axis]
        for at in range(starts[row], starts[row + 1]):
            value, source = values[at], basis[np.uint32(columns[at])]
            for axis in range(width):
                image[axis] += value * source[axis]
        for at in range(starts[row], starts[row + 1]):
            value, target = values[at], total[np.uint32(columns[at])]
            for axis in range(width):
                target[axis] += value * image[axis]
        for axis in range(width):
            total[len(basis), axis] += left[row] * image[axis]


def _orthonormal(matrix: Matrix) -> Matrix:
    """In place, a basis of the columns' span from their Gram matrix: far quicker than QR if it is tall."""
    lengths = np.sqrt(np.diag(gram := _inner(matrix, matrix)))
    inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    squares, rotation = np.linalg.eigh(gram * np.outer(inverse, inverse))
    scale = (squares > 1e-12 * squares[-1]) / np.sqrt(squares.clip(1e-30))
    change = rotation * scale * inverse[:, None]
    in_parallel(lambda rows: np.matmul(matrix[rows], change, out=matrix[rows]), _blocks(matrix), rows=matrix.size)
    return matrix


def _inner(first: Matrix, second: Matrix) -> NDArray[np.float64]:
    """`first.T @ second` in float64, without a float64 copy of either."""

    def part(rows: slice) -> NDArray[np.float64]:
        wide = first[rows].astype(np.float64)
        return wide.T @ (wide if second is first else second[rows])

    return np.sum(in_parallel(part, _blocks(first), rows=first.size), axis=0)


def _blocks(matrix: Matrix) -> list[slice]:
    return [slice(first, first + BLOCK_ROWS) for first in range(0, len(matrix), BLOCK_ROWS)]
