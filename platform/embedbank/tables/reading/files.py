"""One data file, on this machine or in object storage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from embedbank.errors import InputError
from embedbank.storage import objects
from embedbank.storage.disk import TemporaryFolder, checksum
from embedbank.tables.reading.formats import partition_columns, partitions


class LocalFile(NamedTuple):
    """A file that a reader can open. `where` is its name in messages, and `partitions` the columns of its folders."""

    path: Path
    where: str
    partitions: dict[str, str | None]


@dataclass(unsafe_hash=True)
class DataFile:
    """A file that a source stands for, or a whole Delta table. A list of these can be given wherever data can.

    Attributes:
        location: The path, or the `s3://` or `gs://` URL.
        size: The number of bytes. A Delta table has 0.
        modified: The modification time in nanoseconds. A Delta table has that of its creation.
        version: A Delta table's version, which is the one that is read.
        table_id: A Delta table's ID, which tells it from an earlier table in the same place.
    """

    location: str
    size: int
    modified: int
    version: int | None = None
    table_id: str | None = None
    # Not `cached_property`, whose one lock in Python 3.11 would let only one request run at a time.
    _content_id: str | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, path: Path) -> "DataFile":
        stat = path.stat()
        return cls(str(path), stat.st_size, stat.st_mtime_ns)

    @property
    def is_remote(self) -> bool:
        return objects.is_object_url(self.location)

    @property
    def absolute_location(self) -> str:
        """The location, the same from whichever folder it was named."""
        return self.location if self.is_remote else str(Path(self.location).resolve())

    @property
    def content_id(self) -> str:
        """The identity of the file's rows: its checksum, and the values of any partition folders in its path.

        Nothing is downloaded for this. An object has the tag that its server gives it, and a Delta table its version.
        """
        if self.version is not None:
            return f"{self.table_id}@{self.version}"
        if self._content_id is None:
            try:
                content = objects.content_tag(self.location) if self.is_remote else checksum(Path(self.location))
            except OSError as error:
                raise InputError(f"{self.location} cannot be read: {error.strerror or error}.") from error
            self._content_id = "/".join([content, *map("=".join, partitions(PurePath(self.location)))])
        return self._content_id


def content_ids(files: Sequence[DataFile]) -> list[str]:
    """The `content_id` of each file. The objects among them are asked for theirs together."""
    objects.concurrently(lambda file: file.content_id, [file for file in files if file.is_remote])
    return [file.content_id for file in files]


@contextmanager
def local_files(files: Sequence[DataFile]) -> Iterator[list[LocalFile]]:
    """Yield the files on this machine. Objects are downloaded to a temporary folder, for as long as the block lasts."""
    remote = [file for file in files if file.is_remote]
    with TemporaryFolder() if remote else nullcontext("") as folder:
        copies = {
            file: Path(folder, str(number) + "".join(PurePath(file.location).suffixes[-2:]))
            for number, file in enumerate(remote)
        }
        objects.concurrently(lambda file: objects.download(file.location, copies[file]), copies)
        yield [
            LocalFile(copies.get(file, Path(file.location)), file.location, partition_columns(PurePath(file.location)))
            for file in files
        ]


def distinct_files(files: Sequence[DataFile]) -> list[DataFile]:
    """Drop files whose content is repeated. The last copy stays, because later rows override earlier ones."""
    with_size = Counter(file.size for file in files)
    alike = [file for file in files if with_size[file.size] > 1]  # A file of a size of its own needs no checksum.
    ids = dict(zip(alike, content_ids(alike), strict=True))
    last = {ids.get(file, file): at for at, file in enumerate(files)}
    return [files[at] for at in sorted(last.values())]
