"""The tables that an encoder reads: opening them with its version, and protecting them while it exists."""

from collections.abc import Iterable

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog.identity import is_present
from embedbank.catalog.records import Use, record_uses
from embedbank.embeddings.versions import ENCODER, Version
from embedbank.errors import ConflictError
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table, revision_row, table_from_row
from embedbank.tables.writing.compatibility import breaking_change


def open_tables(store: Repository, db: sa.Connection, infos: Iterable[Json]) -> dict[str, Table]:
    """Open the current revision of each table that the versions with these `info` records read."""
    names = {name for info in infos if ENCODER in info for name in info[ENCODER]["reads"]}
    rows = (revision_row(db, name) for name in sorted(names))
    return {row.name: table_from_row(store, row) for row in rows if row is not None}


def protect_tables(store: Repository, db: sa.Connection, version: Version) -> None:
    """Record that a new version reads its tables, so that no delete or write can take away what it needs."""
    current = open_tables(store, db, [version.info])
    for table, columns in version.reads:
        if not is_present(db, "table", table.name, table.revision):
            raise ConflictError(f"Table {table.name!r} was deleted while {version.name!r} was trained. Run it again.")
        problem = breaking_change(table, current[table.name], columns)
        if problem:
            raise ConflictError(
                f"A write to table {table.name!r} came while {version.name!r} was trained, and would {problem}. "
                "Run it again."
            )
        use = Use("table", table.name, (table.revision,), columns, follows=True)
        record_uses(db, "embedding", version.name, version.number, [use])
