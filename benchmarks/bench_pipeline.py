"""Commands and pipelines, whole.

Each is a new process, timed from start to exit. Memory is its peak resident size, mapped files included. The telecom
is simulated. The incidents are the real log, when it is in `../shared/data/raw`.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from benchmarks.harness import PROJECT, SHARED, Figure


class Finished(NamedTuple):
    seconds: float
    memory: float
    printed: str


def embedbank(*words: object) -> Finished:
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as printed:
        process, memory = psutil.Popen([sys.executable, "-m", "embedbank", *map(str, words)], stdout=printed), 0
        # Sampled, because the kernel's own peak for a child starts from its parent's size.
        while process.poll() is None:
            memory = max(memory, process.memory_info().rss)
            time.sleep(0.005)
        assert process.returncode == 0, words
        printed.seek(0)
        return Finished(time.perf_counter() - start, memory, printed.read())


def run(scale: float) -> Iterator[Figure]:
    yield Figure("`embedbank --help`", min(embedbank("--help").seconds for _ in range(5)), limit=0.3)
    with tempfile.TemporaryDirectory() as folder:
        yield Figure("`embedbank demo`", embedbank("demo", f"{folder}/small").seconds, limit=120)
        yield Figure("The same again, with nothing changed", embedbank("demo", f"{folder}/small").seconds)
        if scale >= 1:
            full = embedbank("demo", f"{folder}/full", "--full")
            yield Figure("`embedbank demo --full`", full.seconds, limit=180)
            yield Figure("`embedbank demo --full`: memory", full.memory / 1e9, "GB", limit=4)
        if scale >= 1 and SHARED.exists():
            pipeline = PROJECT / "pipelines" / "incidents.yaml"
            real = embedbank("run", pipeline, "--data", SHARED / "raw", "--store", f"{folder}/real", "--json")
            score = json.loads(real.printed)["models"]["sla"]["score"]
            yield Figure("The incidents pipeline", real.seconds)
            yield Figure("Its hold-out AUC, from 1 May 2016", score, "", limit=0.78, higher_is_better=True)
