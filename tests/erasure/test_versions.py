"""Erasing from embeddings, and training and publishing afterwards."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

import embedbank as eb
from tests.erasure import scan, shop
from tests.operations.stored_format import ARCHIVES, ASKED

KEY = "planted-7f3a"
SVD = {"method": "svd", "events": "purchases", "key": "item", "context": "customer", "dim": 3, "every": "20d"}


def purchases(store, seed=0, first_day=0):
    rows = shop.rows(KEY, 600, seed, first_day)
    return store.add_events("purchases", rows, ids=["item", "customer"], time="time", mode="append")


@pytest.mark.parametrize("collected", [False, True])
def test_a_repeated_backfill_does_not_rewrite_the_past(store, collected):
    purchases(store)
    last = store.train("items", **SVD)
    store.erase("customer", KEY)
    assert store.train("items", **SVD).ref == last.ref

    purchases(store, 1, first_day=70)
    if collected:
        store.gc(older_than=0)
    store.train("items", **SVD)
    [release] = store.embeddings()
    assert release.numbers[: last.number] == tuple(range(1, last.number + 1)) and len(release.numbers) > last.number


def test_a_backfill_still_notices_a_real_change_to_the_past(store):
    purchases(store)
    last = store.train("items", **SVD)
    store.erase("customer", KEY)
    purchases(store, 1)
    store.train("items", **SVD)
    assert min(store.embeddings()[0].numbers) > last.number


def test_a_version_may_lose_all_its_keys(store):
    store.publish("user", [1, 2], [[1, 2], [3, 4]], key="user", as_of="2024-01-01")
    store.publish("user", [1], [[5, 6]], as_of="2024-02-01", space="same")
    store.erase("user", 1)
    assert store.embedding("user@1").lookup([1]).vectors.tolist() == [[3, 4]]  # The mean of those that are left.
    found = store.embedding("user").lookup([1])
    assert (found.status[0], found.vectors.tolist()) == ("fallback", [[0, 0]]) and store.verify()
    with pytest.raises(eb.InputError, match="were erased"):
        store.publish("user", [1], [[5, 6]], space="same")
    assert store.publish("user", [1, 2], [[5, 6], [7, 8]], space="same").keys.to_pylist() == [2]


@dataclass
class Chatty:
    """A user's trainer that records its keys in every way that it can."""

    def fit(self, data, start):
        keys = data.rows[data.key].unique().to_pylist()
        info = {"first": keys[0], "commonest": keys, "counts": dict.fromkeys(keys, 1), "loss": [0.5]}
        return eb.Learned(keys, np.ones((len(keys), 2)), info=info, attachments={"state": json.dumps(keys).encode()})


def test_what_a_users_trainer_recorded_goes_too(store):
    store.add_features("people", {"customer": [KEY, "b"], "x": [1, 2]}, key="customer")
    store.train("own", method=Chatty(), table="people", key="customer")
    receipt = store.erase("customer", KEY)
    assert scan.in_files(store.root, scan.forms(KEY)) == []
    info = store.embedding("own").info
    assert (info["commonest"], info["counts"], info["loss"]) == (["b"], {"b": 1}, [0.5])
    assert receipt.notes == ["own@1 loses its attachment 'state', which only its trainer reads."]


def test_an_attachment_of_an_unknown_kind_stops_the_erasure(store):
    from embedbank.embeddings.publishing import commit
    from embedbank.embeddings.versions import draft

    commit(store, "odd", [draft([1, 2], np.eye(2), as_of=0, attachments={"new": b""})], key="user", space="new")
    with pytest.raises(eb.EmbedbankError, match="cannot be erased from 'new' of odd@1"):
        store.erase("user", 1)
    assert store.erasures() == [] and len(store.embedding("odd")) == 2


@pytest.mark.parametrize("number", [1, 2])
def test_a_store_of_an_earlier_format_can_be_erased_from(tmp_path, number):
    shutil.unpack_archive(ARCHIVES / f"format-{number}.zip", tmp_path)
    store = eb.Store(tmp_path / "store")
    wanted = ["流量".encode(), json.dumps("流量").encode(), *scan.forms(2**53 + 1)[:3]]
    assert scan.in_files(store.root, wanted)
    places = store.erase("item", "流量").places + store.erase("user", [2**53 + 1, 5]).places
    assert {place.kind for place in places} == {"table", "embedding", "training_set", "model"}
    assert scan.in_files(store.root, wanted) == [] and store.verify()
    assert np.isfinite(store.model("churn").predict(ASKED)).all()
