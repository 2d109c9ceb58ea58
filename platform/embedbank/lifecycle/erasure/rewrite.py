"""One erasure's changes to the catalog, gathered while the new files are written."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import sqlalchemy as sa

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.catalog.identity import NUMBERED
from embedbank.joins.erasing import column_pairs
from embedbank.joins.saved_plans import SavedPlan
from embedbank.lifecycle.erasure.linked import DroppedRows
from embedbank.lifecycle.erasure.receipt import Place
from embedbank.lifecycle.inventory import Inventory
from embedbank.models.recording import outcomes_table, predictions_table
from embedbank.storage.repository import Repository
from embedbank.tables.erased import ErasedKeys


@dataclass
class Rewrite:
    """What an erasure finds and changes. In a `dry_run` no file is written, and only `places` and `notes` count.

    Attributes:
        dropped: For each table, the rows that go.
        linked: For each table, the IDs that only its erased rows had, by column.
        changes: The new values of each revision, version, model or training set, by its kind, name and number.
    """

    store: Repository
    inventory: Inventory
    erased: ErasedKeys
    dry_run: bool
    places: list[Place] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    dropped: dict[str, DroppedRows] = field(default_factory=dict)
    linked: dict[str, dict[str, list[int | str]]] = field(default_factory=dict)
    changes: dict[tuple[str, str, int], Json] = field(default_factory=dict)

    @cached_property
    def embedding_keys(self) -> dict[str, str]:
        return {row.name: row.key for row in self.inventory[schema.embeddings]}

    @property
    def all_linked(self) -> dict[str, list[int | str]]:
        """The linked IDs of all tables together, by column."""
        merged: dict[str, list[int | str]] = {}
        for column, ids in (pair for linked in self.linked.values() for pair in linked.items()):
            merged[column] = list(dict.fromkeys([*merged.get(column, ()), *ids]))
        return merged

    def rows(self, kind: str) -> list[schema.Row]:
        """The catalog's rows for every revision, version, model or training set, in order."""
        return sorted(self.inventory[NUMBERED[kind]], key=lambda row: (row.name, row.number))

    def keys_for(self, tables: Collection[str]) -> ErasedKeys:
        """The keys to take out of something made from these tables: the erased ones, and the IDs linked to them there.

        What was made from no table, such as published vectors, goes by column names alone.
        """
        erased = self.erased
        for table, linked in self.linked.items():
            if table in tables or not tables:
                erased = erased.with_keys(linked)
        return erased

    def keys_for_plans(self, plans: Sequence[SavedPlan]) -> ErasedKeys:
        """The keys to take out of rows that these plans' features were joined to, under those rows' column names."""
        erased = self.keys_for([table["name"] for plan in plans for table in plan["tables"]])
        return erased.also_named(pair for plan in plans for pair in column_pairs(plan, self.embedding_keys))

    @cached_property
    def model_plans(self) -> dict[str, list[SavedPlan]]:
        """For each model's name, the plans of its versions."""
        plans = defaultdict(list)
        for row in self.rows("model"):
            plans[row.name].append(row.info["recipe"]["plan"])
        return dict(plans)

    @cached_property
    def recorded_by(self) -> dict[str, str]:
        """The model of each table that may hold recorded predictions or outcomes."""
        return {table(model): model for model in self.model_plans for table in (predictions_table, outcomes_table)}

    def found(self, kind: str, row: schema.Row, count: int) -> None:
        self.places.append(Place(kind, f"{row.name}@{row.number}", count))

    def change(self, kind: str, row: schema.Row, **values: object) -> None:
        self.changes.setdefault((kind, row.name, row.number), {}).update(values)

    def apply(self, db: sa.Connection) -> None:
        for (kind, name, number), values in self.changes.items():
            db.execute(NUMBERED[kind].update().filter_by(name=name, number=number).values(values))
