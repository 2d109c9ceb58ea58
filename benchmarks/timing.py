"""Times a job in a new process, so that no contender inherits another's threads, memory or loaded data."""

import gc
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import PROJECT

PEERS_PYTHON = PROJECT / ".venv-peers" / "bin" / "python"

Job = Callable[[], Any]


class Timing(NamedTuple):
    """`heap` is the process's peak of resident memory that no file backs, in bytes."""

    seconds: float
    first_seconds: float
    answer: Any
    heap: int


def measure(
    prepare: Callable[..., Job],
    *arguments: object,
    runs: int = 2,
    answer: Callable[[Any], Any] | None = None,
    python: Path | str = sys.executable,
) -> Timing:
    """Call `prepare(*arguments)` off the clock, and time the job that it returns. The fastest run counts.

    `answer` reduces that run's result, off the clock, to something small enough to send back and check.
    """
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange.pickle"
        exchange.write_bytes(pickle.dumps((prepare, arguments, runs, answer)))
        process = psutil.Popen([python, "-m", __name__, exchange], cwd=PROJECT)
        heap = 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                heap = max(heap, memory.rss - memory.shared)
            time.sleep(0.05)
        if process.returncode:
            raise RuntimeError(f"{prepare.__module__}.{prepare.__name__} ended with status {process.returncode}.")
        return Timing(*pickle.loads(exchange.read_bytes()), heap)


def fastest(timings: dict[str, Timing]) -> tuple[str, float]:
    """The name and the time of the fastest peer."""
    name = min(timings, key=lambda name: timings[name].seconds)
    return name, timings[name].seconds


def stopwatch(job: Job) -> tuple[float, Any]:
    """The seconds that one run takes in this process, and its result."""
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def best_time(job: Job, runs: int = 3) -> float:
    return min(stopwatch(job)[0] for _ in range(runs))


def command_time(*words: object) -> float:
    """The best time of `python -m WORDS`, from start to exit."""
    command = [sys.executable, "-m", *map(str, words)]
    return best_time(lambda: subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.DEVNULL))


def main(exchange: Path) -> None:
    prepare, arguments, runs, answer = pickle.loads(exchange.read_bytes())
    job = prepare(*arguments)
    times = []
    kept = None
    for _ in range(runs):
        gc.collect()
        seconds, result = stopwatch(job)
        times.append(seconds)
        if answer and seconds == min(times):
            kept = answer(result)
        del result
    exchange.write_bytes(pickle.dumps((min(times), times[0], kept)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
