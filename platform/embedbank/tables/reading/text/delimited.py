"""Delimited text as batches of text cells.

Arrow splits blocks of the file on all cores. It forgives wrong quotes, and does not say where a row is short, so from
the first block that is not strictly regular, Python's `csv` takes the rest: it mends what it can and names the line.
"""

import csv
import re
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import compress, islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from embedbank.aliases import Bools
from embedbank.errors import InputError
from embedbank.kernels import ahead
from embedbank.tables.buffers import text_array
from embedbank.tables.exporting.marks import signed_header, unguard_formulas, unquoted_name
from embedbank.tables.reading.text.candidates import Candidate
from embedbank.tables.reading.text.header import Header, could_be_one_column, rows_to_search
from embedbank.tables.reading.text.source import TextSource
from embedbank.tables.reading.text.text_file import TextFile
from embedbank.tables.reading.values import json_lists

BLOCK_BYTES_A_COLUMN = 1 << 19
_LARGEST_BLOCK = 1 << 25
_LONGEST_LINE = 1 << 23
_MENDED_ROWS = 1 << 14
_CELL_LIMIT_LOCK = threading.Lock()
_HIVE_SEPARATOR = "\x01"
_HIVE_NULL = text_array(["\\N"])
_SPELT_SEPARATORS = {"\\t": "\t", "tab": "\t"}
_ALL_QUOTED = re.compile(r'(?:"[^"]*"[,\t]?)+\r?\n')


