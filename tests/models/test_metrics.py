import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

from embedbank.learning import metrics, splits
from embedbank.learning.labels import read_labels
from tests.models import worlds


@pytest.mark.parametrize("decimals", [1, 6])
def test_binary_metrics_equal_scikit_learns(decimals):
    random = np.random.default_rng(0)
    p = np.clip(random.random(500).round(decimals), 0.01, 0.99)
    y = (random.random(500) < p).astype(int)
    found = metrics.scores("binary", y, p)
    assert found["auc"] == pytest.approx(reference.roc_auc_score(y, p))
    assert found["logloss"] == pytest.approx(reference.log_loss(y, p))
    assert found["pr_auc"] == pytest.approx(reference.average_precision_score(y, p))
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(y, p > 0.5))
    assert found["calibration"] < 0.08 < metrics.scores("binary", y, p / 2)["calibration"]


def test_top_share_counts_ties_in_proportion():
    found = metrics.scores("binary", np.array([1, 1, 0, 0, 0, 1, 0, 0]), np.array([9, 5, 5, 5, 5, 1, 1, 1]) / 10, 0.25)
    assert (found["top_precision"], found["top_recall"]) == pytest.approx((1.25 / 2, 1.25 / 3))


def test_other_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    p, y = random.dirichlet(np.ones(3), 200), random.integers(3, size=200)
    assert metrics.scores("multiclass", y, p)["logloss"] == pytest.approx(reference.log_loss(y, p))
    assert metrics.scores("regression", y, p[:, 0]) == pytest.approx(
        {"rmse": reference.root_mean_squared_error(y, p[:, 0]), "mae": reference.mean_absolute_error(y, p[:, 0])}
    )


def test_each_bootstrap_draw_is_the_score_of_its_resample():
    random = np.random.default_rng(0)
    y, p, entities = random.integers(2, size=900), random.random(900).round(2), random.integers(300, size=900)
    bootstrap = metrics.Bootstrap("binary", y, entities)
    assert pd.Series(bootstrap.blocks).groupby(entities).nunique().max() == 1
    expected = [reference.roc_auc_score(y, p, sample_weight=draw[bootstrap.blocks]) for draw in bootstrap.draws[:4]]
    assert bootstrap.headlines(p)[:4] == pytest.approx(expected)


def test_time_folds_purge_labels_that_were_still_open():
    labels = read_labels(worlds.only_ids(500), target="y", time="time", horizon="10d")
    rows = np.arange(500)
    fold = splits.time_fold(labels, rows, splits.start_of_last(labels.times, 0.2))
    assert labels.known[fold.train].max() < fold.start == labels.times[fold.test].min()
    assert len(fold.test) == 100
    assert len(fold.train) < 370


def test_shuffled_folds_cover_each_row_once():
    labels, rows = read_labels(worlds.only_ids(500), target="y", ids=["user_id"]), np.arange(500)
    users = splits.entities(labels)
    grouped, stratified = splits.group_folds(users, rows, 5, 0), splits.stratified_folds(labels, rows, 5, 0)
    for folds in (grouped, stratified):
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(rows)
    assert not any(set(users[fold.train]) & set(users[fold.test]) for fold in grouped)
    assert np.ptp([labels.y[fold.test].sum() for fold in stratified]) <= 1
