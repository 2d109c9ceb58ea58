import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import embedbank as eb
from embedbank.learning.labels import read_labels
from embedbank.learning.target_encoding import PRIOR_ROWS
from embedbank.models.features.encodings import LabelStatistics
from embedbank.models.features.pipeline import id_columns
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED


def random_labels(users, rows=2400):
    labels = worlds.only_ids(rows, users)
    return labels.assign(y=np.random.default_rng(1).integers(2, size=rows), time=labels["time"].dt.floor("D"))


@pytest.mark.parametrize(
    ("users", "options"),
    [
        (2500, {"folds": 3}),
        (2500, {"time": "time", "horizon": "1d", "embedding_mode": "frozen"}),
        (300, {"time": "time", "horizon": 0}),
    ],
    ids=["static, near-unique IDs", "frozen, near-unique IDs", "horizon 0, recurring IDs"],
)
def test_random_labels_score_one_half_in_the_report_and_later(store, users, options):
    labels = random_labels(users, 3000)
    labels = labels if "time" in options else labels.drop(columns="time")
    model = store.fit(
        "noise", labels[:2000], target="y", ids=["user_id"], params={"rounds": 20}, holdout=0.4, **options
    )
    assert model.embeddings
    assert {"network", "symmetric_trees", "mlp", "stack"} <= {row["model"] for row in model.report.rows}
    assert [row["auc"] for row in model.report.rows] == pytest.approx([0.5] * len(model.report.rows), abs=0.08)
    assert roc_auc_score(labels["y"][2000:], model.predict(labels[2000:])) == pytest.approx(0.5, abs=0.05)


def test_no_label_from_the_holdout_changes_a_choice_behind_its_score(store):
    """Flip every label that was unknown at the hold-out's start: if no prediction moves, each AUC is mirrored."""
    labels, start = worlds.tickets(store), pd.Timestamp("2024-03-20")
    flipped = labels.assign(y=labels["y"] ^ (labels["time"] + pd.Timedelta("1D") >= start))
    options = {**TIMED, "ids": ["user_id"], "tables": ["tickets"], "holdout": start, "preset": "fast"}
    first, second = (store.fit("m", one, **options).report for one in (labels, flipped))
    for row, mirrored in zip(first.rows, second.rows, strict=True):
        assert row["validation"] == mirrored["validation"]
        assert row["auc"] == pytest.approx(1 - mirrored["auc"], abs=1e-9)


def test_the_time_of_the_outcome_is_no_feature_and_other_later_times_get_a_note(store):
    labels = random_labels(10, 300)
    waits = pd.to_timedelta(1 + labels["y"], "h")
    day = pd.Timedelta("1D")
    labels = labels.assign(known_at=labels["time"] + waits, due=labels["time"] + day, joined=labels["time"] - day)
    model = store.fit("m", labels, models="baseline", **TIMED, **QUICK)
    assert "known_at" not in [*model.inputs, *model.features]
    assert model.report.score < 0.75
    assert [note.split("'")[1] for note in model.report.notes] == ["known_at", "due"]


def test_label_statistics_equal_a_loop_over_the_labels_known_before():
    frame = random_labels(12, 250).astype({"user_id": "Int64"})
    frame.loc[::9, "user_id"] = None
    labels = read_labels(frame, target="y", time="time", horizon=0, ids=["user_id"])
    found = LabelStatistics.fit(labels, ["user_id"]).encode(id_columns(labels.rows, ["user_id"]), labels.times).values
    users, y, times = frame["user_id"].fillna(-1).to_numpy(), labels.y, labels.times
    surprises = np.array([y[row] - y[times <= times[row]].mean() for row in range(len(y))])
    for row, (frequency, encoded) in enumerate(found):
        earlier = times < times[row]
        own, with_id = earlier & (users == users[row]), earlier & (users >= 0)
        centred = surprises[with_id] - surprises[earlier].sum() / max(earlier.sum(), 1)
        prior = centred.sum() / (with_id.sum() + PRIOR_ROWS) if users[row] >= 0 else 0
        share = own.sum() / max(earlier.sum(), 1) if users[row] >= 0 else np.nan
        assert frequency == pytest.approx(share, nan_ok=True)
        expected = (surprises[own].sum() + PRIOR_ROWS * prior) / (own.sum() + PRIOR_ROWS)
        assert encoded == pytest.approx(expected, abs=1e-6)


