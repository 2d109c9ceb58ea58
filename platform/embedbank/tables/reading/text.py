"""From files without dependable types to typed tables. Types are judged on every row before any row is handed on."""

import re
import tempfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError, suggest
from embedbank.kernels import in_parallel
from embedbank.tables.reading.columns import Column, Place
from embedbank.tables.reading.delimited import Delimited
from embedbank.tables.reading.header import unnamed
from embedbank.tables.reading.options import Request
from embedbank.tables.reading.readings import Candidate
from embedbank.tables.reading.sources import distinct_files, format_of, is_data
from embedbank.tables.reading.spool import Spool
from embedbank.tables.reading.text_file import TextFile
from embedbank.tables.reading.typed import check_same_columns, parquet_rows, parquet_tables
from embedbank.tables.reading.workbooks import Sheet

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|合计|总计):?")


class Source(Protocol):
    """A table of text cells. `holder` is its name in messages."""

    holder: str
    names: list[str]
    decimal_comma: bool
    local_numbers: bool  # numbers are written as in some country, unlike those of JSON or a workbook
    exported: bool  # embedbank wrote it

    def text_readings(self) -> dict[str, list[Candidate]]:
        """The columns that the source marks as text, each with what else it may be."""

    def batches(self) -> Generator[list[pa.Array], None, None]: ...


def text_tables(paths: list[Path], request: Request, counts: list[int], *, whole: bool) -> Iterator[pa.Table]:
    """`counts` gets the number of rows of each path, before any of its rows is handed on."""
    with tempfile.TemporaryDirectory(prefix="embedbank-") as folder:
        scratch = Path(folder)
        unpacked = [_unpacked(path, request, scratch) for path in paths]
        files = [file for members in unpacked for file in members]
        if all(format_of(file.path) == "parquet" for file in files):
            counts += [sum(parquet_rows(file.path) for file in members) for members in unpacked]
            yield from parquet_tables([file.path for file in files], request, [], whole=whole)
            return
        sources = [_source(file) for file in files]
        for source in sources:
            source.names = request.names(source.names, source.holder)
            check_same_columns(sources[0].names, source.names, sources[0].holder, source.holder)
        texts = {name: readings for source in sources for name, readings in source.text_readings().items()}
        local = all(source.local_numbers for source in sources)
        columns = {
            name: Column(name, request, local_numbers=local, if_text=texts.get(name)) for name in sources[0].names
        }
        while True:
            with Spool(whole=whole) as spool:
                if (found := _convert(sources, columns, spool, request)) is not None:
                    rows = iter(found)
                    counts += [sum(islice(rows, len(members))) for members in unpacked]
                    yield from _finished(columns, spool)
                    return


def _finished(columns: dict[str, Column], spool: Spool) -> Iterator[pa.Table]:
    for column in columns.values():
        column.finish()
        column.remember()
    empty = [name for name, column in columns.items() if column.empty and not column.declared]
    dropped = None
    for table in spool.drain():
        dropped = _decoration(table, columns) if dropped is None else dropped
        # A column with no value at all has no type, and so agrees with whatever type it has elsewhere.
        for name in empty:
            table = table.set_column(table.schema.get_field_index(name), name, pa.nulls(len(table)))
        yield table.drop_columns(dropped)


def _convert(sources: list[Source], columns: dict[str, Column], spool: Spool, request: Request) -> list[int] | None:
    """One pass over the sources, which gives each one's number of rows. None if late values changed a column's type,
    so that another pass is needed."""
    counts: list[int] = []
    for column in columns.values():
        column.restart()

    def add(cells: dict[str, pa.Array], place: Place) -> None:
        work = sum(map(len, cells.values())) // 8
        converted = in_parallel(lambda name: columns[name].convert(cells[name], place), columns, rows=work)
        if all(column.settled for column in columns.values()):
            table = pa.table(converted, list(columns))
            table = table if place.exported else _without_empty_rows(table)
            spool.add(table)
            counts[-1] += len(table)

    for source in sources:
        row = 1
        counts.append(0)
        for column in columns.values():
            column.total = 0
        with closing(source.batches()) as batches:
            for batch in batches:
                cells, rows = dict(zip(source.names, batch, strict=True)), len(batch[0])
                body = rows - (not source.exported and _ends_like_a_total(batch))
                place = Place(source.holder, row, source.decimal_comma, source.exported)
                add({name: cells[name][:body] for name in cells}, place)
                if body < rows and not any(columns[name].adds_up_to(cells[name][body:]) for name in cells):
                    last = Place(source.holder, row + body, source.decimal_comma)
                    add({name: cells[name][body:] for name in cells}, last)
                row += rows
    proven = {column.convention for column in columns.values()} | {*request.conventions.date_orders.values()}
    if all(source.local_numbers for source in sources):
        proven |= {*request.conventions.decimal_marks.values()}
    for column in columns.values():
        column.adopt(proven)
    settled = all(column.settled for column in columns.values())
    if settled and not spool.schemas:
        add({name: pa.nulls(0, pa.string()) for name in columns}, Place(sources[0].holder, 1))
    return counts if settled else None


def _ends_like_a_total(batch: list[pa.Array]) -> bool:
    label = next((cell for column in batch if (cell := column[-1].as_py())), "")
    return isinstance(label, str) and _TOTAL.fullmatch(label.strip()) is not None


def _without_empty_rows(table: pa.Table) -> pa.Table:
    if len(table.columns) == 1 or not all(column.null_count for column in table.columns):
        return table
    filled = table[0].is_valid()
    for column in table.columns[1:]:
        filled = pc.or_(filled, column.is_valid())
    return table.filter(filled)


def _decoration(first: pa.Table, columns: dict[str, Column]) -> list[str]:
    """The unnamed columns that are no data: empty ones, and a first one that only numbers the rows."""
    numbers = first[0][:1000].to_pylist() if first[0].type == pa.int64() else [None]
    counts_rows = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return [
        name
        for position, (name, column) in enumerate(columns.items())
        if name == unnamed(position) and not column.declared and (column.empty or (position == 0 and counts_rows))
    ]


def _source(file: TextFile) -> Source:
    match format_of(file.path):
        case "workbook":
            return Sheet(file.path, file.holder, file.request)
        case "json":
            from embedbank.tables.reading.json_lines import JsonLines

            return JsonLines(file)
        case "parquet":
            raise InputError(f"{file.holder} is Parquet and the other files are not. Read them separately.")
    return Delimited(file)


def _unpacked(path: Path, request: Request, scratch: Path) -> list[TextFile]:
    """The file itself, or the tables in a zip archive."""
    if path.suffix.lower() != ".zip":
        return [TextFile(path, str(path), request, scratch)]
    try:
        with zipfile.ZipFile(path) as archive:
            held = sorted(member.filename for member in archive.infolist() if not member.is_dir())
            earlier = request.conventions.options.get("member")
            wanted = request.options.get("member") or (earlier if earlier in held else None)
            names = [name for name in held if (name == wanted if wanted else is_data(Path(name)) or len(held) == 1)]
            if not names:
                hint = suggest(wanted or "", held) or f" Choose one of its files with member: {', '.join(held[:20])}."
                raise InputError(f"{path} holds no {repr(wanted) if wanted else 'table'}.{hint}")
            folder = tempfile.mkdtemp(dir=scratch)
            members = {Path(archive.extract(name, folder)): f"{name} in {path}" for name in names}
            return [TextFile(file, members[file], request, scratch) for file in distinct_files(list(members))]
    except (zipfile.BadZipFile, RuntimeError, OSError) as error:
        raise InputError(f"{path} cannot be unpacked: {error}.") from error
