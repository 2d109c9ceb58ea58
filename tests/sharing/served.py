"""A real `embedbank serve` on loopback, and the simulated store that most tests here read."""

import asyncio
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import httpx
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

import embedbank as eb
from embedbank.feast_registry import settings
from embedbank.serving import limits
from embedbank.serving.app import create_app
from embedbank.serving.replies import ARROW
from tests.servers import Server

USERS = 400
HTML_KEY = '<img src=x onerror="document.title=`owned`">'
BIG_KEY = 2**53 + 1
IN_ARROW = {"Content-Type": ARROW, "Accept": ARROW}


def stream(table, compression=None, **fields):
    """An Arrow body: the rows, and a request's other fields if any are given."""
    table = table.replace_schema_metadata({"embedbank": json.dumps(fields)} if fields else None)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


class Api(Server):
    def __init__(self, folder, store, *options):
        super().__init__(folder)
        self.store, self.options, self.url = store, options, f"http://127.0.0.1:{self.port}"

    def command(self):
        options = ["--store", str(self.store.root), "--port", str(self.port), *self.options]
        return [sys.executable, "-m", "embedbank", "serve", *options]

    def ready(self, path="/healthz"):
        try:
            return urlopen(self.url + path, timeout=600).status == 200
        except OSError:
            return False

    def http(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=600)


def in_process(store, key, scenario):
    """Run `scenario(http)` against the application in this process."""

    async def run():
        transport = httpx.ASGITransport(create_app(store, limits.Limits()))
        headers = {"Authorization": f"Bearer {key}"}
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as http:
            await scenario(http)

    asyncio.run(run())


class FeastServer(Api):
    """Feast's own server, on the online store that `stock_with_sqlite` set up."""

    def command(self):
        options = ["--host", "127.0.0.1", "--port", str(self.port), "--no-access-log", "--registry_ttl_sec", "600"]
        feast = Path(sys.executable).with_name("feast")
        return [feast, "-c", self.store.root, "-f", self.store.root / "sqlite.yaml", "serve", *options]

    def ready(self):
        return super().ready("/health")

    def stop(self):
        """After an interrupt it can linger, and a test has nothing for it to finish."""
        if self.process is not None and self.process.poll() is None:
            workers = psutil.Process(self.process.pid).children(recursive=True)
            for process in (self.process, *workers):
                process.kill()
            self.process.wait()


def stock_with_sqlite(store):
    """A Feast client that uses nothing of embedbank's, with empty online tables."""
    from feast import FeatureStore

    config = settings.load(settings.stock_path(store))
    config["online_store"] = {"type": "sqlite", "path": "online.db"}
    config["registry"]["cache_ttl_seconds"] = 600
    (path := store.root / "sqlite.yaml").write_text(json.dumps(config))
    feast = FeatureStore(str(store.root), fs_yaml_file=path)
    feast.apply(feast.list_feature_views())
    feast.refresh_registry()
    return feast


@dataclass
class World:
    """`growth` owns everything, `ads` is granted `user` alone, `outsider` nothing, and `former` has a revoked key."""

    store: eb.Store
    keys: dict[str, str]
    first: np.ndarray
    second: np.ndarray
    profile: pd.DataFrame


def build_world(path):
    store, rng, users = eb.Store.create(path), np.random.default_rng(0), np.arange(USERS)
    keys = {team: store.add_team(team) for team in ("growth", "ads", "outsider", "former")}
    keys["ops"] = store.add_team("ops", monitor=True)
    first = (rng.normal(size=(4, 8))[users % 4] + 0.5 * rng.normal(size=(USERS, 8))).astype(np.float32)
    second = (first + 0.1 * rng.normal(size=first.shape)).astype(np.float32)
    owned = {"key": "user_id", "owner": "growth"}
    store.publish("user", users, first, as_of="2024-01-01", description="Who behaves alike.", **owned)
    store.publish("user", users[1:], second[1:], as_of="2024-01-05", space="same")
    store.publish("tiny", [1, 2, BIG_KEY], [[0.1, 1e-8], [10, 10], [0, 0]], as_of="2024-01-01", **owned)
    tags = [HTML_KEY, "007", "7", "流量"]
    store.publish("tag", tags, rng.normal(size=(4, 3)), key="tag", owner="growth", description=HTML_KEY)

    plans = np.array(["free", "pro", "max", "team"])
    profile = pd.DataFrame({"user_id": users, "day": "2024-01-01", "plan": plans[users % 4], "minutes": users * 0.5})
    later = profile.assign(day="2024-01-04", minutes=profile.minutes + 1000)
    store.add_features("profile", pd.concat([profile, later]), time="day", **owned)
    store.add_features("tag_notes", {"tag": tags, HTML_KEY: tags}, key="tag", owner="growth")
    notes = {
        "ticket": [1, 2, 3],
        "opened": ["2024-01-01", "2024-01-02", "2024-01-06"],
        "text": np.eye(3, dtype="f4") + 1,
    }
    store.add_features("notes", notes, key="ticket", time="opened", owner="growth")
    remarks = {"remark": [1, 2, 3], "words": ["a red apple", "a green pear", "red wine"]}
    store.add_features("remarks", remarks, key="remark", owner="growth")
    store.train("wording", method="ticket", table="remarks", key="remark", text="words", model=False, owner="growth")
    for name in ("user", "profile", "notes"):
        store.grant(name, "former")
    store.grant("user", "ads")
    store.revoke_key("former")
    return World(store, keys, first, second, later)


def churn_labels(world, rows=1500):
    rng = np.random.default_rng(1)
    users = rng.integers(0, USERS, rows)
    days = pd.Timestamp("2024-01-06") + pd.to_timedelta(np.sort(rng.integers(0, 60, rows)), "D")
    churned = world.second[users, 0] + 0.5 * rng.normal(size=rows) > np.median(world.second[:, 0])
    return pd.DataFrame({"user_id": users, "time": days, "churned": churned})


QUICK_FIT = {"time": "time", "horizon": "1d", "models": ["xgboost"], "preset": "fast", "params": {"rounds": 30}}
