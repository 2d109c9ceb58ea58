"""The files and batches that a table was given since it was last replaced, and which files of a write are new.

The catalog's column `revisions.batch` is the log of these loads, and holds no rows. Its first line is the digest of the
rows that the revision was given. Each further line is JSON: the table's number of rows afterwards, or a `Load`. Garbage
collection keeps this log, so a file is still recognised when it comes again.
"""

import ast
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from pathlib import PurePath

import orjson
import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.tables.reading.files import DataFile
from embedbank.tables.reading.formats import is_workbook
from embedbank.tables.reading.sources import exists
from embedbank.tables.revisions import RevisionRow


@dataclass(frozen=True)
class SourceFile:
    """A file's identity.

    Attributes:
        location: The absolute path or URL as a Python literal, then `#sheet` or `#member` if one was chosen.
        content: The file's checksum, with the same `#` ending.
        modified: The modification time in nanoseconds.
    """

    location: str
    content: str
    modified: int = field(compare=False)

    @classmethod
    def of(cls, file: DataFile, options: Json) -> "SourceFile":
        name = PurePath(file.location)
        option = "member" if name.suffix.lower() == ".zip" else "sheet" if is_workbook(name) else ""
        inside = f"#{options[option]}" if option in options else ""
        return cls(ascii(file.absolute_location) + inside, file.content_id + inside, file.modified)

    @property
    def path(self) -> str:
        return str(ast.literal_eval(self.location))  # Python reads the `#sheet` as a comment.

    def is_moved_from(self, earlier: "SourceFile") -> bool:
        """Whether this file is `earlier` in another place, and not a new file with the same content.

        Moving and renaming keep the modification time. A copy may not, but keeps the name.
        """
        same_name = PurePath(self.path).name == PurePath(earlier.path).name
        return self.modified == earlier.modified or (same_name and not exists(earlier.path))


@dataclass(frozen=True)
class Load:
    """A file that was read. Its `rows` had this `digest`, and lie among the table's rows from `start` to `stop`."""

    file: SourceFile
    digest: str
    rows: int
    start: int
    stop: int


def format_loads(loads: Iterable[Load]) -> str:
    """The lines of the log of loads that record these files."""
    return "".join("\n" + orjson.dumps(astuple(load)).decode() for load in loads)


def batch_digest(batch: str) -> str:
    """The digest of the rows that a revision was given."""
    return batch.partition("\n")[0]


@dataclass
class LoadHistory:
    """The loads of a table since it was last replaced, oldest first.

    `last` is the latest file, or None if other rows came after it. `ends` are the row numbers at which the rows of a
    file or batch end.
    """

    by_location: dict[str, list[Load]] = field(default_factory=dict)
    by_content: dict[str, list[Load]] = field(default_factory=dict)
    digests: set[str] = field(default_factory=set)
    last: SourceFile | None = None
    ends: set[int] = field(default_factory=set)

    @classmethod
    def read(cls, db: sa.Connection, current: RevisionRow | None) -> "LoadHistory":
        """The history of the table whose current revision this is. Without one, it is empty."""
        history = cls()
        if current is None:
            return history
        revisions = schema.revisions.c
        since = sa.select(revisions.batch).where(revisions.name == current.name, revisions.number >= current.base)
        for batch in db.scalars(since.order_by(revisions.number)).all():
            history.digests.add(batch_digest(batch))
            history.last = None
            for line in map(orjson.loads, batch.split("\n")[1:]):
                if isinstance(line, int):
                    history.ends.add(line)
                    continue
                file, *fields = line
                load = Load(SourceFile(*file), *fields)
                history.by_location.setdefault(load.file.location, []).append(load)
                history.by_content.setdefault(load.file.content, []).append(load)
                history.digests.add(load.digest)
                history.ends.add(load.stop)
                history.last = load.file
        return history

    def knows(self, file: SourceFile) -> bool:
        """Whether the table was given a file at this location, or with this content."""
        return file.location in self.by_location or file.content in self.by_content

    def is_unchanged(self, file: SourceFile) -> bool:
        """Whether the file is as it was when it was last loaded."""
        return file.location in self.by_location and self.by_location[file.location][-1].file == file


@dataclass
class Selection:
    """Which of the `files` of one write need reading, judged on the table whose base revision is `base`.

    A file whose content the table has is left out. But a file of features can set a value back to an earlier one, so
    when `overriding` it is left out only if it was the last thing added, or if it is one of `several` and is unchanged
    or has only moved. Where rows have IDs, a file that changes back to an earlier content corrects them.
    """

    files: dict[SourceFile, DataFile]
    base: int | None
    overriding: bool
    several: bool
    unique: bool = False
    rereading: bool = False  # the files are known, but the options for reading them have changed
    wanted: list[SourceFile] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # the rows of each wanted file, which the reader fills in
    lacking: list[set[str]] = field(default_factory=list)  # likewise, the columns that each lacks and others have

    def choose(self, history: LoadHistory) -> None:
        """Set `wanted`. Of files with equal content the last is read, because later rows override earlier ones.

        Where rows have IDs it is the first, so that a file which is sent twice undoes no correction.
        """
        fresh = [file for file in self.files if not self.is_loaded(file, history)]
        read = {file.content: file for file in (reversed(fresh) if self.unique else fresh)}
        self.wanted = [file for file in fresh if read[file.content] is file]

    def is_loaded(self, file: SourceFile, history: LoadHistory) -> bool:
        """Whether the table has this file already."""
        if self.rereading:
            return False
        if self.unique and file.location in history.by_location:
            return history.is_unchanged(file)
        if self.unique or not self.overriding:
            return file.content in history.by_content
        if not self.several:
            return file == history.last
        if history.is_unchanged(file):
            return True
        earlier = [load.file for load in history.by_content.get(file.content, [])]
        # While the file that first had this content is still among these files, this one is a second delivery.
        return not any(old in self.files for old in earlier) and any(map(file.is_moved_from, earlier))
