"""Bad input gets a clear error, and odd input a sound profile."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from tests.profile import shop
from tests.profile.shop import day

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BOUGHT = shop.purchases(customers=100)
COUNT = len(BOUGHT)
TURN = np.arange(COUNT)


def check_sound(store, version, customers=range(20)):
    json.dumps(version.info, allow_nan=False)
    found = store.embedding("profile", at=day(200)).lookup(list(customers))
    assert set(found.status) == {"found"}
    assert np.abs(found.vectors).max() < 100
    assert len(np.unique(found.vectors, axis=0)) > 1
    names = [axis["name"] for axis in version.info["axes"]]
    assert len(set(names)) == version.dim


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    store = shop.add_purchases(eb.Store.create(tmp_path_factory.mktemp("odd") / "store"), BOUGHT)
    events = {"ids": "customer", "time": "time"}
    store.add_features("static", {"customer": [1, 2], "age": [3, 4]}, key="customer")
    store.add_features("prices", {"product": [1, 2], "customer": [3, 4]}, key="product")
    store.add_events("empty", BOUGHT[:0], **events)
    store.add_events("few", BOUGHT[BOUGHT.customer < 5], **events)
    store.add_events("instant", BOUGHT.assign(time=day(3)), **events)
    store.add_events("future", BOUGHT.assign(time=BOUGHT.time + pd.Timedelta("500D")), **events)
    store.add_events("nobody", BOUGHT.assign(customer=None), ids="product", time="time")
    store.add_events("baskets", BOUGHT.assign(customer=[[1, 2]] * COUNT), ids="product", time="time")
    return store


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": "static"}, "no time column"),
        ({"events": "empty"}, "'empty' is empty"),
        ({"events": "few"}, "Only 5 values of 'customer'"),
        ({"events": "instant"}, "of history"),
        ({"events": "nobody"}, "Only 0 values of 'customer'"),
        ({"events": "baskets"}, "'customer'"),
        ({"events": ["purchases", "future"]}, "'future' had no event"),
        ({"events": ["purchases", "purchases"]}, "named twice"),
        ({"events": "purchase"}, "purchases"),
        ({"events": "purchases@1"}, "current rows"),
        ({"events": BOUGHT}, "name of a stored table"),
        ({"events": None, "table": "static"}, "Give events"),
        ({"table": "prices"}, "keyed by product"),
        ({"as_of": day(-1)}, "No row was known"),
        ({"key": "custommer"}, "customer"),
        ({"key": "amount"}, "'amount'"),
        ({"key": "time"}, "'time'"),
        ({"key": None}, "Give key"),
        ({"ignore": "amont"}, "amount"),
        ({"dim": 4}, "dim"),
        ({"labels": BOUGHT}, "labels"),
        ({"init": "other"}, "init"),
    ],
)
def test_mistakes_are_named_and_store_nothing(tables, options, message):
    with pytest.raises((eb.InputError, eb.NotFoundError), match=message):
        shop.train(tables, **options)
    assert not tables.embeddings()


ODD_COLUMNS = {
    "empty": {"a": None, "b": np.nan, "c": pd.array([None] * COUNT, "string"), "d": np.inf},
    "constant": {"a": 0, "b": 7.5, "c": "same", "d": True, "e": [np.ones(3, np.float32)] * COUNT},
    "infinite": {"amount": np.choose(TURN % 3, [np.inf, -np.inf, BOUGHT.amount])},
    "huge": {"a": 1.7e308, "b": np.choose(TURN % 3, [1.7e308, -1.7e308, 1]), "c": np.where(TURN % 9, 1e-320, 1e90)},
    "huge integers": {"a": 2**63 - 1 - TURN, "b": np.uint64(2**64 - 1)},
    "huge vectors": {"a": [np.float32([at % 5, 3e38 if at % 7 == 0 else 1, at % 3]) for at in TURN]},
    "rare": {"a": TURN == 5, "b": np.where(TURN == 5, 1, np.nan), "c": [None] * (COUNT - 1) + [np.ones(2, "f4")]},
    "other types": {
        "a": BOUGHT.channel.astype("category"),
        "b": [Decimal(int(at)) / 4 for at in TURN],
        "c": BOUGHT.time,
        "d": [["x"] * (at % 3) for at in TURN],
        "e": b"bytes",
        "f": TURN.astype(str),
        "g": pd.Categorical(TURN % 3),
        "h": pd.to_timedelta(TURN, "s"),
    },
    "long names": {
        "product": ["a long name that only its very end tells apart: " + str(at) for at in BOUGHT["product"]]
    },
}


@pytest.mark.parametrize("columns", ODD_COLUMNS.values(), ids=ODD_COLUMNS)
def test_odd_columns_of_events_and_of_features(store, columns):
    rows = BOUGHT.assign(**columns)
    shop.add_purchases(store, rows)
    store.add_features("latest", rows, key="customer", time="time")
    check_sound(store, shop.train(store, table="latest", as_of=[day(100), day(190)]))


ODD_EVENTS = {
    "no other columns": BOUGHT[["customer", "time"]],
    "null keys": BOUGHT.assign(customer=BOUGHT.customer.where(TURN % 4 > 0)),
    "one event each": BOUGHT.groupby("customer").sample(1, random_state=0),
    "seconds apart": BOUGHT.assign(time=day(100) + (BOUGHT.time - day(0)) / 86_400),
    "before 1970": BOUGHT.assign(time=BOUGHT.time - pd.Timedelta("30000D")),
}


@pytest.mark.parametrize("rows", ODD_EVENTS.values(), ids=ODD_EVENTS)
def test_odd_events(store, rows):
    store.add_events("purchases", rows, ids="customer", time="time")
    check_sound(store, shop.train(store), rows.customer.dropna().astype(int).unique())


@pytest.mark.parametrize("stray", ["1700-01-01", "1970-01-01", "2100-01-01"])
def test_a_few_stray_dates_do_not_stretch_the_history(store, stray):
    as_of = "2101-01-01"
    clean = shop.train(shop.add_purchases(store, BOUGHT), "clean", as_of=as_of)
    shop.add_purchases(store, pd.concat([BOUGHT, BOUGHT[:3].assign(time=pd.Timestamp(stray))]), mode="replace")
    version = shop.train(store, as_of=as_of)
    assert version.info["left_out"] == []
    assert version.info["validation"]["at"] == clean.info["validation"]["at"]
    assert len(version.info["validation"]["scores"]) == len(clean.info["validation"]["scores"])


def test_keys_may_be_text_in_some_tables_and_integers_in_others(store):
    shop.add_purchases(store, BOUGHT)
    asked = shop.tickets().astype({"customer": str})
    asked.loc[:20, "customer"] = "guest é"
    store.add_events("tickets", asked, ids="customer", time="time", known_at="known")
    check_sound(store, shop.train(store, events=["purchases", "tickets"]), ["guest é", "1", "2"])
    handle = store.embedding("profile", at=day(200))
    np.testing.assert_array_equal(handle.lookup([1]).vectors, handle.lookup(["1"]).vectors)
    assert handle.neighbours([1], 2)["query"].tolist() == ["1", "1"]


def test_a_backfill_waits_for_the_table_that_starts_last(store):
    shop.add_purchases(store, BOUGHT)
    store.add_events("tickets", shop.tickets().query("time > '2024-04-25'"), ids="customer", time="time")
    store.add_features(
        "plans", shop.plans().assign(time=day(1), taste=[np.ones(2, "f4")] * 320), key="customer", time="time", ttl="1d"
    )
    check_sound(store, shop.train_on_all(store, as_of=[day(60), day(120), day(180)]))
    assert len(store.versions("profile")) == 2


def test_a_small_dim_with_many_tables(store):
    names = [f"table_{number}" for number in range(6)]
    for number, name in enumerate(names):
        store.add_events(name, BOUGHT[number :: 6 if number else 2000], ids=["customer", "product"], time="time")
    version = shop.train(store, events=names, dim=8)
    assert version.dim == 8
    check_sound(store, version)


def test_a_table_of_numbers_leaves_its_topics_to_the_others(store):
    shop.add_purchases(store, BOUGHT)
    store.add_events("usage", shop.purchases(1)[["customer", "time", "amount"]], ids="customer", time="time")
    version = shop.train(store, events=["purchases", "usage"], dim=16)
    assert sum(" like " in axis["name"] for axis in version.info["axes"]) == 8


def test_ignored_columns_are_not_read(store):
    shop.add_purchases(store, BOUGHT)
    version = shop.train(store, ignore=["amount", "purchases:channel"])
    assert version.info["left_out"] == ["purchases:amount", "purchases:channel"]
    before = shop.vectors(store, shop.rows())
    shop.add_purchases(store, BOUGHT.drop(columns=["amount", "channel"]), mode="replace")
    np.testing.assert_array_equal(shop.vectors(store, shop.rows()), before)
