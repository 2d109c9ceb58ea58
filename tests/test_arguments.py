"""What the check of arguments lets through, and what its refusals say."""

import inspect
import itertools
import zoneinfo

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.tables.writing import adding
from embedbank.trainers import train as training

EVENTS = {"user": [1, 1, 2], "item": [5, 6, 5], "time": ["2024-01-01"] * 3, "cost": [1.5, -999, 4.0]}


@pytest.fixture
def shop(store):
    store.add_events("orders", EVENTS, ids=["user", "item"], time="time")
    store.add_features("plans", {"user": [1, 2, 3], "plan": ["a", "b", "c"]}, key="user")
    store.publish("vector", [1, 2, 3], [[1, 0], [1, 1], [0, 1]], key="user")
    return store


@pytest.mark.parametrize(
    "listed", [list, tuple, set, iter, pd.Index, pd.Series, np.array, lambda names: dict.fromkeys(names).keys(), min]
)
def test_any_iterable_or_one_item_is_a_list(shop, listed):
    table = shop.add_events("more", EVENTS, ids=listed(["user"]), time="time")
    joined = shop.online({"user": [1, 2]}, listed(["plans:plan"]))
    counted = shop.online({"user": [1, 2]}, eb.Window("orders", by=listed(["user"]), name="orders"))
    near = shop.embedding("vector").neighbours([1], 1, show=listed(["plan"]))
    assert table.definition.keys == ("user",)
    assert joined.to_arrow()["plan"].to_pylist() == ["a", "b"]
    assert counted.to_arrow()["orders"].to_pylist() == [2, 1]
    assert near["plan"].tolist() == ["b"]


def test_numpy_scalars_zones_and_none_mean_what_they_say(shop, tmp_path):
    (path := tmp_path / "costs.csv").write_text("note\nuser,day,cost\n1,2024-01-01 09:00,-999\n")
    table = shop.add_features(
        np.str_("costs"),
        path,
        key=np.str_("user"),
        time="day",
        timezone=zoneinfo.ZoneInfo("Asia/Tokyo"),
        null_values=-999,
        skip_rows=np.int32(1),
        mode=None,
    )
    assert table.definition.timezone == "Asia/Tokyo"
    assert shop.online({"user": [1]}, ["costs:cost"], full_names=0).to_arrow()["cost"].to_pylist() == [None]
    near = shop.embedding("vector").neighbours([1], np.uint8(2), metric=np.str_("l2"), show=None, exact=np.True_)
    assert near["key"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.add_features("a", EVENTS, key="user", time=["time"]), r"time must be text; got \['time'\]"),
        (
            lambda s: s.add_features("a", EVENTS, key="user", mode="apend"),
            "append, replace, sync; got 'apend'. Did you mean",
        ),
        (lambda s: s.add_features("a", EVENTS, key="user", types="text"), "types must be a dict from text to one of"),
        (lambda s: s.add_features("a", EVENTS, kye="user"), "no option 'kye'. Did you mean 'key'"),
        (lambda s: s.add_features("a"), "missing a required argument: 'data'"),
        (lambda s: s.promote("vector@1", force="no"), "force must be True or False; got 'no'"),
        (lambda s: s.embedding("vector").neighbours([1], True), "k must be a whole number of at least 1; got True"),
        (lambda s: s.embedding("vector").export("a\0.csv"), "path must be a path; .*NUL"),
        (lambda s: s.online({"user": [1]}, [eb.Window("orders", by="user", key=1)]), "In a Window, key must be text"),
        (lambda s: s.online({"user": [1]}, itertools.repeat("plans:plan")), "features may list at most 50,000"),
        (lambda s: s.online({"user": [1]}, eb.Window("orders", by=["user"] * 9999)), "by names a column twice"),
        (lambda s: s.fit("m", EVENTS, target="cost", folds=10**9), "folds must be a whole number between 2 and 100"),
        (
            lambda s: s.fit("m", EVENTS, target="cost", search=dict.fromkeys(["rounds", "max_bin"], range(2, 4000))),
            "this one has 15,984,004",
        ),
    ],
)
def test_a_refusal_names_the_argument_what_it_takes_and_what_it_got(shop, call, message):
    with pytest.raises(eb.InputError, match=message):
        call(shop)


def test_a_search_too_large_to_hold_is_refused(store):
    keys = np.arange(20_000)
    store.publish("many", keys, np.ones((len(keys), 2)), key="user")
    with pytest.raises(eb.InputError, match="would give 400,000,000 rows"):
        store.embedding("many").neighbours(keys, k=10**12)


def test_verbs_keep_their_signatures_and_docstrings():
    for verb, function in ((eb.Store.add_features, adding.add_features), (eb.Store.train, training.train)):
        assert inspect.signature(verb) == inspect.signature(function)
        assert verb.__doc__ == function.__doc__


def test_a_type_error_inside_a_verb_is_not_taken_for_a_wrong_argument(shop):
    class Broken:
        def fit(self, data, start):
            raise TypeError("in the user's own code")

    with pytest.raises(TypeError, match="own code"):
        shop.train("own", method=Broken(), events="orders", key="user")


@pytest.mark.parametrize(
    "values", [np.arange(-2, 6, dtype=np.int8), np.array([-0.0, 0.5, 1, 2, 3, np.nan]), np.arange(6, dtype=np.uint64)]
)
@pytest.mark.parametrize("wanted", [range(-1, 100_000, 3), [0.0, 0.5, 2.0], [1, 2.5, 3.0, 0, float("nan")], []])
def test_a_list_in_where_agrees_with_python(store, values, wanted):
    users = np.arange(len(values))
    store.add_events("e", {"user": users, "time": ["2024-01-01"] * len(users), "x": values}, ids="user", time="time")
    counts = store.online({"user": users}, eb.Window("e", by="user", where={"x": wanted}, name="n")).to_arrow()["n"]
    assert counts.to_pylist() == [int(value in set(wanted)) for value in values.tolist()]
