"""Telling free text from the other things that a text column may hold: categories, IDs, codes, URLs and dates."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array
from embedbank.tables.arrays import is_text, plain

SAMPLE_ROWS = 5000
"""A column is judged on this many of its values, evenly spaced."""
JUDGED_CHARACTERS = 300
FEWEST_TEXTS = 31
"""A column with fewer distinct values is a category, however long they are. Models give each of those a flag."""
FEWEST_WORDS = 3
"""Names and category labels, such as "Ada Lovelace" or "Group 12", have fewer words than this."""
LEAST_PROSE = 0.4
"""At least this share of the distinct values must be prose. The rest may be short answers, such as "thanks"."""
LEAST_NOVELTY = 0.1
"""If a smaller share of the rows have a value of their own, the values are a long list of categories."""
SENTENCE_WORDS = 6
"""Values of this many words are prose even if they all recur, as canned messages do."""

_WORD = r"^\pP*\pL[\pL\pM'’-]*\pP*$"  # noqa: RUF001
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_CHARACTERS_A_WORD = 2


def is_free_text(values: pa.Array | pa.ChunkedArray) -> bool:
    """Whether a column holds prose: many different values, which are made of words.

    >>> is_free_text(pa.array([f"My card ending {number} has not arrived" for number in range(100)]))
    True
    >>> is_free_text(pa.array([f"https://example.com/my/card/{number}" for number in range(100)]))
    False
    """
    values = plain(values)
    if not is_text(values.type):
        return False
    present = values.filter(pc.greater(pc.binary_length(values), 0))
    sample = present.take(np.linspace(0, len(present) - 1, min(len(present), SAMPLE_ROWS)).astype(np.int64))
    distinct, counts = pc.value_counts(sample).flatten()
    if len(distinct) < FEWEST_TEXTS:
        return False
    is_novel = np.count_nonzero(counts.to_numpy() == 1) >= LEAST_NOVELTY * len(sample)
    return bool(np.mean(_word_counts(distinct) >= (FEWEST_WORDS if is_novel else SENTENCE_WORDS)) >= LEAST_PROSE)


def _word_counts(texts: pa.Array) -> Array:
    """The number of words at the start of each text. What has digits or inner punctuation is no word."""
    beginnings = pc.utf8_slice_codeunits(texts, 0, JUDGED_CHARACTERS)
    tokens = pc.utf8_split_whitespace(beginnings)
    is_word = pc.match_substring_regex(tokens.flatten(), _WORD).to_numpy(zero_copy_only=False)
    words = np.bincount(pc.list_parent_indices(tokens).to_numpy(), is_word, len(texts))
    words[(words < SENTENCE_WORDS) & (2 * words <= pc.list_value_length(tokens).to_numpy())] = 0  # Such as a date.
    unspaced_words = pc.count_substring_regex(beginnings, _UNSPACED).to_numpy() / _CHARACTERS_A_WORD
    return np.maximum(words, unspaced_words)
