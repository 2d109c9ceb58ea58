"""Readings of text as numbers, booleans, IDs and vectors. Each raises ValueError if any value does not fit."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.tables.buffers import flags, text_array, to_numbers

_CURRENCY = "[$€£¥₹]"
_SPACES = r"\pZ'’"  # noqa: RUF001
_LONGEST_EXACT = 15  # digits that a double always keeps
_TRUTH = {"true": True, "false": False}
_ANSWERS = _TRUTH | {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False, "1": True, "0": False}


def might_be_padded(text: pa.Array) -> bool:
    """A quick look at the bytes, which spares clean columns a copy. Bytes beyond ASCII are negative here."""
    offsets, data = _offsets(text), _bytes(text).view(np.int8)
    if np.count_nonzero(offsets[1:] == offsets[:-1]) > text.null_count:
        return True
    if len(text) == 0 or data.min(initial=127) > ord(" "):
        return False
    return bool(min(data.take(offsets[:-1], mode="clip").min(), data.take(offsets[1:] - 1).min()) <= ord(" "))


def might_hold_markers(text: pa.Array) -> bool:
    """Whether any value ends in something else than a digit, as all markers of a missing value do."""
    data = _bytes(text)
    return len(data) > 0 and bool((data.take(_offsets(text)[1:] - 1) - ord("0")).max(initial=0) > 9)


def unchanged(text: pa.Array) -> pa.Array:
    return text


def integers(text: pa.Array) -> pa.Array:
    _refuse_codes(text)
    return text.cast(pa.int64())


def padded_integers(text: pa.Array) -> pa.Array:
    """Where integers were asked for, 007 and 7.0 are 7."""
    return pc.replace_substring_regex(text, r"^\+|\.0$", "").cast(pa.int64())


def floats(text: pa.Array) -> pa.Array:
    _refuse_codes(text)
    numbers = text.cast(pa.float64())
    view = to_numbers(numbers, np.float64)
    if -(10**_LONGEST_EXACT) < view.min(initial=0) <= view.max(initial=0) < 10**_LONGEST_EXACT:
        return numbers
    if _any_match(text, r"^-?\d{19,}$"):
        raise ValueError
    return pc.if_else(pc.is_nan(numbers), pa.NA, numbers)


def formatted(text: pa.Array, decimal: str, kind: pa.DataType) -> pa.Array:
    """Numbers as a spreadsheet shows them: 1,234.50 or 1 234,50 or ($12.00) or 12%."""
    group = "." if decimal == "," else ","
    if len(pc.unique(pc.extract_regex(text, f"(?P<sign>{_CURRENCY})").drop_null().field(0))) > 1:
        raise ValueError
    text = pc.replace_substring_regex(text, rf"\pZ?{_CURRENCY}\pZ?", "")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$|^\x{2212}(.*)", r"-\1\2\3")
    whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:(?:[{group}{_SPACES}]\d{{3}})+|(?:[{group}]\d\d)+[{group}]\d{{3}})"
    number = rf"^[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?(?:\pZ?%)?$"
    if pc.any(pc.invert(pc.match_substring_regex(text, number))).as_py():
        raise ValueError
    text = pc.replace_substring(pc.replace_substring_regex(text, rf"^\+|[{group}{_SPACES}]", ""), decimal, ".")
    text = pc.replace_substring(text, "%", "e-2")
    return integers(text) if kind == pa.int64() else floats(text)


def booleans(text: pa.Array, declared: bool = False) -> pa.Array:
    words = _ANSWERS if declared else _TRUTH
    positions = pc.index_in(pc.ascii_lower(text), text_array(list(words)))
    if positions.null_count > text.null_count:
        raise pa.ArrowInvalid("Not every value is true or false")
    return flags(np.array(list(words.values()))).take(positions)


def integer_ids(text: pa.Array) -> pa.Array:
    """Only text that the integer gives back exactly: 7, but neither 007 nor +7."""
    numbers = integers(text)
    if (_bytes(text) < ord("0")).any() and not numbers.cast(text.type).equals(text):
        raise ValueError
    return numbers


def decimal_ids(text: pa.Array) -> pa.Array:
    """Integers that were all written as 7.0, which pandas does to a column with a gap."""
    if pc.any(pc.invert(pc.ends_with(text, ".0"))).as_py():
        raise ValueError
    return integer_ids(pc.utf8_slice_codeunits(text, 0, -2))


def grouped_ids(text: pa.Array, marks: str) -> pa.Array:
    """Integers that a spreadsheet's number format has written as 12,345."""
    if pc.any(pc.invert(pc.match_substring_regex(text, rf"^\d{{1,3}}([{marks}]\d{{3}})*$"))).as_py():
        raise ValueError
    return integer_ids(pc.replace_substring_regex(text, f"[{marks}]", ""))


def text_ids(text: pa.Array) -> pa.Array:
    """Any text, except a long number whose digits a spreadsheet has dropped, such as 1.23457E+15."""
    if (_bytes(text) == ord("+")).any() and _any_match(text, r"^\d([.,]\d+)?[eE]\+\d\d$"):
        raise ValueError
    return text


def number_lists(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Lists such as [0.5, 1.5]."""
    if pc.any(pc.invert(pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]")))).as_py():
        raise ValueError
    inside = pc.utf8_trim(text, "[] \n")
    empty = pc.equal(inside, "")
    items = pc.split_pattern_regex(pc.if_else(empty, None, inside), r"\s*,\s*|\s+")
    return pc.if_else(empty, pa.scalar([], pa.list_(kind)), items.cast(pa.list_(kind)))


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _offsets(text: pa.Array) -> np.ndarray:
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _bytes(text: pa.Array) -> np.ndarray:
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)


def _refuse_codes(text: pa.Array) -> None:
    """007 and 0x1F are codes, although Arrow would take them for numbers."""
    offsets, data = _offsets(text), _bytes(text)
    if len(data) < 2:
        return
    starts = offsets[:-1].astype(np.intp)
    first, second = data.take(starts, mode="clip"), data[1:].take(starts, mode="clip")
    if ((first == ord("0")) & (second != ord(".")) & (second | 32 != ord("e")) & (np.diff(offsets) > 1)).any():
        raise ValueError
