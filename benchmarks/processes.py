"""Whole commands, timed from start to exit."""

import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial

import psutil

from benchmarks.harness import PROJECT


@dataclass(frozen=True)
class Finished:
    """`memory` is the peak resident size, and `heap` that of the part which no file backs."""

    seconds: float
    memory: float
    heap: float
    printed: str


def module(name: str, *words: object) -> Finished:
    """Run `python -m name`."""
    start, memory, heap = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as printed:
        process = psutil.Popen([sys.executable, "-m", name, *map(str, words)], stdout=printed, cwd=PROJECT)
        # Sampled, because the kernel's own peak for a child starts from its parent's size.
        while process.poll() is None:
            now = process.memory_info()
            memory, heap = max(memory, now.rss), max(heap, now.rss - now.shared)
            time.sleep(0.005)
        assert process.returncode == 0, words
        printed.seek(0)
        return Finished(time.perf_counter() - start, memory, heap, printed.read())


embedbank = partial(module, "embedbank")
