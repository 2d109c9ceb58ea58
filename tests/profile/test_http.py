"""A team that was granted a profile, and none of its tables."""

import re
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import embedbank as eb
from embedbank.serving.live import STALE_SECONDS
from tests.profile import shop
from tests.profile.shop import day
from tests.servers import running
from tests.sharing.served import Api

PATH = "/v1/embeddings/profile"
AT = day(180).isoformat()
PRIVATE = re.compile("purchases|tickets|plans|product|amount|channel|urgent|wording|tier|seats")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("served") / "store")
    key = store.add_team("ads")
    bought = pd.concat([shop.purchases(), shop.purchases(1, 70).assign(customer=5)])
    shop.train_on_all(shop.add_all(store, bought, shop.tickets(), shop.plans()), as_of=[day(120), day(160)])
    store.grant("profile", "ads")
    with running(Api, store) as server, server.http(key) as http, eb.Client(server.url, key) as client:
        yield store, http, client


def test_http_and_the_client_agree_with_a_batch_and_see_appends(served):
    store, http, client = served
    keys = [5, 6, 999]
    for appended in (None, shop.purchases(2)[::300].assign(customer=lambda rows: np.resize(keys, len(rows)))):
        if appended is not None:
            store.add_events("purchases", appended, mode="append")
            time.sleep(STALE_SECONDS)
        expected = shop.vectors_at(store, keys * 400, day(180))[:3]
        reply = http.post(f"{PATH}/lookup", json={"keys": keys, "at": AT}).json()
        assert reply["status"] == ["found", "found", "fallback" if appended is None else "found"]
        assert_array_equal(np.float32(reply["vectors"]), expected)
        assert_array_equal(client.embedding("profile", at=AT).lookup(keys).vectors, expected)

    online = http.post("/get-online-features", json={"features": ["profile:profile"], "entities": {"customer": keys}})
    assert_allclose(online.json()["results"][1]["values"], store.embedding("profile").lookup(keys).vectors, atol=1e-4)


def test_neighbours_say_how_fresh_their_index_is(served):
    store, http, client = served
    reply = http.post(f"{PATH}/neighbours", json={"keys": [6], "k": 3, "at": AT}).json()
    expected = store.embedding("profile", at=AT).neighbours([6], 3)["key"].tolist()
    assert [one["key"] for one in reply["neighbours"][0]] == expected
    assert pd.Timestamp(reply["indexed_at"]) == day(180).tz_localize("UTC")
    assert client.embedding("profile", at=AT).neighbours([6], 3)["key"].tolist() == expected


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/embeddings", None, 200),
        ("/v1/tables", None, 200),
        (PATH, None, 200),
        (f"{PATH}?at=2020-01-01", None, 200),
        (f"{PATH}/diff?against=1", None, 200),
        (f"{PATH}/diff?against=9", None, 404),
        (f"{PATH}/map", {"keys": [1]}, 200),
        (f"{PATH}/map", {"colour": "tiers"}, 422),
        (f"{PATH}/lookup", {"keys": ["text", None, "1"]}, 200),
        (f"{PATH}/lookup", {"keys": []}, 200),
        (f"{PATH}/lookup", {"keys": [1], "at": "2200-01-01"}, 200),
        (f"{PATH}@2/lookup", {"keys": [1], "at": "2020-01-01"}, 422),
        (f"{PATH}/neighbours", {"keys": [123456]}, 404),
        (f"{PATH}/neighbours", {"keys": [1], "show": ["seat"]}, 422),
        ("/get-online-features", {"features": ["profile:other"], "entities": {"customer": [1]}}, 422),
        ("/get-online-features", {"features": ["profile:profile"], "entities": {"other": [1]}}, 422),
    ],
)
def test_no_reply_names_its_tables_or_their_columns(served, path, body, status):
    _, http, _ = served
    reply = http.get(path) if body is None else http.post(path, json=body)
    assert reply.status_code == status, reply.text
    assert not PRIVATE.search(reply.text.replace("'tiers'", ""))


def test_its_tables_stay_closed(served):
    _, http, _ = served
    asked = {"features": ["plans:tier"], "entities": {"customer": [1]}}
    assert http.post("/get-online-features", json=asked).status_code == 404
    assert http.post("/v1/embeddings/tickets:wording/lookup", json={"keys": [1]}).status_code == 404
    assert http.post(f"{PATH}/neighbours", json={"keys": [1], "show": ["plans:tier"]}).is_client_error
