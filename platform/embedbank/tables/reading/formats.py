"""What a file's path says: its format, whether it holds a table at all, and its partition columns."""

import re
from pathlib import Path, PurePath
from urllib.parse import unquote

COMPRESSIONS = (".gz", ".zst", ".bz2", ".xz")
FORMATS = {
    "parquet": (".parquet", ".parq", ".pq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "delimited": (".csv", ".tsv", ".tab", ".txt", ".psv"),
}
# The parts of a job's output: Hive's 000000_0, Spark's part-00000-….c000, Athena's 20240102_030405_00001_….
_PART = re.compile(r"part-\d.*|[^.]*\d{4}[^.]*")
_MAGIC = {"parquet": re.compile(b"PAR1\x15"), "ORC or Avro": re.compile(rb"ORC[^\t -~]|Obj\x01")}
_PARTITION = re.compile(r"([^\W\d][\w %-]*)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def format_of(path: Path) -> str:
    """A file's format. Without a known ending its first bytes decide, and it is delimited text by default."""
    if named := named_format(path):
        return named
    try:
        with path.open("rb") as file:
            start = file.read(5)
    except OSError:  # The reader says why.
        start = b""
    return next((name for name, magic in _MAGIC.items() if magic.match(start)), "delimited")


def is_workbook(path: PurePath) -> bool:
    return named_format(path) == "workbook"


def is_data(relative: PurePath) -> bool:
    """Whether a file in a folder or an archive is a table, and not a note or a tool's own bookkeeping."""
    name = uncompressed(relative)
    known = named_format(relative) is not None and name.suffix.lower() != ".txt"
    return not is_hidden(relative) and (known or _PART.fullmatch(name.name) is not None)


def is_hidden(relative: PurePath) -> bool:
    """Whether a path leads through a name such as `_SUCCESS`, `_temporary` or `.part-0.crc`, or is Excel's lock."""
    return any(part.startswith((".", "_", "~$")) and not is_partition(part) for part in relative.parts)


def is_partition(folder: str) -> bool:
    return _PARTITION.fullmatch(folder) is not None


def partitions(path: PurePath) -> list[tuple[str, str]]:
    """The names and values of folders such as `country=FR`, as they are spelt."""
    return [(found[1], found[2]) for found in map(_PARTITION.fullmatch, path.parts[:-1]) if found]


def partition_columns(path: PurePath) -> dict[str, str | None]:
    """The columns that a file's folders stand for."""
    return {unquote(name): None if value == _NULL_PARTITION else unquote(value) for name, value in partitions(path)}


def uncompressed(path: PurePath) -> PurePath:
    """The name without an ending such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def named_format(path: PurePath) -> str | None:
    """The format that the name promises, if any."""
    suffix = uncompressed(path).suffix.lower()
    return next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)
