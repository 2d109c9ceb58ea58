"""What every suite shares: a figure, a stopwatch, and processes of their own for peers and memory."""

import gc
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

PROJECT = Path(__file__).resolve().parent.parent
SHARED = PROJECT.parent / "shared" / "data"
PEERS_PYTHON = PROJECT / ".venv-peers" / "bin" / "python"


@dataclass(frozen=True)
class Figure:
    """One measurement, beside a peer's where there is one.

    `target` is the least ratio to the peer that we aim for. `limit` is a bound on our own figure instead.
    `heap` is the peak in bytes, from `watch_heap`.
    """

    case: str
    ours: float
    unit: str = "s"
    peer: str | None = None
    theirs: float | None = None
    target: float | None = None
    limit: float | None = None
    higher_is_better: bool = False
    note: str = ""
    heap: float | None = None
    their_heap: float | None = None

    @property
    def ratio(self) -> float | None:
        """How many times better than the peer we are."""
        if self.theirs is None:
            return None
        return self.ours / self.theirs if self.higher_is_better else self.theirs / self.ours

    @property
    def met(self) -> bool:
        if self.limit is not None:
            return self.ours >= self.limit if self.higher_is_better else self.ours <= self.limit
        return self.target is None or (self.ratio or 0) >= self.target


def best_of(function: Callable[[], T], runs: int = 3) -> tuple[float, T]:
    """The shortest time of several runs, in seconds, and the last result."""
    seconds = []
    for _ in range(runs):
        result = None
        gc.collect()
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def watch_heap() -> Callable[[], int]:
    """Start sampling this process's resident memory that no file backs. The function returned gives its peak."""
    import psutil

    process, peak = psutil.Process(), [0]

    def sample() -> int:
        memory = process.memory_info()
        peak[0] = max(peak[0], memory.rss - memory.shared)
        return peak[0]

    def watch() -> None:
        while sample():
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    return sample


def in_process(module: str, *arguments: object, peers: bool = False) -> Any:
    """Run a module in a fresh process, in the peers' environment if asked, and parse its last line as JSON."""
    command = [str(PEERS_PYTHON) if peers else sys.executable, "-m", module, *map(str, arguments)]
    printed = subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])
