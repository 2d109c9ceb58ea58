"""Delimited text and JSON Lines as batches of text cells, read by DuckDB."""

import bz2
import csv
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, Protocol

import duckdb
import pyarrow as pa

from embedbank.errors import InputError
from embedbank.tables.duck import connect
from embedbank.tables.reading.header import column_names, header_position, rows_to_search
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
        except (OSError, EOFError, LookupError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"{self.holder} cannot be read: {error}.") from error

    @property
    def direct(self) -> bool:
        """Whether DuckDB may read the file as it is. It misses that a .gz is cut off, and takes paths for globs."""
        packed = self.path.suffix.lower() in _OPENERS
        return not (packed or self.request.options.get("encoding") or re.search(r"[*?\[]", str(self.path)))

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch)) / "copy"

    def copy(self, skip_lines: int = 0) -> Path:
        """The file as plain UTF-8."""
        with self.opened() as text, (path := self.new_path()).open("w", encoding="utf-8", newline="") as out:
            for _ in range(skip_lines):
                text.readline()
            shutil.copyfileobj(text, out)
        return path


class Delimited:
    def __init__(self, file: TextFile) -> None:
        self.file, self.holder = file, file.holder
        with file.opened() as text:
            lines = list(islice(text, rows_to_search(file.request)))
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        self.separator = self._separator(lines)
        self.decimal_comma = self.separator == ";" and not file.request.options.get("decimal")
        reader = self._rows(lines, self.separator)
        ends, rows = [], []
        for row in reader:
            ends.append(reader.line_num)
            rows.append([] if re.fullmatch("sep=.?", "".join(row)) else row)
        above = header_position(rows, file.request, self.holder)
        self.names, self._header_line = column_names(rows[above]), ends[above]
        self._body = file.copy(self._header_line) if above or not file.direct else None
        self._tidied = False

    def batches(self) -> Iterator[list[pa.Array]]:
        query = """FROM read_csv($path, auto_detect = false, header = $header, delim = $separator, quote = '"',
            escape = '"', columns = $columns, max_line_size = $longest, buffer_size = $longest,
            hive_partitioning = false)"""
        try:
            yield from _fetch(
                query,
                path=str((self._body or self.file.path).absolute()),
                header=self._body is None,
                separator=self.separator,
                columns={f"c{position}": "VARCHAR" for position in range(len(self.names))},
                longest=_LONGEST_LINE,
            )
        except (duckdb.Error, OSError) as error:
            if self._tidied:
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
        self._body, self._tidied = self.file.new_path(), True
        width, line = len(self.names), self._header_line
        with self.file.opened() as text, self._body.open("w", encoding="utf-8", newline="") as out:
            write = csv.writer(out, delimiter=self.separator).writerow
            rows = self._rows(islice(text, self._header_line, None), self.separator, strict=True)
            try:
                for row in rows:
                    if len(row) == width:
                        write(row)
                    elif len(row) > width and not "".join(row[width:]).strip():
                        write(row[:width])
                    elif "".join(row).strip("\x1a \t"):
                        raise csv.Error(
                            f"the header has {width} cells, but {self.separator.join(row)!r:.80} has {len(row)}"
                        )
                    line = self._header_line + rows.line_num
            except csv.Error as error:
                raise InputError(
                    f"{self.holder}, line {line + 1}: {error}. Correct the line or its quotes, or give separator."
                ) from error


class JsonLines:
    """Scalars come as text, so that they follow the rules of CSV. Lists and objects keep DuckDB's types."""

    decimal_comma = False

    def __init__(self, file: TextFile) -> None:
        self.holder, self.path = file.holder, file.copy()
        if self.path.stat().st_size == 0:
            raise InputError(f"{self.holder} is empty.")
        with self._errors(), connect() as db:
            query = "DESCRIBE FROM read_json(?, records = true, sample_size = -1, map_inference_threshold = -1)"
            described = db.execute(query, [str(self.path)]).fetchall()
            self._check_case(db, [name for name, *_ in described])
        self.types = {name: _json_type(kind) for name, kind, *_ in described}
        self.names = list(self.types)

    def batches(self) -> Iterator[list[pa.Array]]:
        with self._errors():
            query = "FROM read_json($path, records = true, format = 'auto', columns = $columns)"
            yield from _fetch(query, path=str(self.path), columns=self.types)

    def _check_case(self, db: duckdb.DuckDBPyConnection, names: list[str]) -> None:
        """DuckDB renames the second of two keys that differ in letter case to `name_1`, and then finds no values."""
        folded = {name.lower() for name in names}
        if suspects := {name for name in names if name.endswith("_1") and name[:-2].lower() in folded}:
            query = "SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects(?, format = 'auto')"
            if renamed := suspects - {key for (key,) in db.execute(query, [str(self.path)]).fetchall()}:
                raise InputError(
                    f"{self.holder} spells the key {min(renamed)[:-2]!r} in more than one letter case. Use just one."
                )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0].replace(str(self.path), self.holder)
            raise InputError(f"{self.holder} must hold one JSON object a line. {cause}") from error


def _json_type(guessed: str) -> str:
    """Of DuckDB's guesses only objects and lists of numbers or booleans stand: a list of IDs is not one of dates."""
    item, bracket, depth = guessed.partition("[")
    if guessed.startswith("STRUCT") or (bracket and item in ("BIGINT", "DOUBLE", "BOOLEAN")):
        return guessed
    return f"VARCHAR{bracket}{depth}"


def _fetch(query: str, **parameters: object) -> Iterator[list[pa.Array]]:
    with connect() as db, ThreadPoolExecutor(1) as pool:
        db.execute("SET streaming_buffer_size = '64MB'")
        reader = db.execute(query, parameters).to_arrow_reader(BATCH_ROWS)
        ahead = pool.submit(next, reader, None)
        while (batch := ahead.result()) is not None:
            ahead = pool.submit(next, reader, None)  # DuckDB reads on while this batch is converted
            yield batch.columns
