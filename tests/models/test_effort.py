"""How much work a fit does. Time is simulated: each time a thread reads the clock, it finds it a second later."""

import threading
from collections import defaultdict
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.models.ensemble import early_stopping, time_limit, tuning


def wave(rows):
    labels = pd.DataFrame(np.random.default_rng(0).uniform(-3, 3, (rows, 2)), columns=["a", "b"])
    return labels.assign(y=np.sin(labels["a"] * labels["b"]))


def rounds(report):
    return report.curves["training"]["symmetric_trees"][-1][0]


@pytest.fixture
def clock(monkeypatch):
    counts = defaultdict(count)
    ticking = SimpleNamespace(monotonic=lambda: next(counts[threading.get_ident()]))
    for module in (early_stopping, time_limit, tuning):
        monkeypatch.setattr(module, "time", ticking)


def test_a_longer_time_limit_buys_more_rounds_and_the_report_names_what_was_cut(store, clock):
    options = {"target": "y", "models": "symmetric_trees", "folds": 2, "preset": "fast"}
    none, some, ample = (store.fit("m", wave(600), time_limit=limit, **options).report for limit in (0, "30s", "1h"))
    assert rounds(none) < rounds(some) < rounds(ample)
    assert none.score > some.score > ample.score
    assert any("time limit" in note and "symmetric_trees" in note for note in some.notes)
    assert not any("time limit" in note for note in ample.notes)


def test_a_time_limit_ends_a_search(store, clock):
    options = {"target": "y", "models": "xgboost", "folds": 2, "preset": "fast"}
    assert len(store.fit("m", wave(200), search={"max_depth": [1, 2, 3]}, time_limit=0, **options).report.trials) == 1


def test_a_time_limit_needs_a_unit(store):
    with pytest.raises(eb.InputError, match="with a unit"):
        store.fit("m", wave(200), target="y", time_limit=60)


def test_rounds_follow_the_signal(store):
    options = {"target": "y", "models": "symmetric_trees", "folds": 2, "preset": "fast"}
    noise = wave(600).assign(y=np.random.default_rng(1).normal(size=600))
    assert 4 * rounds(store.fit("m", noise, **options).report) < rounds(store.fit("m", wave(600), **options).report)


def test_a_large_table_is_validated_on_fewer_folds_unless_they_are_asked_for(store):
    options = {"target": "y", "models": "baseline", "params": {"rounds": 2}}
    assert store.fit("m", wave(20_000), **options).report.scored == 8000
    assert store.fit("m", wave(20_000), folds=3, **options).report.scored == 20_000
    rare = wave(20_000).assign(y=np.arange(20_000) % 100 == 0)
    assert store.fit("m", rare, **options).report.scored == 20_000
