"""The two ways to make a text a row of numbers. Each is fitted without labels, and gives rows of length 1 at most."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from embedbank.aliases import Array, Float32s, Int32s
from embedbank.models.text.documents import Documents
from embedbank.text.hashing import WIDTH, TermWeights, term_counts
from embedbank.text.pretrained import unit_length

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

NEARBY = 8
"""Each word is paired with this many before it, which cross-validates better on bank queries and on product names."""
MOST_COEFFICIENTS = 16_000_000
"""Only the commonest terms are kept once terms times classes pass this, which holds a text's model to 64 MB."""


@dataclass(frozen=True, eq=False)
class Terms:
    """TF-IDF of the hashed terms that at least two training rows had."""

    least_kept: ClassVar[float] = 0.15
    """The share that dropout keeps for many classes, by cross-validation on bank queries. Terms overlap a lot."""
    weights: TermWeights

    @classmethod
    def fit(cls, documents: Documents, outputs: int) -> "Terms":
        counts = term_counts(documents.texts, NEARBY)
        weights = TermWeights.fit(counts)
        rows = np.bincount(counts.indices, np.repeat(documents.shares.getnnz(axis=0), np.diff(counts.indptr)))
        recurring = np.flatnonzero(rows[weights.terms] >= 2)
        commonest = recurring[np.argsort(-weights.frequencies[recurring], kind="stable")]
        kept = np.sort(commonest[: MOST_COEFFICIENTS // outputs])
        return cls(TermWeights(weights.terms[kept], weights.frequencies[kept], weights.texts))

    def matrix(self, documents: Documents) -> "csr_matrix":
        """A row for each distinct text."""
        from scipy.sparse import csr_matrix

        counts = term_counts(documents.texts, NEARBY)
        counts.data[self._places[counts.indices] < 0] = 0
        counts.eliminate_zeros()
        rows = self.weights.weigh(counts)
        return csr_matrix(
            (rows.data, self._places[rows.indices], rows.indptr), (rows.shape[0], len(self.weights.terms))
        )

    @cached_property
    def _places(self) -> Int32s:
        """The column of each hashed term, or -1."""
        places = np.full(WIDTH, -1, np.int32)
        places[self.weights.terms] = np.arange(len(self.weights.terms))
        return places

    def to_arrays(self) -> dict[str, Array]:
        weights = self.weights
        return {"terms": weights.terms, "frequencies": weights.frequencies, "texts": np.array([weights.texts])}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Terms":
        return cls(TermWeights(arrays["terms"], arrays["frequencies"], int(arrays["texts"][0])))


@dataclass(frozen=True, eq=False)
class Meanings:
    """The pretrained encoder's vectors, less the `mean` that all the texts of one subject share."""

    least_kept: ClassVar[float] = 0.4
    """As for `Terms`."""
    mean: Float32s

    @classmethod
    def fit(cls, documents: Documents, outputs: int) -> "Meanings":
        assert documents.vectors is not None
        return cls(documents.vectors.mean(axis=0))

    def matrix(self, documents: Documents) -> "csr_matrix":
        """A row for each distinct text."""
        from scipy.sparse import csr_matrix

        assert documents.vectors is not None
        return csr_matrix(unit_length(documents.vectors - self.mean))

    def to_arrays(self) -> dict[str, Array]:
        return {"mean": self.mean}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Meanings":
        return cls(arrays["mean"])


Representation = Terms | Meanings
REPRESENTATIONS: dict[str, type[Representation]] = {"terms": Terms, "meanings": Meanings}
"""Under the names that saved models record."""
