"""What a saved plan has to do with erased keys: the other names that it gives their columns, and its filters."""

from collections.abc import Iterator

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.joins.saved_plans import SavedPlan
from embedbank.tables.erased import ErasedKeys

_PICKING = ("last", "recent", "min", "max")
"""The window aggregates whose result is made of the column's own values."""
_AS_LIST = {"==": "in", "!=": "not in", "in": "in", "not in": "not in"}


def embedding_keys(db: sa.Connection) -> dict[str, str]:
    """The key column of each embedding, by name."""
    return dict(db.execute(sa.select(*schema.embeddings.c["name", "key"])).all())


def column_pairs(plan: SavedPlan, keys: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Pairs of a column of the store, and the label column that is matched with it or the feature that copies it.

    `keys` is the result of `embedding_keys`.
    """
    for join in plan["features"]:
        if "by" in join:
            yield from zip(join["by"], join["key"], strict=True)
        if join["kind"] == "columns":
            yield from ((column, join["prefix"] + column) for column in join["columns"])
        elif join["kind"] == "window" and join["agg"] in _PICKING:
            yield join["column"], join["name"]
        elif join["kind"] in ("vectors", "pool"):
            embedding = plan["embeddings"][join["embedding"]]["name"]
            yield keys.get(embedding, ""), join["key" if join["kind"] == "vectors" else "column"]


def without_filter_values(join: Json, erased: ErasedKeys) -> tuple[Json, list[object]]:
    """Return a saved feature whose `where` lists no erased key, and the keys that it did list."""
    found = []
    where: Json = {}
    for column, tests in (join.get("where") or {}).items():
        where[column] = {}
        for operator, operand in tests.items():
            values = operand if isinstance(operand, list) else [operand]
            listed = [value for value in values if operator in _AS_LIST and value in erased[column]]
            found += listed
            if listed:
                where[column][_AS_LIST[operator]] = [value for value in values if value not in listed]
            else:
                where[column][operator] = operand
    return (join | {"where": where} if found else join), found
