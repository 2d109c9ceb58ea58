"""Text as a sparse matrix of hashed terms: words, pairs of words, and runs of characters.

There is no vocabulary, so it works in any language and keeps no text. Saved models and encoders hold columns of this
matrix, so the column of a term must never change.
"""

import functools
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Bytes, Float32s, Int64s
from embedbank.kernels import in_parallel, inline, kernel_sized_by

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

BUCKET_BITS = 20
BUCKETS = 2**BUCKET_BITS
"""Words and pairs of words hash into this many columns, and runs of characters into as many after those."""
WIDTH = 2 * BUCKETS
SHORTEST_RUN = 2
LONGEST_RUN = 5
STEM_LETTERS = 4
BLOCK_TEXTS = 2000
"""Texts are hashed this many at a time, which bounds the memory of terms that are not yet counted."""

_SEPARATOR, _LETTER, _WORD = range(3)
_BASIC_PLANE = 0x10000
_UNSPACED = ((0x0E00, 0x0F00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0xA000), (0xF900, 0xFB00))
"""Scripts that put no space between words: Thai and Lao, Burmese, Khmer, Japanese and Chinese."""
_SPACE = 32
_FNV_OFFSET = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def term_counts(texts: pa.Array | pa.ChunkedArray, nearby: int = 0) -> "csr_matrix":
    """How often each text has each term, as a float32 (texts, WIDTH) matrix. Null and blank texts have no terms.

    Case and punctuation are ignored. In a script without spaces each character is a word. With `nearby`, each word also
    makes a term with each of that many words before it, whatever their order and their endings.

    >>> counts = term_counts(pa.array(["Card lost", "card, LOST!", None]))
    >>> (counts[0] != counts[1]).nnz, counts[2].nnz
    (0, 0)
    """
    from scipy.sparse import vstack

    blocks = [texts.slice(start, BLOCK_TEXTS) for start in range(0, max(len(texts), 1), BLOCK_TEXTS)]
    counted = in_parallel(lambda block: _count_block(block, nearby), blocks)
    return counted[0] if len(counted) == 1 else vstack(counted, format="csr")


@dataclass(frozen=True, eq=False)
class TermWeights:
    """Inverse document frequencies, which make counts into TF-IDF.

    Attributes:
        terms: The columns that any fitted text had, in order.
        frequencies: How many of the fitted texts had each.
        texts: The number of fitted texts.
    """

    terms: Array
    frequencies: Array
    texts: int

    @classmethod
    def fit(cls, counts: "csr_matrix") -> "TermWeights":
        frequencies = np.bincount(counts.indices, minlength=WIDTH).astype(np.int32)
        terms = np.flatnonzero(frequencies).astype(np.int32)
        return cls(terms, frequencies[terms], counts.shape[0])

    def weigh(self, counts: "csr_matrix") -> "csr_matrix":
        """TF-IDF rows of length 1, of which words and characters have equal shares. A new term counts as the rarest."""
        from scipy.sparse import csr_matrix

        values = _tf_idf(counts.data, counts.indices, counts.indptr, self._weights)
        return csr_matrix((values, counts.indices, counts.indptr), counts.shape)

    @functools.cached_property
    def _weights(self) -> Float32s:
        weights = np.full(WIDTH, 1 + np.log(1 + self.texts), np.float32)
        weights[self.terms] -= np.log1p(self.frequencies)
        return weights


