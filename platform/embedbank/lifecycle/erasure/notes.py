"""What an erasure leaves, and says so in its receipt: what only the user can change or judge."""

from collections.abc import Iterator

import orjson

from embedbank.catalog import schema
from embedbank.catalog.identity import NUMBERED
from embedbank.feast_registry import settings
from embedbank.joins.erasing import column_pairs
from embedbank.lifecycle.erasure.rewrite import Rewrite
from embedbank.lifecycle.erasure.scope import view_columns
from embedbank.lifecycle.erasure.spelling import Spellings
from embedbank.lifecycle.erasure.tables import TableEraser
from embedbank.lifecycle.materialize import online_store, redis_address
from embedbank.storage.repository import FEAST_SETTINGS
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.revisions import list_tables


def notes(rewrite: Rewrite) -> list[str]:
    finders = (_own_views, _other_online_stores, _other_names, _linked_rows, _mentions)
    return list(dict.fromkeys([*rewrite.notes, *(note for find in finders for note in find(rewrite))]))


def _own_views(rewrite: Rewrite) -> Iterator[str]:
    for name, columns in view_columns(rewrite.store).items():
        if columns & rewrite.erased.by_column.keys():
            yield f"The source of your Feast view {name!r} is not changed. embedbank reads it without the keys."


def _other_online_stores(rewrite: Rewrite) -> Iterator[str]:
    for path in (settings.stock_path(rewrite.store), rewrite.store.root / FEAST_SETTINGS):
        online = online_store(path)
        kind = online.get("redis_type") or online.get("type", "sqlite")
        if online and not (redis_address(online) or kind == "remote" or kind.startswith("embedbank.")):
            yield f"The online store in {path.name} ({kind}) is not changed. Delete the keys there yourself."


def _other_names(rewrite: Rewrite) -> Iterator[str]:
    plans = [plan for plans in rewrite.model_plans.values() for plan in plans]
    plans += [row.manifest["plan"] for row in rewrite.rows("training_set")]
    erased = rewrite.erased.by_column
    for stored, given in (pair for plan in plans for pair in column_pairs(plan, rewrite.embedding_keys)):
        if given in erased and stored not in erased:
            yield f"{given!r} was joined to the store's column {stored!r}. Erase the keys under that name too."


def _linked_rows(rewrite: Rewrite) -> Iterator[str]:
    """A table that has no erased column keeps its rows, even those of an erased customer's tickets."""
    for table in list_tables(rewrite.store):
        if table.definition.origin or table.name in rewrite.recorded_by or rewrite.erased.columns_in(table.schema):
            continue
        for column, ids in rewrite.all_linked.items():
            linked = ErasedKeys({}).with_keys({column: ids})
            count = TableEraser(rewrite.store.files, [table], linked).count(table.segments)
            if count:
                yield (
                    f"Table {table.name!r} keeps {count:,} of its rows whose {column} belongs to the erased keys. "
                    f"If they are to go too, erase the values in the receipt's linked[{column!r}]."
                )


def _mentions(rewrite: Rewrite) -> Iterator[str]:
    """Search the catalog as it will be for text that spells a key, such as a description or a loaded file's name."""
    spellings = Spellings(rewrite.erased)
    kinds = {table: kind for kind, table in NUMBERED.items()}
    for table, rows in rewrite.inventory.items():
        for row in rows:
            values = row._asdict()
            if table in kinds:
                values |= rewrite.changes.get((kinds[table], row.name, row.number), {})
            if table is schema.revisions:  # The numbers in the log of loads are not text.
                values["batch"] = [orjson.loads(line) for line in values["batch"].split("\n")[1:]]
            if spellings.are_in("\n".join(_texts(values))):
                name = str(values.get("name", ""))
                where = f"{table.name} of {name!r}" if name and not spellings.are_in(name) else table.name
                yield f"A name, description or file name in the catalog's {where} spells a key, and is not changed."


def _texts(value: object) -> Iterator[str]:
    """All the text in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(inner)
