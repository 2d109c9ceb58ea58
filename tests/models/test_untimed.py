"""Rows without a time never meet data with a history, and what was learned from dated rows is not static."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.embeddings.releases import open_release
from embedbank.joins.untimed import has_history
from embedbank.learning.labels import read_labels
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.sklearn import EmbeddingTransformer
from tests.models import worlds
from tests.models.worlds import QUICK

ONE_MODEL = {**QUICK, "models": ["xgboost"], "folds": 2}
LEANINGS = (-1.0) ** np.arange(80)[:, None]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("untimed") / "store")
    labels = worlds.only_ids(600)
    store.add_events(
        "visits",
        labels.assign(page=labels.index % 9)[["user_id", "page", "time"]],
        ids=["user_id", "page"],
        time="time",
    )
    days = np.repeat(["2024-01-01", "2024-06-01"], 80)
    scores = {"user_id": np.tile(np.arange(80), 2), "day": days, "score": np.r_[LEANINGS[:, 0], np.zeros(80)]}
    store.add_features("scores", scores, key="user_id", time="day")
    store.train("taste", events="visits", key="user_id", context="page", dim=2)
    store.publish("bought", np.arange(80), LEANINGS, key="user_id")
    return store, labels


VERBS = {
    "training_set": lambda store, rows, features, **at: store.training_set(rows, features=features, **at),
    "fit": lambda store, rows, features, **at: store.fit("m", rows, target="y", features=features, **ONE_MODEL, **at),
    "train": lambda store, rows, features, **at: store.train(
        "e", labels=rows, target="y", key="user_id", features=features, epochs=1, **at
    ),
    "compare": lambda store, rows, features, **at: store.compare(
        rows, column="user_id", target="y", features=features, head="linear", **at
    ),
    "transformer": lambda store, rows, features, **at: EmbeddingTransformer(store, features, **at).fit(rows),
}


@pytest.mark.parametrize("verb", VERBS)
def test_no_verb_joins_a_history_to_rows_without_a_time(world, verb):
    store, labels = world
    undated = labels.drop(columns="time")
    for feature in ["scores:score", "taste", "taste@1", eb.Window("visits", by="user_id"), eb.Calendar("hour")]:
        with pytest.raises(eb.LeakageError, match="Give time=, the column .* or at="):
            VERBS[verb](store, undated, [feature])
    with pytest.raises(eb.LeakageError, match="'bought' is as of .* time='time'"):
        VERBS[verb](store, labels, ["bought"])
    VERBS[verb](store, undated, ["scores:score"], at="2024-02-01")


def test_tables_and_events_need_a_time_too(world):
    store, labels = world
    undated = labels.drop(columns="time")
    with pytest.raises(eb.LeakageError, match="'visits' changes with time"):
        store.compare(undated, column="user_id", target="y", events="visits")
    with pytest.raises(eb.LeakageError, match="'taste' learned from timed rows"):
        store.fit("m", undated, target="y", embeddings="taste")
    with pytest.raises(eb.InputError, match="but not both"):
        store.fit("m", labels, at="now", **worlds.TIMED)


def test_at_says_when_all_labels_read_the_tables(world):
    """The score tells each user's leaning until June, and nothing afterwards."""
    store, labels = world
    options = {"target": "y", "tables": ["scores"], "split": "group", "ids": "user_id", "embedding_mode": "off"}
    early = store.fit("m", labels.drop(columns="time"), at="2024-02-01", **options, **ONE_MODEL)
    assert early.report.score > 0.85
    late = store.fit("m", labels.drop(columns="time"), at="now", features=["scores:score"], **options, **ONE_MODEL)
    assert late.report.score < 0.6


def test_published_vectors_stay_usable_with_static_labels(world):
    store, labels = world
    assert store.fit("m", labels, target="y", ignore="time", embeddings="bought", **ONE_MODEL).report.score > 0.85


@pytest.mark.parametrize(
    ("date", "reading"),
    [
        ("2024-03-12T10:00:00+09:00", {}),
        ("12-Mar-24", {}),
        ('"Tuesday, March 12th, 2024"', {}),
        ("13/04/2024", {}),
        ("20240312", {}),
        ("20240312T101500", {}),
        ("2024年3月12日", {}),
        ("1710237600", {"time_format": "s"}),
        ("2024|072", {"time_format": "%Y|%j"}),
    ],
)
def test_dates_are_recognised_in_any_spelling(world, tmp_path, date, reading):
    (path := tmp_path / "rows.csv").write_text(f"user_id,visits,asked\n1,3,\n1,4,{date}\n", encoding="utf-8")
    with pytest.raises(eb.LeakageError, match="time='asked'"):
        world[0].training_set(path, features=["bought"], **reading)


def test_static_labels_with_a_date_feature_work_but_give_no_static_vectors(store):
    labels = worlds.only_ids(600).rename(columns={"time": "signed_up"})
    model = store.fit("m", labels, target="y", ids="user_id", **ONE_MODEL)
    assert np.corrcoef(model.predict(labels), LEANINGS[labels["user_id"], 0])[0, 1] > 0.7
    trained = store.train("e", labels=labels, target="y", key="user_id", epochs=1)
    store.add_features("log", labels.assign(row=labels.index, page=labels.index % 9), key="row")
    counted = store.train("f", table="log", key="user_id", context="page", dim=2)
    for version in (store.versions("m_user_id")[-1], trained, counted):
        assert version.as_of > labels["signed_up"].max().tz_localize("UTC")
    assert store.train("g", labels=labels[["user_id", "y"]], target="y", key="user_id", epochs=1).as_of is None
    with pytest.raises(eb.LeakageError, match="'signed_up' has dates up to 2024-04"):
        store.train("h", labels=labels, target="y", key="user_id", as_of="2024-02-01")


def test_a_history_is_inherited_through_init_and_features(world):
    store, labels = world
    common = {"labels": labels[["user_id", "y"]], "target": "y", "key": "user_id", "epochs": 1}
    store.train("started", init="taste", **common)
    store.train("fed", features=["scores:score"], at="now", **common)
    for name in ("started", "fed"):
        with pytest.raises(eb.LeakageError, match="learned from timed rows"):
            store.training_set({"user_id": [1]}, features=[name])


def test_format_1_versions_are_judged_by_their_info(world, tmp_path):
    store, labels = world
    store.add_features("plans", {"user_id": [1], "price": [2.0]}, key="user_id")
    own = fingerprint(read_labels(labels, target="y", ids=["user_id"]))
    static = {"method": "supervised", "labels": {"fingerprint": own}, "label_set": [{"fingerprint": own}]}
    cases = [
        ({"method": "published"}, False),
        ({"method": "supervised", "model": "churn"}, True),
        ({"method": "supervised", "labels": {"fingerprint": own}, "sources": []}, True),
        ({"method": "svd", "sources": ["plans@1"]}, False),
        ({"method": "svd", "sources": ["deleted@1"]}, True),
        (static | {"sources": ["plans@1", "bought@1"]}, False),
        (static | {"sources": ["scores@1"]}, True),
        (static | {"sources": [], "init": "taste@1"}, True),
    ]
    version = replace(open_release(store, "bought").newest, name="old")
    assert [has_history(store, replace(version, info=info)) for info, _ in cases] == [timed for _, timed in cases]

    zipfile.ZipFile(Path(__file__).parents[1] / "operations/formats/format-1.zip").extractall(tmp_path)
    released = eb.Store(next(tmp_path.rglob("feature_store.yaml")).parent)
    with pytest.raises(eb.LeakageError, match="'items' learned from timed rows"):
        released.training_set(pd.DataFrame({"item": [1]}), features=["items"])
