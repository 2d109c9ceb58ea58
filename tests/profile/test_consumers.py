"""A profile works wherever an embedding does."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import embedbank as eb
from embedbank.sklearn import EmbeddingTransformer
from tests.feast import clients
from tests.profile import shop
from tests.profile.shop import AS_OF, day


def test_snapshot_online_lookup_and_export_agree_with_a_training_set(shared_shop, tmp_path):
    expected = shop.vectors_at(shared_shop, range(shop.CUSTOMERS), day(150))
    handle = shared_shop.embedding("profile", at=day(150))
    assert handle.indexed_at == day(150).tz_localize("UTC")
    assert_array_equal(handle.vectors, expected)
    assert_array_equal(handle.lookup(range(shop.CUSTOMERS)).vectors, expected)
    assert handle.lookup([]).vectors.shape == (0, handle.dim)
    assert_array_equal(shared_shop.snapshot(["profile"], at=day(150)).to_numpy(), expected)
    assert_array_equal(np.load(handle.export(tmp_path / "profile.npy")[0]), expected)
    online = shared_shop.online({"customer": [1, 2]}, ["profile"]).to_numpy()
    assert_allclose(online, shared_shop.embedding("profile").lookup([1, 2]).vectors, atol=1e-4)


def test_neighbours_are_the_nearest_vectors_and_include_newcomers(trained):
    matrix = shop.vectors_at(trained, range(shop.CUSTOMERS), day(200))
    nearest = np.argsort(np.linalg.norm(matrix - matrix[5], axis=1))[1:4]
    handle = trained.embedding("profile", at=day(200))
    assert handle.neighbours([5], 3, metric="l2")["key"].tolist() == nearest.tolist()
    before = trained.embedding("profile").indexed_at

    trained.add_events("purchases", shop.purchases().query("customer == 5").assign(customer=999), mode="append")
    assert handle.neighbours([999], 1)["key"].tolist() == [5]
    assert trained.embedding("profile").neighbours([5], 1)["key"].tolist() == [999]
    assert trained.embedding("profile").indexed_at > before
    with pytest.raises(eb.NotFoundError, match="1000 is unknown"):
        handle.neighbours([1000])


def test_pool_and_history_of_a_profile(store):
    bought = shop.purchases()
    shop.train(shop.add_purchases(store, bought), "items", key="product", as_of=day(60))

    def items(products, times):
        rows = pd.DataFrame({"product": products, "time": times})
        return store.training_set(rows, time="time", features=["items"]).to_numpy()

    basket = {"basket": [[1, 7, 12345]], "time": [day(150)]}
    pooled = store.training_set(basket, time="time", features=[eb.Pool("basket", embedding="items")])
    assert_allclose(pooled.to_numpy()[0], items([1, 7], day(150)).mean(axis=0), atol=1e-5)

    recent = bought[bought.time.between(day(100), day(150))]
    own = recent[recent.customer == recent.customer.mode()[0]]
    history = eb.History("purchases", by="customer", embedding="items", over="50d")
    found = store.training_set(own[["customer"]][:1], at=day(150), features=[history])
    assert_allclose(found.to_numpy()[0], items(own["product"], own.time).mean(axis=0), atol=1e-5)


def test_a_model_reads_no_event_after_its_rows_even_in_frozen_mode(trained):
    """With one version there is nothing to freeze, so any difference would come from later events."""
    labels = shop.labels()
    model = trained.fit("buys", labels, embeddings=["profile"], **shop.TIMED_FIT)
    predictions = model.predict(shop.rows())
    assert np.corrcoef(model.predict(labels[["customer", "time"]]), labels.buys)[0, 1] > 0.3

    trained.add_events("purchases", shop.purchases(1).assign(time=day(200)), mode="append")
    again = trained.fit("again", labels, embeddings=["profile"], embedding_mode="frozen", **shop.TIMED_FIT)
    assert_array_equal(again.predict(shop.rows()), predictions)


def test_a_model_refuses_stale_events_and_sees_an_append(trained):
    model = trained.fit("buys", shop.labels(), features=["profile"], **shop.TIMED_FIT)
    rows = shop.rows(20, first=400, last=401)
    with pytest.raises(eb.InputError, match="purchases"):
        model.predict(rows)
    before = model.predict(rows, allow_stale=True)
    later = shop.purchases().assign(time=lambda rows: rows.time + pd.Timedelta("201D"))
    trained.add_events("purchases", later, mode="append")
    assert not np.array_equal(model.predict(rows), before)


def test_rows_without_a_time_need_at(shared_shop):
    labels = shop.labels().drop(columns="time")
    with pytest.raises(eb.LeakageError, match="at="):
        shared_shop.fit("buys", labels, features=["profile"], **shop.QUICK_FIT)
    with pytest.raises(eb.LeakageError, match="at="):
        shared_shop.training_set(labels, features=["profile"])
    with pytest.raises(eb.LeakageError, match="at="):
        EmbeddingTransformer(shared_shop, "profile").fit(labels)


def test_compare_takes_a_profile_among_its_features(shared_shop):
    def without_the_id(features):
        table = shared_shop.compare(
            shop.labels(), column="customer", target="buys", time="time", horizon="10d", features=features
        )
        return pd.DataFrame(table).set_index("encoding").loc["none"]

    assert without_the_id(["profile"])["auc"] > 0.6


def test_the_transformer_survives_pickling(shared_shop):
    rows = shop.rows()
    fitted = EmbeddingTransformer(shared_shop.root, "profile", time="time").fit(rows)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(rows), shop.vectors(shared_shop, rows))


def test_the_command_line_gives_the_same_vectors_without_pytorch_or_warnings(shared_shop):
    code = """