def test_a_static_embedding_cannot_be_scored_on_its_own_labels(store):
    labels = worlds.only_ids(600, 50).drop(columns="time")
    store.fit("first", labels, target="y", ids=["user_id"], folds=2, **QUICK)
    with pytest.raises(eb.LeakageError, match="learned from these labels"):
        store.fit("second", labels.sample(frac=0.8), target="y", embeddings=["first_user_id"], **QUICK)


def test_a_late_embedding_suggests_a_backfill_and_frozen_mode_uses_it_for_training_only(store):
    labels, leanings = worlds.only_ids(1500), (-1.0) ** np.arange(80)[:, None]
    options = {**TIMED, **QUICK, "holdout": "2024-03-20"}
    store.publish("late", np.arange(80), leanings, key="user_id", as_of="2024-06-01")
    with pytest.raises(eb.InputError, match=r"covers 0.0% .* Backfill"):
        store.fit("m", labels, embeddings=["late"], **options)
    with pytest.raises(eb.InputError, match="covers 0.0%"):
        store.fit("m", labels, embeddings=["late"], embedding_mode="frozen", **options)
    store.publish("timely", np.arange(80), leanings, key="user_id", as_of="2024-03-20")
    frozen = store.fit("m", labels, features=["timely"], embedding_mode="frozen", **options)
    assert frozen.report["xgboost"]["auc"] > 0.85 > 0.6 > frozen.report["baseline"]["auc"]


def test_static_labels_cannot_read_a_timed_table(store):
    with pytest.raises(eb.InputError, match="could see their future"):
        store.fit("m", worlds.tickets(store).drop(columns="time"), target="y", ids="user_id", tables="tickets")


def test_a_column_that_gives_the_target_away_is_named(store):
    labels = worlds.plain()
    labels = labels.assign(refund=labels["y"] * 30.0 + labels["size"], state=labels["y"].map({0: "stays", 1: "left"}))
    notes = store.fit("m", labels, target="y", **QUICK).report.notes
    assert [note.split("'")[1] for note in notes if "almost perfectly" in note] == ["refund", "state"]


@pytest.mark.parametrize(
    ("customers", "given"),
    [(400, {"tables": "traits"}), (400, {"features": ["traits"]}), (24, {"tables": "traits", "ids": "customer"})],
)
def test_folds_that_cannot_be_cut_by_time_keep_each_entity_together(store, customers, given):
    """Each customer's outcome is a coin toss that all its labels repeat, so a model can only memorise customers."""
    random = np.random.default_rng(0)
    traits = pd.DataFrame(random.normal(size=(customers, 6))).add_prefix("trait").assign(customer=range(customers))
    store.add_features("traits", traits, key="customer")
    customer = np.arange(1600) % customers
    labels = pd.DataFrame({"customer": customer, "y": random.permutation(np.arange(customers) % 2)[customer]})
    labels["time"] = np.repeat(pd.to_datetime(["2024-01-01", "2024-01-18"]), 800)
    options = {"target": "y", "time": "time", "horizon": "75d", "models": "baseline", "params": {"rounds": 60}}
    report = store.fit("m", labels, preset="fast", **options, **given).report
    assert report.split == "group"
    assert report.score < 0.75


def test_an_entitys_one_outcome_on_each_of_its_rows_is_not_scored_as_skill(store):
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(400), 3)
    orders = pd.DataFrame({"u": users, "amount": random.normal(size=1200), "y": random.integers(2, size=400)[users]})
    options = {"ids": "u", "models": "target_encoding", "embedding_mode": "off", **QUICK}
    assert store.fit("m", orders, target="y", folds=2, **options).report.score < 0.6
    assert store.fit("m", orders, target="y", folds=2, holdout=0.4, **options).report.score < 0.62
