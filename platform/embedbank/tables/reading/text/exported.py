"""Reading what embedbank exported, in which quotes mark text and so no cell of text needs a guess."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Bools
from embedbank.tables.reading.values import require


def quoted_columns(block: bytes, separator: str, width: int) -> tuple[Bools, Bools] | None:
    """Which columns have a quoted cell in these whole lines, and which have any value. None if the lines are ragged."""
    data = np.frombuffer(block.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n", np.uint8)
    inside_quotes = np.logical_xor.accumulate(data == ord('"'))
    is_end = ((data == ord(separator)) | (data == ord("\n"))) & ~inside_quotes
    starts = np.concatenate([[0], np.flatnonzero(is_end)[:-1] + 1])
    if len(starts) % width:
        return None
    starts = starts.reshape(-1, width)
    return (data[starts] == ord('"')).any(axis=0), ~is_end[starts].all(axis=0)


def infinities(text: pa.Array) -> pa.Array:
    """Parse the strings that stand for infinite numbers in JSON."""
    require(pc.match_substring_regex(text, "^-?inf$"))
    return text.cast(pa.float64())


def json_lists(text: pa.Array) -> pa.Array:
    """Parse cells that are all JSON lists."""
    require(pc.starts_with(text, "["))
    try:
        return pa.array([cell and orjson.loads(cell) for cell in text.to_pylist()])
    except (TypeError, OverflowError) as error:
        raise ValueError from error
