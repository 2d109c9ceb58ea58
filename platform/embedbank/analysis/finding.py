"""Finding entities by a part of their key, or of the value of any feature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools, Int64s
from embedbank.tables.arrays import plain
from embedbank.tables.buffers import to_flags

_BLOCK_ROWS = 100_000
"""Entities whose features are in memory at once."""
_NO_MATCH, _CONTAINS, _STARTS_WITH, _FEATURE_EQUALS, _KEY_EQUALS = range(5)

ReadFeatures = Callable[[pa.Array], dict[str, pa.Array]]
"""Gives the features to search, by name, for some keys."""


@dataclass(frozen=True)
class Matches:
    """The best `keys` of `total` matches, and the `features` in which those entities hold a word of the text."""

    keys: pa.Array
    total: int
    features: list[str]


def find_entities(keys: pa.Array, read: ReadFeatures, text: str, k: int) -> Matches:
    """Find the entities whose key and features together hold every word of `text`, in any letter case.

    The entity whose key is the text comes first, then those with a feature that equals it, then those with a key or
    feature that starts with it. Ties keep the order of `keys`. Blank text matches every entity.
    """
    words = pc.utf8_lower(text).as_py().split()
    if not words or not len(keys):
        return Matches(keys[:k], len(keys), [])
    blocks = (keys[start : start + _BLOCK_ROWS] for start in range(0, len(keys), _BLOCK_ROWS))
    grades = np.concatenate([_grade(block, read, words) for block in blocks])
    found = np.flatnonzero(grades != _NO_MATCH)
    best = keys.take(found[np.argsort(-grades[found], kind="stable")[:k]])
    columns = _searchable(best, read, words)
    matched = [name for name, column in columns.items() if any(_contains(column, word).any() for word in words)]
    return Matches(best, len(found), matched)


def _grade(keys: pa.Array, read: ReadFeatures, words: list[str]) -> Int64s:
    """Return how well each entity matches, from `_NO_MATCH` to `_KEY_EQUALS`."""
    key_text = _lower_text(keys)
    columns = [key_text, *_searchable(keys, read, words).values()]
    phrase = " ".join(words)
    has_word = [np.any([_contains(column, word) for column in columns], axis=0) for word in words]
    tests = {
        _NO_MATCH: ~np.all(has_word, axis=0),
        _KEY_EQUALS: to_flags(pc.equal(key_text, phrase)),
        _FEATURE_EQUALS: np.any([to_flags(pc.equal(column, phrase)) for column in columns], axis=0),
        _STARTS_WITH: np.any([to_flags(pc.starts_with(column, phrase)) for column in columns], axis=0),
    }
    return np.select(list(tests.values()), list(tests), _CONTAINS)


def _searchable(keys: pa.Array, read: ReadFeatures, words: list[str]) -> dict[str, pa.Array]:
    """Read the features as lower-case text. Numbers and times are left out unless a word has a digit."""
    has_digit = any(character.isdigit() for word in words for character in word)

    def may_match(kind: pa.DataType) -> bool:
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
            return has_digit
        return kind in (pa.string(), pa.large_string(), pa.bool_())

    columns = {name: plain(column) for name, column in read(keys).items()}
    return {name: _lower_text(column) for name, column in columns.items() if may_match(column.type)}


def _lower_text(values: pa.Array) -> pa.Array:
    return pc.utf8_lower(values.cast(pa.large_string())).fill_null("")


def _contains(column: pa.Array, word: str) -> Bools:
    return to_flags(pc.match_substring(column, word))
