"""The gate with outcomes from after the fit, on simulated data: each version of the vectors is a trait plus noise."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import embedbank as eb
from tests.models import worlds

pytestmark = pytest.mark.filterwarnings("ignore:.*stored but not promoted")

RANDOM = np.random.default_rng(0)
USERS = np.arange(2000)
TRAIT, ERROR, OTHER = RANDOM.normal(size=(3, len(USERS), 1))
FITTED = TRAIT + ERROR
BETTER = 1.4 * TRAIT
WORSE = TRAIT + 0.8 * ERROR + 1.2 * OTHER


def labels(month, rows=3000):
    random = np.random.default_rng(month)
    users = random.choice(USERS, rows)
    time = pd.Timestamp(2024, month, 2) + pd.to_timedelta(random.integers(25, size=rows), "D")
    return pd.DataFrame({"user_id": users, "time": time, "y": worlds.coin(random, 2 * TRAIT[users, 0])})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("gate") / "store")
    store.publish("user", USERS, FITTED, key="user_id", as_of="2024-01-01")
    store.fit("churn", labels(1), **worlds.TIMED, features=["user"], follow=True, models="linear", **worlds.QUICK)
    return store


@pytest.fixture
def store(original, tmp_path):
    return eb.Store(shutil.copytree(original.root, tmp_path / "copy"))


def publish(store, vectors, as_of):
    return store.publish("user", USERS, vectors, as_of=as_of, space="same")


def test_the_gate_says_when_it_cannot_tell_and_later_outcomes_settle_it(store):
    version = publish(store, BETTER, "2024-02-01")
    assert "cannot tell" in version.refusal and "no outcomes" in version.refusal and "refit" in version.refusal
    later = labels(2)
    before = roc_auc_score(later.y, store.model("churn").predict(later))
    for _ in range(2):
        store.monitor("churn", later)
    assert store.table("churn_outcomes").revision == 1
    (verdict,) = store.review(version.ref).verdicts
    store.promote(version.ref)
    assert verdict.unseen_labels == len(later.drop_duplicates(["user_id", "time"]))
    assert verdict.metric_before == pytest.approx(before, abs=0.003)
    assert verdict.metric_after == pytest.approx(roc_auc_score(later.y, store.model("churn").predict(later)), abs=0.003)


def test_outcomes_that_a_version_has_seen_count_only_against_it(store):
    store.monitor("churn", labels(2))
    assert "outcomes from after the fit do not settle it" in publish(store, BETTER, "2024-03-01").refusal
    (verdict,) = store.review(publish(store, WORSE, "2024-03-01").ref).verdicts
    assert "newer outcomes" in verdict.problem and not verdict.undecided


def test_a_small_change_that_outcomes_show_to_be_harmful_is_refused(store):
    weaker = 0.9 * TRAIT + 1.09 * ERROR
    assert publish(store, weaker, "2024-02-01").promoted
    store.rollback("user")
    store.monitor("churn", labels(2))
    assert "unseen labels" in publish(store, weaker, "2024-02-01").refusal


def test_changes_are_measured_from_the_last_version_that_outcomes_proved(store):
    store.promote(publish(store, BETTER, "2024-02-01").ref, force=True)
    following = BETTER + 0.05 * OTHER
    assert not publish(store, following, "2024-03-01").promoted
    store.monitor("churn", labels(2))
    assert publish(store, following, "2024-03-01").promoted
    assert not publish(store, WORSE, "2024-04-01").promoted


def test_the_refit_that_the_gate_offers_works(store):
    version = publish(store, BETTER, "2024-02-01")
    store.promote(version.ref, force=True)
    store.fit("churn", labels(2), **worlds.TIMED, features=["user"], follow=True, models="linear", **worlds.QUICK)
    store.delete("model", "churn@1")
    assert publish(store, BETTER + 0.05 * OTHER, "2024-03-01").promoted
