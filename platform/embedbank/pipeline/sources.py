"""The rows behind a pipeline's tables and labels, and fingerprints that tell when they change."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import orjson
import pyarrow as pa
import xxhash

from embedbank.aliases import Data, Json
from embedbank.arguments import as_tuple
from embedbank.errors import InputError, check_choice
from embedbank.pipeline.loading import Document
from embedbank.pipeline.schema import Names, RowsSpec
from embedbank.storage.disk import checksum
from embedbank.tables.reading import query_files, read, source_files
from embedbank.tables.writing.digest import Digest

_BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def fingerprint(*parts: object) -> str:
    """A hash of JSON-like values. The log stores these, so a change would make every step run again."""
    options = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
    return xxhash.xxh3_128_hexdigest(orjson.dumps(parts, default=str, option=options))


class SourceReader:
    """Reads a pipeline's data. Each file is hashed, and each named source read, at most once a run."""

    def __init__(self, document: Document, folder: Path) -> None:
        self._document = document
        self._folder = folder
        self._named: dict[str, pa.Table] = {}
        self._fetched: dict[int, pa.Table] = {}
        self._checksums: dict[Path, str] = {}

    def fingerprint(self, origin: RowsSpec, options: Mapping[str, object] | None = None) -> str:
        """A hash of an origin's options, by default all of them, and of the content of all that it reads."""
        content: list[str] = []
        if origin.url:
            digest = Digest()
            digest.update(self._fetch(origin))
            content = [digest.hex()]
        for path in self._files(origin):
            self._checksums[path] = self._checksums.get(path) or checksum(path)
            content.append(self._checksums[path])
        for name in self._inputs(origin):
            with self._document.at("sources", name):
                content.append(self.fingerprint(self._document.pipeline.sources[name]))
        given = origin.given() if options is None else options
        return fingerprint({name: given[name] for name in given.keys() - {"file", "first_of", "url"}}, content)

    def data(self, origin: RowsSpec) -> tuple[Data, Json]:
        """What to hand to a reader, and the options for it. Files are left for the reader to stream."""
        reading = {name: value for name, value in origin.reading.items() if name != "query"}
        if origin.url:
            return self._fetch(origin), {}
        if origin.query:
            return query_files(origin.query, {name: self._source(name) for name in self._inputs(origin)}), reading
        if origin.source:
            return self._source(origin.source), reading
        if origin.sklearn:
            from sklearn import datasets

            check_choice("sklearn", origin.sklearn, _BUNDLED)
            return getattr(datasets, f"load_{origin.sklearn}")(as_frame=True).frame, reading
        return self._files(origin), reading

    def rows(self, origin: RowsSpec, *, ids: Names, times: Names) -> pa.Table:
        """Read an origin into memory, with these columns as IDs and as times."""
        data, reading = self.data(origin)
        return read(data, ids=as_tuple(ids), times=as_tuple(times), timezone=origin.timezone, **reading)

    def _source(self, name: str) -> pa.Table:
        if name not in self._named:
            source = self._document.pipeline.sources[name]
            with self._document.at("sources", name):
                self._named[name] = self.rows(source, ids=source.ids, times=source.times)
        return self._named[name]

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

    def _files(self, origin: RowsSpec) -> list[Path]:
        wanted = [self._folder / Path(name).expanduser() for name in as_tuple(origin.file or origin.first_of)]
        if origin.first_of:
            wanted = [next((path for path in wanted if path.exists()), wanted[0])]
        try:
            return source_files(wanted)
        except InputError as error:
            raise InputError(f"{error} Files are looked for in {self._folder}; --data names another folder.") from error
