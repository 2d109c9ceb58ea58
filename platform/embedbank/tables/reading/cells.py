"""Files as batches of text cells: delimited text and JSON Lines through DuckDB, workbooks through calamine."""

import bz2
import csv
import gzip
import io
import lzma
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import IO, Any, Protocol

import duckdb
import pyarrow as pa

from embedbank.errors import InputError, suggest
from embedbank.tables.duck import connect
from embedbank.tables.reading.header import FIRST_ROWS, column_names, header_position
from embedbank.tables.reading.options import Request

BATCH_ROWS = 1 << 17
_LONGEST_LINE = 1 << 23
_OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


class Reread(Exception):
    """The batches so far are void: ask the source for them again."""


class Source(Protocol):
    holder: str
    names: list[str]
    decimal_comma: bool

    def batches(self) -> Iterator[list[pa.Array]]: ...


@dataclass
class TextFile:
    """A file of text, perhaps compressed. `holder` is its name in messages."""

    path: Path
    holder: str
    request: Request
    scratch: Path

    @contextmanager
    def opened(self) -> Iterator[IO[str]]:
        encoding = self.request.options.get("encoding") or "utf-8-sig"
        opener = _OPENERS.get(self.path.suffix.lower(), lambda path: path.open("rb"))
        try:
            with io.TextIOWrapper(opener(self.path), encoding=encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            raise InputError(
                f"{self.holder} is not {encoding.removesuffix('-sig')} text ({error}). "
                "Give its encoding, such as encoding='cp1252', 'gbk' or 'utf-16'."
            ) from error
        except (OSError, EOFError, LookupError, lzma.LZMAError) as error:
            raise InputError(f"{self.holder} cannot be read: {error}.") from error

    @property
    def direct(self) -> bool:
        """Whether DuckDB can read the file as it is. It would take some characters of a path for a glob."""
        odd = self.path.suffix.lower() in _OPENERS and self.path.suffix not in (".gz", ".zst")
        return not (odd or self.request.options.get("encoding") or re.search(r"[*?\[]", str(self.path)))

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch)) / "copy"


class Delimited:
    def __init__(self, file: TextFile) -> None:
        self.file, self.holder = file, file.holder
        with file.opened() as text:
            lines = list(islice(text, FIRST_ROWS + (file.request.options.get("skip_rows") or 0)))
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        self.separator = self._separator(lines)
        self.decimal_comma = self.separator == ";" and not file.request.options.get("decimal")
        rows = list(self._rows(lines, self.separator))
        if rows and re.fullmatch("sep=.?", "".join(rows[0])):
            rows[0] = []
        self.above = header_position(rows, file.request, self.holder)
        self.names = column_names([cell.removeprefix("\ufeff") for cell in rows[self.above]])
        self.tidy: Path | None = None
        if self.above or not file.direct:
            self._write_tidy()

    def batches(self) -> Iterator[list[pa.Array]]:
        query = """FROM read_csv($path, auto_detect = false, header = $header, delim = $separator, quote = '"',
            escape = '"', columns = $columns, max_line_size = $longest, buffer_size = $longest, hive_partitioning = false)"""
        try:
            yield from _fetch(
                query,
                path=str((self.tidy or self.file.path).absolute()),
                header=self.tidy is None,
                separator=self.separator,
                columns={f"c{position}": "VARCHAR" for position in range(len(self.names))},
                longest=_LONGEST_LINE,
            )
        except (duckdb.Error, OSError) as error:
            if self.tidy:
                raise InputError(f"{self.holder} cannot be read: {str(error).splitlines()[0]}") from error
            self._write_tidy()
            raise Reread from error

    def _separator(self, lines: list[str]) -> str:
        """The separator that splits the most rows into the same number of cells."""
        if given := self.file.request.options.get("separator"):
            given = "\t" if given in ("\\t", "tab") else given
            if len(given) != 1:
                raise InputError(f"separator must be one character; got {given!r}.")
            return given

        def agreement(separator: str) -> tuple[int, int]:
            widths = [len(row) for row in self._rows(lines, separator) if len(row) > 1]
            return max(((widths.count(width), width) for width in set(widths)), default=(0, 0))

        best = max(",\t;|", key=agreement)
        # A lone column whose cells hold commas here and there has none in its header.
        return best if 2 * agreement(best)[0] > sum(bool(line.strip()) for line in lines[:3]) else ","

    @staticmethod
    def _rows(lines: Any, separator: str, *, strict: bool = False) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_LINE))
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def _write_tidy(self) -> None:
        """Copy the data rows into the strict form that DuckDB reads, or say which line prevents it."""
        self.tidy, width, line = self.file.new_path(), len(self.names), 0
        with self.file.opened() as text, self.tidy.open("w", encoding="utf-8", newline="") as out:
            write = csv.writer(out, delimiter=self.separator).writerow
            for _ in islice(above := self._rows(text, self.separator), self.above + 1):
                line = above.line_num
            rows, start = self._rows(text, self.separator, strict=True), line
            try:
                for row in rows:
                    if len(row) == width:
                        write(row)
                    elif len(row) > width and not "".join(row[width:]).strip():
                        write(row[:width])
                    elif "".join(row).strip("\x1a \t"):
                        raise csv.Error(f"{self.separator.join(row)!r:.80} has {len(row)} cells, the header {width}")
                    line = start + rows.line_num
            except csv.Error as error:
                raise InputError(
                    f"{self.holder}, line {line + 1}: {error}. Correct the line or its quotes, or give separator."
                ) from error


