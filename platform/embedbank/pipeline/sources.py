"""The rows behind a pipeline's tables and labels, and fingerprints that tell when they change."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import orjson
import pyarrow as pa
import xxhash

from embedbank.aliases import Data, Json
from embedbank.arguments import as_tuple
from embedbank.errors import InputError, check_choice
from embedbank.pipeline.loading import Document
from embedbank.pipeline.schema import Names, RowsSpec, SourceSpec
from embedbank.storage.objects import as_location, is_object_url
from embedbank.tables.reading import DataFile, data_files, query_files, read
from embedbank.tables.reading.files import content_ids
from embedbank.tables.reading.sources import exists
from embedbank.tables.sql_syntax import Syntax
from embedbank.tables.writing.digest import Digest

_BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_STAMP_DIGITS = 16

Stamps = tuple[str, ...] | None
"""Some files of an origin, by their stamps. None stands for all."""


def fingerprint(*parts: object) -> str:
    """A hash of JSON-like values. The log stores these, so a change would make every step run again."""
    options = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
    return xxhash.xxh3_128_hexdigest(orjson.dumps(parts, default=str, option=options))


class SourceReader:
    """Reads a pipeline's data. Each origin is listed, each file hashed, and each source read at most once a run.

    Attributes:
        contents: The `content_id` of files by their `stamp`. Earlier runs' are added, so old files are not read again.
    """

    def __init__(self, document: Document, folder: Path | str) -> None:
        self.contents: dict[str, str] = {}
        self._document = document
        self._folder = folder
        self._named: dict[tuple[str, Stamps], pa.Table] = {}
        self._fetched: dict[int, pa.Table] = {}
        self._listed: dict[int, dict[str, DataFile]] = {}

    def fingerprint(self, origin: RowsSpec, options: Mapping[str, object] | None = None, *, files: bool = True) -> str:
        """A hash of an origin's options, by default all of them, and of the content of all that it reads."""
        content = list(self.file_contents(origin).values()) if files else []
        if origin.url:
            digest = Digest()
            digest.update(self._fetch(origin))
            content = [digest.hex()]
        for name in self._inputs(origin):
            with self._document.at("sources", name):
                content.append(self.fingerprint(self._document.pipeline.sources[name], files=files))
        given = origin.given() if options is None else options
        return fingerprint({name: given[name] for name in given.keys() - {"file", "first_of", "url"}}, content)

    def file_contents(self, origin: RowsSpec) -> dict[str, str]:
        """The `content_id` of each of the origin's own files by its stamp, in the order in which they are read."""
        files = self._files(origin)
        unknown = [stamp for stamp in files if stamp not in self.contents]
        self.contents.update(zip(unknown, content_ids([files[stamp] for stamp in unknown]), strict=True))
        return {stamp: self.contents[stamp] for stamp in files}

    def file_origin(self, origin: RowsSpec) -> RowsSpec | None:
        """The origin whose files give these rows, if each file gives its own rows whatever the others hold."""
        if origin.file:
            return origin
        inputs = self._inputs(origin)
        if len(inputs) != 1 or (origin.query and not _is_row_wise(origin.query)):
            return None
        return self.file_origin(self._document.pipeline.sources[inputs[0]])

    def data(self, origin: RowsSpec, only: Stamps = None) -> tuple[Data, Json]:
        """What to hand to a reader, and the options for it. Files are left for the reader to stream.

        `only` limits the rows to those of some files of the `file_origin`.
        """
        reading = {name: value for name, value in origin.reading.items() if name != "query"}
        if origin.url:
            return self._fetch(origin), {}
        if origin.query:
            return query_files(origin.query, {name: self._source(name, only) for name in self._inputs(origin)}), reading
        if origin.source:
            return self._source(origin.source, only), reading
        if origin.sklearn:
            from sklearn import datasets

            check_choice("sklearn", origin.sklearn, _BUNDLED)
            return getattr(datasets, f"load_{origin.sklearn}")(as_frame=True).frame, reading
        files = self._files(origin)
        return [files[stamp] for stamp in only or files], reading

    def rows(self, origin: RowsSpec, *, ids: Names, times: Names, only: Stamps = None) -> pa.Table:
        """Read an origin into memory, with these columns as IDs and as times. A source's files may differ."""
        union = isinstance(origin, SourceSpec)
        data, reading = self.data(origin, only)
        return read(data, ids=as_tuple(ids), times=as_tuple(times), timezone=origin.timezone, union=union, **reading)

    def _source(self, name: str, only: Stamps) -> pa.Table:
        if (name, only) not in self._named:
            source = self._document.pipeline.sources[name]
            with self._document.at("sources", name):
                self._named[name, only] = self.rows(source, ids=source.ids, times=source.times, only=only)
        return self._named[name, only]

    def _fetch(self, origin: RowsSpec) -> pa.Table:
        if id(origin) not in self._fetched:
            self._fetched[id(origin)] = read(os.path.expandvars(origin.url or ""), **origin.reading)
        return self._fetched[id(origin)]

    def _inputs(self, origin: RowsSpec) -> list[str]:
        """The sources that an origin names. A source sees only those above it, so none can lead back to itself."""
        visible = []
        for name, source in self._document.pipeline.sources.items():
            if source is origin:
                break
            visible.append(name)
        if origin.source is not None and origin.source not in visible:
            raise InputError(f"The source {origin.source!r} must stand above the one that reads it.")
        query = origin.query if origin.query and not origin.url else ""
        return [name for name in visible if name == origin.source or re.search(rf"(?i)\b{re.escape(name)}\b", query)]

    def _files(self, origin: RowsSpec) -> dict[str, DataFile]:
        """The origin's own files by their stamps. One listing serves the whole run, whatever arrives meanwhile."""
        if id(origin) not in self._listed:
            wanted = [self._locate(name) for name in as_tuple(origin.file or origin.first_of)]
            if origin.first_of:
                wanted = [next(filter(exists, wanted), wanted[0])]
            try:
                files = data_files(wanted)
            except InputError as error:
                hint = f"Files are looked for in {self._folder}; --data names another folder."
                raise InputError(f"{error} {hint}") from error
            content_ids([file for file in files if file.is_remote])  # Asks for the objects' tags together.
            self._listed[id(origin)] = {_stamp(file): file for file in files}
        return self._listed[id(origin)]

    def _locate(self, name: str) -> Path | str:
        location = as_location(name)
        if is_object_url(location) or Path(location).is_absolute():
            return location
        return self._folder / location if isinstance(self._folder, Path) else f"{self._folder}/{location}"


@lru_cache(maxsize=256)
def _is_row_wise(query: str) -> bool:
    return Syntax(query).is_row_wise


def _stamp(file: DataFile) -> str:
    """A short value that changes whenever a file may have. Any write sets the change time, even one by `cp -p`."""
    if file.is_remote or file.version is not None:
        return fingerprint(file.location, file.content_id)[:_STAMP_DIGITS]
    changed = Path(file.location).stat().st_ctime_ns
    return fingerprint(file.absolute_location, file.size, file.modified, changed)[:_STAMP_DIGITS]
