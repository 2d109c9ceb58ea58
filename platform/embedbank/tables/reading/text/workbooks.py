"""A sheet of a workbook as text cells, read by calamine."""

from collections.abc import Generator, Sequence
from datetime import date, time
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from embedbank.errors import InputError, suggest
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.text.header import Header, rows_to_search
from embedbank.tables.reading.text.source import TextSource

Rows = Sequence[Sequence[object]]


class Sheet(TextSource):
    """The sheet that was asked for, or else the only one with data, or else the only one with the wanted columns."""

    def __init__(self, path: Path, where: str, request: ReadRequest) -> None:
        sheets = _sheets(path, where, request.options.get("sheet"))
        searched = rows_to_search(request)
        tops = {name: [list(map(_text, row)) for row in rows[:searched]] for name, rows in sheets.items() if rows}
        names = [name for name, top in tops.items() if any(map(request.is_header, top))] or list(tops)
        if (earlier := request.conventions.options.get("sheet")) in names:
            names = [earlier]
        if len(names) != 1:
            several = f"has several sheets: {', '.join(names)}. Choose one with sheet"
            raise InputError(f"{where} {several if names else 'is empty'}.")
        (name,) = names
        self.where = f"{where}, sheet {name!r}"
        self.header = Header(tops[name], request, self.where)
        self.names = self.header.names
        self._rows = sheets[name][self.header.first_row :]

    def batches(self) -> Generator[list[pa.Array], None, None]:
        if self._rows:
            yield [pa.array(map(_text, cells), pa.string()) for cells in zip(*self._rows, strict=True)]


def _sheets(path: Path, where: str, wanted: str | None) -> dict[str, Rows]:
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            held = workbook.sheet_names
            if wanted is not None and wanted not in held:
                hint = suggest(str(wanted), held) or f" Its sheets are: {', '.join(held)}."
                raise InputError(f"There is no sheet {wanted!r} in {where}.{hint}")
            visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            merged = path.suffix.lower() != ".ods"
            return {
                name: _rows(workbook.get_sheet_by_name(name, load_merged_cells=merged), merged)
                for name in (visible if wanted is None else [wanted])
            }
    except (CalamineError, OSError) as error:
        raise InputError(f"{where} cannot be read as a workbook: {error}.") from error


def _rows(sheet: CalamineSheet, merged: bool) -> Rows:
    """A sheet's cells. One that is merged over several rows, as a key often is, is copied to each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merged else []:
        for row in rows[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = rows[top][left]
    return rows


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # A spreadsheet keeps 15 digits, so a longer whole number must not pass for an exact one.
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.16e}"
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)
