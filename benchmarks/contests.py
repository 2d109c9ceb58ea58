"""Timing contenders in processes of their own, with their peak memory and a check that they agree.

A contender is a function that prepares one run, untimed, and returns the call to time.
"""

import importlib
import json
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from benchmarks.harness import Figure, best_of, in_process, watch_heap
from benchmarks.processes import module


@dataclass(frozen=True)
class Result:
    who: str
    seconds: float
    heap: float
    fingerprint: int | None


def contend(who: str, contender: Callable[..., Callable[[], Any]], *arguments: Any, runs: int = 3) -> Result:
    """The best of several runs in one new process. Arguments travel as JSON, and paths as text."""
    told = json.dumps([contender.__module__, contender.__name__, arguments, runs], default=str)
    return Result(who, *in_process(__name__, told))


def command(who: str, words: Iterable[Any], output: Callable[[], Any], before: Callable[[], Any] = dict) -> Result:
    """The better of two runs of `python -m WORDS`, from start to exit. `output` gives what it wrote."""
    runs = []
    for _ in range(2):
        before()
        runs.append(module(*words))
    return Result(who, min(run.seconds for run in runs), max(run.heap for run in runs), fingerprint(output()))


def beside(case: str, ours: Result, *peers: Result, target: float | None = 2) -> Figure:
    """Our figure beside that of the fastest peer. All must agree."""
    assert all(peer.fingerprint == ours.fingerprint for peer in peers), (case, ours, peers)
    best = min(peers, key=lambda peer: peer.seconds)
    return Figure(case, ours.seconds, "s", best.who, best.seconds, target, heap=ours.heap, their_heap=best.heap)


def emptied(folder: str | Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir(parents=True)
    return Path(folder)


def fingerprint(result: Any) -> int | None:
    """A number that depends on which values share a row, and not on the order of the rows or on the library.

    `result` is a table, a Parquet file, a function that gives one of those, or already a number.
    """
    if result is None or isinstance(result, int):
        return result
    if callable(result):
        return fingerprint(result())
    batches = (
        pq.ParquetFile(result).iter_batches() if isinstance(result, Path) else pa.table(result).to_batches(1 << 15)
    )
    total = 0
    for batch in filter(len, batches):
        names = [name for name in batch.schema.names if not name.endswith("_status")]
        rows = sum(_terms(name, batch[name]) for name in names)
        total += int(((rows ^ (rows >> 31)) * 0x9E3779B97F4A7C15).sum())
    return total % 2**64


def _terms(name: str, column: pa.Array) -> np.ndarray:
    """What a column adds to each row's number. A vector adds as much as the columns `name_0`, `name_1`, ... would."""
    names, kind = [name], column.type
    if pa.types.is_nested(kind):
        values = column.flatten().to_numpy().astype(np.float32, copy=False).view(np.uint32).reshape(len(column), -1)
        names = [f"{name}_{dimension}" for dimension in range(values.shape[1])]
    elif pa.types.is_floating(kind):
        values = np.nan_to_num(column.to_numpy(zero_copy_only=False), nan=-1).astype(np.float32).view(np.uint32)
    elif pa.types.is_timestamp(kind):
        values = column.cast(pa.timestamp("ns", kind.tz)).view(pa.int64()).to_numpy()
    elif pa.types.is_integer(kind):
        values = column.to_numpy()
    else:
        encoded = column.cast(pa.large_string()).dictionary_encode()
        values = _hashes(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()]
    return np.einsum("rc,c->r", values.reshape(len(column), -1).astype(np.uint64), _hashes(names) | 1)


def _hashes(texts: list[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)


if __name__ == "__main__":
    suite, function, given, runs = json.loads(sys.argv[1])
    prepare, peak, times = getattr(importlib.import_module(suite), function), watch_heap(), []
    for _ in range(runs):
        result = None
        elapsed, result = best_of(prepare(*given), 1)
        times.append(elapsed)
    print(json.dumps([min(times), peak(), fingerprint(result)]))
