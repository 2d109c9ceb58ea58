"""Odd values in every argument of every public call: each succeeds, or raises an EmbedbankError and writes nothing.

The calls are found by introspection. A new verb is covered once `GOOD` has a value for each argument that it needs.
"""

import inspect
import itertools
import reprlib
import shutil
import socket
import sqlite3
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.joins.features import KINDS
from embedbank.sklearn import EmbeddingTransformer
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions
from embedbank.trainers.methods import method_options
from tests.servers import running
from tests.sharing.served import Api

LOOP = []
LOOP.append(LOOP)
ODD = [
    None,
    True,
    -1,
    10**30,
    float("nan"),
    "",
    "a\0b",
    "\ud800",
    "é/ " * 2000,
    b"user",
    [],
    [None],
    [["user"]],
    {"user": {"user": 1}},
    {1: 2},
    LOOP,
    np.zeros((2, 2)),
    pd.NaT,
    pd.DataFrame(),
    object(),
]

USERS = np.arange(60)
LABELS = pd.DataFrame({"user_id": USERS, "time": pd.date_range("2024-01-03", periods=60, freq="h"), "y": USERS % 2})
EVENTS = pd.DataFrame({"user_id": USERS // 3, "item": USERS % 7, "time": LABELS.time - pd.Timedelta("3D"), "cost": 0.5})
ROWS = LABELS[["user_id", "time"]].head(3)
FIT = {"time": "time", "horizon": "1h", "features": ["user"], "models": ["baseline"], "preset": "fast", "folds": 2}
GOOD = {
    "name": "user",
    "ref": "user",
    "old": "user@1",
    "new": "user@2",
    "team": "ads",
    "kind": "table",
    "data": EVENTS,
    "labels": LABELS,
    "rows": ROWS,
    "features": ["user", "profile:cost"],
    "target": "y",
    "column": "user_id",
    "keys": [1, 2],
    "vectors": np.eye(2),
    "path": "out.parquet",
    "metric": "auc",
    "seeds": [1, 2],
    "first": 1,
    "second": 2,
}
"""A value for each argument that has no default. `SPECIAL` has the calls that need others, or more."""
SPECIAL = {
    "add_features": {"name": "fresh", "key": "user_id", "time": "time"},
    "add_events": {"name": "fresh", "ids": "user_id", "time": "time"},
    "add_team": {"name": "fresh"},
    "backup": {"path": "copy"},
    "check": {"ids": "user_id"},
    "compare": {"time": "time", "horizon": "1h", "head": "linear", "labels": LABELS.head(4)},
    "for_class": {"value": 0},
    "create": {"path": "fresh"},
    "delete": {"ref": "orders"},
    "fit": {"name": "fresh", **FIT},
    "model": {"ref": "churn"},
    "promote": {"ref": "user@1"},
    "publish": {"name": "fresh", "key": "user_id"},
    "publish_file": {"name": "fresh", "path": "vectors.parquet", "key": "user_id"},
    "restore": {"backup": "backup", "path": "fresh"},
    "save": {"path": "report.json"},
    "saved_training_set": {"ref": "kept"},
    "revoke": {"team": "granted"},
    "remove_team": {"team": "granted"},
    "nearest": {"keys": [1]},
    "table": {"ref": "orders"},
    "train": {"name": "fresh", "method": "svd", "events": "orders", "key": "user_id", "context": "item", "dim": 2},
    "training_set": {"time": "time"},
    "search": {"vectors": np.eye(2)},
    "encode": {"text": "red"},
    "unpin": {"team": "granted"},
    "erase": {"keys": [1], "dry_run": True},
    "replay_erasures": {"source": "store"},
    "make_labels": {"outcome": eb.Window("orders", by="user_id", over="1h"), "every": "1d"},
    "monitor": {"model": "churn"},
    "sql": {"query": "FROM orders"},
}
ALWAYS_REFUSED = ("compare", "materialize")  # For too few labels, which keeps it quick, and for want of a Redis.
FEATURES = {
    "columns": {"table": "profile"},
    "vectors": {"embedding": "user"},
    "window": {"table": "orders", "by": "user_id", "agg": "sum", "column": "cost"},
    "history": {"table": "orders", "by": "user_id", "embedding": "user"},
    "pool": {"column": "friends", "embedding": "user"},
    "calendar": {},
}
HANDLES = {
    eb.Store: lambda store: store,
    eb.Embedding: lambda store: store.embedding("user"),
    eb.TrainingSet: lambda store: store.online({"user_id": [1]}, ["user"]),
    eb.Model: lambda store: store.model("churn"),
    eb.Report: lambda store: store.model("churn").report,
}


def verbs(cls):
    public = (name for name in dir(cls) if not name.startswith("_") and not hasattr(Repository, name))
    return [name for name in public if inspect.isfunction(getattr(cls, name)) or inspect.ismethod(getattr(cls, name))]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    store = eb.Store.create(folder / "store")
    (folder / "key").write_text(store.add_team("ads"))
    vectors = np.random.default_rng(0).normal(size=(60, 2))
    store.publish("user", USERS, vectors, key="user_id", as_of="2024-01-01", owner="ads")
    store.publish("user", USERS, vectors + 0.01, as_of="2024-01-02", space="same")
    store.add_events("orders", EVENTS, ids=["user_id", "item"], time="time", owner="ads")
    store.add_features("profile", EVENTS, key="user_id", time="time", owner="ads")
    store.add_features("remarks", {"remark": [1, 2], "words": ["a red apple", "red wine"]}, key="remark")
    store.train("wording", method="ticket", table="remarks", key="remark", text="words", model=False)
    store.add_team("granted")
    store.grant("user", "granted")
    store.pin("user", "granted")
    store.training_set(LABELS, time="time", features=["user"], save="kept")
    store.fit("churn", LABELS, target="y", owner="ads", **FIT)
    store.embedding("user").export(folder / "vectors.parquet")
    store.backup(folder / "backup")
    (folder / "pipeline.yaml").write_text("tables: {fresh: {query: 'select 1 as k', key: k}}")
    return folder


class Trials:
    """Runs calls on a copy of the store, and takes a new copy after one that changed something."""

    def __init__(self, original, folder, monkeypatch):
        self._original = original
        self._folders = (folder / str(number) for number in itertools.count())
        self._monkeypatch = monkeypatch
        self.faults = []
        self._copy()

    def _copy(self):
        self._monkeypatch.chdir(shutil.copytree(self._original, next(self._folders)))
        self.store = eb.Store("store")
        self._catalog = sqlite3.connect(self.store.state / "catalog.db")
        self._before = self._state()

    def _state(self):
        return self._catalog.execute("PRAGMA data_version").fetchall(), sorted(Path().iterdir())

    def attempt(self, label, call, arguments):
        try:
            call(self.store, **arguments)
        except eb.EmbedbankError as error:
            if getattr(error, "status", None) == 500:
                self.faults.append(f"{label} crashed the server")
            if self._state() != self._before:
                self.faults.append(f"{label} was refused, but wrote something")
        except Exception as error:
            place = [one for one in traceback.extract_tb(error.__traceback__) if "embedbank" in one.filename][-1:]
            self.faults.append(
                f"{label}: {error!r:.100} {[f'{Path(one.filename).name}:{one.lineno}' for one in place]}"
            )
        if self._state() != self._before:
            self._catalog.close()
            self._copy()

    def vary(self, function, call, good, further=(), *, succeeds=True):
        """Try each odd value in each argument of `function`, with the others `good`."""
        parameters = inspect.signature(function).parameters
        named = {name: one for name, one in parameters.items() if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
        needed = [name for name, one in named.items() if one.default is one.empty and name not in good]
        good = {name: GOOD[name] for name in needed} | good
        if succeeds:
            call(self.store, **good)
            self._copy()
        open_ended = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        for name, value in itertools.product(
            [*named, *(ReadOptions.__annotations__ if open_ended else ()), *further], ODD
        ):
            if name in good or value is not getattr(named.get(name), "default", None):
                self.attempt(f"{name}={reprlib.repr(value)}", call, good | {name: value})
        self.attempt("an unknown option", call, good | {"colour": 1})


@pytest.fixture
def trials(original, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionRefusedError

    lookup = socket.getaddrinfo
    allowed = set()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: (lookup if a[:2] in allowed else refuse)(*a, **k))
    trials = Trials(original, tmp_path, monkeypatch)
    trials.allowed_addresses = allowed
    return trials


@pytest.mark.parametrize(("cls", "verb"), [(cls, verb) for cls in HANDLES for verb in verbs(cls)])
def test_every_verb(trials, cls, verb):
    handle = (lambda store: store.embedding("wording")) if verb == "encode" else HANDLES[cls]

    def call(store, **arguments):
        getattr(handle(store), verb)(**arguments)

    method = getattr(handle(trials.store), verb)
    further = method_options("svd") if verb == "train" else ()
    trials.vary(method, call, SPECIAL.get(verb, {}), further, succeeds=verb not in ALWAYS_REFUSED)
    assert not trials.faults, "\n".join(trials.faults)


def test_opening_scanning_and_running(trials):
    trials.vary(eb.Store, lambda _, **arguments: eb.Store(**arguments), {"path": "store"})
    scan = trials.store.table("orders").scan
    trials.vary(scan, lambda store, **arguments: store.table("orders").scan(**arguments), {})
    trials.vary(eb.run, lambda _, /, **arguments: eb.run(**arguments), {"path": "pipeline.yaml", "store": "store"})
    for value in ODD:
        trials.attempt(f"materialize({reprlib.repr(value)})", lambda store, ref: store.materialize(ref), {"ref": value})
    assert not trials.faults, "\n".join(trials.faults)


@pytest.mark.parametrize("kind", KINDS)
def test_every_feature(trials, kind):
    def call(store, **options):
        feature = KINDS[kind](**options) if "colour" not in options else {kind: None, **options}
        store.training_set(ROWS.assign(friends=[[1], [2], []]), time="time", features=[feature]).to_arrow()

    trials.vary(KINDS[kind], call, FEATURES[kind])
    assert not trials.faults, "\n".join(trials.faults)


def test_every_value_in_a_filter(trials):
    def call(store, where):
        store.training_set(ROWS, time="time", features=[eb.Window("orders", by="user_id", where=where)])

    def search(store, where):
        store.embedding("user").neighbours([1], where=where)

    for value, column in itertools.product(ODD, ["cost", "item", "time"]):
        for test in (value, {">": value}, {"in": value}, {"not in": [value, value]}):
            trials.attempt(f"{column}: {reprlib.repr(test)}", call, {"where": {column: test}})
            trials.attempt(f"search {column}: {reprlib.repr(test)}", search, {"where": {column: test}})
    assert not trials.faults, "\n".join(trials.faults)


def test_the_transformer(trials):
    def fit(_, /, X=ROWS, y=None, **options):
        options.pop("colour", None)
        EmbeddingTransformer(**options).fit(X, y).transform(X)

    trials.vary(EmbeddingTransformer, fit, {"store": trials.store, "time": "time"}, ["X", "y"])
    assert not trials.faults, "\n".join(trials.faults)


@pytest.fixture
def server(original, tmp_path):
    with running(Api, eb.Store(shutil.copytree(original / "store", tmp_path / "served"))) as server:
        yield server


def test_the_client(server, trials, original):
    trials.allowed_addresses.add(("127.0.0.1", server.port))
    good = {"url": server.url, "key": (original / "key").read_text(), "retries": 0}
    trials.vary(eb.Client, lambda _, **arguments: eb.Client(**arguments).embeddings(), good)
    with eb.Client(**good) as client:
        for handle in (client, client.embedding("user"), client.model("churn")):
            for verb in set(verbs(type(handle))) - {"close"}:
                method = getattr(handle, verb)
                trials.vary(method, lambda _, method=method, **arguments: method(**arguments), SPECIAL.get(verb, {}))
        for kind in ("window", "history", "calendar"):

            def join(_, kind=kind, **options):
                options.pop("colour", None)
                client.training_set(ROWS, time="time", features=[KINDS[kind](**options)])

            trials.vary(KINDS[kind], join, FEATURES[kind])
    assert not trials.faults, "\n".join(trials.faults)