@kernel_sized_by("counts")
def _tf_idf(counts: Float32s, columns: Array, starts: Array, weights: Float32s) -> Float32s:
    values = np.empty(len(counts), np.float32)
    squares = np.empty(2)
    for row in range(len(starts) - 1):
        squares[:] = 0
        for place in range(starts[row], starts[row + 1]):
            count = counts[place]
            values[place] = weights[columns[place]] * (count if count <= 1 else 1 + np.log(count))
            squares[columns[place] // BUCKETS] += values[place] ** 2
        scales = 1 / np.sqrt(2 * squares + 1e-30)
        for place in range(starts[row], starts[row + 1]):
            values[place] *= scales[columns[place] // BUCKETS]
    return values


def _count_block(texts: pa.Array | pa.ChunkedArray, nearby: int) -> "csr_matrix":
    from scipy.sparse import csr_matrix

    lowered = pc.utf8_lower(texts.cast(pa.large_string())).to_pylist()
    normal = [unicodedata.normalize("NFKC", text or "") for text in lowered]
    characters = np.frombuffer("".join(normal).encode("utf-32-le"), np.uint32)
    columns, starts = _hash_terms(characters, np.cumsum([0, *map(len, normal)]), _character_kinds(), nearby)
    counts = csr_matrix((np.ones(len(columns), np.float32), columns, starts), (len(texts), WIDTH))
    counts.sum_duplicates()
    return counts.copy()  # Frees the room of the duplicates.


@functools.cache
def _character_kinds() -> Bytes:
    """For each character, whether it separates words, is part of one, or is a word by itself.

    The last entry serves all those beyond the basic plane, which are mostly emoji and rare Chinese characters.
    """
    by_category = {"L": _LETTER, "M": _LETTER, "N": _LETTER, "S": _WORD}
    categories = map(unicodedata.category, map(chr, range(_BASIC_PLANE)))
    kinds = np.array([*(by_category.get(category[0], _SEPARATOR) for category in categories), _WORD], np.uint8)
    for start, stop in _UNSPACED:
        script = kinds[start:stop]
        script[script == _LETTER] = _WORD
    return kinds


@inline
def _extended(digest: np.uint64, value: int | np.uint64) -> np.uint64:
    """One step of the FNV-1a hash."""
    return (digest ^ np.uint64(value)) * _FNV_PRIME


@inline
def _bucket(digest: np.uint64) -> np.int32:
    return np.int32((digest * _GOLDEN_RATIO) >> np.uint64(64 - BUCKET_BITS))


@kernel_sized_by("characters", few=2000)
def _hash_terms(characters: Array, bounds: Int64s, kinds: Bytes, nearby: int) -> tuple[Array, Int64s]:
    """The column of every term of every text, and where each text's terms start."""
    most_per_character = 2 + nearby + 2 * (LONGEST_RUN - SHORTEST_RUN + 1)
    columns = np.empty(most_per_character * len(characters), np.int32)
    starts = np.zeros(len(bounds), np.int64)
    spaced = np.empty(2 * len(characters) + 1, np.uint32)  # One text's words, with a space on both sides of each.
    stems = np.empty(len(characters), np.uint64)
    found = 0
    for text in range(len(bounds) - 1):
        spaced[0] = _SPACE
        length = 1
        for character in characters[bounds[text] : bounds[text + 1]]:
            kind = kinds[min(character, _BASIC_PLANE)]
            if kind != _LETTER and spaced[length - 1] != _SPACE:
                spaced[length] = _SPACE
                length += 1
            if kind != _SEPARATOR:
                spaced[length] = character
                length += 1
            if kind == _WORD:
                spaced[length] = _SPACE
                length += 1
        if spaced[length - 1] != _SPACE:
            spaced[length] = _SPACE
            length += 1

        previous = word = _FNV_OFFSET
        words = letters = 0
        for character in spaced[1:length]:
            if character != _SPACE:
                word = _extended(word, character)
                letters += 1
                if letters <= STEM_LETTERS:
                    stems[words] = word
                continue
            columns[found] = _bucket(word)
            columns[found + 1] = _bucket(_extended(previous * _GOLDEN_RATIO, word))
            found += 2
            for other in stems[max(0, words - nearby) : words]:
                columns[found] = _bucket(_extended(min(other, stems[words]) * _FNV_PRIME, max(other, stems[words])))
                found += 1
            previous = word
            word = _FNV_OFFSET
            words += 1
            letters = 0

        for first in range(length):
            run = _FNV_OFFSET
            for last in range(first, min(first + LONGEST_RUN, length)):
                run = _extended(run, spaced[last])
                if last - first + 1 >= SHORTEST_RUN:
                    columns[found] = BUCKETS + _bucket(run)
                    found += 1
        starts[text + 1] = found
    return columns[:found], starts
