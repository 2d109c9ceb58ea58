"""Load on a server on loopback, from wrk."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import Figure

_SCRIPT = """
local requests, turn = {}, 0
init = function(arguments)
  local headers = {["Content-Type"] = "application/json", ["Authorization"] = "Bearer " .. arguments[2]}
  for body in io.lines(arguments[1]) do table.insert(requests, wrk.format("POST", nil, headers, body)) end
end
request = function() turn = turn % #requests + 1 return requests[turn] end
done = function(summary, latency)
  local errors = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e6,
        errors.status + errors.connect + errors.read + errors.write + errors.timeout)
end
"""


@dataclass(frozen=True)
class Load:
    """`heap` is the most that one of the server's processes then holds in memory that no file backs."""

    per_second: float
    p99: float
    heap: float


def load(server: Any, path: str, key: str, bodies: Sequence[Any], *, connections: int = 1, seconds: int = 2) -> Load:
    """Post the bodies in turn for some seconds. Every request must succeed."""
    with tempfile.TemporaryDirectory() as folder:
        script, lines = Path(folder) / "load.lua", Path(folder) / "bodies"
        script.write_text(_SCRIPT)
        lines.write_text("\n".join(map(json.dumps, bodies)))
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", script, server.url + path]
        printed = subprocess.run(["wrk", *options, "--", lines, key], check=True, capture_output=True, text=True)
    per_second, p99, failures = map(float, printed.stdout.splitlines()[-1].split())
    assert not failures, f"{failures:.0f} requests to {path} failed."
    return Load(per_second, p99, heap_of(server))


def heap_of(server: Any) -> float:
    main = psutil.Process(server.process.pid)
    return max((memory := one.memory_info()).rss - memory.shared for one in (main, *main.children(recursive=True)))


def faster(case: str, peer: str, ours: Load, theirs: Load, *, target: float) -> Figure:
    heaps = {"heap": ours.heap, "their_heap": theirs.heap}
    return Figure(case, ours.per_second, "requests/s", peer, theirs.per_second, target, higher_is_better=True, **heaps)