class JsonLines:
    """Scalars come as text, so that they follow the rules of CSV. Lists and objects keep DuckDB's types."""

    decimal_comma = False

    def __init__(self, file: TextFile) -> None:
        self.holder, self.path = file.holder, file.new_path()
        with file.opened() as text, self.path.open("w", encoding="utf-8", newline="") as out:
            shutil.copyfileobj(text, out)
        with self._errors(), connect() as db:
            query = "DESCRIBE FROM read_json(?, records = true, sample_size = -1, map_inference_threshold = -1)"
            described = db.execute(query, [str(self.path)]).fetchall()
        self.types = {name: kind if kind.endswith(("]", ")")) else "VARCHAR" for name, kind, *_ in described}
        self.names = list(self.types)

    def batches(self) -> Iterator[list[pa.Array]]:
        with self._errors():
            query = "FROM read_json($path, records = true, format = 'auto', columns = $columns)"
            yield from _fetch(query, path=str(self.path), columns=self.types)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0].replace(str(self.path), self.holder)
            raise InputError(f"{self.holder} must hold one JSON object a line. {cause}") from error


class Sheet:
    decimal_comma = False

    def __init__(self, path: Path, holder: str, request: Request) -> None:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

        try:
            with CalamineWorkbook.from_path(path) as workbook:
                sheets = {sheet.name: sheet for sheet in workbook.sheets_metadata}
                visible = [name for name, sheet in sheets.items() if sheet.visible == SheetVisibleEnum.Visible]
                name = request.options.get("sheet")
                if name is not None and name not in sheets:
                    hint = suggest(str(name), sheets) or f" Its sheets are: {', '.join(sheets)}."
                    raise InputError(f"There is no sheet {name!r} in {holder}.{hint}")
                found = {
                    name: rows
                    for name in (visible if name is None else [name])
                    if (rows := workbook.get_sheet_by_name(name).to_python(skip_empty_area=False))
                }
        except (CalamineError, OSError) as error:
            raise InputError(f"{holder} cannot be read as a workbook: {error}.") from error
        if len(found) > 1:
            tops = {name: [list(map(_cell_text, row)) for row in rows[:FIRST_ROWS]] for name, rows in found.items()}
            found = {name: found[name] for name, top in tops.items() if any(map(request.is_header, top))} or found
        if len(found) > 1:
            raise InputError(f"{holder} has several sheets: {', '.join(found)}. Choose one with sheet.")
        name, rows = next(iter(found.items()), (name, []))
        self.holder = f"{holder}, sheet {name!r}" if len(sheets) > 1 else holder
        top = [list(map(_cell_text, row)) for row in rows[: FIRST_ROWS + (request.options.get("skip_rows") or 0)]]
        above = header_position(top, request, self.holder)
        self.names, self.rows = column_names(top[above]), rows[above + 1 :]

    def batches(self) -> Iterator[list[pa.Array]]:
        if self.rows:
            yield [pa.array(map(_cell_text, cells), pa.string()) for cells in zip(*self.rows, strict=True)]


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        # A spreadsheet keeps 15 digits, so a longer whole number must not pass for an exact one.
        return repr(cell) if not cell.is_integer() else str(int(cell)) if abs(cell) < 1e15 else f"{cell:.16e}"
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _fetch(query: str, **parameters: object) -> Iterator[list[pa.Array]]:
    with connect() as db:
        for batch in db.execute(query, parameters).to_arrow_reader(BATCH_ROWS):
            yield batch.columns
