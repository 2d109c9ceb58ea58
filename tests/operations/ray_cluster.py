"""Compare engine="ray" with the local engine on a cluster of two nodes, also when a worker is killed.

    unshare -rn python -m tests.operations.ray_cluster [--quick]

Ray probes outside addresses as it starts, so this runs only in a network namespace that has nothing but loopback.
"""

# ruff: noqa: T201
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embedbank as eb
from embedbank import engines
from embedbank.engines import on_ray

ROWS = 4000


@contextmanager
def two_nodes():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], __doc__
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_TMPDIR=folder, HOME=folder
        )
        from ray.cluster_utils import Cluster

        with pytest.raises(eb.EmbedbankError, match="found no Ray cluster"):
            engines.run_tasks(abs, [1], "ray")
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            os.environ["RAY_ADDRESS"] = cluster.address
            yield
        finally:
            import ray

            ray.shutdown()
            cluster.shutdown()


def dying_once(marker, function, item):
    """The first worker to finish a piece is killed before it can hand the result over."""
    result = function(item)
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
    return result


@contextmanager
def one_worker_killed(name, marker):
    original = getattr(on_ray, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(on_ray, name, lambda function, items: original(partial(dying_once, marker, function), items))
        yield
    assert marker.exists()


def node_once_both_are_busy(folder, item):
    import ray

    (folder / (node := ray.get_runtime_context().get_node_id())).touch()
    for _ in range(1200):
        if len(list(folder.iterdir())) < 2:
            time.sleep(0.05)
    return node


def simulated(store):
    rng = np.random.default_rng(0)

    def rows(count):
        return {
            "user": rng.integers(0, 200, count),
            "at": np.datetime64("2024-01-01", "s") + rng.integers(0, 10**7, count),
        }

    store.add_events("clicks", rows(20_000) | {"x": rng.random(20_000)}, ids=["user"], time="at")
    store.publish("taste", range(150), rng.normal(size=(150, 4)), key="user", as_of="2024-01-15")
    store.train("habits", method="profile", events="clicks", key="user", as_of="2024-02-01", dim=8)
    labels = rows(ROWS)
    return pa.table(labels | {"y": (labels["user"] % 2) ^ (rng.random(ROWS) < 0.2)})


def check_training_sets(store, labels, folder):
    features = ["taste", "habits", eb.Window("clicks", by="user", agg="sum", column="x", over="7d", name="week")]
    build = partial(store.training_set, time="at", features=features)
    local, spread = build(labels), build(labels, engine="ray")
    assert spread.to_arrow().equals(local.to_arrow())
    assert spread.coverage == local.coverage
    with one_worker_killed("map_batches", folder / "killed-joining"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(on_ray, "PIECE_ROWS", ROWS // 10)
        build(labels, engine="ray").to_parquet(folder / "ray.parquet")
    local.to_parquet(folder / "local.parquet")
    assert pq.read_table(folder / "ray.parquet").equals(pq.read_table(folder / "local.parquet"))
    assert build(labels[:0], engine="ray").to_arrow().equals(build(labels[:0]).to_arrow())
    with pytest.raises(eb.LeakageError, match="^taste@1 learned"):
        build(labels, features=["taste@1"], engine="ray").to_arrow()


def check_models(store, labels, folder):
    fit = partial(store.fit, labels=labels[:600], target="y", time="at", horizon="1d", ids=["user"], tables=["clicks"])
    if "--quick" in sys.argv:
        fit = partial(fit, models="target_encoding", embedding_mode="off", preset="fast", search=2)
    rows, model = labels.drop_columns("y"), fit("local")
    expected = model.predict(rows)
    with one_worker_killed("map_batches", folder / "killed-predicting"):
        assert np.array_equal(model.predict(rows, engine="ray"), expected)
    with one_worker_killed("run_tasks", folder / "killed-fitting"):
        assert np.array_equal(fit("spread", engine="ray").predict(rows), expected)


if __name__ == "__main__":
    with two_nodes(), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "nodes").mkdir()
        nodes = engines.run_tasks(partial(node_once_both_are_busy, folder / "nodes"), range(2), "ray")
        store = eb.Store.create(folder / "store")
        labels = simulated(store)
        check_training_sets(store, labels, folder)
        check_models(store, labels, folder)
        killed = sorted(path.name for path in folder.glob("killed-*"))
    print(json.dumps({"nodes": len(set(nodes)), "survived": killed}))
