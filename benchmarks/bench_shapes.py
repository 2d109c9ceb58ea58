"""Training sets of other shapes.

Simulated variations on the suite `joins`, beside the faster of its pandas and Polars versions (Polars alone for late
rows, and for text keys, where it is the faster). Each contender has a process of its own: the figures are the best of 3
runs (1 at ten times the size), imports aside, and the peak of resident memory that no file backs. Checksums of the
results must agree. The command is timed whole, imports included, from Parquet to Parquet, beside the peer
as a script.
"""

import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

import embedbank as eb
from benchmarks import join_peers
from benchmarks.harness import PROJECT, Figure, best_of, in_process, watch_heap
from benchmarks.workloads import JoinWorkload

SHAPES: dict[str, dict[str, Any]] = {
    "10,000 labels": {"scale": 0.01},
    "1M labels": {"scale": 1},
    "10M labels, 50M rows, 8 dimensions": {"scale": 10, "dim": 8},
    "500,000 labels, UUID keys": {"scale": 0.5, "keys": "uuid"},
    "500,000 labels, skewed keys": {"scale": 0.5, "skew": True},
    "500,000 labels, a third of the rows late": {"scale": 0.5, "late": True},
    "500,000 labels, 500 appends": {"scale": 0.5, "appends": 500},
    "100,000 labels, 200 columns": {"scale": 0.1, "columns": 200},
    "100,000 labels, 128 dimensions": {"scale": 0.1, "dim": 128},
    "100,000 labels, 768 dimensions": {"scale": 0.1, "dim": 768},
    "100,000 labels, 100 versions": {"scale": 0.1, "versions": 100},
}


def checksum(work: JoinWorkload, table: pa.Table) -> str:
    digest = xxhash.xxh3_64()
    for name in work.columns:
        digest.update(np.nan_to_num(table[name].to_numpy(), nan=-1))
    for chunk in table["user"].chunks:
        digest.update(chunk.flatten().to_numpy())
    return digest.hexdigest()


def contend(who: str, folder: Path, runs: int) -> dict[str, Any]:
    """One contender's measurements, in this process."""
    work = JoinWorkload(folder, join_peers.feature_columns(folder), [])
    if who == "embedbank":
        store = eb.Store(folder / "store")
        join = partial(store.training_set, work.labels, time="time", features=["usage:*", "user"])
    else:
        join = partial(getattr(join_peers, f"with_{who.lower()}"), folder)
    for module in {"embedbank": ["numba", "pandas"], "Polars": ["polars"]}.get(who, ["pandas"]):
        importlib.import_module(module)
    heap = watch_heap()
    seconds, table = best_of(lambda: pa.table(join()), runs)
    return {"who": who, "seconds": seconds, "heap": heap(), "checksum": checksum(work, table)}


def beside(case: str, ours: dict[str, Any], theirs: dict[str, Any]) -> Figure:
    assert ours["checksum"] == theirs["checksum"], case
    peer = {"peer": theirs["who"], "theirs": theirs["seconds"], "their_heap": theirs["heap"]}
    return Figure(case, ours["seconds"], heap=ours["heap"], target=2, **peer)


def command(case: str, work: JoinWorkload, peer: str) -> Figure:
    ours = ["-m", "embedbank", "training-set", work.labels, "--time", "time", "-f", "usage:*", "-f", "user"]
    ours += ["--store", work.folder / "store", "--out", work.folder / "ours.parquet"]
    theirs = ["-m", "benchmarks.join_peers", peer.lower(), work.folder]
    run = partial(subprocess.run, cwd=PROJECT, check=True, stdout=subprocess.DEVNULL)
    seconds = [best_of(partial(run, [sys.executable, *words]), 2)[0] for words in (ours, theirs)]
    assert len({checksum(work, pq.read_table(work.folder / f"{name}.parquet")) for name in ("ours", "theirs")}) == 1
    return Figure(f"`embedbank training-set`, {case}", seconds[0], peer=f"{peer} script", theirs=seconds[1], target=2)


def run(scale: float) -> Iterator[Figure]:
    for case, shape in SHAPES.items():
        options = {name: value for name, value in shape.items() if name not in ("scale", "appends")}
        with tempfile.TemporaryDirectory() as folder:
            work = JoinWorkload.write(Path(folder), scale * shape["scale"], **options)
            store = work.load(eb.Store.create(work.folder / "store"), shape.get("appends", 0))
            runs = 1 if shape["scale"] > 1 else 3
            peers = ["Polars"] if shape.keys() & {"late", "keys"} else ["Polars", "pandas"]
            theirs = min((in_process(__name__, peer, folder, runs) for peer in peers), key=lambda one: one["seconds"])
            yield beside(case, in_process(__name__, "embedbank", folder, runs), theirs)
            if not options and "appends" not in shape:
                yield command(case, work, theirs["who"])
            if shape == {"scale": 1}:
                shutil.rmtree(store.files.cache)
                yield beside(
                    f"{case}, first call after the cache is deleted",
                    in_process(__name__, "embedbank", folder, 1),
                    theirs,
                )


if __name__ == "__main__":
    print(json.dumps(contend(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))))
