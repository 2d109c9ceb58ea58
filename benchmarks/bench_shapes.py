"""Training sets of other shapes.

Simulated variations on the suite `joins`, beside the faster of its pandas and Polars versions (Polars alone for late
rows, and for text keys, where it is the faster). Each contender has a process of its own: the figures are the best of 3
runs (1 at ten times the size), imports aside, and the peak of resident memory that no file backs. The results must
agree. The command is timed whole, imports included, from Parquet to Parquet, beside the peer as a script. A set that is
saved stands beside the peer's join written to Parquet and flushed, and reading it beside Polars reading that file.
"""

import functools
import importlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import embedbank as eb
from benchmarks import join_peers
from benchmarks.contests import Result, beside, command, contend
from benchmarks.harness import Figure
from benchmarks.workloads import JoinWorkload
from benchmarks.write_peers import flushed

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


@functools.cache
def opened(folder: str) -> eb.Store:
    for module in ("numba", "pandas"):
        importlib.import_module(module)
    return eb.Store(Path(folder) / "store")


def with_embedbank(folder: str, form: str = "arrow") -> Callable[[], Any]:
    store = opened(folder)
    join = partial(store.training_set, f"{folder}/labels.parquet", time="time", features=["usage:*", "user"])
    return {
        "arrow": lambda: join().to_arrow(),
        "pandas": lambda: join().to_pandas(),
        "save": lambda: join(save="set"),
        "saved": lambda: store.saved_training_set("set"),
    }[form]


def with_peer(folder: str, peer: str, form: str = "arrow") -> Callable[[], Any]:
    library, saved = importlib.import_module(peer.lower()), Path(folder) / "set.parquet"
    join = partial(getattr(join_peers, f"with_{peer.lower()}"), Path(folder))
    if form == "save":
        return lambda: pq.write_table(join(), saved, use_dictionary=False) or flushed(saved)
    return partial(library.read_parquet, saved) if form == "saved" else join


def commands(case: str, work: JoinWorkload, peer: str) -> Figure:
    out = work.folder / "ours.parquet"
    words = ["embedbank", "training-set", work.labels, "--time", "time", "-f", "usage:*", "-f", "user"]
    ours = command("embedbank", [*words, "--store", work.folder / "store", "--out", out], lambda: out)
    words = ["benchmarks.join_peers", peer.lower(), work.folder]
    theirs = command(f"{peer} script", words, lambda: work.folder / "theirs.parquet")
    return beside(f"`embedbank training-set`, {case}", ours, theirs)


def other_forms(case: str, folder: Path, best: Result) -> Iterator[Figure]:
    ours = partial(contend, "embedbank", with_embedbank, folder)
    yield beside(f"{case}, on to pandas (the peer stops at Arrow)", ours("pandas"), best)
    for form, peer, what in (("save", best.who, "saved in the store"), ("saved", "Polars", "reading the saved set")):
        theirs = contend(peer, with_peer, folder, peer, form, runs=2)
        yield beside(f"{case}, {what}", ours(form, runs=2), theirs)


def run(scale: float) -> Iterator[Figure]:
    for case, shape in SHAPES.items():
        options = {name: value for name, value in shape.items() if name not in ("scale", "appends")}
        with tempfile.TemporaryDirectory() as folder:
            work = JoinWorkload.write(Path(folder), scale * shape["scale"], **options)
            store = work.load(eb.Store.create(work.folder / "store"), shape.get("appends", 0))
            runs = 1 if shape["scale"] > 1 else 3
            peers = ["Polars"] if shape.keys() & {"late", "keys"} else ["Polars", "pandas"]
            results = [contend(peer, with_peer, folder, peer, runs=runs) for peer in peers]
            yield beside(case, contend("embedbank", with_embedbank, folder, runs=runs), *results)
            best = min(results, key=lambda result: result.seconds)
            if not options and "appends" not in shape:
                yield commands(case, work, best.who)
                yield from other_forms(case, work.folder, best)
            if shape == {"scale": 1}:
                shutil.rmtree(store.files.cache)
                cold = contend("embedbank", with_embedbank, folder, runs=1)
                yield beside(f"{case}, first call after the cache is deleted", cold, best)
                yield beside(
                    "The same, beside the peer's first call",
                    cold,
                    contend(best.who, with_peer, folder, best.who, runs=1),
                )
