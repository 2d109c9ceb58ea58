import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from embedbank.learning.target_encoding import PRIOR_ROWS
from embedbank.models.features.matrix import DesignMatrix
from embedbank.models.learners.cell_means import CellMeans, Grid
from embedbank.models.learners.protocol import Problem
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED


def design_of(frame):
    return DesignMatrix(np.empty((len(frame), 0), np.float32), [], {name: pa.array(frame[name]) for name in "ab"})


def cell_means(frame):
    truth, design = frame[["y"]].to_numpy(), design_of(frame)
    problem = Problem("regression", design, truth, np.zeros_like(truth), frame["weight"].to_numpy())
    return CellMeans.fit(Grid.fit(design), problem, seed=0)


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    ids = {"a": random.choice(["x", "y", "z", None], 400), "b": random.integers(5, size=400)}
    return pd.DataFrame({**ids, "y": random.normal(size=400), "weight": random.uniform(0.5, 2, 400)})


def test_cell_means_equal_a_group_by_after_saving(frame):
    encoded = CellMeans.from_bytes(cell_means(frame)[0].to_bytes()).encode(design_of(frame))
    last = {column.label: values for column, values in zip(encoded.columns, encoded.values.T, strict=True)}
    for names in (["a"], ["b"], ["a", "b"]):
        sums = (
            frame.assign(y=frame["y"] * frame["weight"]).groupby(names, dropna=False)[["y", "weight"]].transform("sum")
        )
        assert last[" and ".join(names)] == pytest.approx(sums["y"] / (sums["weight"] + PRIOR_ROWS), abs=1e-6)


def test_a_training_row_does_not_see_its_own_outcome_and_new_values_get_nothing(frame):
    means, own = cell_means(frame)
    changed = cell_means(frame.assign(y=frame["y"].mask(frame.index == 7, 1000)))[1]
    assert changed.values[7] == pytest.approx(own.values[7], abs=1e-6)
    assert np.abs(changed.values - own.values).max() > 10
    assert not means.encode(design_of(pd.DataFrame({"a": ["new"], "b": [99]}))).values.any()


def test_a_signal_that_only_pairs_of_ids_carry_is_found_and_explained(store):
    random = np.random.default_rng(0)
    group, agent, leaning = *random.integers(12, size=(2, 4000)), random.choice([-2.5, 2.5], (12, 12))
    leaning -= leaning.mean(axis=0) + leaning.mean(axis=1, keepdims=True)
    labels = pd.DataFrame({"group": group, "agent": agent, "time": worlds.moments(random, 4000)})
    labels["y"] = worlds.coin(random, leaning[group, agent])
    model = store.fit("m", labels[:3000], **TIMED, **QUICK, ids=["group", "agent"])
    assert roc_auc_score(labels["y"][3000:], store.model("m").predict(labels[3000:])) > 0.85
    explained = model.explain(labels[3000:3020])
    assert explained.columns[0] == "group and agent"
    assert explained.drop(columns="margin").sum(axis=1).to_numpy() == pytest.approx(explained["margin"], abs=1e-4)


def test_labels_that_repeat_one_outcome_are_no_evidence_about_their_entity(store):
    """Each user is labelled daily, and has a new random outcome every fifth day."""
    random = np.random.default_rng(0)
    user, day = np.divmod(np.arange(300 * 20), 20)
    labels = pd.DataFrame({"user_id": user, "time": worlds.START + pd.to_timedelta(day, "D")})
    labels = labels.assign(noise=random.normal(size=len(user)), y=random.normal(size=(300, 4))[user, day // 5])
    roles = {"target": "y", "time": "time", "horizon": "3d", "ids": "user_id"}
    model = store.fit("m", labels, **roles, **QUICK, models="network")
    later = labels.assign(time=labels["time"] + pd.Timedelta("30D"), noise=0.0)
    assert model.predict(later).std() < 1e-6


def test_the_gap_between_related_columns_is_planned_and_passing_ids_are_not_pooled(store):
    random = np.random.default_rng(0)
    slowness, user = random.normal(size=100), random.integers(100, size=3000)
    quoted = random.normal(0, 20, 100)[user] + random.normal(0, 30, 3000)
    jobs = pd.DataFrame({"user_id": user, "time": worlds.moments(random, 3000), "order": np.arange(3000) // 5})
    store.add_events(
        "jobs", jobs.assign(quoted=quoted, took=quoted + 3 * slowness[user]), ids=["user_id", "order"], time="time"
    )
    labels = jobs[["user_id", "time"]].assign(y=slowness[user]).tail(2000).drop_duplicates("user_id")
    model = store.fit("m", labels, **TIMED, ids="user_id", tables="jobs", preset="fast", holdout=False)
    assert "took beyond what quoted explains" in model.explanation().features[0]
    assert not any("order" in ref for ref in model.embeddings)
