"""Parsers of text as numbers, booleans, IDs and vectors. Each raises ValueError if any value does not fit."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.tables.buffers import flags, text_array, text_buffers, to_numbers

_CURRENCY = "[$€£¥₹]"
_SPACES = r"\pZ'’"  # noqa: RUF001
_LONGEST_EXACT = 15  # digits that a double always keeps
_TRUTH = {"true": True, "false": False}
_ANSWERS = _TRUTH | {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False, "1": True, "0": False}


def _require(fits: pa.Array) -> None:
    """Raise ValueError unless every value that is not null fits."""
    if fits.false_count:
        raise ValueError


def might_be_padded(text: pa.Array) -> bool:
    """Whether any value may be empty or have space around it. This look at the bytes spares clean columns a copy."""
    offsets, unsigned = text_buffers(text)
    data = unsigned.view(np.int8)  # Bytes beyond ASCII are negative.
    if np.count_nonzero(offsets[1:] == offsets[:-1]) > text.null_count:
        return True
    if len(text) == 0 or data.min(initial=127) > ord(" "):
        return False
    return bool(min(data.take(offsets[:-1], mode="clip").min(), data.take(offsets[1:] - 1).min()) <= ord(" "))


def has_non_digit_ending(text: pa.Array) -> bool:
    """Whether any value ends in something other than a digit, as all markers of a missing value do."""
    offsets, data = text_buffers(text)
    return len(data) > 0 and bool((data.take(offsets[1:] - 1) - ord("0")).max(initial=0) > 9)


def unchanged(text: pa.Array) -> pa.Array:
    return text


def integers(text: pa.Array) -> pa.Array:
    """Plain integers, without leading zeros."""
    _refuse_codes(text)
    return text.cast(pa.int64())


def padded_integers(text: pa.Array) -> pa.Array:
    """Where integers were asked for, 007 and 7.0 are 7."""
    _require(pc.match_substring_regex(text, r"^[-+]?\d+(\.0)?$"))
    return pc.replace_substring_regex(text, r"^\+|\.0$", "").cast(pa.int64())


def floats(text: pa.Array) -> pa.Array:
    """Plain numbers. NaN becomes null. Integers too long for 64 bits, and 12E345, are refused, since they are codes."""
    _refuse_codes(text)
    numbers = text.cast(pa.float64())
    view = to_numbers(numbers, np.float64)
    if -(10**_LONGEST_EXACT) < view.min(initial=0) <= view.max(initial=0) < 10**_LONGEST_EXACT:
        return numbers
    _require(pc.invert(pc.match_substring_regex(text, r"^-?\d{19,}$")))
    return _in_range(text, pc.if_else(pc.is_nan(numbers), pa.NA, numbers))


def padded_floats(text: pa.Array) -> pa.Array:
    """Where floats were asked for, 007 is 7."""
    return _in_range(text, text.cast(pa.float64()))


def _in_range(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """Refuse digits that became infinite."""
    _require(pc.invert(pc.match_substring_regex(text.filter(pc.is_inf(numbers)), r"\d")))
    return numbers


def formatted(text: pa.Array, decimal: str, kind: pa.DataType) -> pa.Array:
    """Numbers as a spreadsheet shows them: 1,234.50 or 1 234,50 or ($12.00) or 12%."""
    thousands = "." if decimal == "," else ","
    if len(pc.unique(pc.extract_regex(text, f"(?P<sign>{_CURRENCY})").drop_null().field(0))) > 1:
        raise ValueError
    text = pc.replace_substring_regex(text, rf"\pZ?{_CURRENCY}\pZ?", "")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$|^\x{2212}(.*)", r"-\1\2\3")
    in_threes = rf"(?:[{thousands}{_SPACES}]\d{{3}})+"
    indian = rf"(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    integer = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:{in_threes}|{indian})"
    number = rf"^[-+]?(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?(?:\pZ?%)?$"
    _require(pc.match_substring_regex(text, number))
    text = pc.replace_substring(pc.replace_substring_regex(text, rf"^\+|[{thousands}{_SPACES}]", ""), decimal, ".")
    text = pc.replace_substring(text, "%", "e-2")
    return integers(text) if kind == pa.int64() else floats(text)


def booleans(text: pa.Array, declared: bool = False) -> pa.Array:
    """True and false. A column that was `declared` boolean may also hold yes, no, 1, 0 and the like."""
    words = _ANSWERS if declared else _TRUTH
    positions = pc.index_in(pc.ascii_lower(text), text_array(list(words)))
    if positions.null_count > text.null_count:
        raise pa.ArrowInvalid("Not every value is true or false")
    return flags(np.array(list(words.values()))).take(positions)


def integer_ids(text: pa.Array) -> pa.Array:
    """Only text that the integer gives back exactly: 7, but neither 007 nor +7."""
    numbers = integers(text)
    if (text_buffers(text)[1] < ord("0")).any() and not numbers.cast(text.type).equals(text):
        raise ValueError
    return numbers


def decimal_ids(text: pa.Array) -> pa.Array:
    """Integers that were all written as 7.0, which pandas does to a column with a gap."""
    _require(pc.ends_with(text, ".0"))
    return integer_ids(pc.utf8_slice_codeunits(text, 0, -2))


def grouped_ids(text: pa.Array, marks: str) -> pa.Array:
    """Integers that a spreadsheet's number format has written as 12,345."""
    _require(pc.match_substring_regex(text, rf"^\d{{1,3}}([{marks}]\d{{3}})*$"))
    return integer_ids(pc.replace_substring_regex(text, f"[{marks}]", ""))


def text_ids(text: pa.Array) -> pa.Array:
    """Any text, except a long number whose digits a spreadsheet has dropped, such as 1.23457E+15."""
    if (text_buffers(text)[1] == ord("+")).any():
        _require(pc.invert(pc.match_substring_regex(text, r"^\d([.,]\d+)?[eE]\+\d\d$")))
    return text


def number_lists(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """Lists such as [0.5, 1.5]."""
    _require(pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]")))
    inside = pc.utf8_trim(text, "[] \n")
    empty = pc.equal(inside, "")
    items = pc.split_pattern_regex(pc.if_else(empty, None, inside), r"\s*,\s*|\s+")
    return pc.if_else(empty, pa.scalar([], pa.list_(kind)), items.cast(pa.list_(kind)))


def infinities(text: pa.Array) -> pa.Array:
    """Parse the strings that stand for infinite numbers in JSON."""
    _require(pc.match_substring_regex(text, "^-?inf$"))
    return text.cast(pa.float64())


def json_lists(text: pa.Array) -> pa.Array:
    """Parse cells that are all JSON lists."""
    _require(pc.starts_with(text, "["))
    try:
        return pa.array([cell and orjson.loads(cell) for cell in text.to_pylist()])
    except (TypeError, OverflowError) as error:
        raise ValueError from error


def _refuse_codes(text: pa.Array) -> None:
    """Refuse 007 and 0x1F, which are codes although Arrow would take them for numbers."""
    offsets, data = text_buffers(text)
    if len(data) < 2:
        return
    starts = offsets[:-1].astype(np.intp)
    first = data.take(starts, mode="clip")
    second = data[1:].take(starts, mode="clip")
    if ((first == ord("0")) & (second != ord(".")) & (second | 32 != ord("e")) & (np.diff(offsets) > 1)).any():
        raise ValueError
