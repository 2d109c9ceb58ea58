"""Saved training sets: Parquet in the store, with a manifest from which they can be built again."""

from pathlib import Path

import sqlalchemy as sa

from embedbank.catalog import schema
from embedbank.catalog.records import check_name, log_event, next_number, not_found, record_uses, split_ref
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.erasing import without_erased
from embedbank.joins.training_sets.result import Manifest, TrainingSet
from embedbank.notebook import Listing
from embedbank.storage.repository import Repository
from embedbank.tables.erased import erased_keys
from embedbank.tables.keys import contiguous
from embedbank.tables.parquet import read_parquet
from embedbank.tables.times import now


def save_training_set(store: Repository, name: str, table: TrainingSet, plan: Plan) -> None:
    """Store a training set under the next number of its name, and record the revisions and versions that it read."""
    check_name(name, "training set")
    with store.writing():
        file, manifest = _put(store, table)
        files = [file]
        files += [segment.file for source in plan.tables if not source.revision for segment in source.segments]
        with store.catalog.write() as db:
            number = next_number(db, schema.training_sets, name)
            table.manifest["ref"] = manifest["ref"] = f"{name}@{number}"
            fields = {"name": name, "number": number, "files": files, "manifest": manifest}
            db.execute(schema.training_sets.insert().values(**fields, created_at=now()))
            record_uses(db, "training_set", name, number, plan.uses)
            log_event(db, "save", f"{name}@{number}", rows=manifest["rows"])


def _put(store: Repository, table: TrainingSet) -> tuple[str, Manifest]:
    """Store the rows that have no erased key, and return their file and manifest."""
    erased = erased_keys(store)
    stored = table

    def write(path: Path) -> None:
        nonlocal stored
        table.to_parquet(path)
        table.manifest |= {"rows": len(table), "coverage": table.coverage}
        found = without_erased(store, path, table.manifest, erased) if erased else None
        if found is not None:
            stored = found[0]
            stored.to_parquet(path)

    return store.files.put(write, ".parquet"), stored.manifest


def saved_training_set(store: Repository, ref: str, *, rebuild: bool = False) -> TrainingSet:
    """Read a training set that `training_set(save=...)` stored.

    Args:
        ref: A name, for its newest training set, or "name@2".
        rebuild: Join the saved labels again to the revisions and versions in the manifest. The result is the same
            whatever was appended, replaced or promoted since.

    Returns:
        The training set, with its manifest.

    Raises:
        NotFoundError: There is no such training set.
        DamagedError: Its file is missing or fails its checksum.
    """
    name, number = split_ref(ref)
    columns = schema.training_sets.c
    query = sa.select(schema.training_sets).where(columns.name == name).order_by(columns.number.desc())
    with store.catalog.read() as db:
        row = db.execute(query if number is None else query.where(columns.number == number)).first()
        if row is None:
            raise not_found(db, schema.training_sets, "training set", name, number)
    manifest = row.manifest
    stored = read_parquet(store.files.checked(row.files[0]), manifest["labels"] if rebuild else None)
    rows = stored.select(manifest["labels"])
    if rebuild:
        plan = Plan.from_json(store, manifest["plan"], current_tables=False)
        table = plan.run_at(rows, time=manifest["time"], at=manifest["at"])
    else:
        features = {name: contiguous(stored[name]) for name in stored.column_names[rows.num_columns :]}
        table = TrainingSet(rows, features, manifest["coverage"])
    table.manifest = manifest
    return table


def list_training_sets(store: Repository) -> list[Manifest]:
    """List the saved training sets.

    Returns:
        The manifest of each, by name and number, with its `ref`, `rows` and `coverage`.
    """
    columns = schema.training_sets.c
    with store.catalog.read() as db:
        manifests = db.scalars(sa.select(columns.manifest).order_by(columns.name, columns.number)).all()
    return Listing(
        manifests, lambda saved: {"ref": saved["ref"], "rows": saved["rows"], "features": list(saved["coverage"])}
    )