import sys, warnings
warnings.simplefilter("error", RuntimeWarning)
from embedbank.cli import app
app(sys.argv[1:], standalone_mode=False)
assert "torch" not in sys.modules
"""
    arguments = ["lookup", "profile", 1, 2, 999, "--at", day(150).isoformat(), "--store", shared_shop.root, "--json"]
    found = json.loads(clients.python(code, *arguments))
    assert_array_equal(np.float32(found["vectors"]), shop.vectors_at(shared_shop, [1, 2, 999], day(150)))


def test_the_feast_plugin_is_live_and_a_stock_client_gets_the_snapshot(trained):
    rows = pd.DataFrame({"customer": [1, 2], "event_timestamp": day(150).tz_localize("UTC")})
    plugged = clients.plugged(trained.root)
    found = clients.history(plugged, rows, ["profile:profile"])["profile"]
    assert_array_equal(found, shop.vectors_at(trained, [1, 2], day(150)))
    found = clients.history(clients.stock(trained.root), rows, ["profile:profile"])["profile"]
    assert_array_equal(found, shop.vectors_at(trained, [1, 2], AS_OF))

    assert plugged.get_online_features(["profile:profile"], {"customer": [999]}).to_dict()["profile"] == [None]
    trained.add_events("purchases", shop.purchases()[:3].assign(customer=999), mode="append")
    found = plugged.get_online_features(["profile:profile"], {"customer": [999]}).to_dict()["profile"]
    assert_allclose(found, trained.embedding("profile").lookup([999]).vectors, atol=1e-4)


def test_redis_gets_a_snapshot_dated_when_it_was_taken(trained, redis_server):
    def online():
        reply = clients.stock(trained.root).get_online_features(["profile:profile"], {"customer": [1, 999]})
        return reply.to_dict(include_event_timestamps=True)

    started = pd.Timestamp.now("UTC").timestamp()
    trained.materialize("profile", redis=redis_server.address)
    trained.add_events("purchases", shop.purchases()[:30].assign(customer=[1, 999] * 15), mode="append")
    assert online()["profile"][1] is None
    trained.materialize("profile")
    assert_allclose(online()["profile"], trained.embedding("profile").lookup([1, 999]).vectors, atol=1e-4)
    assert min(online()["profile__ts"]) >= int(started)
