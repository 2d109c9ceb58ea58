"""Every row of the catalog at one moment, and the files that those rows name."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.identity import NUMBERED
from embedbank.errors import CatalogError
from embedbank.storage.disk import writing_to
from embedbank.storage.repository import Repository

Inventory = dict[sa.Table, list[schema.Row]]


def read_inventory(store: Repository) -> Inventory:
    """Read all of the catalog, as it is at one moment."""
    with store.catalog.consistent_read() as db:
        return {table: list(db.execute(sa.select(table))) for table in schema.metadata.sorted_tables}


def needed_files(inventory: Inventory) -> dict[str, list[str]]:
    """Map each file's name to the things that need it, such as "table usage@3"."""
    needs: dict[str, list[str]] = {}
    for kind, table in NUMBERED.items():
        for row in inventory[table]:
            for file in files_of(table, row):
                needs.setdefault(file, []).append(f"{kind.replace('_', ' ')} {row.name}@{row.number}")
    return needs


def files_of(table: sa.Table, row: schema.Row) -> list[str]:
    """List the stored files of a revision, version, model or training set."""
    if table is schema.revisions:
        return [segment["file"] for segment in row.content["segments"]] if row.content else []
    if table is schema.versions:
        return [row.file, *row.attachments.values()] if row.file else []
    return list(row.files.values() if isinstance(row.files, dict) else row.files)


def detach_files(db: sa.Connection, kind: str, **which: object) -> None:
    """Make revisions or versions let go of their files. Their rows stay, so that no number is used twice."""
    emptied: dict[str, object] = {"content": None} if kind == "table" else {"file": None, "attachments": {}}
    db.execute(NUMBERED[kind].update().filter_by(**which).values(emptied))


def pins_of(uses: Iterable[schema.Row]) -> list[tuple[str, str, int]]:
    """List the kind, name and number of what these uses protect. A model that follows a table pins no revision."""
    pinning = [use for use in uses if not (use.kind == "table" and use.follows)]
    return [(use.kind, use.name, number) for use in pinning for number in use.numbers]


@contextmanager
def linked_files(store: Repository) -> Iterator[tuple[Inventory, Path]]:
    """Yield the inventory, and a folder in which its files stay for as long as the block lasts.

    The folder holds hard links, so neither writers nor gc have to wait meanwhile.
    """
    if not os.access(store.state, os.W_OK):
        yield read_inventory(store), store.files.folder
        return
    with store.files.scratch() as links:
        with store.writing():
            inventory = read_inventory(store)
            for name in needed_files(inventory):
                with suppress(FileNotFoundError):
                    os.link(store.files.path(name), links / name)
        yield inventory, links


@contextmanager
def reporting_write_errors(folder: Path) -> Iterator[None]:
    """Turn a failed write to a file or to Feast's registry into a `CatalogError`."""
    with writing_to(folder):
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise CatalogError(f"Feast's registry cannot be used: {error.orig}. Put that right and retry.") from error
