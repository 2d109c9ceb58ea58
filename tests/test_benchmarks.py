"""The benchmarks judge and report honestly, and depend only on what embedbank documents."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from benchmarks import PROJECT, page
from benchmarks.results import Figure, SuiteResult
from benchmarks.workloads.tasks import score


@pytest.mark.parametrize(
    ("figure", "missed"),
    [
        (Figure("fast enough", 1, "peer", 2, target=2), False),
        (Figure("too slow", 1, "peer", 1.9, target=2), True),
        (Figure("fast but worse", 1, "peer", 9, target=2, fell_short=True), True),
        (Figure("too few a second", 10, "peer", 20, higher_is_better=True, target=1), True),
        (Figure("over its limit", 0.011, limit=0.01), True),
        (Figure("under its floor", 0.76, unit="", higher_is_better=True, limit=0.765), True),
        (Figure("no target", 9, "peer", 1), False),
    ],
)
def test_a_missed_target_is_marked(figure, missed):
    assert ("**missed**" in page.row(figure)) == missed


def test_the_page_is_written_from_saved_results_and_shows_failures(tmp_path):
    figures = [Figure("A join", np.float32(0.5), "Polars", 1, target=10, headline=True), Figure("Cold", 1, limit=2)]
    SuiteResult("2 cores", 60, figures, ["the case 7 crashed."]).save(tmp_path / "joins.json")
    text = page.render({"joins": SuiteResult.load(tmp_path / "joins.json")})
    assert text.count("| A join | 0.5 s | Polars | 1 s | 2.00x | 10x, **missed** |") == 2
    assert "1 of 2 targets are missed" in " ".join(text.split())
    assert "**Did not finish:** the case 7 crashed." in text


def test_log_loss_follows_the_order_of_the_classes():
    y = pd.Series(["b", "a", "c", "a"])
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), size=4)
    assert score(y, probabilities[:, ::-1], ["c", "b", "a"]) == pytest.approx(log_loss(y, probabilities))


def test_no_benchmark_imports_internals():
    internal = re.compile(r"(?m)^\s*(from (embedbank|tests)\b|import (embedbank\.|tests\b))")
    assert [path for path in (PROJECT / "benchmarks").rglob("*.py") if internal.search(path.read_text())] == []
