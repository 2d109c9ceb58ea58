"""Random labels, whose only signal lies in their future, get chance or a refusal from every verb that scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import embedbank as eb
from embedbank.sklearn import EmbeddingTransformer
from tests.models import worlds

ROWS = 1200
CHANCE = pytest.approx(0.5, abs=0.11)
"""Three standard errors of an AUC on a hold-out of a fifth of the rows. Each planted signal is worth over 0.75."""
CLOCK = {"time": "time", "horizon": "1d"}
SIGNALS = {
    "a later snapshot": "results:result",
    "later events": eb.Window("closed", by="case", agg="sum", column="escalated"),
    "vectors of later events": "case_vectors",
    "vectors of timed labels": "timed_user",
    "vectors of labels whose time was forgotten": "dated_user",
    "vectors of labels whose time was dropped": "static_user",
}


class MeanOutcome:
    """A trainer that holds nothing back: each key's vector is the mean of its labels."""

    rotate = False

    def fit(self, data, start):
        means = pd.Series(data.labels.y).groupby(data.rows[data.key].to_numpy()).mean()
        return eb.Learned(means.index, means.to_numpy()[:, None])


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Each label is a case of a user. Two days later its outcome shows in two tables, and in who closed it."""
    store, random = eb.Store.create(tmp_path_factory.mktemp("random") / "store"), np.random.default_rng(0)
    y = random.integers(2, size=ROWS)
    labels = pd.DataFrame({"user": random.integers(400, size=ROWS), "case": range(ROWS), "y": y})
    labels["time"] = worlds.moments(random, ROWS)
    later = labels.drop(columns="y").assign(time=labels["time"] + pd.Timedelta("2D"))
    agents = 5 * y + random.integers(5, size=ROWS)
    store.add_features("results", later.drop(columns="user").assign(result=y), key="case", time="time")
    store.add_events(
        "closed", later.assign(agent=agents, escalated=y * 1.0), ids=["user", "case", "agent"], time="time"
    )
    store.train("case_vectors", table="results", key="case", dim=1, every="20d")
    supervised = {"method": MeanOutcome(), "target": "y", "key": "user"}
    store.train("timed_user", labels=labels, every="20d", **CLOCK, **supervised)
    store.train("dated_user", labels=labels, **supervised)
    store.train("static_user", labels=labels.drop(columns="time"), **supervised)
    return store, labels, agents


def probe(frame, y):
    """The AUC of a linear model of a frame's feature columns, on rows that it was not fitted on."""
    values = frame.drop(columns=["user", "case", "y", "time"], errors="ignore").select_dtypes("number")
    values = values.astype(float).fillna(0)
    return roc_auc_score(y[1::2], LogisticRegression().fit(values[::2], y[::2]).decision_function(values[1::2]))


def fit(store, labels, feature, clock):
    options = {"models": "xgboost", "folds": 2, **worlds.QUICK}
    return [
        row["auc"] for row in store.fit("m", labels, target="y", features=[feature], **clock, **options).report.rows
    ]


def compare(store, labels, feature, clock):
    rows = store.compare(labels, column="user", target="y", features=[feature], head="linear", dim=2, **clock)
    return [row["auc"] for row in rows]


def transformer(store, labels, feature, clock):
    steps = EmbeddingTransformer(store, [feature], time=clock.get("time"), passthrough=False)
    filled = FunctionTransformer(lambda frame: frame.astype(float).fillna(0))
    pipeline = make_pipeline(steps, filled, LogisticRegression())
    rows, y = labels.drop(columns="y"), labels["y"]
    return [cross_val_score(pipeline, rows, y, cv=2, scoring="roc_auc", error_score="raise").mean()]


def train(store, labels, feature, clock):
    """Vectors learned with the feature as an input, and then scored on the same labels."""
    name = f"learned_{len(store.embeddings())}"
    schedule = {"every": "40d"} if clock else {}
    store.train(name, method="leaves", labels=labels, target="y", key="user", features=[feature], **clock, **schedule)
    return transformer(store, labels, name, clock)


@pytest.mark.parametrize("signal", SIGNALS)
def test_each_signal_is_there_for_a_join_that_looks_ahead(world, signal):
    store, labels, _ = world
    assert probe(store.training_set(labels, at="now", features=[SIGNALS[signal]]).to_pandas(), labels["y"]) > 0.75


@pytest.mark.parametrize("verb", [fit, compare, transformer, train])
@pytest.mark.parametrize("signal", SIGNALS)
def test_with_a_time_each_verb_scores_chance_or_refuses(world, verb, signal):
    store, labels, _ = world
    try:
        scores = verb(store, labels, SIGNALS[signal], CLOCK)
    except eb.EmbedbankError as error:
        assert "vectors of" in signal and ("learned from these labels" in str(error) or "covers" in str(error))
    else:
        assert scores == [CHANCE] * len(scores)


@pytest.mark.parametrize("verb", [fit, compare, transformer, train])
@pytest.mark.parametrize("signal", SIGNALS)
def test_without_a_time_each_verb_refuses(world, verb, signal):
    store, labels, _ = world
    for untimed in (labels, labels.drop(columns="time")):
        with pytest.raises(eb.LeakageError):
            verb(store, untimed, SIGNALS[signal], {})


def test_the_default_fit_scores_chance_with_a_time(world):
    store, labels, agents = world
    sources = {"tables": ["results", "closed"], "embeddings": "timed_user", "ids": "user", "ignore": "agent"}
    report = store.fit("timed", labels.assign(agent=agents), target="y", **CLOCK, **sources).report
    assert [row["auc"] for row in report.rows] == [CHANCE] * len(report.rows)


def test_the_defaults_score_chance_on_static_labels_that_were_exported_twice(world):
    store, labels, _ = world
    twice = pd.concat([labels[["user", "y"]]] * 2)
    rows = store.fit("twice", twice, target="y", ids="user").report.rows
    rows += store.compare(twice, column="user", target="y")
    assert [row["auc"] for row in rows] == [CHANCE] * len(rows)
