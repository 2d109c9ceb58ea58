"""Saved training sets: Parquet in the store, with a manifest from which they can be built again."""

from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.records import check_name, log_event, next_number, not_found, record_uses, split_ref
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.storage.repository import Repository
from embedbank.tables.keys import whole
from embedbank.tables.parquet import read_parquet
from embedbank.tables.times import nanoseconds, now


def ask(plan: Plan, rows: pa.Table, *, time: str | None, at: int | None) -> TrainingSet:
    """Run a plan with each row at the time in its column `time`, or else all rows at `at`."""
    return plan.run(rows, np.full(len(rows), at) if time is None else nanoseconds(rows[time], column=time))


def save_training_set(store: Repository, name: str, table: TrainingSet, plan: Plan) -> None:
    """Keep a training set as the next of its name, and with it the revisions and versions that it read."""
    check_name(name, "training set")
    with store.writing():
        files = [store.files.put(table.to_parquet, ".parquet")]
        files += [segment.file for source in plan.tables if not source.revision for segment in source.segments]
        with store.catalog.write() as db:
            number = next_number(db, schema.training_sets, name)
            table.manifest |= {"ref": f"{name}@{number}", "rows": len(table), "coverage": table.coverage}
            fields = {"name": name, "number": number, "files": files, "manifest": table.manifest}
            db.execute(schema.training_sets.insert().values(**fields, created_at=now()))
            record_uses(db, "training_set", name, number, plan.uses)
            log_event(db, "save", f"{name}@{number}", rows=len(table))


def saved_training_set(store: Repository, ref: str, *, rebuild: bool = False) -> TrainingSet:
    """A saved training set: the newest of a name, or `"name@2"`.

    With `rebuild`, its labels are joined again to the revisions and versions in its manifest, which gives the same
    table whatever was appended, replaced or promoted since.
    """
    row = _row(store, ref)
    manifest = row.manifest
    stored = read_parquet(store.files.checked(row.files[0]), manifest["labels"] if rebuild else None)
    rows = stored.select(manifest["labels"])
    if rebuild:
        plan = Plan.from_json(store, manifest["plan"], current_tables=False)
        table = ask(plan, rows, time=manifest["time"], at=manifest["at"])
    else:
        features = {name: whole(stored[name]) for name in stored.column_names[rows.num_columns :]}
        table = TrainingSet(rows, features, manifest["coverage"])
    table.manifest = manifest
    return table


def list_training_sets(store: Repository) -> list[dict[str, Any]]:
    """The manifest of every saved training set."""
    columns = schema.training_sets.c
    with store.catalog.read() as db:
        return list(db.scalars(sa.select(columns.manifest).order_by(columns.name, columns.number)))


def _row(store: Repository, ref: str) -> sa.Row[Any]:
    (name, number), columns = split_ref(ref), schema.training_sets.c
    query = sa.select(schema.training_sets).where(columns.name == name).order_by(columns.number.desc())
    with store.catalog.read() as db:
        if (row := db.execute(query if number is None else query.where(columns.number == number)).first()) is None:
            raise not_found(db, schema.training_sets, "training set", name, number)
    return row
