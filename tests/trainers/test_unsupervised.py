"""`svd` and `skipgram`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from embedbank.errors import InputError
from embedbank.trainers.counting import count_matrix
from embedbank.trainers.decomposition import reduce
from tests.trainers.planted import day, planted, purity


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("shape", [(300, 60), (60, 300), (5, 3)])
def test_the_decomposition_agrees_with_an_exact_one(shape, centre):
    random = np.random.default_rng(0)
    dense = (
        (random.random((shape[0], 4)) < 0.4) @ random.poisson(1, (4, shape[1])) + (random.random(shape) < 0.02)
    ) * 1.0
    left, values, _ = np.linalg.svd(dense - centre * dense.mean(axis=0), full_matrices=False)
    for matrix in (dense.astype(np.float32), sparse.csr_array(dense.astype(np.float32))):
        reduced = reduce(matrix, 4, random, centre=centre)
        assert reduced.vectors.shape == (shape[0], 4)
        assert np.allclose(pdist(reduced.vectors), pdist(left[:, :4] * values[:4]), atol=1e-2)
        assert reduced.explained == pytest.approx((values[:4] ** 2).sum() / (values**2).sum(), abs=1e-4)


def test_svd_of_weighted_counts_is_the_svd_of_the_pivot_table(store):
    data = planted(3000).assign(quantity=lambda rows: rows.x.abs())
    store.add_events("events", data, ids=["user", "item"], time="time")
    options = {"context": "user", "weight": "quantity", "weighting": "count", "dim": 3}
    version = store.train("item", method="svd", events="events", key="item", **options)
    left, values, _ = np.linalg.svd(data.pivot_table("quantity", "item", "user", "sum", fill_value=0))
    expected = pdist(left[:, :3] * values[:3])
    assert np.allclose(pdist(version.lookup(range(80)).vectors), expected, atol=0.02 * expected.mean())


@pytest.mark.parametrize("rows", [0, 50, 50_000])
def test_counting_agrees_with_a_dense_sum(rows):
    random = np.random.default_rng(0)
    entities = (40 * random.random(rows) ** 6).astype(np.int32)  # most are unknown, and the last have no rows
    cells, weights = random.integers(30, size=(rows, 3)), random.random(rows, np.float32)
    expected = np.zeros((46, 30))
    np.add.at(expected, (entities[:, None], cells), weights[:, None])
    counted = count_matrix(entities, cells, weights, (45, 29))
    assert np.allclose(counted.toarray(), expected[1:, 1:])
    assert counted.nnz == np.count_nonzero(expected[1:, 1:])


def test_a_return_cancels_its_purchase(store):
    kept = planted(1000).assign(quantity=2.0)
    returned = planted(300, seed=1).assign(quantity=3.0)
    never_bought = kept[:3].assign(user=1000, quantity=[-1, -5, None])
    rows = pd.concat([kept, returned, returned.assign(quantity=-3.0), never_bought])
    for name, data in {"kept": kept, "with_returns": rows}.items():
        store.add_events(name, data, ids=["user", "item"], time="time")
    options = {"key": "item", "context": "user", "weight": "quantity", "dim": 80}
    plain, netted = store.train("a", events="kept", **options), store.train("b", events="with_returns", **options)
    assert np.allclose(pdist(netted.lookup(plain.keys).vectors), pdist(plain.vectors), atol=1e-3)
    users = store.train("c", events="with_returns", key="user", context="item", weight="quantity", every="30d")
    assert users.lookup([1000]).status == ["fallback"]


@pytest.mark.parametrize("key", ["user", "item"])
def test_an_svd_backfill_ends_where_a_single_fit_does(store, key):
    data = planted(3000).astype({"user": "Int64"})
    data.loc[::9, "user"] = None
    store.add_events("events", data, ids=["user", "item"], time="time")
    options = {"method": "svd", "events": "events", "key": key, "dim": 4, "min_count": 12}
    options["context"] = ["item" if key == "user" else "user", "kind"]
    single, chained = store.train("single", **options), store.train("chained", **options, every="10d")
    assert set(single.keys.to_pylist()) == set(data[key].value_counts().loc[lambda counts: counts >= 12].index)
    assert np.allclose(pdist(chained.lookup(single.keys).vectors), pdist(single.vectors), atol=0.03)


def test_svd_never_makes_the_matrix_dense(store):
    ids = np.arange(200_000) // 2
    store.add_features("pairs", pd.DataFrame({"row": range(200_000), "a": ids, "b": np.roll(ids, 1)}), key="row")
    version = store.train("a", method="svd", table="pairs", key="a", context="b", dim=2, centre=True)
    assert version.vectors.shape == (100_000, 2)  # dense, it would be 40 GB


def test_wide_numeric_columns_give_their_principal_components(store):
    random = np.random.default_rng(0)
    values = random.normal(size=(200, 3)) @ random.normal(size=(3, 12))
    newest = pd.DataFrame(values, columns=[f"c{n}" for n in range(12)]).assign(user=range(200), time=day(2))
    store.add_features("wide", pd.concat([newest, newest.assign(time=day(1), c0=0.0)]), key="user", time="time")
    version = store.train("user", method="svd", table="wide", key="user", aggregate="last", dim=2)
    expected = PCA(2).fit_transform(StandardScaler().fit_transform(values))
    assert np.allclose(pdist(version.lookup(range(200)).vectors), pdist(expected), atol=1e-3)


def test_skipgram_reads_each_sequence_in_time_order(store):
    random = np.random.default_rng(0)
    phases = np.arange(8000) // 10 % 4  # every user passes through all four groups, ten events at a time
    events = pd.DataFrame({"user": np.arange(8000) // 400, "item": random.integers(10, size=8000) * 4 + phases})
    events["time"] = day(0) + pd.to_timedelta(np.arange(8000), "min")
    store.add_events("events", events.sample(frac=1, random_state=0), ids=["item", "user"], time="time")
    version = store.train("item", method="skipgram", events="events", key="item", context="user", window=2, epochs=10)
    assert purity(version) > 0.95
    assert version.info["curves"]["train"][-1] < version.info["curves"]["train"][0]


def test_skipgram_learns_from_words_and_from_lists(store):
    baskets = planted(4000).groupby("user").item.agg(list).reset_index()
    baskets["note"] = [", ".join(f"Wört{item}" for item in items) + "!" for items in baskets.item]
    baskets.loc[0, "note"] = None
    store.add_features("baskets", baskets, key="user")
    words = store.train("words", method="skipgram", table="baskets", text="note", epochs=20)
    assert set(words.keys.to_pylist()) == {f"wört{item}" for item in range(80)}
    assert purity(words, group_of=lambda word: int(word[4:])) > 0.9
    assert purity(store.train("item", method="skipgram", table="baskets", key="item", epochs=20)) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "svd", "key": "row", "context": "item"}, "unique per row"),
        ({"method": "skipgram", "key": "row", "context": "item"}, "no two values"),
        ({"method": "skipgram", "key": "item"}, "needs context"),
        ({"method": "svd", "key": "item", "columns": ["kind"]}, "must hold numbers"),
    ],
)
def test_data_with_nothing_to_learn_is_refused(store, options, message):
    store.add_events("events", planted(300).assign(row=range(300)), ids=["user", "item"], time="time")
    with pytest.raises(InputError, match=message):
        store.train("vectors", events="events", **options)


@pytest.mark.parametrize("events", ["events.parquet", planted(10)], ids=["file", "frame"])
def test_events_must_be_stored_first(store, events):
    with pytest.raises(InputError, match="add_events first"):
        store.train("item", events=events, key="item", context="user")


@pytest.mark.parametrize("every", [None, "30d"])
@pytest.mark.parametrize(
    "options", [{"method": "svd"}, {"method": "svd", "centre": True}, {"method": "skipgram", "epochs": 2}]
)
def test_a_key_without_a_context_is_a_fallback(store, options, every):
    data = planted(1000).astype({"user": "Int64"})
    data.loc[:4, "item"] = 900
    data.loc[:4, "user"] = None
    store.add_events("events", data, ids=["user", "item"], time="time")
    version = store.train("item", events="events", key="item", context="user", every=every, **options)
    assert list(version.lookup([900, 1]).status) == ["fallback", "found"]
    assert version.rows == 80


@pytest.mark.parametrize("options", [{"method": "svd"}, {"method": "skipgram", "epochs": 2}])
def test_a_key_that_shares_no_context_is_a_fallback(store, options):
    data = planted(2000)
    store.add_events(
        "events", pd.concat([data, data[:5].assign(item=900, user=900)]), ids=["user", "item"], time="time"
    )
    version = store.train("item", events="events", key="item", context="user", dim=4, **options)
    assert sorted(version.keys.to_pylist()) == list(range(80))


def test_a_key_without_any_number_is_a_fallback(store):
    store.add_features("wide", {"user": [1, 2, 3, 4], "a": [1, 2, 5, None], "b": [3, None, 1, None]}, key="user")
    version = store.train("user", table="wide", key="user")
    assert list(version.lookup([2, 4]).status) == ["found", "fallback"]


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_weighted_rows_are_projected_on_the_axes_of_the_weighted_matrix(shape, centre):
    random = np.random.default_rng(0)
    dense = (random.random((shape[0], 4)) < 0.4) @ random.poisson(1, (4, shape[1])) + (random.random(shape) < 0.02)
    weights = random.uniform(0.05, 1, shape[0]).astype(np.float32)
    rows = dense - centre * np.average(dense, axis=0, weights=weights**2)
    _, values, axes = np.linalg.svd(rows * weights[:, None], full_matrices=False)
    reduced = reduce(sparse.csr_array(dense.astype(np.float32)), 2, random, centre=centre, weights=weights)
    assert np.allclose(pdist(reduced.vectors), pdist(rows @ axes[:2].T), atol=1e-2)
    assert reduced.explained == pytest.approx((values[:2] ** 2).sum() / (values**2).sum(), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"every": "30d"}, {"centre": True}])
def test_keys_with_one_event_do_not_take_over_the_axes(store, options):
    rare = planted(600, seed=1).assign(item=np.arange(600) + 1000, user=np.arange(600) % 3 * 4)
    store.add_events("events", pd.concat([planted(3000), rare]), ids=["user", "item"], time="time")
    version = store.train("item", method="svd", events="events", key="item", context="user", dim=4, **options)
    assert purity(SimpleNamespace(keys=pa.array(range(80)), vectors=version.lookup(range(80)).vectors)) > 0.95
    assert set(version.lookup(rare.item).status) == {"found"}


@pytest.mark.parametrize("method", ["svd", "skipgram"])
def test_a_key_with_one_event_is_near_the_keys_of_its_context(store, method):
    rare = planted(100, seed=1).assign(item=np.arange(100) + 1000)
    store.add_events("events", pd.concat([planted(3000), rare]), ids=["user", "item"], time="time")
    version = store.train("item", method=method, events="events", key="item", context="user", dim=4)
    nearest = cdist(version.lookup(rare.item).vectors, version.lookup(range(80)).vectors, "cosine").argmin(axis=1)
    assert (nearest % 4 == rare.user % 4).mean() > 0.8  # Chance is 0.25.
