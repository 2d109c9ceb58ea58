"""What tells rows apart in the data still does in the model: close numbers, huge ones, and null against new."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from embedbank.errors import InputError
from embedbank.learning.labels import read_labels
from embedbank.learning.precision import Rescaling, to_float32
from embedbank.learning.scaling import Scaler
from embedbank.trainers.supervised.network import Network
from tests.models import worlds
from tests.models.worlds import QUICK, TIMED
from tests.trainers.networks import fit_network, predict

CLOSE = {
    "days": [20240111, 20240112, 20240113],
    "epoch milliseconds": [1_704_067_200_000, 1_704_067_201_000, 1_704_067_202_000],
    "amounts": [123_456_789.01, 123_456_789.02, 123_456_789.03],
    "huge": [1e300, 2e300, 3e300],
    "tiny": [1e-60, 2e-60, 3e-60],
    "a zero for none": [0, 20240112, 20240113],
    "every size": [1, 1e50, 1e200],
}


@pytest.mark.parametrize("values", CLOSE.values(), ids=CLOSE)
def test_rescaling_and_scaling_keep_values_apart_and_in_order(values):
    column = np.array(values * 5, np.float64)
    assert (np.diff(to_float32(Rescaling.fit(column).apply(column))[:3]) > 0).all()
    scaled = Scaler.fit(column[:, None]).transform(column[:, None])[:, 0]
    assert np.std(scaled) == pytest.approx(1, abs=1e-3)


def test_an_ordinary_column_is_left_alone():
    assert Rescaling.fit(np.random.default_rng(0).lognormal(5, 2, 20_000)) == Rescaling()


def test_label_columns_and_joined_ones_keep_their_meaning(store):
    random = np.random.default_rng(0)
    own, joined = random.integers(3, size=(2, 500))
    store.add_features("accounts", {"id": np.arange(500), "amount": np.take(CLOSE["huge"], joined)}, key="id")
    labels = pd.DataFrame({"id": np.arange(500), "day": np.take(CLOSE["days"], own), "y": (own == 1) & (joined == 1)})
    model = store.fit("m", labels, target="y", tables="accounts", models="baseline", folds=2, **QUICK)
    assert ((store.model("m").predict(labels) > 0.5) == labels["y"]).all()
    explained = model.explanation(labels)
    assert explained.data[:, explained.features.index("day")].tolist() == labels["day"].tolist()


def test_a_value_past_float32_is_large_and_not_missing(store):
    x = np.random.default_rng(0).normal(size=400)
    labels = pd.DataFrame({"x": np.where(np.arange(400) < 50, np.nan, x), "y": (x > 0) & (np.arange(400) >= 50)})
    model = store.fit("m", labels, target="y", models="baseline", folds=2, **QUICK)
    assert (model.predict({"x": [1e40, -1e40, None]}) > 0.5).tolist() == [True, False, False]


def no_id_is_bad(ids, rows=2000):
    """Nine in ten rows without an ID are positive, and one in ten of the others."""
    random = np.random.default_rng(0)
    null = random.random(rows) < 0.3
    labels = pd.DataFrame({"u": pd.array(random.integers(ids, size=rows), "Int64"), "x": random.normal(size=rows)})
    return labels.assign(u=labels["u"].mask(null), y=random.random(rows) < np.where(null, 0.9, 0.1))


@pytest.mark.parametrize("ids", [5, 40])
@pytest.mark.parametrize("learner", ["baseline", "target_encoding", "id_trees", "linear", "gbdt_lr"])
def test_a_new_id_does_not_get_the_effect_of_null(store, learner, ids):
    options = {"models": learner, "embedding_mode": "off", "folds": 2}
    store.fit("m", no_id_is_bad(ids), target="y", ids="u", **options, **QUICK)
    new, null = store.model("m").predict({"u": [999, None], "x": [0.0, 0.0]})
    assert new < 0.3
    assert null > 0.75


def test_nor_does_it_through_learned_vectors(store):
    labels = no_id_is_bad(40).assign(time=worlds.moments(np.random.default_rng(0), 2000))
    for learner in ("xgboost", "network"):
        model = store.fit(learner, labels, **TIMED, ids="u", models=learner, **QUICK)
        rows = {"u": [999, None], "x": [0.0, 0.0], "time": ["2024-04-11"] * 2}
        new, null = model.predict(rows)
        assert new < 0.3
        assert null > 0.7
        explained = model.explain(rows)
        assert explained.drop(columns="margin").sum(axis=1).to_numpy() == pytest.approx(explained["margin"], abs=1e-3)


def test_nor_in_a_saved_network():
    network = fit_network(read_labels(no_id_is_bad(40), target="y", ids=["u"]), ids=["u"])
    new, null = predict(Network.from_bytes(network.to_bytes()), pa.table({"u": [999, None]}))
    assert new < 0.3
    assert null > 0.75


@pytest.mark.parametrize("learner", ["baseline", "id_trees", "gbdt_lr"])
def test_every_tree_model_takes_params(store, learner):
    """Stumps add up one column at a time, so they cannot learn that two signs agree."""
    a, b = np.random.default_rng(0).normal(size=(2, 600))
    labels = pd.DataFrame({"a": a, "b": b, "y": (a > -0.3) == (b > -0.3)})
    options = {"target": "y", "models": learner, "folds": 2, "preset": "fast"}
    shapes = [{"max_depth": depth, "colsample_bytree": 1} for depth in (1, 4)]
    stumps, deep = (store.fit("m", labels, params=params, **options).report.score for params in shapes)
    assert stumps < 0.8 < 0.95 < deep


def test_a_target_past_float32_is_refused(store):
    with pytest.raises(InputError, match=r"'y' reaches 1e\+300"):
        store.fit("m", {"x": range(60), "y": [1e300, -1.0, 0.5] * 20}, target="y", **QUICK)


def test_numbers_in_vector_columns_keep_their_meaning(store):
    own, joined = np.random.default_rng(0).integers(3, size=(2, 500))
    vectors = [[[float(CLOSE["days"][at]), 1.0] for at in column] for column in (own, joined)]
    store.add_features("accounts", {"id": np.arange(500), "theirs": vectors[1]}, key="id")
    rows = {"id": np.arange(500), "mine": pa.array(vectors[0], pa.list_(pa.float64(), 2))}
    y = (own == 1) & (joined == 1)
    store.fit("m", rows | {"y": y}, target="y", features="accounts:theirs", models="xgboost", folds=2, **QUICK)
    assert ((store.model("m").predict(rows | {"mine": vectors[0]}) > 0.5) == y).all()
