"""The text formats of embedding tools: word2vec (also fastText and node2vec), GloVe, and TensorBoard's Projector.

A line of word2vec or GloVe text is a key and then its numbers, with spaces between and no quotes. word2vec has the
number of keys and dimensions on a line above. The Projector has a file of numbers and a file of keys.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Float32s
from embedbank.embeddings.versions import Version, to_vector_column
from embedbank.errors import InputError
from embedbank.tables.arrays import first_refused
from embedbank.tables.buffers import text_array
from embedbank.tables.keys import TEXT
from embedbank.tables.reading.text.text_file import TextFile
from embedbank.tables.reading.values import integer_ids

_BATCH_ROWS = 1 << 13
_SHAPE = re.compile(r"\s*(\d+) +(\d+)\s*")
_NUMBER = re.compile(r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)")
_FRACTION = r"[-+]?\d*(?:\.\d+|(?:\.\d*)?[eE][-+]\d+)"
# A key may hold spaces. One that ends in a fraction cannot be told from a line with a number too many.
_ENDS_IN_FRACTION = rf"\s{_FRACTION}$"


def first_line(file: TextFile) -> str:
    with file.lines() as lines:
        return next((line for line in lines if line.strip()), "")


def is_word_vectors(line: str) -> bool:
    """Whether a file's first line is that of word2vec or GloVe text. No header of a table ends in fractions."""
    return bool(_SHAPE.fullmatch(line)) or any(re.fullmatch(_FRACTION, number) for number in _last_numbers(line))


def is_bare_matrix(line: str) -> bool:
    """Whether a file's first line starts with a number that is no key, as that of the Projector's vectors does."""
    return re.match(rf"{_FRACTION}\s", line) is not None


def is_header(line: str) -> bool:
    """Whether the first line of a matrix names its columns."""
    return re.search(r"(?i)[a-df-z]", line) is not None and re.search(_FRACTION, line) is None


def read_word_vectors(file: TextFile) -> tuple[pa.Array, Float32s]:
    """The keys and vectors in word2vec or GloVe text."""
    shape = _SHAPE.fullmatch(first_line(file))
    dim = int(shape[2]) if shape else None
    keys = []
    blocks = []
    with file.lines() as text:
        numbered = ((number, line.strip(" \t\r\n")) for number, line in enumerate(text, 1))
        filled = islice(((number, line) for number, line in numbered if line), 1 if shape else 0, None)
        while batch := list(islice(filled, _BATCH_ROWS)):
            numbers, lines = zip(*batch, strict=True)
            # A key may end in a number, as in "route 66", but hardly all of the first few do.
            dim = dim or max(1, min(len(_last_numbers(line)) for line in lines[:10]))
            try:
                words, block = _split_lines(text_array(lines), dim)
            except ValueError as error:
                at = first_refused(lambda part, dim=dim: _split_lines(part, dim), text_array(lines))  # type: ignore[misc]
                raise InputError(
                    f"{file.where}, line {numbers[at]}: {lines[at]!r:.80} is not a key and {dim} numbers."
                ) from error
            keys.append(words)
            blocks.append(block)
    count = sum(map(len, keys))
    if not count or (shape and int(shape[1]) != count):
        promised = f", but its first line promises {int(shape[1]):,}. It may have been cut short" if shape else ""
        raise InputError(f"{file.where} has {count:,} vectors{promised}.")
    return _as_keys(pa.concat_arrays(keys)), np.concatenate(blocks)


def read_key_lines(file: TextFile) -> pa.Array:
    """The keys in a file that has one on each line, with no header. A quote may be a key of its own."""
    with file.lines() as text:
        lines = list(filter(None, (line.strip(" \t\r\n") for line in text)))
    if all(re.fullmatch('".+"', line) for line in lines):  # A spreadsheet has saved it.
        lines = [line[1:-1].replace('""', '"') for line in lines]
    return _as_keys(text_array(lines))


def write_word_vectors(version: Version, file: BinaryIO, *, with_shape: bool) -> None:
    """Write word2vec text, or GloVe text if not `with_shape`."""
    keys = _writable_keys(version, f"|{_ENDS_IN_FRACTION}")
    if with_shape:
        file.write(f"{version.rows} {version.dim}\n".encode())
    for start, numbers in _number_lines(version, " "):
        _write_lines(pc.binary_join_element_wise(keys.slice(start, _BATCH_ROWS), numbers, pa.scalar(" ", TEXT)), file)


def write_projector(version: Version, vectors_file: BinaryIO, keys_file: BinaryIO) -> None:
    """Write the Projector's two files. A file of keys alone must have no header."""
    _write_lines(_writable_keys(version, ""), keys_file)
    for _, numbers in _number_lines(version, "\t"):
        _write_lines(numbers, vectors_file)


def _last_numbers(line: str) -> list[str]:
    """The numbers that a line ends in. Its first word is never one of them."""
    return list(takewhile(_NUMBER.fullmatch, reversed(re.split(r"[ \t]+", line.strip(" \t\r\n"))[1:])))


def _split_lines(lines: pa.Array, dim: int) -> tuple[pa.Array, Float32s]:
    """Split lines into keys and vectors, or raise ValueError."""
    cells = pc.ascii_split_whitespace(lines, max_splits=dim, reverse=True)
    keys = pc.list_element(cells, 0)
    numbers = pc.list_slice(cells, 1).flatten().cast(pa.float32())
    if pc.match_substring_regex(keys, _ENDS_IN_FRACTION).true_count:
        raise ValueError
    return keys, numbers.to_numpy().reshape(len(lines), dim)


def _as_keys(words: pa.Array) -> pa.Array:
    """Integers if every word is a plain one, as in other text files."""
    with suppress(ValueError):
        return integer_ids(words)
    return words


def _writable_keys(version: Version, also_refused: str) -> pa.Array:
    """The keys as text. These formats have no quotes, so some keys would not read back."""
    keys = version.keys.cast(TEXT)
    refused = keys.filter(pc.match_substring_regex(keys, rf"^$|^\s|\s$|[\t\n\r\v\f]{also_refused}"))
    if len(refused):
        raise InputError(f"The key {refused[0].as_py()!r:.80} cannot be written in this format. Use .parquet or .csv.")
    return keys


def _number_lines(version: Version, separator: str) -> Iterator[tuple[int, pa.Array]]:
    """Batches of vectors as text, each with its first row's number. A number has the fewest digits that keep it."""
    for start in range(0, version.rows, _BATCH_ROWS):
        vectors = to_vector_column(version.vectors[start : start + _BATCH_ROWS]).cast(pa.large_list(TEXT))
        # Whole numbers get a point too, so that no line looks like a header.
        numbers = pc.replace_substring_regex(vectors.values, r"^-?\d+$", r"\0.0")
        yield start, pc.binary_join(pa.LargeListArray.from_arrays(vectors.offsets, numbers), pa.scalar(separator, TEXT))


def _write_lines(lines: pa.Array, file: BinaryIO) -> None:
    file.write("".join(f"{line}\n" for line in lines.to_pylist()).encode())
