"""The files and batches that a table was given since it was last replaced.

A revision's `batch` in the catalog is the digest of the rows that it was given, then a line of JSON for each file.
It outlives garbage collection, so a file is still known when it comes again.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.tables.reading.sources import content_id, format_of


@dataclass(frozen=True)
class SourceFile:
    """`place` is where a file is, and `content` what it holds. Both include the sheet or member that is read."""

    place: str
    content: str

    @classmethod
    def of(cls, path: Path, options: dict[str, Any]) -> "SourceFile":
        option = "member" if path.suffix.lower() == ".zip" else "sheet" if format_of(path) == "workbook" else ""
        inside = f"#{options[option]}" if option in options else ""
        return cls(ascii(str(path.resolve())) + inside, content_id(path) + inside)


@dataclass(frozen=True)
class Load:
    """A file's `rows` had this `digest`. The table holds them among its rows from `start` to `stop`, as added."""

    place: str
    content: str
    digest: str
    rows: int
    start: int
    stop: int


def lines_of(loads: Iterable[Load]) -> str:
    return "".join("\n" + orjson.dumps(astuple(load)).decode() for load in loads)


def digest_of(batch: str) -> str:
    return batch.partition("\n")[0]


def loads_of(batch: str) -> list[Load]:
    return [Load(*orjson.loads(line)) for line in batch.split("\n")[1:]]


@dataclass
class History:
    """`last` is the file that the table was given last, unless other rows came after it."""

    by_place: dict[str, list[Load]] = field(default_factory=dict)
    by_content: dict[str, Load] = field(default_factory=dict)
    digests: set[str] = field(default_factory=set)
    last: SourceFile | None = None

    @classmethod
    def read(cls, db: sa.Connection, current: sa.Row[Any] | None) -> "History":
        history = cls()
        if current is None:
            return history
        revisions = schema.revisions.c
        since = sa.select(revisions.batch).where(revisions.name == current.name, revisions.number >= current.base)
        for batch in db.scalars(since.order_by(revisions.number)).all():
            history.digests.add(digest_of(batch))
            history.last = None
            for load in loads_of(batch) if "\n" in batch else ():
                history.by_place.setdefault(load.place, []).append(load)
                history.by_content[load.content] = load
                history.digests.add(load.digest)
                history.last = SourceFile(load.place, load.content)
        return history

    def has_met(self, file: SourceFile) -> bool:
        return file.place in self.by_place or file.content in self.by_content

    def is_unchanged(self, file: SourceFile) -> bool:
        """Whether the file is as it was when it was last loaded."""
        return file.place in self.by_place and self.by_place[file.place][-1].content == file.content


@dataclass
class Selection:
    """Which of the `files` of one write need reading, judged on the table whose base revision is `base`.

    A file whose content the table has is left out. But a file of features can set a value back to an earlier one, so
    when `overriding` it is left out only if it is one of `several` and unchanged, or if it was the last thing added.
    """

    files: dict[SourceFile, Path]
    base: int | None
    overriding: bool
    several: bool
    rereading: bool = False  # the files are known, but the options for reading them are not
    wanted: list[SourceFile] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    def choose(self, history: History) -> None:
        """Of files with equal content the last is read, because later rows override earlier ones."""
        fresh = [file for file in self.files if not self.is_held(file, history)]
        last = {file.content: file for file in fresh}
        self.wanted = [file for file in fresh if last[file.content] is file]

    def is_held(self, file: SourceFile, history: History) -> bool:
        if self.rereading:
            return False
        if not self.overriding:
            return file.content in history.by_content
        return history.is_unchanged(file) if self.several else file == history.last
