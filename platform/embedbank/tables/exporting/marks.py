"""What an export adds to plain CSV and JSON Lines, for the writer and the reader alike.

A formula guard keeps a spreadsheet from running text. A signature tells the reader that embedbank wrote the file, so
that a quoted "007" or "true" is text. Both leave the file ordinary to other programs, which a comment line or a second
file would not.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.tables.buffers import text_array

# Text that already has apostrophes in front of a formula gets one more, so that reading can always take one off.
_FORMULA = r"'*\s*[=+\-@\t\r]"
_SIGNED_NUMBER = r"^[-+]?\d+(\.\d+)?$"
_WORD = re.compile(r"\w+")
_SAFE_UNQUOTED = re.compile(r"\w(?:[\w .:()/-]*[\w)])?")

JSON_SIGNATURE = b"} \n"
"""How the first line of exported JSON Lines ends. JSON ignores the space."""


def guard_formulas(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(text, f"^{_FORMULA}")
    if not risky.true_count:
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _SIGNED_NUMBER))
    return pc.if_else(risky, pc.binary_replace_slice(text, 0, 0, "'"), text)


def unguard_formulas(text: pa.Array) -> pa.Array:
    """Undo `guard_formulas`."""
    if not pc.starts_with(text, "'").true_count:
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1", max_replacements=1)


def signed_header(names: list[str], separator: str) -> str:
    """The header line of an export: all names in quotes, except the one that `unquoted_name` picks."""
    cells = ['"' + name.replace('"', '""') + '"' for name in guard_formulas(text_array(names)).to_pylist()]
    position = unquoted_name(names)
    if position is not None:
        cells[position] = names[position]
    return separator.join(cells) + "\n"


def unquoted_name(names: list[str]) -> int | None:
    """The position of the name that an export's header leaves unquoted, or None if the header cannot be signed.

    Other programs quote all names, or only those that need it, so one bare name beside a needlessly quoted one is a
    signature. Quoting just the names of text columns would not do: it leaves a table of only text unsigned.
    """
    words = {position for position, name in enumerate(names) if _WORD.fullmatch(name)}
    last_first = reversed(range(len(names)))
    return next((at for at in last_first if _SAFE_UNQUOTED.fullmatch(names[at]) and words - {at}), None)
