from itertools import count, islice, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost

from embedbank.kernels import one_off
from embedbank.models.features.groups import CODES
from embedbank.models.features.matrix import DesignMatrix, ModelColumn
from embedbank.models.learners.boosting import boosters
from embedbank.models.learners.boosting.boosters import Trees, XGBoostTrees
from embedbank.models.learners.network import grow_network
from embedbank.models.learners.protocol import BASE, Problem, Tuning
from embedbank.models.learners.trees import grow_trees
from embedbank.storage.packing import pack
from tests.test_command_line import loaded_by


def problem_of(kind, rows, width, seed, ids=None):
    """Columns with ties and gaps, of which the first holds categories."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, width)).round(1).astype(np.float32)
    values[:, 0] = random.integers(40, size=rows)
    signal = np.sin(values[:, 0] * 7) + values[:, -1] * values[:, width // 2] + random.normal(size=rows)
    values[random.random(values.shape) < 0.1] = np.nan
    truth = {"regression": signal[:, None], "binary": signal[:, None] > 0}.get(kind)
    truth = np.eye(3)[np.digitize(signal, [-1, 1])] if truth is None else truth.astype(float)
    columns = [ModelColumn(f"c{place}", f"c{place}", "plain" if place else CODES) for place in range(width)]
    return Problem(
        kind, DesignMatrix(values, columns, ids or {}), truth, np.zeros_like(truth), random.uniform(0.5, 2, rows)
    )


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize(
    ("width", "options"),
    [
        (1, {"max_depth": 3}),
        (3, {"max_depth": 9}),
        (12, {"max_depth": 1}),
        (12, {"max_depth": 7, "subsample": 0.5}),
        (30, {"max_depth": 30, "min_child_weight": 0}),
        (4, {"min_child_weight": 1e9}),
    ],
)
def test_trees_get_the_values_that_xgboost_gives(kind, width, options):
    trees = next(XGBoostTrees.grow(problem_of(kind, 3000, width, 0), {"max_bin": 64, **options}, [6], 0))
    asked = problem_of(kind, 600, width, 1).design
    asked.values[:3, 0] = [40, 1000, -1]
    types = {"feature_types": ["c", *"q" * (width - 1)], "enable_categorical": True}
    data = xgboost.DMatrix(asked.values, base_margin=np.zeros((600, trees.outputs)), **types)
    expected = trees.booster.predict(data, pred_contribs=True).reshape(600, trees.outputs, width + 1)
    margins = trees.booster.predict(data, output_margin=True).reshape(600, trees.outputs)

    saved = Trees.from_bytes(trees.to_bytes())
    document = {"library": "xgboost", "names": trees.names, "outputs": trees.outputs}
    older = Trees.from_bytes(pack(document, {"booster": trees.booster.save_raw("ubj")}))
    assert np.array_equal(saved.margins(asked), margins)
    assert np.array_equal(older.margins(asked), margins)
    with one_off():
        assert np.array_equal(saved.margins(asked), margins)
    for rows in (600, 1):
        found = saved.contributions(asked.take(np.arange(rows)))
        found = np.stack([found[label] for label in [*asked.names, BASE]], axis=-1)
        assert found == pytest.approx(expected[:rows], abs=1e-4, rel=1e-5)


def test_bins_from_a_sample_keep_a_rare_flag_and_a_rare_category(monkeypatch):
    monkeypatch.setattr(boosters, "QUANTILE_ROWS", 20)
    problem = problem_of("regression", 2000, 3, 0)
    values = problem.design.values
    values[:, 0] %= 2
    values[:, 1] = 0
    values[:, 2] = np.nan
    values[:3, 0] = 7
    values[3:6, 1] = 1
    problem.y[:, 0] = 5 * (values[:, 0] == 7) - 3 * values[:, 1]
    trees = next(XGBoostTrees.grow(problem, {"max_bin": 64, "learning_rate": 1, "reg_lambda": 0}, [3], 0))
    assert trees.margins(problem.design) == pytest.approx(problem.y, abs=1e-3)


def test_trees_do_not_depend_on_when_they_get_more_threads():
    problem = problem_of("multiclass", 3000, 12, 0)
    asked = count()
    params = {"max_bin": 64, "subsample": 0.8, "colsample_bytree": 0.5}
    alone = next(XGBoostTrees.grow(problem, params, [8], 0, lambda: 1))
    helped = next(XGBoostTrees.grow(problem, params, [8], 0, lambda: 1 + (next(asked) > 3)))
    assert np.array_equal(alone.margins(problem.design), helped.margins(problem.design))


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_a_network_of_two_features_gets_their_shapley_values(kind):
    """An order and its reverse are then all the orders. One feature is an ID together with a column."""
    problem = problem_of(kind, 700, 3, 0, {"user": pa.array(np.arange(700) % 9)})
    labels = ["user", "other", "other"]
    columns = [ModelColumn(f"c{place}", label, "plain") for place, label in enumerate(labels)]
    design = DesignMatrix(problem.design.values, columns, problem.design.ids)
    problem = Problem(kind, design, problem.y, problem.offsets, problem.weights)
    network = next(grow_network(problem, Tuning())).predictor

    def margins(shown):
        values = np.where(np.isin(labels, shown), design.values, network.medians)
        ids = design.ids if "user" in shown else {"user": pa.nulls(700, pa.int64())}
        return network.margins(DesignMatrix(values, columns, ids))

    found = network.contributions(design)
    assert found[BASE] == pytest.approx(margins(()), abs=1e-5)
    for label, other in (("user", "other"), ("other", "user")):
        expected = (margins([label]) - margins([]) + margins([label, other]) - margins([other])) / 2
        assert np.abs(expected).max() > 0.01
        assert found[label] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("booster", ["xgboost", "lightgbm"])
def test_each_step_of_boosting_is_the_one_before_plus_what_it_added(booster):
    problem = problem_of("multiclass", 500, 4, 0)
    for before, step in pairwise(islice(grow_trees(problem, Tuning(booster)), 3)):
        summed = before.predictor.margins(problem.design) + step.added.margins(problem.design)
        assert summed == pytest.approx(step.predictor.margins(problem.design), abs=1e-5)


def test_the_predict_command_loads_neither_xgboost_nor_numba(store, tmp_path):
    labels = pa.table({"x": np.arange(200.0), "y": np.arange(200) > 80})
    store.fit("m", labels, target="y", models="xgboost", preset="fast", folds=2)
    (tmp_path / "rows.csv").write_text("x\n1\n150\n")
    words = ["predict", "m", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out.csv"), "--store", str(store.root)]
    assert not loaded_by(f"from embedbank.cli import main; main({words})") & {"xgboost", "sklearn", "numba"}
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].round().tolist() == [0, 1]


def test_saved_trees_without_categories_give_the_margins_of_xgboost():
    problem = problem_of("multiclass", 600, 5, 0).select(["c1", "c2", "c3", "c4"])
    trees = next(XGBoostTrees.grow(problem, {"max_bin": 64}, [6], 0))
    assert np.array_equal(Trees.from_bytes(trees.to_bytes()).margins(problem.design), trees.margins(problem.design))
