"""Truncated SVD and PCA by subspace iteration, without ever making a sparse matrix dense.

scikit-learn's `randomized_svd` is the same algorithm. It cannot centre a sparse matrix, which `leaves` needs, or start
from the previous version's vectors, which lets a backfill make two passes over the matrix for a cut-off, not six.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from embedbank.aliases import Float32s
from embedbank.kernels import CORES, in_parallel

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


@dataclass(frozen=True)
class Reduced:
    """Each row's coordinates (U times S), and the share of the variance that they keep."""

    vectors: Float32s
    explained: float

    def directions(self, matrix: AnyMatrix) -> Float32s:
        """The (columns, dim) matrix that gives these coordinates to the rows of the `matrix` that was reduced."""
        return (matrix.T @ self.vectors) / np.square(self.vectors).sum(axis=0).clip(1e-30)


def reduce(
    matrix: AnyMatrix,
    dim: int,
    random: np.random.Generator,
    *,
    centre: bool,
    guess: Float32s | None = None,
    iterations: int = ITERATIONS,
) -> Reduced:
    """Truncated SVD of a float32 matrix, or PCA if `centre`. Dimensions beyond the matrix's rank are 0.

    It finds the eigenvectors of the shorter side's Gram matrix. With a `guess` at the vectors, fewer `iterations` do.
    """
    rows, columns = matrix.shape
    mean = np.asarray(matrix.mean(axis=0, dtype=np.float64) if centre else np.zeros(columns), np.float32).ravel()
    ones = np.ones(rows, np.float32)
    tall = rows >= columns
    short = min(rows, columns)
    times_gram = _gram_product(matrix, ones, mean) if tall else _gram_product(matrix.T, mean, ones)

    if isinstance(matrix, np.ndarray) and short <= EXACT_SIDE:
        basis = np.eye(short, dtype=np.float32)
    else:
        basis = random.standard_normal((short, min(short, dim + SPARE_DIRECTIONS)), np.float32)
        if guess is not None:
            hint = (matrix.T @ guess - np.outer(mean, guess.sum(axis=0)) if tall else guess)[:, : basis.shape[1]]
            basis[:, : hint.shape[1]] = hint + 1e-3 * np.abs(hint).mean() * basis[:, : hint.shape[1]]
        for _ in range(iterations):
            basis = _orthonormal(times_gram(basis))

    image = times_gram(basis)
    squares, rotation = np.linalg.eigh(basis.T.astype(np.float64) @ image)
    order = np.argsort(-squares)[: min(dim, np.count_nonzero(squares > 1e-6 * max(squares.max(), 1e-6)))]
    squares = squares[order]
    rotation = rotation[:, order]
    if tall:
        directions = basis @ rotation.astype(np.float32)
        vectors = matrix @ directions - mean @ directions
    else:
        vectors = image @ (rotation / np.sqrt(squares)).astype(np.float32)
    # An axis has no sign of its own, so make its largest coordinate positive.
    vectors *= np.where(vectors.max(axis=0) < -vectors.min(axis=0), np.float32(-1), np.float32(1))
    values = matrix.ravel() if isinstance(matrix, np.ndarray) else matrix.data
    total = np.einsum("i,i->", values, values, dtype=np.float64) - rows * float(mean @ mean)
    explained = float(min(squares.sum() / total, 1)) if total > 0 else 0.0
    return Reduced(np.pad(vectors, ((0, 0), (0, dim - len(order)))), explained)


def _gram_product(matrix: AnyMatrix, left: Float32s, right: Float32s) -> Callable[[Float32s], Float32s]:
    """Return multiplication by `A.T @ A`, where `A = matrix - outer(left, right)`."""
    if isinstance(matrix, np.ndarray):
        centred = matrix - np.outer(left, right)
        return lambda basis: centred.T @ (centred @ basis)
    shifted = left.any() and right.any()

    def product(basis: Float32s) -> Float32s:
        image = matrix @ basis
        if not shifted:
            return np.asarray(matrix.T @ image)
        image -= np.outer(left, np.einsum("i,ij->j", right, basis))
        return np.asarray(matrix.T @ image - np.outer(right, np.einsum("i,ij->j", left, image)))

    def on_all_cores(basis: Float32s) -> Float32s:
        parts = np.array_split(basis, min(CORES, basis.shape[1]), axis=1)
        return np.hstack(in_parallel(product, parts, rows=matrix.nnz))

    return on_all_cores


def _orthonormal(matrix: Float32s) -> Float32s:
    """An orthonormal basis of the columns' span. Going by their small Gram matrix is far quicker than QR."""
    wide = matrix.astype(np.float64)
    gram = wide.T @ wide
    lengths = np.sqrt(np.diag(gram))
    inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    squares, rotation = np.linalg.eigh(gram * np.outer(inverse, inverse))
    scale = (squares > 1e-12 * squares[-1]) / np.sqrt(squares.clip(1e-30))
    return np.asarray(wide @ (rotation * scale * inverse[:, None]), np.float32)
