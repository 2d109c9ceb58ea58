"""Finding the header among the first rows of a sheet or a delimited file."""

from collections.abc import Sequence
from statistics import median_low

from embedbank.errors import InputError
from embedbank.tables.reading.options import Request


def rows_to_search(request: Request) -> int:
    return 200 + (request.options.get("skip_rows") or 0)


def header_position(rows: Sequence[Sequence[str]], request: Request, holder: str) -> int:
    """The first row that names the wanted columns, or else the first that spans the table as a title does not."""
    filled = [[position for position, cell in enumerate(row) if cell.strip()] for row in rows]
    given = request.options.get("skip_rows")
    if not any(filled[given or 0 :]):
        raise InputError(f"{holder} is empty. It needs a header row at least.")
    if given is not None:
        return next(position for position in range(given, len(rows)) if filled[position])
    most = max(map(len, filled))
    wide = [position for position, cells in enumerate(filled) if len(cells) > most / 2]
    width = median_low(filled[position][-1] for position in wide)
    spanning = [position for position in wide if filled[position][-1] >= width]
    named = (position for position, row in enumerate(rows) if len(filled[position]) > 1 and request.is_header(row))
    return next(named, spanning[0])


def column_names(header: Sequence[str]) -> list[str]:
    return [" ".join(cell.split()) or unnamed(position) for position, cell in enumerate(header)]


def unnamed(position: int) -> str:
    return f"column_{position + 1}"
