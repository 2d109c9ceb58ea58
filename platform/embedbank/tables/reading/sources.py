"""Which files a path stands for, and what format they are in."""

import glob
import os
from pathlib import Path
from typing import Any

from embedbank.errors import InputError, suggest

COMPRESSIONS = (".gz", ".zst", ".bz2", ".xz")
FORMATS = {
    "parquet": (".parquet", ".pq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "delimited": (".csv", ".tsv", ".tab", ".txt", ".psv"),
}


def is_url(data: Any) -> bool:
    return isinstance(data, str) and "://" in data


def source_files(data: Any) -> list[Path]:
    """The files that a path, a glob, a folder or a list of those stands for. Other data has none."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return [path for item in data for path in source_files(item)]
    if not isinstance(data, str | os.PathLike) or is_url(data):
        return []
    path = Path(data).expanduser()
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


def is_data(relative: Path) -> bool:
    """Whether a file in a folder or an archive is a table, and not a note or a tool's own bookkeeping."""
    hidden = any(part.startswith((".", "_")) for part in relative.parts)
    return not hidden and _suffix(relative) != ".txt" and any(_suffix(relative) in known for known in FORMATS.values())


def format_of(path: Path) -> str:
    """The format that the name promises. An unknown ending is taken for delimited text."""
    return next((name for name, suffixes in FORMATS.items() if _suffix(path) in suffixes), "delimited")


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
