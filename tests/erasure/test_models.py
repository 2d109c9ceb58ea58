"""A model loses all that it had of an erased ID, and goes on predicting the same for everyone else."""

import importlib

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.models.learners.erasing import ERASABLE
from embedbank.models.learners.registry import PREDICTORS
from embedbank.models.saving import save_model
from tests.erasure import scan

KEY = "planted-7f3a"
QUICK = {"target": "y", "preset": "fast", "folds": 2, "embedding_mode": "off"}


def labels(users, rows=900):
    rng = np.random.default_rng(0)
    who = np.where(rng.random(rows) < 0.1, 0, rng.integers(0, users, rows))
    names = np.array([KEY, *(f"u{number}" for number in range(1, users))])
    shop = rng.integers(0, 3, rows)
    y = (who % 2 == 0) ^ (rng.random(rows) < 0.1)
    return pd.DataFrame({"user": names[who], "shop": shop, "x": rng.random(rows), "y": y})


def margins(model, rows, statistics):
    """With the label statistics from before the erasure, since shares of all labels move a little with it."""
    model._follow_erasures()
    vars(model)["_statistics"] = statistics
    return model.predict(rows)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("learner", "users", "ids"),
    [
        ("linear", 60, ["user"]),
        ("gbdt_lr", 60, ["user"]),
        ("network", 60, ["user"]),
        ("id_trees", 60, ["user"]),
        ("id_trees", 12, ["user", "shop"]),
        ("xgboost", 6, []),
    ],
)
def test_each_learner_forgets_the_id_and_keeps_the_others(store, learner, users, ids):
    rows = labels(users)
    model = store.fit("churn", rows, ids=ids, models=[learner], **QUICK)
    statistics = model._statistics
    rest = rows[rows.user != KEY]
    before = model.predict(rest)
    own = rows[rows.user == KEY]
    assert scan.in_files(store.root, scan.forms(KEY))
    assert np.abs(model.predict(own) - model.predict(own.assign(user="new"))).max() > 0.05

    store.erase("user", KEY)

    assert scan.in_files(store.root, scan.forms(KEY)) == []
    assert np.array_equal(model.predict(own), model.predict(own.assign(user="new")))
    assert len(model.explanation().margin) and model.report.chosen == learner
    assert np.array_equal(margins(model, rest, statistics), before)


def test_every_learner_that_can_be_saved_can_be_erased_from():
    assert set(PREDICTORS.values()) <= set(ERASABLE)


def test_close_integer_ids_keep_their_own_effects(store):
    rows = labels(60).assign(user=lambda rows: rows.user.factorize()[0] * 3 + 100)
    model = store.fit("churn", rows, ids=["user"], models=["linear"], **QUICK)
    rest = rows[rows.user != 106]
    statistics = model._statistics
    before = model.predict(rest)
    store.erase("user", 106)
    assert model.unknown_values(rows) == {"user": [106]}
    assert model.predict(rest) == pytest.approx(before, abs=0.01)
    assert np.array_equal(margins(model, rest, statistics), before)


def test_features_that_are_named_after_a_key_are_renamed(store):
    rows = labels(4, 3000).assign(at=pd.date_range("2024-01-01", periods=3000, freq="h"), item=np.arange(3000) % 7)
    rows["user"] = rows.user.where((rows.item > 2) | (rows.x > 0.7), KEY)
    store.add_events("views", rows[["item", "user", "at"]], ids=["item", "user"], time="at")
    asked = rows[["item", "at"]][500:].assign(y=(rows.item <= 2) ^ (rows.x > 0.9))
    model = store.fit("hit", asked, time="at", horizon="1h", ids=["item"], tables=["views"], models=["linear"], **QUICK)
    assert any(KEY in name for name in model.features)
    store.erase("user", KEY)
    assert scan.in_files(store.root, scan.forms(KEY)) == []
    assert any("(erased" in name for name in model.features) and np.isfinite(model.predict(asked)).all()


def test_a_class_may_be_an_erased_key(store):
    rows = labels(4).drop(columns="y").assign(x=lambda rows: rows.user.factorize()[0] + rows.x)
    model = store.fit("route", rows, **QUICK | {"target": "user", "models": ["linear"]})
    before = model.predict(rows[["shop", "x"]])
    store.erase("user", KEY)
    assert scan.in_files(store.root, scan.forms(KEY)) == []
    assert np.array_equal(model.predict(rows[["shop", "x"]]), before)


def test_a_model_and_its_predictions_lose_the_key_under_the_labels_own_name(store):
    rows = labels(60).rename(columns={"user": "buyer"})
    store.add_features("plans", {"user": rows.buyer.unique(), "seats": range(60)}, key="user")
    features = [eb.Columns("plans", "seats", key="buyer")]
    model = store.fit("churn", rows, ids=["buyer"], features=features, models=["linear"], **QUICK)
    model.predict(rows, record=True)
    refs = [place.ref for place in store.erase("user", KEY).places]
    assert refs == ["plans@1", "churn_predictions@1", "churn@1"]
    assert scan.in_files(store.root, scan.forms(KEY)) == []


def test_a_fit_that_an_erasure_overtakes_is_not_saved(store, monkeypatch):
    store.add_features("plans", {"user": [KEY], "plan": ["pro"]}, key="user")

    def overtaken(*given, **options):
        store.erase("user", KEY)
        return save_model(*given, **options)

    monkeypatch.setattr(importlib.import_module("embedbank.models.fit"), "save_model", overtaken)
    with pytest.raises(eb.ConflictError, match="holds an erased key"):
        store.fit("churn", labels(60), ids=["user"], models=["linear"], **QUICK)
    assert store.models() == scan.in_files(store.root, scan.forms(KEY)) == []
    assert store.fit("churn", labels(60), ids=["user"], models=["linear"], **QUICK).ref == "churn@1"
