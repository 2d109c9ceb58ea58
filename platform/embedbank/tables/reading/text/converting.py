"""From files without dependable types to typed tables. Types are judged on every row before any row is handed on."""

import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.errors import InputError, suggest
from embedbank.kernels import in_parallel
from embedbank.storage.disk import TemporaryFolder
from embedbank.tables.reading.files import DataFile, LocalFile, distinct_files
from embedbank.tables.reading.formats import format_of, is_data, partition_columns
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.parquet_files import Tables, parquet_tables
from embedbank.tables.reading.spool import Spool
from embedbank.tables.reading.text.candidates import Candidate
from embedbank.tables.reading.text.delimited import Delimited
from embedbank.tables.reading.text.header import as_lists
from embedbank.tables.reading.text.inference import Place, TypeInference
from embedbank.tables.reading.text.source import TextSource
from embedbank.tables.reading.text.text_file import TextFile

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|合计|总计):?")


def text_tables(given: Sequence[LocalFile], request: ReadRequest, counts: list[int]) -> Iterator[pa.Table]:
    """The files' rows under one schema. Every file's row count is appended to `counts` before the first rows come."""
    with TemporaryFolder() as folder:
        unpacked = [_unpacked(file, request, Path(folder)) for file in given]
        files = [file for members in unpacked for file in members]
        file_counts: list[int] = []
        if all(format_of(file.path) == "parquet" for file in files):
            tables = parquet_tables(files, request, file_counts)
        else:
            sources = [_source(TextFile(file, request, Path(folder))) for file in files]
            tables = _typed_tables(sources, files, request, file_counts)
        with closing(tables):
            first = next(tables)
            remaining = iter(file_counts)
            counts += [sum(islice(remaining, len(members))) for members in unpacked]
            lacking = iter(request.lacking_by_file)
            request.lacking_by_file[:] = [set.intersection(*islice(lacking, len(members))) for members in unpacked]
            yield first
            yield from tables


def _typed_tables(sources: list[TextSource], files: list[LocalFile], request: ReadRequest, counts: list[int]) -> Tables:
    """Convert the sources, starting again whenever a late value changes a column's type."""
    texts: dict[str, list[Candidate]] = {}
    for source, file in zip(sources, files, strict=True):
        partitions = request.new_partitions(file.partitions, source.names)
        source.partitions = list(partitions.values())
        source.names = _requested_names(source, [*source.names, *partitions], request)
        texts |= source.text_columns()
        # As in Parquet, a folder's value is text: the next folder may well be `007`.
        texts |= {name: [] for name in source.names[len(source.names) - len(partitions) :]}
    names = request.all_columns([(source.where, source.names) for source in sources])
    local = all(source.local_numbers for source in sources)
    columns = {name: TypeInference(name, request, local, texts.get(name)) for name in names}
    unnamed = {name for source in sources if source.header for name in source.header.unnamed}
    while True:
        with closing(Spool(in_memory=request.in_memory)) as spool:
            counts[:] = _convert(sources, columns, spool, request)
            if all(column.settled for column in columns.values()):
                yield from _finished(columns, spool, unnamed)
                return


def _requested_names(source: TextSource, found: list[str], request: ReadRequest) -> list[str]:
    """The names as the request spells them. Those that a header repeats are noted as lists, for all input to come."""
    try:
        names = request.names(found, source.where)
    except InputError as error:
        raise InputError(f"{error}{source.header.advice if source.header else ''}") from None
    if source.header and source.header.repeated:
        repeated = {names[found.index(name)] for name in source.header.repeated}
        request.conventions.options["lists"] = sorted(repeated.union(request.conventions.options.get("lists", ())))
    return names


def _cells(source: TextSource, batch: list[pa.Array], request: ReadRequest) -> dict[str, pa.Array]:
    """A batch by the names of its columns, with those that the file's folders stand for."""
    own = source.header.columns(batch) if source.header else batch
    folders = [pa.repeat(pa.scalar(value, pa.string()), len(batch[0])) for value in source.partitions]
    cells = dict(zip(source.names, [*own, *folders], strict=True))
    for name in request.conventions.options.get("lists", ()) if source.header else ():
        if name in cells and cells[name].type == pa.string():  # In this file no row has more than one value.
            cells[name] = as_lists([cells[name]])
    return cells


def _finished(columns: dict[str, TypeInference], spool: Spool, unnamed: set[str]) -> Iterator[pa.Table]:
    """Make the last checks of each column, then hand on the spooled rows."""
    for column in columns.values():
        column.finish()
    empty = [name for name, column in columns.items() if column.empty and not column.declared]
    dropped = None
    for table in spool.drain():
        dropped = _filler_columns(table, columns, unnamed) if dropped is None else dropped
        # A column with no value at all has no type, and so agrees with whatever type it has elsewhere.
        for name in empty:
            table = table.set_column(table.schema.get_field_index(name), name, pa.nulls(len(table)))
        yield table.drop_columns(dropped)


