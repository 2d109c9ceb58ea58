"""Taking the rows of erased keys out of a training set's Parquet file."""

from pathlib import Path

import pyarrow.parquet as pq

from embedbank.joins.erasing import column_pairs, embedding_keys, without_filter_values
from embedbank.joins.plan import Plan
from embedbank.joins.training_sets.result import Manifest, TrainingSet
from embedbank.storage.repository import Repository
from embedbank.tables.buffers import flags
from embedbank.tables.erased import ErasedKeys
from embedbank.tables.parquet import read_parquet


def without_erased(
    store: Repository, path: Path, manifest: Manifest, erased: ErasedKeys
) -> tuple[TrainingSet, int] | None:
    """Return a file's training set without the erased keys, and how many rows and filters had one; or else None."""
    plan = manifest["plan"]
    with store.catalog.read() as db:
        named = erased.also_named(column_pairs(plan, embedding_keys(db)))
    features = [without_filter_values(join, erased)[0] for join in plan["features"]]
    columns = named.columns_in(pq.read_schema(path))
    count = sum(new is not old for new, old in zip(features, plan["features"], strict=True))
    count += int(named.holding(read_parquet(path, columns)).sum()) if columns else 0
    if not count:
        return None

    stored = read_parquet(path)
    rows, dropped = named.screen(stored)
    labels = stored.select(manifest["labels"]).filter(flags(dropped))
    lost = Plan.from_json(store, plan, current_tables=False).run_at(labels, time=manifest["time"], at=manifest["at"])
    coverage = {
        name: {state: count - lost.coverage[name][state] for state, count in counts.items()}
        for name, counts in manifest["coverage"].items()
    }
    kept = TrainingSet(rows.filter(flags(~dropped)), {}, coverage)
    kept.manifest = manifest | {"plan": plan | {"features": features}, "rows": len(kept), "coverage": coverage}
    return kept, count
