"""The three real event logs of ../shared/data/reuse.py, which scores one shared vector on several teams' outcomes."""

import importlib.util
import sys
import tempfile
from functools import cache
from types import ModuleType
from typing import Any

import pandas as pd

import embedbank as eb
from benchmarks import PROJECT

Log = Any
"""A `reuse.Log`: `events`, their `key` and `ids`, `train` and `test` rows, and the time `fitted` to learn up to."""


@cache
def reuse() -> ModuleType:
    spec = importlib.util.spec_from_file_location("reuse", PROJECT.parent / "shared" / "data" / "reuse.py")
    assert spec and spec.loader
    module = sys.modules["reuse"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def add_log(store: eb.Store, log: Log) -> None:
    store.add_events("events", log.events, ids=[log.key, *log.ids], time="time")


def score_profile(log: Log) -> tuple[pd.DataFrame, int]:
    """A default profile's AUC for each outcome (rows) and number of labels (columns), and its dimension."""
    with tempfile.TemporaryDirectory() as path:
        store = eb.Store.create(path)
        add_log(store, log)
        version = store.train("profile", method="profile", events="events", key=log.key, as_of=log.fitted)
        scores = reuse().score(log, lambda rows: store.training_set(rows, time="time", features=["profile"]).to_numpy())
        return scores, version.dim