def _convert(
    sources: list[TextSource], columns: dict[str, TypeInference], spool: Spool, request: ReadRequest
) -> list[int]:
    """Make one pass over the sources into `spool`, and return the row count of each."""
    counts: list[int] = []
    for column in columns.values():
        column.restart()

    def add(cells: dict[str, pa.Array], place: Place) -> None:
        work = sum(map(len, cells.values())) // 8  # A cell counts as an eighth of a row of `PARALLEL_ROWS`.
        converted = in_parallel(lambda name: columns[name].convert(cells[name], place), columns, rows=work)
        if all(column.settled for column in columns.values()):
            table = pa.table(converted, list(columns))
            table = table if place.source.exported else _without_empty_rows(table, place.source)
            spool.add(table)
            counts[-1] += len(table)

    for source in sources:
        row = 1
        counts.append(0)
        for column in columns.values():
            column.total = 0
        with closing(source.batches()) as batches:
            for batch in batches:
                rows = len(batch[0])
                cells = _cells(source, batch, request)
                cells |= {name: pa.nulls(rows) for name in columns if name not in cells}
                body = rows - (not source.exported and _ends_like_a_total(batch))
                add({name: cells[name][:body] for name in cells}, Place(source, row))
                if body < rows and not any(columns[name].adds_up_to(cells[name][body:]) for name in cells):
                    add({name: cells[name][body:] for name in cells}, Place(source, row + body))
                row += rows
    # A date order or decimal mark that one column proves, or that earlier input had, settles the other columns.
    proven = {column.convention for column in columns.values()} | {*request.conventions.date_orders.values()}
    if all(source.local_numbers for source in sources):
        proven |= {*request.conventions.decimal_marks.values()}
    for column in columns.values():
        column.adopt(proven)
    if not spool.schemas:
        add({name: pa.nulls(0, pa.string()) for name in columns}, Place(sources[0], 1))
    return counts


def _ends_like_a_total(batch: list[pa.Array]) -> bool:
    """Whether the last row starts with a word such as "Total"."""
    label = next((cell for column in batch if (cell := column[-1].as_py())), "")
    return isinstance(label, str) and _TOTAL.fullmatch(label.strip()) is not None


def _without_empty_rows(table: pa.Table, source: TextSource) -> pa.Table:
    own = table.select(source.names[: len(source.names) - len(source.partitions)]).columns
    if (len(own) == 1 and not (source.header and source.header.absent)) or not all(column.null_count for column in own):
        return table
    return table.filter(reduce(pc.or_, (column.is_valid() for column in own)))


def _filler_columns(first: pa.Table, columns: dict[str, TypeInference], unnamed: set[str]) -> list[str]:
    """The unnamed columns that are no data: empty ones, and a first one that only numbers the rows."""
    numbers = first[0][:1000].to_pylist() if first[0].type == pa.int64() else [None]
    counts_rows = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return [
        name
        for position, (name, column) in enumerate(columns.items())
        if name in unnamed
        and not column.declared
        and column.request.earlier_type(name) == pa.null()
        and (column.empty or (position == 0 and counts_rows))
    ]


def _source(file: TextFile) -> TextSource:
    match format_of(file.path):
        case "workbook":
            from embedbank.tables.reading.text.workbooks import Sheet

            return Sheet(file.path, file.where, file.request)
        case "json":
            from embedbank.tables.reading.text.json_lines import JsonLines

            return JsonLines(file)
        case "parquet":
            raise InputError(f"{file.where} is Parquet and the other files are not. Read them separately.")
        case "ORC or Avro":
            raise InputError(f"{file.where} is ORC or Avro, which embedbank does not read. Export it as Parquet.")
    return Delimited(file)


def _unpacked(file: LocalFile, request: ReadRequest, scratch: Path) -> list[LocalFile]:
    """The file itself, or the tables in a zip archive."""
    if file.path.suffix.lower() != ".zip":
        return [file]
    try:
        with zipfile.ZipFile(file.path) as archive:
            held = sorted(member.filename for member in archive.infolist() if not member.is_dir())
            earlier = request.conventions.options.get("member")
            wanted = request.options.get("member") or (earlier if earlier in held else None)
            names = [name for name in held if (name == wanted if wanted else is_data(Path(name)) or len(held) == 1)]
            if not names:
                hint = suggest(wanted or "", held) or f" Choose one of its files with member: {', '.join(held[:20])}."
                raise InputError(f"{file.where} holds no {repr(wanted) if wanted else 'table'}.{hint}")
            folder = tempfile.mkdtemp(dir=scratch)
            members = {DataFile.of(Path(archive.extract(name, folder))): Path(name) for name in names}
            return [
                LocalFile(
                    Path(one.location),
                    f"{members[one]} in {file.where}",
                    file.partitions | partition_columns(members[one]),
                )
                for one in distinct_files(list(members))
            ]
    except (zipfile.BadZipFile, RuntimeError, OSError) as error:
        raise InputError(f"{file.where} cannot be unpacked: {error}.") from error
