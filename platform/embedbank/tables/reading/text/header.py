"""Finding the header among the first rows of a sheet or a delimited file."""

import re
from collections.abc import Sequence
from statistics import median_low

from embedbank.errors import InputError
from embedbank.tables.reading.options import ReadRequest

_NUMBER = re.compile(r" *-?\d[\d.,]* *")


def rows_to_search(request: ReadRequest) -> int:
    """How many rows from the top may hold the header."""
    return 200 + (request.options.get("skip_rows") or 0)


def header_position(rows: Sequence[Sequence[str]], request: ReadRequest, where: str) -> int:
    """The first row that names the wanted columns, or else the first that spans the table as a title does not."""
    filled = [[position for position, cell in enumerate(row) if cell.strip()] for row in rows]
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
    if first - 1 in shown and (all(numbers) or (any(numbers) and len(filled[first - 1]) > 1)):
        return first - 1
    return first


def could_be_one_column(lines: Sequence[str], rows: Sequence[Sequence[str]], request: ReadRequest) -> bool:
    """Whether an apparent title and header could as well be one column with cells such as `Doe, Jane`."""
    if len(rows[0]) != 1 or request.options.get("skip_rows") is not None or request.is_header(rows[1]):
        return False
    digits = [[any(map(str.isdigit, cell)) for cell in row] for row in rows[1:3]]
    return not lines[0].startswith("# ") and digits[0] == digits[-1] and (", " in lines[1] or not any(digits[0]))


def column_names(header: Sequence[str]) -> list[str]:
    """The cells of a header with their spaces tidied, and a name for each empty one."""
    return [" ".join(cell.split()) or unnamed(position) for position, cell in enumerate(header)]


def unnamed(position: int) -> str:
    return f"column_{position + 1}"
