"""Write a small store of simulated data with one of everything, and keep it with what it answered.

    python -m tests.operations.stored_format

Run this once for each new format. The archives of earlier formats stay, since later code must go on reading them.
"""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import orjson

import embedbank as eb
from embedbank.catalog.schema import FORMAT

ARCHIVES = Path(__file__).with_name("formats")
START = np.datetime64("2024-01-01", "s")
ASKED = {"user": [1, 2, 2**53 + 1], "item": ["007", "7", None], "at": ["2024-03-25"] * 3, "size": [0.1, 0.5, None]}
FEATURES = [
    "plans:plan",
    "items",
    "taste",
    eb.Window("clicks", by="user", agg="sum", column="cost", over="30d", name="cost_30d"),
    eb.History("clicks", by="user", embedding="items", name="recent"),
]


def write(root):
    store, rng = eb.Store.create(root), np.random.default_rng(0)

    def rows(count):
        items = rng.choice(["007", "7", "a", "b", "流量"], count)
        return {"user": rng.integers(0, 24, count), "item": items, "at": START + rng.integers(0, 80 * 86400, count)}

    for plan in ("removed", "free", "pro"):
        store.add_features("plans", {"user": [1, 2**53 + 1], "plan": [plan, "big"]}, key="user", mode="replace")
        if plan == "free":
            store.gc(older_than=0)
    for _ in range(2):
        clicks = rows(100) | {"cost": rng.integers(1, 9, 100)}
        store.add_events("clicks", clicks, ids=["user", "item"], time="at", delay="1h", mode="append")
    store.train("items", method="svd", events="clicks", key="item", context="user", dim=2, every="30d")
    for vector in ([0.1, 1e-8], [0.2, 1.0]):
        store.publish("taste", [1], [vector], key="user", as_of="2024-01-01", space="same", owner="growth")
    store.rollback("taste")
    store.training_set(ASKED, time="at", features=FEATURES, save="asked")
    labels = rows(400) | {"size": rng.random(400)}
    labels["y"] = (labels["user"] % 2) ^ (rng.random(400) < 0.1)
    given = {"target": "y", "time": "at", "horizon": "1d", "ids": ["user"], "tables": ["clicks"], "dim": 2}
    store.fit("churn", labels, models="stack", preset="fast", **given)
    store.train("habits", method="profile", events="clicks", table="plans", key="user", as_of="2024-03-01", dim=16)
    store.add_team("support")
    store.grant("taste", "support")
    store.pin("taste", "support")
    store.erase("user", 23)
    return store


def answers(store):
    """What a user can read from the store: exact things, and the numbers that a model computes."""
    model = store.model("churn")
    exact = {
        "tables": {ref: store.table(ref).scan().rows.to_pydict() for ref in ("plans@2", "plans", "clicks@1", "clicks")},
        "versions": {
            version.ref: [version.promoted, version.as_of_ns, version.keys.to_pylist(), version.vectors.tolist()]
            for release in store.embeddings()
            for version in store.versions(release.name)
        },
        "saved": store.saved_training_set("asked").to_arrow().to_pydict(),
        "teams": [[team["team"], team["grants"]] for team in store.teams()],
    }
    rebuilt = store.saved_training_set("asked", rebuild=True).to_numpy(["items", "taste", "cost_30d", "recent"])
    computed = [*model.predict(ASKED), *model.explain(ASKED).select_dtypes("number").sum(axis=1), *rebuilt.ravel()]
    for release in store.embeddings():
        if release.newest.is_encoder:
            computed += (
                store.training_set(ASKED, time="at", features=[release.name]).to_numpy([release.name]).ravel().tolist()
            )
    return json.loads(orjson.dumps({"exact": exact, "computed": np.nan_to_num(computed, nan=-1).tolist()}, default=str))


if __name__ == "__main__":
    ARCHIVES.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(ARCHIVES / f"format-{FORMAT}.zip", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        store = write(Path(folder) / "store")
        archive.writestr("answers.json", json.dumps(answers(store)))
        for path in sorted(store.root.rglob("*")):
            if path.is_file() and not {"cache", "views"} & set(path.relative_to(folder).parts):
                archive.write(path, path.relative_to(folder))
