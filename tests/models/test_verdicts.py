"""The verdict on an embedding agrees with the lifts that the report shows. The vectors and labels are simulated."""

import numpy as np
import pytest

QUICK = {"target": "y", "preset": "fast", "folds": 2}


def printed(report):
    return " ".join(str(report).split())


def test_the_only_feature_gets_the_lift_of_the_model_that_it_carries(store):
    """Every dimension holds a little of the signal, which a line finds and small trees do not."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(600, 64))
    store.publish("taste", np.arange(600), vectors, key="user")
    labels = {"user": np.arange(600), "y": vectors.sum(axis=1) / 8 + 1.2 * random.normal(size=600)}
    report = store.fit("m", labels, features=["taste"], **QUICK).report
    [embedding] = report.embeddings
    assert embedding["lift"] == report[report.chosen]["lift"] > 0.05
    assert embedding["verdict"] == "worth it"
    assert "target encoding" not in printed(report)


def test_a_lift_that_target_encoding_matches_is_explained(store):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(40, 4))
    store.publish("taste", np.arange(40), vectors, key="user")
    users = random.integers(40, size=6000)
    labels = {"user": users, "y": 0.6 * np.sign(vectors[users, 0] * vectors[users, 1]) + random.normal(size=6000)}
    report = store.fit("m", labels, embeddings="taste", models="xgboost", **QUICK).report
    [embedding] = report.embeddings
    assert embedding["lift"] > 0.05
    assert embedding["lift_over_encoding"] == report["xgboost"]["lift_over_encoding"]
    assert "not worth its cost: target encoding does as well" in printed(report)


@pytest.mark.parametrize(("strength", "verdict"), [(1, "worth it together"), (0, "not worth its cost")])
def test_embeddings_that_help_only_as_a_pair_are_not_dismissed(store, strength, verdict):
    random = np.random.default_rng(0)
    keys = np.arange(800)
    user, item = random.normal(size=(2, 800, 1))
    store.publish("users", keys, user, key="user")
    store.publish("items", keys, item, key="item")
    labels = {"user": keys, "item": keys, "y": strength * np.sign(user * item)[:, 0] + random.normal(size=800)}
    report = store.fit("m", labels, features=["users", "items"], models="xgboost", **QUICK).report
    assert (report["xgboost"]["lift"] > 0.05) == bool(strength)
    assert [row["verdict"] for row in report.embeddings] == [verdict, verdict]
