"""Commands and pipelines, whole.

Each command is a new process, timed from start to exit, and shows its peak heap. The plain pipeline stores the events
of the `trainers_events` suite, backfills 8 SVD versions, and saves a training set with a label for every tenth event.
Its peer is the same three `Store` calls, so a ratio near 1 means that checking and fingerprinting cost little. The
telecom is simulated, and its memory is the peak resident size, mapped files included. The incidents are the real log,
when it is in `../shared/data/raw`.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import embedbank as eb
from benchmarks.bench_trainers_events import simulated
from benchmarks.harness import PROJECT, SHARED, Figure, best_of
from benchmarks.processes import embedbank

EVENTS: dict[str, Any] = {"ids": ["user", "item"], "time": "time"}
CHAIN: dict[str, Any] = {"events": "events", "key": "item", "context": "user", "every": "20d"}
PLAIN = {
    "tables": {"events": {"file": "events.parquet", **EVENTS}},
    "labels": {"asked": {"file": "labels.parquet", "time": "time"}},
    "embeddings": {"taste": CHAIN},
    "training_sets": {"joined": {"labels": "asked", "features": ["taste"]}},
}


def _plain(rows: int, folder: Path) -> Iterator[Figure]:
    events, case, runs = simulated(rows), f"A plain pipeline, {rows:,} events", 3 if rows < 100_000 else 1
    events.to_parquet(folder / "events.parquet")
    events[::10].to_parquet(folder / "labels.parquet")
    (path := folder / "plain.yaml").write_text(json.dumps(PLAIN))

    def by_hand() -> eb.Store:
        store = eb.Store.create(tempfile.mkdtemp(dir=folder))
        store.add_events("events", folder / "events.parquet", **EVENTS)
        store.train("taste", **CHAIN)
        store.training_set(folder / "labels.parquet", time="time", features=["taste"], save="joined")
        return store

    theirs, expected = best_of(by_hand, runs)
    seconds, result = best_of(lambda: eb.run(path, eb.Store.create(tempfile.mkdtemp(dir=folder))), runs)
    first, second = (store.saved_training_set("joined").to_pandas() for store in (result.store, expected))
    assert first.equals(second)
    yield Figure(case, seconds, "s", "the same calls", theirs)
    store = tempfile.mkdtemp(dir=folder)
    for title in ("command", "command again, with nothing changed"):
        command = embedbank("run", path, "--store", store)
        yield Figure(f"{case}, {title}", command.seconds, heap=command.heap)


def run(scale: float) -> Iterator[Figure]:
    yield Figure("`embedbank --help`", min(embedbank("--help").seconds for _ in range(5)), limit=0.3)
    with tempfile.TemporaryDirectory() as folder:
        for rows in (20_000, 200_000, 2_000_000):
            yield from _plain(max(4000, int(rows * scale)), Path(folder))
        demo = embedbank("demo", f"{folder}/small")
        yield Figure("`embedbank demo`", demo.seconds, limit=120, heap=demo.heap)
        yield Figure("The same again, with nothing changed", embedbank("demo", f"{folder}/small").seconds)
        if scale >= 1:
            full = embedbank("demo", f"{folder}/full", "--full")
            yield Figure("`embedbank demo --full`", full.seconds, limit=180)
            yield Figure("`embedbank demo --full`: memory", full.memory / 1e9, "GB", limit=4)
        if scale >= 1 and SHARED.exists():
            pipeline = PROJECT / "pipelines" / "incidents.yaml"
            real = embedbank("run", pipeline, "--data", SHARED / "raw", "--store", f"{folder}/real", "--json")
            score = json.loads(real.printed)["models"]["sla"]["score"]
            yield Figure("The incidents pipeline", real.seconds, heap=real.heap)
            yield Figure("Its hold-out AUC, from 1 May 2016", score, "", limit=0.78, higher_is_better=True)
