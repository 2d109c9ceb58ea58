"""Text vectors as stores of formats 1 and 2 keep them: a table with an `origin`, made from another table.

Such a table gains no more rows. It is read as long as its source is as it was, and `train` replaces it by an encoder.
"""

from embedbank.catalog.identity import is_present
from embedbank.catalog.records import split_ref
from embedbank.errors import ConflictError
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table, revision_row, table_from_row


def check_up_to_date(store: Repository, table: Table) -> None:
    """Refuse the current revision of a derived table whose source has changed, since it would lack the new rows."""
    origin = table.definition.origin
    name, base = split_ref(origin["lineage"]) if origin else ("", None)
    if origin is None or base is None:
        return
    with store.catalog.read() as db:
        source = revision_row(db, name) if is_present(db, "table", name, base) else None
    if source is not None and (source.base, table_from_row(store, source).rows) != (base, table.rows):
        raise ConflictError(
            f"{table.name!r} holds text vectors from an earlier embedbank, and lacks the later rows of {name!r}. Run "
            f"train({table.name!r}, method='text', table={name!r}, key={table.definition.keys[0]!r}, "
            f"text={origin['text']}) once to make it follow the table. If a model reads it, train under another name "
            f"and fit the model again. {table.ref!r} has the vectors so far."
        )