class Delimited(TextSource):
    """A CSV, TSV or similar file, whose separator and header are found from its first lines."""

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self.where = file.where
        with file.lines() as text:
            lines = list(islice(text, rows_to_search(file.request)))
        options = file.request.options
        own_header = None if options.get("skip_rows") or options.get("header") is False else _exported_header(lines)
        self.exported = own_header is not None
        self.local_numbers = not self.exported
        # Cells may have an apostrophe against spreadsheets. Some exports, such as those of one column, quote all names.
        self._guarded = self.exported or bool(lines and _ALL_QUOTED.fullmatch(lines[0]))
        if own_header is not None:
            self.separator, self.names = own_header
            self._own_header = "".join(lines[: signed_header(self.names, self.separator).count("\n")]).encode()
            self._header_bytes = len(self._own_header)
        else:
            self._find_header(lines)
        self._width = len(self.header.cells if self.header else self.names)

    def _find_header(self, lines: list[str]) -> None:
        file = self.file
        self.separator = self._separator(lines)
        if len(self.separator) > 1:  # Neither Arrow nor `csv` splits at several characters.
            self.file = file.replaced(self.separator, _HIVE_SEPARATOR)
            lines = [line.replace(self.separator, _HIVE_SEPARATOR) for line in lines]
            self.separator = _HIVE_SEPARATOR
        self.decimal_comma = self.separator == ";" and not file.request.options.get("decimal")
        numbered = list(_rows(lines, self.separator))
        rows = [[] if re.fullmatch("sep=.?", "".join(row)) else row for _, row in numbered]
        self.header = Header(list(map(_unguarded, rows)) if self._guarded else rows, file.request, self.where)
        above = self.header.first_row
        titled = above == 2 and not self.header.absent
        if titled and self.separator == "," and could_be_one_column(lines, rows, file.request):
            raise InputError(
                f"{self.where} could be one column {rows[0][0]!r:.80} whose cells hold commas, or a table under that "
                "title. Give separator=';' for the first, or skip_rows=1 for the second."
            )
        self.names = self.header.names
        self._header_bytes = len("".join(lines[: numbered[above - 1][0] if above else 0]).encode())

    def text_columns(self) -> dict[str, list[Candidate]]:
        """In an export a quoted cell is text, or else a list."""
        if not self.exported:
            return {}
        quoted = np.zeros(self._width, bool)
        filled = quoted.copy()
        with self.file.utf8() as stream:
            for block in self._blocks(stream):
                found = (
                    block and not filled.all() and _quoted_columns(self._headless(block), self.separator, len(quoted))
                )
                if not found:
                    break
                quoted |= found[0]
                filled |= found[1]
        return {name: [Candidate(json_lists, "other")] for name in compress(self.names, quoted)}

    def batches(self) -> Generator[list[pa.Array], None, None]:
        with closing(self._cells()) as batches:
            for batch in batches:
                if self.separator == _HIVE_SEPARATOR:
                    batch = [pc.if_else(pc.is_in(cells, _HIVE_NULL), pa.NA, cells) for cells in batch]
                yield list(map(unguard_formulas, batch)) if self._guarded else batch

    def _cells(self) -> Generator[list[pa.Array], None, None]:
        """Split blocks with Arrow while they are regular, and the rest of the file row by row."""
        with self.file.utf8() as stream, closing(ahead(self._split, self._blocks(stream))) as blocks:
            done = self._header_bytes
            for block in blocks:
                if block is None:
                    break
                size, table = block
                done += size
                yield from (batch.columns for batch in table.to_batches() if len(batch))
            else:
                return
        rows = self._mended_rows(done)
        while batch := list(islice(rows, _MENDED_ROWS)):
            yield [pa.array([cell or None for cell in cells], pa.string()) for cells in zip(*batch, strict=True)]

    def _separator(self, lines: list[str]) -> str:
        """The separator that splits the most rows into the same number of cells."""
        if given := self.file.request.options.get("separator"):
            if re.search('["\r\n]', given):
                raise InputError(f"separator cannot hold a quote or a line break; got {given!r}.")
            return _SPELT_SEPARATORS.get(given, given)
        earlier = self.file.request.conventions.options.get("separator") or ""
        for rare in filter(None, (_HIVE_SEPARATOR, "::", earlier if len(earlier) > 1 else "")):  # MovieLens has "::".
            if len({line.count(rare) for line in lines if line.strip()}) == 1 and rare in "".join(lines):
                return rare

        def agreement(separator: str) -> tuple[int, int]:
            widths = [len(row) for _, row in _rows(lines, separator) if len(row) > 1]
            return max(((widths.count(width), width) for width in set(widths)), default=(0, 0))

        best = max((earlier if len(earlier) == 1 else "") + ",\t;|", key=agreement)
        # Without a header, the decimal commas of 1,5;2,5 split the rows as evenly as the separator does.
        if best == "," and not re.search(r"(?<!\d),|,(?!\d)", "".join(lines)):
            best = next((other for other in "\t;" if agreement(other)[0] == agreement(",")[0] > 0), best)
        # A lone column whose cells hold commas here and there has none in its header.
        return best if 2 * agreement(best)[0] > sum(bool(line.strip()) for line in lines[:3]) else ","

    def _blocks(self, stream: IO[bytes]) -> Iterator[bytes | None]:
        """The text below the header, cut after lines that leave no quote open. None where there is no such line."""
        stream.read(self._header_bytes)
        while block := stream.read(min(BLOCK_BYTES_A_COLUMN * self._width, _LARGEST_BLOCK)):
            pieces = [block]
            room = _LONGEST_LINE
            quotes = block.count(b'"') if b'"' in block else 0
            while (quotes % 2 or not pieces[-1].endswith(b"\n")) and (line := stream.readline(room)):
                pieces.append(line)
                quotes += line.count(b'"')
                room -= len(line)
            yield b"".join(pieces) if room else None

    def _headless(self, block: bytes) -> bytes:
        """A block without the headers of further exports that were joined on. No row of an export looks like one."""
        return (b"\n" + block).replace(b"\n" + self._own_header, b"\n")[1:] if self.exported else block

    def _split(self, block: bytes | None) -> tuple[int, pa.Table] | None:
        """The size of a block and its cells, if it is regular."""
        if block is None or not self.separator.isascii() or not _quotes_are_regular(block, self.separator):
            return None
        names = [str(position) for position in range(self._width)]
        try:
            return len(block), pyarrow.csv.read_csv(
                pa.BufferReader(self._headless(block)),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in block),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=not self.exported,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _mended_rows(self, start: int) -> Iterator[list[str]]:
        """The rows from byte `start` on, or an error that says which line cannot be one."""
        width = self._width
        above = 0
        mark = re.escape(self.separator)
        padded = re.compile(rf'(?<![^{mark}]) *("(?:[^"]|"")*+") *(?=[{mark}\r\n]|$)')  # a quoted cell amid spaces
        with self.file.lines() as text:
            while start > 0:
                start -= len(next(text).encode())
                above += 1
            lines = (_with_doubled_quotes(line, mark) if '\\"' in line else line for line in text)
            lines = (padded.sub(r"\1", line) if '" ' in line else line for line in lines)
            line = above
            try:
                for last_line, row in _rows(lines, self.separator, strict=True):
                    if len(row) == width:
                        yield row
                    elif len(row) > width and not "".join(row[width:]).strip():
                        yield row[:width]
                    elif "".join(row).strip("\x1a \t"):
                        shown = self.separator.join(row)
                        raise csv.Error(f"the header has {width} cells, but {shown!r:.80} has {len(row)}")
                    line = above + last_line
            except csv.Error as error:
                raise InputError(
                    f"{self.where}, line {line + 1}: {error}. Correct the line or its quotes, or give separator."
                ) from error


