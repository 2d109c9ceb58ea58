"""A profile's vector depends on the entity's history by the time asked, and on nothing else."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import embedbank as eb
from embedbank.embeddings.versions import ENCODER
from embedbank.joins.encoders import profile
from tests.profile import reference, shop
from tests.profile.shop import AS_OF, day


@pytest.mark.parametrize("seed", range(3))
def test_a_naive_reference_agrees(store, seed):
    rng = np.random.default_rng(seed)
    bought, asked, planned = shop.purchases(seed), shop.tickets(seed), shop.plans(seed)
    bought["time"] = bought.time.dt.floor(["s", "h", "D"][seed])
    bought.loc[rng.random(len(bought)) < 0.1, "amount"] = [np.nan, np.inf, np.nan][seed]
    bought.loc[rng.random(len(bought)) < 0.1, "channel"] = None
    asked["wording"] = [None if rng.random() < 0.1 else vector for vector in asked.wording]
    version = shop.train_on_all(shop.add_all(store, bought, asked, planned), seed=seed)

    on_the_edge = [asked.assign(time=asked.known), asked, bought.assign(time=bought.time + pd.Timedelta("1D")), planned]
    rows = [one[one.time >= AS_OF].sample(6, random_state=seed)[["customer", "time"]] for one in on_the_edge]
    one_customer = shop.rows(12, seed).assign(customer=asked.customer[asked.time > AS_OF].mode()[0])
    rows = pd.concat([*rows, one_customer, shop.rows(1).assign(customer=-1)])
    tables = {"purchases": bought.assign(known=bought.time + pd.Timedelta("1D")), "tickets": asked, "plans": planned}
    assert_allclose(shop.vectors(store, rows), reference.vectors(version, tables, rows), atol=2e-4)


def test_what_is_known_later_moves_neither_parameters_nor_vectors(shared_shop, store):
    def another_future(rows, others, known):
        return pd.concat([rows[known(rows) < AS_OF], others[known(others) >= AS_OF]])

    bought = another_future(shop.purchases(), shop.purchases(7, 300), lambda rows: rows.time + pd.Timedelta("1D"))
    asked = another_future(shop.tickets(), shop.tickets(7), lambda rows: rows.known)
    planned = another_future(shop.plans(), shop.plans(7), lambda rows: rows.time)
    ours, theirs = shop.train_on_all(shop.add_all(store, bought, asked, planned)), shop.train_on_all(shared_shop)
    assert ours.attachment(ENCODER) == theirs.attachment(ENCODER)
    assert ours.info["validation"] == theirs.info["validation"]
    assert_array_equal(ours.vectors, theirs.vectors)

    rows = shop.rows(last=150)
    before = shop.vectors(store, rows)
    late = shop.tickets(8).assign(known=day(150.001))
    store.add_events("tickets", late, mode="append")
    store.add_events("purchases", shop.purchases(8).assign(time=day(149.001)), mode="append")
    store.add_features("plans", shop.plans(8).assign(time=day(150.001)), mode="append")
    assert_array_equal(shop.vectors(store, rows), before)


def test_what_is_known_exactly_at_the_cutoff_is_not_learned(shared_shop, store):
    bought = pd.concat([shop.purchases(), shop.purchases(7).assign(time=day(119))])
    asked = pd.concat([shop.tickets(), shop.tickets(7).assign(time=day(50), known=AS_OF)])
    planned = pd.concat([shop.plans(), shop.plans(7).assign(time=AS_OF)])
    version = shop.train_on_all(shop.add_all(store, bought, asked, planned))
    assert version.attachment(ENCODER) == shop.train_on_all(shared_shop).attachment(ENCODER)


def test_rows_before_the_first_version_get_no_vector(shared_shop):
    assert np.isnan(shop.vectors_at(shared_shop, [1], day(119))).all()
    with pytest.raises(eb.LeakageError):
        shop.vectors_at(shared_shop, [1], day(119), "profile@1")


def test_a_newcomer_with_a_copied_history_gets_the_same_vector(trained):
    handle = trained.embedding("profile", at=day(180))
    assert handle.lookup([999, None]).status.tolist() == ["fallback", "missing"]
    trained.add_events("purchases", shop.purchases().query("customer == 5").assign(customer=999), mode="append")
    found = handle.lookup([5, 999, 6])
    assert found.status.tolist() == ["found"] * 3
    assert_array_equal(found.vectors[0], found.vectors[1])
    assert not np.array_equal(found.vectors[0], found.vectors[2])


def test_a_vector_does_not_depend_on_the_other_rows(shared_shop, monkeypatch):
    rows = shop.rows(3000)
    together = shop.vectors(shared_shop, rows)
    for part in (slice(0, 1), slice(5, 7), slice(None, None, -7), slice(0, 0)):
        assert_array_equal(shop.vectors(shared_shop, rows[part]), together[part])
    monkeypatch.setattr(profile, "_PIECE_ROWS", 100)
    assert_array_equal(shop.vectors(shared_shop, rows), together)


def test_a_vector_does_not_depend_on_how_the_tables_were_written(shared_shop, store):
    tables = [rows.sample(frac=1, random_state=0) for rows in (shop.purchases(), shop.tickets(), shop.plans())]
    for part in (slice(60, None), slice(10, 60), slice(0, 10)):
        shop.add_all(store, *(rows[part] for rows in tables), mode="append")
    shop.train_on_all(store)
    assert_array_equal(shop.vectors(store, shop.rows()), shop.vectors(shared_shop, shop.rows()))


@pytest.mark.parametrize("lateness", [{}, {"delay": "30d"}, {"known_at": "known"}], ids=["none", "delay", "known_at"])
def test_lookups_of_a_long_history_agree_with_a_batch_between_appends(store, lateness):
    def of_one_customer(seed, first, last):
        rows = shop.purchases(seed, 70).assign(customer=5)
        return rows.assign(time=day(np.random.default_rng(seed).uniform(first, last, len(rows))))

    def known(rows):
        delays = pd.to_timedelta(rows.index % 3 * 10, "D")
        return rows.assign(known=rows.time + delays) if "known_at" in lateness else rows

    shop.train(shop.add_purchases(store, known(shop.purchases()), **lateness))
    appends = [of_one_customer(1, 0, 150), of_one_customer(2, 150, 160)[:40], of_one_customer(3, 0, 20)[:3]]
    for rows in [*appends, of_one_customer(4, 100, 170)]:
        store.add_events("purchases", known(rows), mode="append")
        for time in (day(200), day(155), day(130)):
            batch = shop.vectors_at(store, [5] * 1001, time)[:1]  # Too many rows to be given a checkpoint.
            assert_array_equal(store.embedding("profile", at=time).lookup([5]).vectors, batch)


def test_a_checkpoint_does_not_outlive_a_change_of_delay(store):
    bought = pd.concat([shop.purchases(), shop.purchases(1, 70).assign(customer=5)])
    shop.train(shop.add_purchases(store, bought, delay="1d"))
    handle = store.embedding("profile", at=day(190))
    handle.lookup([5])
    shop.add_purchases(store, bought, delay="100d", mode="replace")
    assert_array_equal(handle.lookup([5]).vectors, shop.vectors_at(store, [5] * 1001, day(190))[:1])
