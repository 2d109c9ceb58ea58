"""Starts servers on loopback, and puts load on them with the program `wrk`."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks import PROJECT
from benchmarks.runner import stop

WRK_SCRIPT = """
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


class Load(NamedTuple):
    per_second: float
    p99: float


@contextmanager
def serving(command: Sequence[object], health_path: str) -> Iterator[str]:
    """Run a server on a free port until the block ends. Gives its URL once it answers."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.NamedTemporaryFile() as log, httpx.Client(trust_env=False, timeout=60) as http:
        process = subprocess.Popen(words, cwd=PROJECT, stdout=log, stderr=log)
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if http.get(url + health_path).is_success:
                        break
                time.sleep(0.02)
            else:
                raise RuntimeError(f"The server did not start:\n{Path(log.name).read_text()}")
            yield url
        finally:
            stop(process.pid)
            process.wait()


def embedbank_server(store: Path) -> AbstractContextManager[str]:
    return serving([sys.executable, "-m", "embedbank", "serve", "--store", store], "/healthz")


def post(url: str, key: str, body: object) -> httpx.Response:
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.post(url, json=body, headers=headers, timeout=120, trust_env=False).raise_for_status()


def load(url: str, key: str, bodies: Sequence[object], *, connections: int, seconds: float) -> Load:
    """Post the bodies in turn, without a pause, for at least a second. Every request must succeed."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "load.lua"
        script.write_text(WRK_SCRIPT)
        lines = Path(folder) / "bodies.jsonl"
        lines.write_text("\n".join(map(json.dumps, bodies)))
        options = ["-t1", f"-c{connections}", f"-d{max(1, round(seconds))}s", "--timeout=30s", "-s", script]
        wrk = subprocess.run(["wrk", *options, url, "--", lines, key], check=True, stdout=subprocess.PIPE, text=True)
    per_second, p99, failures = map(float, wrk.stdout.splitlines()[-1].split())
    if failures or not per_second:
        raise RuntimeError(f"{url} answered {per_second:.0f} requests a second, and {failures:.0f} failed.")
    return Load(per_second, p99)
