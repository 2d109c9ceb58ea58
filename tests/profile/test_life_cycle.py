"""Retraining, saving and removing a profile."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import embedbank as eb
from tests.profile import shop
from tests.profile.shop import day


def spaces(store):
    return [version.space for version in store.versions("profile")]


def test_info_has_named_axes_and_scores_beside_a_baseline(shared_shop):
    handle = shared_shop.embedding("profile")
    assert len(handle.info["axes"]) == handle.dim <= 128
    groups = {axis["group"] for axis in handle.info["axes"]}
    assert groups >= {"forecasts", "purchases: recency", "purchases: product", "tickets: wording", "plans: tier"}
    scores = {score["outcome"].split(" in the next")[0]: score for score in handle.info["validation"]["scores"]}
    assert min(scores["purchases: events"][side] for side in ("profile", "baseline")) > 0.3
    # What a customer usually spends is planted, and recency and frequency say nothing of it.
    assert scores["purchases: usual amount"]["profile"] > 0.6 > scores["purchases: usual amount"]["baseline"]


def test_a_backfill_stays_in_one_space_and_a_repeat_adds_only_new_cutoffs(store):
    bought = shop.purchases()
    bought.loc[(bought.time > day(130)) & (bought["product"] == 2), "product"] = 99
    shop.add_purchases(store, bought[bought.time < day(125)])
    backfill = {"as_of": None, "start": day(60), "every": "60d", "ignore": ["channel"]}
    first = shop.train(store, **backfill)
    assert shop.train(store, **backfill).ref == first.ref
    earlier = shop.rows(first=60, last=125)
    before = shop.vectors(store, earlier)
    store.add_events("purchases", bought[bought.time >= day(125)], mode="append")
    store.fit("buys", shop.labels(), features=["profile"], follow=True, **shop.TIMED_FIT)

    last = shop.train(store, **backfill)
    assert last.promoted
    assert last.number > first.number
    assert set(spaces(store)) == {1}
    assert len({version.as_of for version in store.versions("profile")}) == last.number
    assert last.info["axes"] == first.info["axes"]
    assert_array_equal(shop.vectors(store, earlier), before)

    # Only the buyers of the new product move, and towards the taste that it belongs to.
    old, new = (shop.vectors_at(store, range(shop.CUSTOMERS), day(201), one.ref) for one in (first, last))
    assert set(np.flatnonzero((old != new).any(axis=1))) == set(bought.customer[bought["product"] == 99])
    assert store.diff(first.ref, last.ref).raw_drift < 0.05


def test_a_retrain_is_scored_on_what_happened_since_the_version_before(trained):
    first = trained.embedding("profile").info["validation"]
    assert shop.train(trained, as_of=day(121)).info["validation"] == first
    validation = shop.train(trained, as_of=day(130)).info["validation"]
    assert validation["horizon"] == "8d"
    assert pd.Timestamp(validation["at"]) >= day(121).tz_localize("UTC")


@pytest.mark.parametrize("change", [{"dim": 16}, {"ignore": "amount"}, {"method": "svd", "context": "product"}])
def test_another_recipe_starts_a_new_space(trained, change):
    shop.train(trained, as_of=day(130))
    shop.train(trained, as_of=day(140), **change)
    shop.train(trained, as_of=day(150))
    assert spaces(trained) == [1, 1, 3, 4]
    with pytest.raises(eb.InputError, match="space='same'"):
        shop.train(trained, as_of=day(160), space="same", **change)


@pytest.mark.parametrize("space", ["same", "align"])
def test_stored_vectors_cannot_join_its_space(shared_shop, space):
    handle = shared_shop.embedding("profile")
    with pytest.raises(eb.InputError, match="space='new'"):
        shared_shop.publish("profile", handle.keys, handle.vectors, space=space)


def test_corrected_events_are_trained_again_in_the_same_space(trained):
    shop.add_purchases(trained, shop.purchases().query("customer != 3"), mode="replace")
    version = shop.train(trained)
    assert (version.number, version.space) == (2, 1)
    assert 3 not in version.keys.to_pylist()


def test_a_saved_training_set_is_rebuilt_after_appends_and_gc(trained):
    saved = trained.training_set(shop.rows(), time="time", features=["profile"], save="rows").to_numpy()
    trained.add_events("purchases", shop.purchases(1), mode="append")
    shop.train(trained, dim=16)
    trained.gc(older_than=0, keep_releases=0)
    assert_array_equal(eb.Store(trained.root).saved_training_set("rows", rebuild=True).to_numpy(), saved)


def test_a_backup_gives_the_same_vectors(shared_shop, tmp_path):
    shared_shop.backup(tmp_path / "copy")
    copy = eb.Store(tmp_path / "copy")
    assert copy.verify().ok
    assert_array_equal(shop.vectors(copy, shop.rows()), shop.vectors(shared_shop, shop.rows()))


def test_its_tables_are_protected_until_it_is_deleted(trained):
    with pytest.raises(eb.ConflictError, match="embedding profile@1 reads 'purchases'"):
        trained.delete("table", "purchases")
    with pytest.raises(eb.ConflictError, match="drop column 'amount'"):
        shop.add_purchases(trained, shop.purchases().drop(columns="amount"), mode="replace")
    trained.add_events("purchases", shop.purchases(1), mode="append")
    before = shop.vectors(trained, shop.rows())
    assert trained.gc(older_than=0).revisions == ["purchases@1"]
    assert trained.verify().ok
    assert_array_equal(shop.vectors(eb.Store(trained.root), shop.rows()), before)
    trained.delete("embedding", "profile")
    trained.delete("table", "purchases")
    assert trained.verify().ok


def test_its_tables_are_free_once_gc_has_removed_its_last_version(trained):
    trained.publish("profile", [1], [[1.0]], space="new")
    with pytest.raises(eb.ConflictError):
        trained.delete("table", "purchases")
    assert trained.gc(older_than=0, keep_releases=0).versions == ["profile@1"]
    trained.delete("table", "purchases")
    assert trained.verify().ok
    assert trained.lineage("profile")["versions"]


class OwnTrainer:
    def fit(self, data, start):
        info = {"encoder": {"kind": "profile", "reads": {"purchases": ["amount"]}}}
        return eb.Learned([1, 2], np.eye(2), info=info, attachments={"encoder": b"weights"})


def test_a_trainer_that_records_an_encoder_of_its_own_is_not_taken_for_one(store):
    shop.add_purchases(store)
    for as_of in (day(100), day(110)):
        shop.train(store, method=OwnTrainer(), as_of=as_of)
    store.delete("table", "purchases")
    assert spaces(store) == [1, 1]
    np.testing.assert_allclose(eb.Store(store.root).embedding("profile").lookup([1, 2]).vectors, np.eye(2), atol=1e-6)
