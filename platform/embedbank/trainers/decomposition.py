"""The leading singular directions of a matrix, without ever making a sparse one dense."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedbank.kernels import CORES, in_parallel

SPARE_DIRECTIONS = 10
ITERATIONS = 5
WARM_ITERATIONS = 2
EXACT_COLUMNS = 1024


@dataclass(frozen=True)
class Reduced:
    """Each row's coordinates (U times S), the (columns, dim) directions, and the share of variance that they keep."""

    vectors: NDArray[np.float32]
    directions: NDArray[np.float32]
    explained: float


def reduce(
    matrix: Any, dim: int, random: np.random.Generator, *, centre: bool, guess: NDArray[np.float32] | None = None
) -> Reduced:
    """Truncated SVD of a CSR or dense float32 matrix, or PCA if `centre`. Dimensions beyond its rank are 0.

    A narrow dense matrix is solved exactly, and any other by subspace iteration, which a `guess` at the vectors
    shortens.
    """
    rows, columns = matrix.shape
    dense = isinstance(matrix, np.ndarray)
    mean = np.asarray(matrix.mean(axis=0, dtype=np.float64), np.float32).ravel() * centre
    operator = _Centred(matrix, mean)
    if dense and columns <= EXACT_COLUMNS:
        basis = np.eye(columns, dtype=np.float32)
    else:
        basis = _subspace(operator, min(dim + SPARE_DIRECTIONS, rows, columns), random, guess)

    projected = operator.times(basis)
    squares, rotation = np.linalg.eigh(_gram(projected))
    squares, rotation = squares[::-1][:dim], rotation[:, ::-1][:, :dim].astype(np.float32)
    directions = basis @ rotation
    largest = directions[np.abs(directions).argmax(axis=0), np.arange(len(squares))]
    signs = (np.sign(largest) * (squares > 1e-10 * squares[0])).astype(np.float32)
    padding = ((0, 0), (0, dim - len(squares)))
    total = np.square(matrix if dense else matrix.data).sum(dtype=np.float64) - rows * float(mean @ mean)
    explained = float(min(squares.sum() / total, 1)) if total > 0 else 0.0
    return Reduced(np.pad(projected @ (rotation * signs), padding), np.pad(directions * signs, padding), explained)


class _Centred:
    """Products with `matrix - mean`, in blocks of rows that share the cores."""

    def __init__(self, matrix: Any, mean: NDArray[np.float32]) -> None:
        self.mean, self.shape = mean, matrix.shape
        self.work = 0 if isinstance(matrix, np.ndarray) else matrix.nnz
        self.forward, self.backward = (self._blocks(side) for side in (matrix, matrix.T))

    def _blocks(self, matrix: Any) -> list[Any]:
        if isinstance(matrix, np.ndarray):
            return [matrix]
        matrix = matrix.tocsr()
        inner = np.searchsorted(matrix.indptr, np.arange(1, CORES) * (matrix.nnz // CORES))
        return [matrix[start:stop] for start, stop in zip([0, *inner], [*inner, matrix.shape[0]], strict=True)]

    def _product(self, blocks: list[Any], other: NDArray[np.float32]) -> NDArray[np.float32]:
        other = np.ascontiguousarray(other)
        return np.concatenate(in_parallel(lambda block: block @ other, blocks, rows=self.work))

    def times(self, other: NDArray[np.float32]) -> NDArray[np.float32]:
        product = self._product(self.forward, other)
        return product - self.mean @ other if self.mean.any() else product

    def transposed_times(self, other: NDArray[np.float32]) -> NDArray[np.float32]:
        product = self._product(self.backward, other)
        return product - np.outer(self.mean, other.sum(axis=0)) if self.mean.any() else product


def _subspace(
    operator: _Centred, width: int, random: np.random.Generator, guess: NDArray[np.float32] | None
) -> NDArray[np.float32]:
    """An orthonormal basis that nearly holds the leading right singular vectors. Only the short side is normalised."""
    rows, columns = operator.shape
    left = random.standard_normal((rows, width), np.float32)
    if guess is not None:
        left[:, : guess.shape[1]] = guess[:, :width] + 1e-3 * np.abs(guess).mean() * left[:, : guess.shape[1]]
    for _ in range(ITERATIONS if guess is None else WARM_ITERATIONS):
        right = operator.transposed_times(left)
        left = _orthonormal(operator.times(right)) if rows < columns else operator.times(_orthonormal(right))
    return _orthonormal(_orthonormal(operator.transposed_times(left)))


def _gram(matrix: NDArray[np.float32]) -> NDArray[np.float64]:
    wide = matrix.astype(np.float64)
    return wide.T @ wide


def _orthonormal(matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    """A basis of the columns' span from their Gram matrix, which is far quicker than QR for a tall matrix."""
    lengths = np.sqrt(np.diag(gram := _gram(matrix))).clip(1e-30)
    squares, rotation = np.linalg.eigh(gram / np.outer(lengths, lengths))
    scale = (squares > 1e-11 * squares[-1]) / np.sqrt(squares.clip(1e-30))
    return matrix @ (rotation * scale / lengths[:, None] * (lengths[:, None] > 1e-30)).astype(np.float32)
