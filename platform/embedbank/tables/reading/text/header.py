"""Finding the header among the first rows of a sheet or a delimited file, and applying it to the rows below."""

import re
from collections.abc import Sequence
from statistics import median_low

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError
from embedbank.tables.buffers import flags, text_array, to_flags
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.values import has_non_digit_ending

_NUMBER = re.compile(r" *-?\d[\d.,]* *")
_VALUE = re.compile(r"[-+]?\.?\d[\d.,:/ TZeE+-]*")  # a number or a time
_NO_NAME = re.compile(r"(Unnamed: \d+)?")
_GIVE_HEADER = "If it has no header, give header=[its columns' names], or header=False for column_1 and so on."

Rows = Sequence[Sequence[str]]


class Header:
    """A file's header, or the names that stand in for one.

    Attributes:
        first_row: The position of the first row of data.
        cells: The name of each of the file's columns. Jira repeats a name for each value of a list.
        names: Those names, each once.
        repeated: The names that come more than once.
        unnamed: The columns that had no name, here or when pandas read them before.
        absent: Whether the file has no header of its own.
        advice: What to add to the message if a wanted column is missing.
    """

    def __init__(self, rows: Rows, request: ReadRequest, where: str) -> None:
        self._where = where
        self._trusted = request.options.get("header") is True
        given = _given_header(rows, request)
        self.absent = given is not True
        if given is True:
            self.first_row = _header_position(rows, request, where) + 1
            self._written = list(rows[self.first_row - 1])
            self.cells = _tidy_names(self._written)
            self.unnamed = [
                name for name, cell in zip(self.cells, self._written, strict=True) if _NO_NAME.fullmatch(cell.strip())
            ]
        else:
            self.first_row = _first_data_row(rows, request, where)
            first = rows[self.first_row]
            names = list(given or map(unnamed, range(len(first))))
            if len(names) > len(first) or _filled(first[len(names) :]):
                raise InputError(f"header names {len(names)} columns, but {where} has {len(first)}.")
            self.unnamed = list(map(unnamed, range(len(names), len(first))))  # A line may end in a separator.
            self.cells = names + self.unnamed
            self._written = names + [""] * len(self.unnamed)
        self.names = list(dict.fromkeys(self.cells))
        self.repeated = [name for name in self.names if self.cells.count(name) > 1]
        self._check(request)

    def _check(self, request: ReadRequest) -> None:
        """Refuse a header that is a row of data, or that repeats one that must be single."""
        values = [] if self.absent or self._trusted else [name for name in self.cells if _VALUE.fullmatch(name)]
        numbering = self.cells == list(map(str, range(len(self.cells))))  # as pandas names the columns of a matrix
        # Years and dates do name columns, but no ID or time column, and no count of seconds does.
        unlikely = [name for name in values if name in (*request.ids, *request.times) or re.match(r"\d{10}", name)]
        if values and not numbering and (values == self.cells or unlikely):
            raise InputError(
                f"{self._where} starts with {', '.join(self.cells)!r:.80}, which looks like data. {_GIVE_HEADER} "
                "If that is its header, give header=True."
            )
        self.advice = f" {_GIVE_HEADER}" if values else ""
        request.check_single(self.repeated, self._where)

    def columns(self, cells: list[pa.Array]) -> list[pa.Array]:
        """A batch with one array for each of `names`. A row that repeats the header is emptied."""
        cells = self._without_header_rows(cells)
        if not self.repeated:
            return cells
        groups = [[one for one, cell in zip(cells, self.cells, strict=True) if cell == name] for name in self.names]
        return [group[0] if len(group) == 1 else as_lists(group) for group in groups]

    def _without_header_rows(self, cells: list[pa.Array]) -> list[pa.Array]:
        """Empty the rows that are headers, as where two exports were joined. They keep the numbers of the rest."""
        named = [cell.strip() for cell in self._written if cell.strip()]
        if self._trusted or all(map(_VALUE.fullmatch, named)):
            return cells
        if self._written[0][-1:].isalpha() and not has_non_digit_ending(cells[0]):  # as with most IDs and times
            return cells
        cased = {case(name) for name in named for case in (str, str.lower, str.upper, str.title)}
        marked = {form for name in cased for form in (f"\ufeff{name}", f'\ufeff"{name}"')}  # with a byte order mark
        spellings = text_array([*self._written, *cased, *marked, "\ufeff"])
        alike = np.ones(len(cells[0]), bool)
        for column in (column for column, cell in zip(cells, self._written, strict=True) if cell.strip()):
            alike &= to_flags(pc.is_in(column, spellings))
            if not alike.any():
                return cells
        header = list(map(_bare, self._written))
        for row in np.flatnonzero(alike):
            found = [_bare(column[row].as_py() or "") for column in cells]
            alike[row] = found == header
            if sorted(found) == sorted(header) and found != header:
                raise InputError(f"{self._where} repeats its header with the columns in another order. Split it there.")
        if alike.any() and len(cells) == 1 and not self.absent:
            raise InputError(
                f"{self._where} has its header {self.names[0]!r} among its values. "
                "Remove that row, or give header=True if it is a value."
            )
        return [pc.if_else(flags(alike), pa.NA, column) for column in cells]