def _exported_header(lines: list[str]) -> tuple[str, list[str]] | None:
    """The separator and the names, if the header is quoted as only an export's is."""
    if not lines or '"' not in lines[0]:
        return None
    start = "".join(lines).replace("\r\n", "\n")
    for separator in ",\t":
        names = _unguarded(next(_rows(lines, separator))[1])
        if unquoted_name(names) is not None and start.startswith(signed_header(names, separator)):
            return separator, names
    return None


def _unguarded(cells: list[str]) -> list[str]:
    return unguard_formulas(text_array(cells)).to_pylist()


def _rows(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line number and its cells. `csv` has one limit on cells for the process, so it is put back."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    while True:
        with _CELL_LIMIT_LOCK:
            limit = csv.field_size_limit(_LONGEST_LINE)
            try:
                row = next(reader, None)
            finally:
                csv.field_size_limit(limit)
        if row is None:
            return
        yield reader.line_num, row


def _with_doubled_quotes(line: str, mark: str) -> str:
    """Respell a line in which quotes are escaped with backslashes, as Spark does, unless it is valid as it stands."""

    def is_made_of(quoted: str) -> bool:
        cell = rf'(?:{quoted}|[^"{mark}\r\n]*+)'
        return re.fullmatch(rf"{cell}(?:{mark}{cell})*+[\r\n]*", line) is not None

    def respelt(cell: re.Match[str]) -> str:
        return re.sub(r'\\(["\\])', lambda escape: escape[1].replace('"', '""'), cell[0])

    escaped = r'"(?:[^"\\]|\\.)*+"'
    return re.sub(escaped, respelt, line) if is_made_of(escaped) and not is_made_of('"(?:[^"]|"")*+"') else line


def _quotes_are_regular(block: bytes, separator: str) -> bool:
    """Whether quotes only open cells, close them, or come doubled inside them."""
    if b'"' not in block:
        return True
    data = np.frombuffer(block, np.uint8)
    borders = np.zeros(256, bool)
    borders[list(f'{separator}\r\n"'.encode())] = True
    quotes = np.flatnonzero(data == ord('"'))
    before = data.take(quotes[::2] - 1, mode="clip")
    after = data.take(quotes[1::2] + 1, mode="clip")
    return len(before) == len(after) and bool(borders.take(before).all() and borders.take(after).all())


def _quoted_columns(block: bytes, separator: str, width: int) -> tuple[Bools, Bools] | None:
    """Which columns have a quoted cell in these whole lines, and which have any value. None if the lines are ragged."""
    data = np.frombuffer(block.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n", np.uint8)
    inside_quotes = np.logical_xor.accumulate(data == ord('"'))
    is_end = ((data == ord(separator)) | (data == ord("\n"))) & ~inside_quotes
    starts = np.concatenate([[0], np.flatnonzero(is_end)[:-1] + 1])
    if len(starts) % width:
        return None
    starts = starts.reshape(-1, width)
    return (data[starts] == ord('"')).any(axis=0), ~is_end[starts].all(axis=0)
