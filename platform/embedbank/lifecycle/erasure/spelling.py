"""Searching text for erased keys."""

import re
from collections import defaultdict

from embedbank.tables.erased import ErasedKeys

SHORTEST = 5
"""A shorter key, such as 7 or 2024, turns up in text by chance, and is not searched for."""
_WORD = re.compile(r"[^\W_]+")


class Spellings:
    """The erased keys by their longest word, so that one pass over a text finds any of them."""

    def __init__(self, erased: ErasedKeys) -> None:
        self._by_word = defaultdict(set)
        for key in (key for keys in erased.by_column.values() for key in list(keys.keys) if len(key) >= SHORTEST):
            self._by_word[max(_WORD.findall(key), key=len, default="")].add(key)

    def are_in(self, text: str) -> bool:
        """Whether the text spells a key, other than as a part of a longer word or number."""
        words = self._by_word.keys() & set(_WORD.findall(text))
        return any(key in text for word in words for key in self._by_word[word])
