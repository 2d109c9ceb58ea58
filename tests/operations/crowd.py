"""Four writers and a loaded server with two workers on one store.

    python -m tests.operations.crowd --seconds 60 [--catalog URL]

Every writer appends to one table and publishes to one embedding; two of them also collect garbage and back up. Each
write is filled with a number of its own, so a lost write or a reply that mixes two of them shows.
"""

# ruff: noqa: T201
import argparse
import itertools
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

import embedbank as eb
from tests.servers import free_port, wait_until

KEYS = list(range(50))
WRITERS = 4


def write_once(store, mark):
    rows = {"user": KEYS, "at": np.full(len(KEYS), np.datetime64("2024-01-01", "s")), "mark": [mark] * len(KEYS)}
    store.add_features("marks", rows, key="user", time="at", mode="append", owner="growth")
    vectors = np.full((3000, 8), mark)
    return store.publish(
        "user", range(3000), vectors, key="user", as_of="2024-01-01", space="same", owner="growth"
    ).number


def write(root, writer, done):
    """The version that each of this writer's marks was acknowledged as."""
    store, acknowledged = eb.Store(root), {}
    for turn in itertools.count(1):
        acknowledged[turn * WRITERS + writer] = write_once(store, turn * WRITERS + writer)
        (done.parent / f"started-{writer}").touch()
        if writer == 0 and turn % 5 == 1:
            store.gc(older_than="10s")
        if writer == 1 and turn % 25 == 1:
            backup = store.backup(done.parent / f"backup-{turn}")
            assert eb.Store(backup.path).verify().problems == []
        if done.exists():
            break
    return acknowledged


def load(url, key, done):
    """How often the server gave each version with each mark."""
    seen = Counter()
    with httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=None, trust_env=False
    ) as client:
        while not done.exists():
            reply = client.post("/v1/embeddings/user/lookup", json={"keys": KEYS}).raise_for_status().json()
            (mark,) = np.unique(reply["vectors"])
            seen[reply["version"], int(mark)] += 1
            asked = {"features": ["marks:mark"], "entities": {"user": KEYS}}
            reply = client.post("/get-online-features", json=asked).raise_for_status().json()
            assert len(set(reply["results"][-1]["values"])) == 1
    return seen


@contextmanager
def serving(root, workers):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "embedbank", "serve", "--store", root, "--port", port, "--workers", workers]

    def ready():
        assert server.poll() is None
        try:
            return httpx.get(f"{url}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(list(map(str, command)), stdout=sys.stderr) as server:
        try:
            wait_until(ready, "The server")
            yield url
        finally:
            server.terminate()


def run(folder, seconds, catalog=None):
    store, done = eb.Store.create(folder / "store", catalog=catalog), folder / "done"
    key = store.add_team("growth")
    acknowledged = {0: write_once(store, 0)}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["embedbank.store", "httpx", "numba", "pandas", "pytest"])
    with (
        serving(store.root, workers=2) as url,
        ProcessPoolExecutor(WRITERS, context) as processes,
        ThreadPoolExecutor() as threads,
    ):
        try:
            writers = [processes.submit(write, store.root, writer, done) for writer in range(WRITERS)]
            wait_until(
                lambda: len(list(folder.glob("started-*"))) == WRITERS or any(w.done() for w in writers), "Writing"
            )
            clients = [threads.submit(load, url, key, done) for _ in range(4)]
            time.sleep(seconds)
        finally:
            done.touch()
        for writer in writers:
            acknowledged |= writer.result()
        seen = sum((client.result() for client in clients), Counter())

    versions = {int(version.vectors[0, 0]): version.number for version in store.versions("user")}
    assert versions == acknowledged
    assert Counter(store.table("marks").scan().rows["mark"].to_pylist()) == dict.fromkeys(acknowledged, len(KEYS))
    assert seen and all(acknowledged[mark] == version for version, mark in seen)
    assert store.verify().problems == []
    return {"writes": 2 * len(acknowledged), "requests": 2 * seen.total(), "versions served": len(seen)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--catalog", help="an empty PostgreSQL database")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(run(Path(folder), options.seconds, options.catalog)))
