"""Which columns an erasure is about."""

from collections.abc import Iterator

import pyarrow as pa

from embedbank.catalog import schema
from embedbank.errors import NotFoundError, suggest
from embedbank.feast_registry import declared
from embedbank.lifecycle.erasure.tables import TableEraser
from embedbank.lifecycle.inventory import read_inventory
from embedbank.storage.repository import Repository
from embedbank.tables.erased import ErasedKeys, struct_fields
from embedbank.tables.revisions import list_tables, table_from_row


def check_columns_exist(store: Repository, columns: list[str]) -> None:
    """Refuse a name that nothing has, since a receipt for a misspelt column would be a false comfort."""
    known = set(_column_names(store))
    for column in columns:
        if column not in known:
            raise NotFoundError(
                f"Nothing in the store has a column {column!r}, so nothing was erased.{suggest(column, known)}"
            )


def _column_names(store: Repository) -> Iterator[str]:
    inventory = read_inventory(store)
    for row in inventory[schema.revisions]:
        yield from _field_names(list(table_from_row(store, row).schema)) if row.content else ()
    yield from (row.key for row in inventory[schema.embeddings])
    yield from (name for row in inventory[schema.versions] for name in row.info.get("labels", {}).get("ids", ()))
    yield from (name for row in inventory[schema.training_sets] for name in row.manifest["labels"])
    yield from (name for row in inventory[schema.models] for name in row.info.get("label_columns", row.info["inputs"]))
    yield from (name for row in inventory[schema.erasures] for name in row.hashes)
    yield from (name for columns in view_columns(store).values() for name in columns)


def _field_names(fields: list[pa.Field]) -> Iterator[str]:
    for field in fields:
        yield field.name
        yield from _field_names(struct_fields(field.type))


def view_columns(store: Repository) -> dict[str, set[str]]:
    """The keys and features of each view that the user declared to Feast."""
    specs = [view.spec for name in store.foreign_names() if (view := declared.feature_view(store, name))]
    return {spec.name: {field.name for field in (*spec.entity_columns, *spec.features)} for spec in specs}


def with_related(store: Repository, erased: ErasedKeys) -> ErasedKeys:
    """Add what the tables' own `join` declares: other names of an erased column, and the IDs that lead to its keys.

    Order lines that take their customer from orders do not name the customer in their files. So the customer's order
    IDs are erased too, which keeps those lines out when an old file is loaded.
    """
    tables = {table.name: table for table in list_tables(store)}
    joins = [related for table in tables.values() for related in table.definition.join]
    for related in joins:
        erased = erased.also_named(zip((*related.by, *related.columns), (*related.key, *related.names), strict=True))
    for related in joins:
        parent = tables.get(related.table)
        if parent is not None and len(related.key) == 1 and erased.by_column.keys() & set(related.columns):
            ids = TableEraser(store.files, [parent], erased).dropped.linked(erased, related.by).get(related.by[0])
            erased = erased.with_keys({related.key[0]: ids} if ids else {})
    return erased
