"""A vector that learned an entity's static label is never scored on it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.util import hash_array

import embedbank as eb
from embedbank.embeddings.releases import open_release
from embedbank.joins.plan import Plan
from embedbank.learning.labels import read_labels
from embedbank.learning.leakage.label_sets import check_unseen
from embedbank.sklearn import EmbeddingTransformer
from tests.models import worlds

random = np.random.default_rng(0)
LABELS = pd.DataFrame({"user": random.integers(500, size=1500), "y": random.integers(2, size=1500)})
OTHERS = pd.DataFrame({"user": random.integers(500, size=1500), "y": random.integers(2, size=1500)})
QUICKLY = {"key": "user", "epochs": 1, "dim": 2}
REFUSED = {"expected_exception": eb.LeakageError, "match": "learned from these labels"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("own") / "store")
    store.train("memory", labels=LABELS, target="y", **QUICKLY)
    return store


def check(store, labels, target, feature="memory"):
    check_unseen(Plan.resolve(store, [feature]), read_labels(labels, target=target))


@pytest.mark.parametrize("target", ["y", "renamed"])
@pytest.mark.parametrize(
    "labels",
    [
        LABELS.assign(y=LABELS["y"] ^ (LABELS.index < 100)),
        LABELS.sample(frac=0.2, random_state=0),
        pd.concat([LABELS[:750], OTHERS[:750]]),
        LABELS.assign(y=np.where(LABELS["y"], "churned", "stayed")),
        LABELS.assign(y=LABELS["y"] * 40 + random.normal(size=1500)),
        LABELS.assign(y=np.where(LABELS["y"], "b", random.choice(["a", "c"], 1500))),
        LABELS.assign(user=LABELS["user"].astype(str)),
        LABELS.assign(user=LABELS["user"].astype(float).astype(str)),
        LABELS.drop_duplicates("user"),
    ],
    ids=["corrected", "a fifth", "half new", "words", "amounts", "split class", "text keys", "7.0", "one row each"],
)
def test_changed_labels_are_still_the_same_entities_labels(store, labels, target):
    with pytest.raises(**REFUSED):
        store.fit("m", labels.rename(columns={"y": target}), target=target, embeddings="memory")


def test_every_route_to_the_vectors_is_guarded(store):
    days = LABELS.assign(time="2024-02-01")
    store.add_events(
        "visits",
        {"visitor": range(500), "user": range(500), "day": ["2024-01-01"] * 500},
        ids=["visitor", "user"],
        time="day",
    )
    store.add_features("circles", {"member": range(500), "friends": [[user] for user in range(500)]}, key="member")
    routes = [
        (LABELS.rename(columns={"user": "buyer"}), [eb.Vectors("memory", key="buyer")], {}),
        (LABELS.assign(user=[[user] for user in LABELS["user"]]), [eb.Pool("user", embedding="memory", name="p")], {}),
        (LABELS.rename(columns={"user": "member"}), ["circles:friends", eb.Pool("friends", embedding="memory")], {}),
        (
            days.rename(columns={"user": "visitor"}),
            [eb.History("visits", by="visitor", embedding="memory")],
            {"time": "time", "horizon": 0},
        ),
    ]
    for labels, features, clock in routes:
        with pytest.raises(**REFUSED):
            store.fit("m", labels, target="y", features=features, **clock)
    shops, vectors = LABELS.assign(shop=LABELS.index % 40), eb.Vectors("memory", name="v")
    with pytest.raises(**REFUSED):
        store.compare(shops, column="shop", target="y", features=[vectors])
    with pytest.raises(**REFUSED):
        store.train("shop", labels=shops, target="y", key="shop", features=[vectors])
    for y in (LABELS["y"], LABELS["y"].to_numpy(), LABELS[["y"]].to_numpy()):
        with pytest.raises(**REFUSED):
            EmbeddingTransformer(store, [vectors]).fit(LABELS[["user"]], y)


def test_a_version_inherits_the_labels_behind_its_start_and_its_features(store):
    other = OTHERS.rename(columns={"y": "upsold"})
    store.train("started", labels=other, target="upsold", init="memory", **QUICKLY)
    store.train("fed", labels=other, target="upsold", features=[eb.Vectors("memory", name="v")], **QUICKLY)
    for name in ("started", "fed"):
        with pytest.raises(**REFUSED):
            check(store, LABELS, "y", name)


def test_other_entities_and_other_targets_may_use_the_vectors(store):
    """Two outcomes that follow one trait of a user are related, and yet neither is the other."""
    check(store, LABELS.assign(user=LABELS["user"] + 500), "y", eb.Vectors("memory", name="v"))
    check(store, LABELS, "y", eb.Vectors("memory", allow_leakage=True))
    churn, upsell = (worlds.only_ids(1500, seed=seed)[["user_id", "y"]] for seed in (0, 1))
    store.train("leaning", labels=churn, target="y", key="user_id")
    options = {"embeddings": "leaning", "models": "xgboost", "folds": 2, **worlds.QUICK}
    assert store.fit("m", upsell.rename(columns={"y": "upsold"}), target="upsold", **options).report.score > 0.85


def test_the_label_sets_of_format_1_are_read(store):
    """Format 1 hashed integer keys as floats, after a first row of hashes of all columns."""
    keys, y = hash_array(LABELS["user"].to_numpy(float)), LABELS["y"].to_numpy(float).view(np.uint64)
    entry = {"fingerprint": "0", "rows": len(LABELS), "targets": ["y"], "views": [["user"], ["user"]]}
    release = open_release(store, "memory")
    old = replace(
        release.newest, info={"label_set": [entry]}, attachments={"labels-0": np.stack([keys, keys, y]).tobytes()}
    )
    vectors = eb.Vectors(replace(release, versions=(old,)))
    with pytest.raises(**REFUSED):
        check(store, LABELS.astype({"user": str}).rename(columns={"y": "left"}), "left", vectors)
    check(store, OTHERS.rename(columns={"y": "upsold"}), "upsold", vectors)


def test_at_does_not_lift_the_guard_for_vectors_that_learned_from_timed_labels(store):
    timed = LABELS.assign(time=pd.date_range("2024-01-01", periods=1500, freq="h"))
    newest = store.train("weekly", labels=timed, target="y", time="time", horizon=0, every="20d", **QUICKLY)
    assert len(store.versions("weekly")) > 2
    assert len(newest.info["label_set"]) == 1  # Each version's labels take in those of the one before.
    for target in ("y", "renamed"):
        with pytest.raises(**REFUSED):
            store.fit("m", LABELS.rename(columns={"y": target}), target=target, embeddings="weekly", at="now")
    vectors = eb.Vectors("weekly", name="v")
    with pytest.raises(**REFUSED):
        store.compare(LABELS.assign(shop=LABELS.index % 40), column="shop", target="y", features=[vectors], at="now")
    with pytest.raises(**REFUSED):
        EmbeddingTransformer(store, [vectors], at="now").fit(LABELS[["user"]], LABELS["y"])

    plan = Plan.resolve(store, [vectors])
    check_unseen(plan, read_labels(timed, target="y", time="time", horizon=0))
    check_unseen(plan, read_labels(OTHERS.rename(columns={"y": "upsold"}), target="upsold", at="now"))

    unrecorded = replace(newest, info={"labels": newest.info["labels"]}, attachments={})  # As format 1 stored it.
    with pytest.raises(**REFUSED):
        check(store, LABELS, "y", eb.Vectors(replace(plan.releases[0], versions=(unrecorded,))))


def test_published_vectors_inherit_the_labels_of_the_version_that_they_are_aligned_onto(store):
    trained = store.train("turned", labels=LABELS, target="y", **QUICKLY)
    vectors = np.random.default_rng(1).normal(size=(trained.rows, 2))
    aligned = store.publish("turned", trained.keys, vectors, space="align")
    with pytest.raises(**REFUSED):
        check(store, LABELS, "y", aligned.ref)
    check(store, OTHERS.rename(columns={"y": "upsold"}), "upsold", aligned.ref)
    check(store, LABELS, "y", store.publish("turned", trained.keys, vectors, space="new").ref)
