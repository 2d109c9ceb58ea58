"""All that the catalog held at one moment, and the files that it names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.errors import CatalogError
from embedbank.storage.disk import checksum, writing_to
from embedbank.storage.repository import Repository


@contextmanager
def one_moment(store: Repository) -> Iterator[sa.Connection]:
    """A connection whose queries all see the same state of the catalog."""
    with store.catalog.read() as db:
        db.exec_driver_sql("BEGIN" if store.catalog.embedded else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        yield db


@dataclass(frozen=True)
class Contents:
    rows: dict[sa.Table, list[sa.Row[Any]]]

    @classmethod
    def read(cls, store: Repository) -> "Contents":
        with one_moment(store) as db:
            return cls({table: list(db.execute(sa.select(table))) for table in schema.metadata.sorted_tables})

    def files(self) -> dict[str, list[str]]:
        """Each file's name, with what needs it, such as "table usage@3"."""
        needs = defaultdict(list)
        for kind, table in _KINDS.items():
            for row in self.rows[table]:
                for file in files_of(table, row):
                    needs[file].append(f"{kind} {row.name}@{row.number}")
        return dict(needs)


_KINDS = {
    "table": schema.revisions,
    "embedding": schema.versions,
    "model": schema.models,
    "training set": schema.training_sets,
}


def files_of(table: sa.Table, row: sa.Row[Any]) -> list[str]:
    if table is schema.revisions:
        return [segment["file"] for segment in row.content["segments"]] if row.content else []
    if table is schema.versions:
        return [row.file, *row.attachments.values()] if row.file else []
    return list(row.files.values() if isinstance(row.files, dict) else row.files)


def pins_of(uses: Iterable[sa.Row[Any]]) -> list[tuple[str, str, int]]:
    """The kind, name and number of what these uses keep. A model reads a table's current revision, so it pins none."""
    pinning = [use for use in uses if not (use.kind == "table" and use.follows)]
    return [(use.kind, use.name, number) for use in pinning for number in use.numbers]


@contextmanager
def held_still(store: Repository) -> Iterator[tuple[Contents, Path]]:
    """The catalog's contents, and a folder where their files stay however long it takes to read them.

    The folder holds hard links, so neither writers nor gc have to wait meanwhile.
    """
    if not os.access(store.state, os.W_OK):
        yield Contents.read(store), store.files.folder
        return
    with store.files.scratch() as links:
        with store.writing():
            contents = Contents.read(store)
            for name in contents.files():
                with suppress(FileNotFoundError):
                    os.link(store.files.path(name), links / name)
        yield contents, links


@contextmanager
def maintaining(folder: Path) -> Iterator[None]:
    """Report a full disk as what it is, whether a file or Feast's registry meets it."""
    with writing_to(folder):
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise CatalogError(f"Feast's registry cannot be used: {error.orig}. Put that right and retry.") from error


def fault_of(path: Path) -> Literal["missing", "damaged"] | None:
    """What is wrong with a stored file, or a copy of one, whose name is its checksum."""
    try:
        return None if checksum(path) == path.name.partition(".")[0] else "damaged"
    except FileNotFoundError:
        return "missing"
    except OSError:
        return "damaged"
