"""pipelines/ticket_triage.yaml, on a part of the real queries."""

from pathlib import Path

import pandas as pd

import embedbank as eb

PIPELINE = Path(__file__).parents[2] / "pipelines" / "ticket_triage.yaml"


def test_the_nearest_ticket_usually_has_a_new_querys_intent(store, shared, tmp_path):
    queries = pd.read_parquet(shared / "raw" / "tickets" / "banking77.parquet")
    queries = queries[queries.category.isin(queries.category.unique()[:5])]
    queries.query("split == 'train'")[["text", "category"]][::3].to_csv(tmp_path / "train.csv", index=False)
    overrides = {"embeddings.ticket.model": False, "models.triage.preset": "fast"}
    assert eb.run(PIPELINE, store, data=tmp_path, overrides=overrides).models["triage"]
    new = queries.query("split == 'test'")
    found = store.embedding("ticket").search(new.text, k=1, show=["category"])
    assert (found.category == new.category.to_numpy()).mean() > 0.8
