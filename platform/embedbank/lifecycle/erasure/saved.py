"""Erasing from saved training sets and models."""

from pathlib import Path

from embedbank.aliases import Json
from embedbank.catalog import schema
from embedbank.joins.training_sets.erasing import without_erased
from embedbank.lifecycle.erasure.rewrite import Rewrite
from embedbank.lifecycle.erasure.tables import TableEraser
from embedbank.models.erasing import model_without
from embedbank.tables.revisions import Table


def erase_from_training_sets(rewrite: Rewrite) -> None:
    for row in rewrite.rows("training_set"):
        _erase_from_training_set(rewrite, row)


def _erase_from_training_set(rewrite: Rewrite, row: schema.Row) -> None:
    store = rewrite.store
    manifest = row.manifest
    file = row.files[0]
    count = 0
    found = without_erased(store, store.files.checked(file), manifest, rewrite.keys_for_plans([manifest["plan"]]))
    if found is not None:
        kept, count = found
        manifest = kept.manifest
        file = file if rewrite.dry_run else store.files.put(kept.to_parquet, ".parquet")

    tables = []  # A set keeps its own copy of each view of the user's that it read.
    for entry in manifest["plan"]["tables"]:
        if entry["content"]:
            view = Table.from_json(store, entry["name"], 0, entry["content"], entry["digest"])
            eraser = TableEraser(store.files, [view], rewrite.erased)
            count += eraser.count(view.segments)
            entry = entry if rewrite.dry_run else entry | {"content": eraser.erased(view).to_json()}
        tables.append(entry)
    if count:
        rewrite.found("training_set", row, count)
        copies = [segment["file"] for entry in tables if entry["content"] for segment in entry["content"]["segments"]]
        manifest = manifest | {"plan": manifest["plan"] | {"tables": tables}}
        rewrite.change("training_set", row, files=[file, *copies], manifest=manifest)


def erase_from_models(rewrite: Rewrite) -> None:
    for row in rewrite.rows("model"):
        _erase_from_model(rewrite, row)


def _erase_from_model(rewrite: Rewrite, row: schema.Row) -> None:
    files = rewrite.store.files
    parts: Json = dict(row.info["parts"])
    erased = rewrite.keys_for_plans([row.info["recipe"]["plan"]])
    model = model_without(files, row.info, erased)
    if model.count:
        rewrite.found("model", row, model.count)
    if model.count and not rewrite.dry_run:
        parts |= {part: files.put_bytes(data, Path(parts[part]).suffix) for part, data in model.parts.items()}
        rewrite.change("model", row, files=list(parts.values()), info=model.info | {"parts": parts})
