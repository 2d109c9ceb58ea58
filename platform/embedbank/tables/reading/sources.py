"""Which files a path stands for, and what format they are in."""

import glob
import os
from collections import Counter
from pathlib import Path

from embedbank.arguments import checked_value
from embedbank.errors import InputError, suggest
from embedbank.storage.disk import checksum

COMPRESSIONS = (".gz", ".zst", ".bz2", ".xz")
FORMATS = {
    "parquet": (".parquet", ".pq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "delimited": (".csv", ".tsv", ".tab", ".txt", ".psv"),
}


def is_url(data: object) -> bool:
    """Whether the data is the address of a database."""
    return isinstance(data, str) and "://" in data


def source_files(data: object) -> list[Path]:
    """The files that a path, a glob, a folder or a list of those stands for. Other data has none."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        if others := [item for item in data if not isinstance(item, str | os.PathLike) or is_url(item)]:
            raise InputError(f"A list of paths must hold only paths; got {type(others[0]).__name__} among them.")
        return [path for item in data for path in source_files(item)]
    if not isinstance(data, str | os.PathLike) or is_url(data):
        return []
    path = Path(checked_value("The data's path", data, str | os.PathLike[str])).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for file in path.rglob("*") if is_data(file.relative_to(path))]
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if files := sorted(file for file in found if file.is_file() and not file.name.startswith("~$")):
        return files
    if path.is_dir():
        raise InputError(f"The folder {path} holds no CSV, TSV, Parquet, JSON Lines or Excel file.")
    beside = os.listdir(path.parent) if path.parent.is_dir() else []  # noqa: PTH208
    raise InputError(f"There is no file {str(data)!r:.300}.{suggest(path.name, beside)}")


def distinct_files(paths: list[Path]) -> list[Path]:
    """Drop files whose content is repeated. The last copy stays, because later rows override earlier ones."""
    sizes = [path.stat().st_size for path in paths]
    with_size = Counter(sizes)  # A file of a size of its own needs no checksum.
    last = {content_id(path) if with_size[sizes[at]] > 1 else path: at for at, path in enumerate(paths)}
    return [paths[at] for at in sorted(last.values())]


def content_id(path: Path) -> str:
    """The identity of a file's rows: its checksum, and the values of any partition folders in its path."""
    try:
        content = checksum(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    columns = partitions(path) if format_of(path) == "parquet" else []
    return "/".join([content, *map("=".join, columns)])


def partitions(path: Path) -> list[tuple[str, str]]:
    """The columns and values that folders such as `country=FR` stand for."""
    folders = (folder.partition("=") for folder in path.parts[:-1])
    return [(name, value) for name, partitioned, value in folders if partitioned and name.isidentifier()]


def check_same_columns(first: list[str], other: list[str], first_where: str, where: str) -> None:
    """Refuse files that are read together and have different columns. The order may differ."""
    if difference := sorted(set(first) ^ set(other)):
        raise InputError(
            f"{where} and {first_where} have different columns: only one has {', '.join(map(repr, difference))}. "
            "Read them separately, or give them the same columns."
        )


def is_data(relative: Path) -> bool:
    """Whether a file in a folder or an archive is a table, and not a note or a tool's own bookkeeping."""
    hidden = any(part.startswith((".", "_")) for part in relative.parts)
    return not hidden and _suffix(relative) != ".txt" and any(_suffix(relative) in known for known in FORMATS.values())


def format_of(path: Path) -> str:
    """The format that the name promises. An unknown ending is taken for delimited text."""
    return next((name for name, suffixes in FORMATS.items() if _suffix(path) in suffixes), "delimited")


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
