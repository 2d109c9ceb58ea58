"""Which files a source stands for: a path, a glob, a folder or a Delta table, here or in object storage."""

import glob
import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePath

from embedbank.aliases import PathLike
from embedbank.arguments import checked_value
from embedbank.errors import InputError, suggest
from embedbank.storage import objects
from embedbank.tables.reading.delta import delta_table
from embedbank.tables.reading.files import DataFile
from embedbank.tables.reading.formats import is_data, is_hidden, is_partition, named_format

_WILDCARD = re.compile(r"[*?[]")
_DATED = re.compile(r"[\d-]+")


def is_database_url(data: object) -> bool:
    return isinstance(data, str) and "://" in data and not objects.is_object_url(data)


def data_files(data: object) -> list[DataFile]:
    """The files that a path, a glob, a folder, a URL or a list of those stands for. Other data has none.

    A Delta table counts as one file. Any of the files can be read without the others, with its partition columns.
    """
    if isinstance(data, DataFile):
        return [data]
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike | DataFile):
        for item in data:
            if not isinstance(item, str | os.PathLike | DataFile) or is_database_url(item):
                raise InputError(f"A list of paths must hold only paths; got {type(item).__name__} among them.")
        return [file for item in data for file in data_files(item)]
    if not isinstance(data, str | os.PathLike) or is_database_url(data):
        return []
    location = str(objects.as_location(checked_value("The data's path", data, PathLike)))
    if file := _file_at(location):
        return [file]
    is_folder = exists(location)
    if is_folder and _table_format(location) == "Delta":
        return [delta_table(location)]
    root, pattern = (location, "") if is_folder else _split_glob(location)
    found = _files_under(root, pattern) if is_folder or pattern else {}
    _refuse_table_formats(root, list(found))
    wanted = [name for name in sorted(found) if (_is_meant(name, pattern) if pattern else is_data(name))]
    if wanted:
        return [found[name] for name in wanted if found[name].size] or [found[wanted[0]]]  # Spark leaves empty parts.
    if is_folder:
        raise InputError(f"The folder {location} holds no CSV, TSV, Parquet, JSON Lines or Excel file.")
    absent = Path(location)
    beside = os.listdir(absent.parent) if absent.parent.is_dir() else []  # noqa: PTH208
    raise InputError(f"There is no file {str(data)!r:.300}.{suggest(absent.name, beside)}")


def names_one_file(data: object) -> bool:
    """Whether the data is one file or Delta table named by itself, and not a glob, a folder or several files."""
    items = data if isinstance(data, list | tuple) else [data]
    if len(items) != 1 or not isinstance(items[0], str | os.PathLike):
        return False
    location = str(objects.as_location(items[0]))
    return _file_at(location) is not None or _table_format(location) == "Delta"


def exists(location: PathLike) -> bool:
    """Whether there is a file or a folder at a path or a URL."""
    if not objects.is_object_url(location):
        return os.path.exists(location)  # noqa: PTH110
    return objects.info(str(location)).type.name != "NotFound"


def _file_at(location: str) -> DataFile | None:
    if not objects.is_object_url(location):
        return DataFile.of(Path(location)) if os.path.isfile(location) else None  # noqa: PTH113
    found = objects.info(location)
    return DataFile(location, found.size, found.mtime_ns) if found.is_file else None


def _split_glob(location: str) -> tuple[str, str]:
    """The folder above the first wildcard, and the pattern from there on."""
    parts = location.split("/")
    fixed = list(takewhile(lambda part: not _WILDCARD.search(part), parts))
    if objects.is_object_url(location) and len(fixed) < 3:
        raise InputError(f"{location} has a wildcard in its bucket's name. Name one bucket.")
    return "/".join(fixed) or ("/" if fixed else "."), "/".join(parts[len(fixed) :])


def _is_meant(match: PurePath, pattern: str) -> bool:
    """Whether a glob's match is more than a tool's bookkeeping. `_2024.csv` is, and so is what the glob spells out."""
    shown = match.with_name(match.name.lstrip("_")) if named_format(match) else match
    return is_hidden(PurePath(pattern)) or not is_hidden(shown)


def _files_under(root: str, pattern: str) -> dict[PurePath, DataFile]:
    """The files below a folder, or those that match a pattern, by their paths from the folder."""
    if objects.is_object_url(root):
        return {
            PurePath(name): DataFile(f"{root}/{name}", file.size, file.mtime_ns)
            for name, file in objects.files_under(root).items()
            if not pattern or _matches(name.split("/"), pattern.split("/"))
        }
    matches = glob.glob(pattern, root_dir=root, recursive=True) if pattern else []  # noqa: PTH207
    paths = [Path(root, name) for name in matches] if pattern else Path(root).rglob("*")
    return {path.relative_to(root): DataFile.of(path) for path in paths if path.is_file()}


def _matches(names: list[str], patterns: list[str]) -> bool:
    """Match a path with a glob, part by part. `**` stands for any number of parts."""
    if not names or not patterns:
        return not names and not patterns
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or len(patterns) == 1 or _matches(names[1:], patterns)
    return fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])


def _table_format(folder: str) -> str | None:
    """The table format whose log is in this folder, if any."""
    if exists(f"{folder}/_delta_log"):
        return "Delta"
    if exists(f"{folder}/.hoodie"):
        return "Hudi"
    metadata = f"{folder}/metadata"
    return "Iceberg" if exists(metadata) and _files_under(metadata, "*.metadata.json") else None


def _refuse_table_formats(root: str, names: list[PurePath]) -> None:
    """Refuse files that belong to a table with a log. Only the log knows which of their rows were deleted."""
    below = {folder for name in names if not is_hidden(name) for folder in name.parents[:-1]}
    folders = [root, *(f"{root}/{folder}" for folder in sorted(below) if not _is_inner(folder.name))]
    formats = {folder: _table_format(folder) for folder in folders}
    above = root if objects.is_object_url(root) else str(Path(root).resolve())
    with suppress(InputError):  # Credentials may be good for the root alone.
        while _is_inner(above.rpartition("/")[2]) and not above.rpartition("/")[0].endswith("/"):
            above = above.rpartition("/")[0]
            formats[above] = _table_format(above)
    for folder, name in formats.items():
        if name == "Delta":
            raise InputError(f"{folder} is a Delta table, whose files also hold deleted rows. Give that folder itself.")
        if name:
            raise InputError(
                f"{folder} is a table of Apache {name}, whose files also hold deleted rows. "
                f"Read it with {name}'s own library and give the rows, or export it as Parquet."
            )


def _is_inner(folder: str) -> bool:
    """Whether a folder is named like a part of a table: a partition, a date, or Iceberg's `data`."""
    return is_partition(folder) or folder == "data" or _DATED.fullmatch(folder) is not None
