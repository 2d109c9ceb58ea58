"""Rows as lines of CSV or JSON, spelled a column at a time."""

import re
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.tables.arrays import is_text, plain
from embedbank.tables.buffers import text_array, to_numbers
from embedbank.tables.keys import TEXT

_FLOATS = {pa.float32(): np.float32, pa.float64(): np.float64}
# A spreadsheet runs a cell that starts like a formula. A signed number is only a number.
# Text with apostrophes in front of that gets one more, so that reading can always take one off.
_FORMULA = r"'*\s*[=+\-@\t\r]"
_NUMBER = r"^[-+]?\d+(\.\d+)?$"
_WORD = re.compile(r"\w+")
_SAFE_UNQUOTED = re.compile(r"\w(?:[\w .:()/-]*[\w)])?")
JSON_MARK = b"} \n"
"""How the first line of exported JSON Lines ends. The space, which JSON ignores, tells the reader who wrote it."""


def header_line(names: list[str], separator: str) -> str:
    """The names in quotes, except one that needs none: see `unquoted_name`."""
    cells = _delimited(text_array(names)).to_pylist()
    if (position := unquoted_name(names)) is not None:
        cells[position] = names[position]
    return separator.join(cells) + "\n"


def unquoted_name(names: list[str]) -> int | None:
    """The position of the name that a header leaves unquoted, if there is one.

    Other programs quote all names, or only those that need it. So one bare name beside a needlessly quoted one tells
    the reader that quotes mark text in this file, and it is ordinary CSV to everybody else.
    """
    words = {position for position, name in enumerate(names) if _WORD.fullmatch(name)}
    last_first = reversed(range(len(names)))
    return next((at for at in last_first if _SAFE_UNQUOTED.fullmatch(names[at]) and words - {at}), None)


def without_apostrophes(text: pa.Array) -> pa.Array:
    """Text as it was before `delimited_lines` guarded it against spreadsheets."""
    if not pc.starts_with(text, "'").true_count:
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1", max_replacements=1)


def delimited_lines(columns: list[pa.Array], separator: str) -> pa.Buffer:
    """Text is quoted, with an apostrophe before what a spreadsheet would run as a formula. Lists are JSON."""
    empty = '""' if len(columns) == 1 else ""  # An empty line would be no row.
    parts = [part for column in columns for part in (_or(_delimited(plain(column)), empty), separator)]
    return _bytes(_joined(*parts[:-1], "\n"))


def json_lines(columns: list[pa.Array], names: list[str]) -> pa.Buffer:
    keys = ["{,"[position > 0] + orjson.dumps(name).decode() + ":" for position, name in enumerate(names)]
    values = [_or(_json(plain(column)), "null") for column in columns]
    return _bytes(_joined(*(part for pair in zip(keys, values, strict=True) for part in pair), "}\n"))


def _delimited(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_timestamp(kind):
        return _iso(column)
    if kind in _FLOATS and not pc.is_finite(column).false_count:
        return _json(column)
    if pa.types.is_nested(kind):
        return _quoted(_json(column))
    text = column.cast(TEXT)
    if pa.types.is_primitive(kind):
        return text
    risky = pc.match_substring_regex(text, f"^{_FORMULA}")
    if risky.true_count:
        text = pc.if_else(pc.and_not(risky, pc.match_substring_regex(text, _NUMBER)), _joined("'", text), text)
    return _quoted(text)


def _json(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_timestamp(kind):
        return _joined('"', _iso(column), '"')
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.cast(TEXT)
    if is_text(kind) and not pc.match_substring_regex(column, r'["\\\x00-\x1f]').true_count:
        return _joined('"', column.cast(TEXT), '"')
    if kind in _FLOATS:
        text = _items(to_numbers(column, _FLOATS[kind]), ",")
        if (infinite := pc.is_inf(column)).true_count:  # JSON has no such number
            text = pc.if_else(infinite, _quoted(column.cast(TEXT)), text)
    elif pa.types.is_fixed_size_list(kind) and kind.value_type in _FLOATS and not column.flatten().null_count:
        size = kind.list_size
        numbers = to_numbers(column.values.slice(column.offset * size, len(column) * size), _FLOATS[kind.value_type])
        text = _joined("[", _items(numbers.reshape(-1, size), "],["), "]")
    else:
        text = text_array([orjson.dumps(value, default=str).decode() for value in column.to_pylist()])
    return pc.if_else(column.is_valid(), text, pa.NA) if column.null_count else text


def _items(numbers: NDArray[Any], between: str) -> pa.Array:
    """The numbers, or the rows of a matrix, as JSON. orjson spells floats several times faster than Arrow."""
    spelled = pa.py_buffer(orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY))
    inside = pa.py_buffer(np.array([numbers.ndim, len(spelled) - numbers.ndim], np.int64))
    return pc.split_pattern(pa.Array.from_buffers(TEXT, 1, [None, inside, spelled]), between).values


def _iso(times: pa.Array) -> pa.Array:
    """With no more digits than each time needs."""
    text = pc.binary_replace_slice(times.cast(pa.timestamp(times.type.unit)).cast(TEXT), 10, 11, "T")
    if times.type.unit != "s":
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return _joined(text, "Z") if times.type.tz else text


def _quoted(text: pa.Array) -> pa.Array:
    return _joined('"', pc.replace_substring(text, '"', '""'), '"')


def _or(text: pa.Array, null: str) -> pa.Array:
    return pc.coalesce(text, text_array([null])[0]) if text.null_count else text


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*(text_array([p])[0] if isinstance(p, str) else p for p in (*parts, "")))


def _bytes(lines: pa.Array) -> pa.Buffer:
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
