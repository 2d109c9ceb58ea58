"""What is held out, and that nothing is chosen with it."""

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.learning import splits
from embedbank.learning.labels import read_labels
from embedbank.models.validation import preparation as stages
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED


@pytest.mark.parametrize(("count", "positives", "share"), [(1000, 60, 0.2), (130, 65, 0.2), (5000, 40, 0.125)])
def test_a_stratified_holdout_is_the_share_of_the_rows_and_of_each_class(count, positives, share):
    labels = read_labels({"x": np.arange(count) / 7, "y": np.arange(count) < positives}, target="y")
    fold = splits.stratified_holdout(labels, np.arange(count), share, seed=0)
    assert sorted([*fold.train, *fold.test]) == list(range(count))
    assert (len(fold.test), labels.y[fold.test].sum()) == (count * share, positives * share)


@pytest.mark.parametrize("sizes", [[100] * 30, [1500, *[10] * 150], 1 + 600 // np.arange(1, 200)])
def test_a_grouped_holdout_is_the_share_of_the_rows_however_uneven_the_groups(sizes):
    groups = np.arange(len(sizes)).repeat(sizes)
    fold = splits.group_holdout(groups, np.arange(len(groups)), 0.2, seed=0)
    assert len(fold.test) / len(groups) == pytest.approx(0.2, abs=0.005)
    assert not set(groups[fold.train]) & set(groups[fold.test])


def parted(frame, by):
    """How many values of the column `by` are on both sides of a stratified split."""
    labels, rows = (
        read_labels(frame, target="y", ignore=["original"] if "original" in frame else []),
        np.arange(len(frame)),
    )
    folds = [*splits.stratified_folds(labels, rows, 5, 0), splits.stratified_holdout(labels, rows, 0.2, 0)]
    return sum(len(set(frame[by].iloc[fold.train]) & set(frame[by].iloc[fold.test])) for fold in folds)


def test_copies_of_a_row_share_a_fold_but_separate_observations_need_not():
    rows = worlds.plain(400).assign(original=range(400))
    assert not parted(pd.concat([rows, rows[:150]]), "original")
    assert not parted(pd.concat([rows] * 15).assign(line=range(6000)), "original")
    users = worlds.only_ids(600, 200)[["user_id", "y"]]
    assert not parted(users.assign(y=users["user_id"] % 2), "user_id")
    assert parted(users.assign(y=np.random.default_rng(1).integers(2, size=600)), "user_id")
    assert parted(rows[["plan"]].assign(y=rows["plan"] == "a"), "plan")


def test_the_holdout_does_not_choose_the_model_whose_score_is_the_headline(store):
    """Before the hold-out only trees can tell the outcome. In it, a line does better by far."""
    random = np.random.default_rng(0)
    x = random.normal(size=1500)
    late = np.arange(1500) >= 700
    y = np.where(late, x, x + 0.3 * np.sign(np.sin(3 * x))) + 0.05 * random.normal(size=1500)
    x, y = np.where(late, 4 * x, x), np.where(late, 4 * y, y)
    labels = pd.DataFrame({"x": x, "y": y, "time": worlds.moments(random, 1500)})
    options = {"holdout": labels["time"][700], "models": ["baseline", "linear"], "preset": "fast"}
    report = store.fit("m", labels, **TIMED, **options).report
    assert report["baseline"]["validation"] < report["linear"]["validation"]
    assert report["linear"]["rmse"] < report["baseline"]["rmse"] / 2
    assert (report.chosen, report.score) == ("baseline", report["baseline"]["rmse"])


def test_when_the_holdouts_outcomes_arrived_changes_no_score(store, monkeypatch):
    """Slow outcomes in the hold-out alone would make the labels as a whole look censored."""
    monkeypatch.setattr(stages, "level_features", lambda *_: pytest.fail("The labels were taken for censored."))
    labels, start = worlds.only_ids(900), pd.Timestamp("2024-03-15")
    quick = labels.assign(known=labels["time"] + pd.Timedelta("1D"))
    slow = quick.assign(known=quick["known"] + pd.Timedelta("40D") * ((labels["time"] >= start) & (labels["y"] == 1)))
    options = {"target": "y", "time": "time", "known_at": "known", "ids": "user_id", "holdout": start, **QUICK}
    first, second = (store.fit("m", one, models="xgboost", **options).report for one in (quick, slow))
    assert first.rows == second.rows


def test_an_ignored_column_or_an_outcome_is_never_a_key(store):
    labels = worlds.only_ids(300).assign(agent=lambda rows: rows["y"] * 5 + rows.index % 5).drop(columns="time")
    store.add_features("agents", {"agent": range(10), "senior": np.arange(10) >= 5}, key="agent")
    store.publish("agent_vectors", range(10), np.arange(10.0)[:, None], key="agent")
    for options in ({"tables": "agents"}, {"features": ["agents:senior"]}, {"embeddings": "agent_vectors"}):
        with pytest.raises(eb.InputError, match="ignore"):
            store.fit("m", labels, target="y", ignore="agent", **options)
    with pytest.raises(eb.InputError, match="ignore"):
        store.compare(labels, column="user_id", target="y", ignore="agent", features=["agents:senior"])
    with pytest.raises(eb.InputError, match="gives the outcome away"):
        store.fit("m", labels, target="y", features=[eb.Columns("agents", key="y")])
    model = store.fit("m", labels, target="y", ids="agent", ignore=["agent", "user_id"], models="xgboost", **QUICK)
    assert model.inputs == ["noise"]