def as_lists(columns: list[pa.Array]) -> pa.Array:
    """For each row, the list of its cells that are not empty. A row with none gets null."""
    rows = len(columns[0])
    by_row = np.arange(rows * len(columns)).reshape(len(columns), rows).T.ravel()
    cells = pc.utf8_trim_whitespace(pa.concat_arrays(columns).take(by_row))
    filled = pc.fill_null(pc.not_equal(cells, ""), False)
    sizes = to_flags(filled).reshape(rows, len(columns)).sum(axis=1)
    return pa.LargeListArray.from_arrays(np.append(0, sizes.cumsum()), cells.filter(filled), mask=flags(sizes == 0))


def _bare(cell: str) -> str:
    return cell.strip('\ufeff" \t').casefold()


def _given_header(rows: Rows, request: ReadRequest) -> bool | Sequence[str]:
    """The `header` option for this file. That of earlier input gives way to a header that the file has."""
    if (given := request.options.get("header")) is not None:
        return given
    if any(map(request.is_header, rows)):
        return True
    # Asking for column_1 says that there is no header, unless the first row has that name or leaves that name empty.
    numbered = {name for name in (*request.ids, *request.times) if re.fullmatch(r"column_\d+", name)}
    first = next((row for row in rows[request.options.get("skip_rows") or 0 :] if len(row) > 1 and _filled(row)), [])
    return request.conventions.options.get("header", not numbered or not numbered.isdisjoint(_tidy_names(first)))


def _tidy_names(header: Sequence[str]) -> list[str]:
    """The cells of a header with their spaces tidied, and a name for each empty one."""
    return [" ".join(cell.split()) or unnamed(position) for position, cell in enumerate(header)]


def _filled(row: Sequence[str]) -> list[int]:
    return [position for position, cell in enumerate(row) if cell.strip()]


def _first_data_row(rows: Rows, request: ReadRequest, where: str) -> int:
    """Where a file without a header starts. A title cannot be told from a sparse row, so it needs `skip_rows`."""
    skipped = request.options.get("skip_rows")
    filled = [position for position in range(skipped or 0, len(rows)) if _filled(rows[position])]
    if not filled:
        raise InputError(f"{where} is empty.")
    first = rows[filled[0]]
    if skipped is None and _filled(first) == [0] and not _NUMBER.fullmatch(first[0]) and max(map(len, rows)) > 1:
        raise InputError(f"{where} starts with {first[0]!r:.80} alone. Give skip_rows, which is 0 if that is data.")
    return filled[0]


def rows_to_search(request: ReadRequest) -> int:
    """How many rows from the top may hold the header."""
    return 200 + (request.options.get("skip_rows") or 0)


def _header_position(rows: Rows, request: ReadRequest, where: str) -> int:
    """The first row that names the wanted columns, or else the first that spans the table as a title does not."""
    filled = list(map(_filled, rows))
    given = request.options.get("skip_rows")
    if not any(filled[given or 0 :]):
        raise InputError(f"{where} is empty. It needs a header row at least.")
    if given is not None:
        return next(position for position in range(given, len(rows)) if filled[position])
    for position in sorted(range(len(rows)), key=lambda row: len(filled[row]) < 2):  # A title may be a column's name.
        if request.is_header(rows[position]):
            return position
    shown = [p for p, cells in enumerate(filled) if cells and not rows[p][0].startswith("# ")]
    most = max((len(filled[position]) for position in shown), default=0)
    wide = [position for position in shown if len(filled[position]) > most / 2] or [0]
    width = median_low(max(filled[position], default=0) for position in wide)
    first = next(position for position in wide if max(filled[position], default=0) >= width)
    # A row with numbers, right below one that could name some of them, is data under a short header.
    numbers = [_NUMBER.fullmatch(rows[first][cell]) is not None for cell in filled[first]]
    if first - 1 in shown and (all(numbers) or (any(numbers) and filled[first - 1][-1] > 0)):
        return first - 1
    return first


def could_be_one_column(lines: Sequence[str], rows: Rows, request: ReadRequest) -> bool:
    """Whether an apparent title and header could as well be one column with cells such as `Doe, Jane`."""
    if len(rows[0]) != 1 or request.options.get("skip_rows") is not None or request.is_header(rows[1]):
        return False
    digits = [[any(map(str.isdigit, cell)) for cell in row] for row in rows[1:3]]
    return not lines[0].startswith("# ") and digits[0] == digits[-1] and (", " in lines[1] or not any(digits[0]))


def unnamed(position: int) -> str:
    return f"column_{position + 1}"
