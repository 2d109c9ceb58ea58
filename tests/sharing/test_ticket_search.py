"""Searching tickets by text or by a new row, for a team that was granted the embedding and not its table."""

import asyncio
import threading

import pandas as pd
import pytest

import embedbank as eb
from embedbank.analysis.ticket_index import TicketIndex
from tests.servers import running
from tests.sharing.served import Api, in_process
from tests.tickets import desk

PATH = "/v1/embeddings/ticket/search"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = eb.Store.create(tmp_path_factory.mktemp("desk") / "store")
    keys = {team: store.add_team(team) for team in ("support", "ads")}
    desk.add(store, desk.tickets().assign(secret=None), owner="support")
    desk.train(store, owner="support", ignore=["secret"], as_of=desk.day(100))
    store.publish("user", [1], [[1.0]], key="user", owner="support")
    store.grant("ticket", "ads")
    store.grant("user", "ads")
    with running(Api, store) as api, eb.Client(api.url, keys["support"], timeout=600) as client:
        yield store, client, api, keys


@pytest.mark.parametrize(
    "queries",
    [
        "I was charged twice",
        ["the router is offline " * 1000, "where is my package"] * 6,  # More than one request holds.
        {"subject": "cannot log in", "minutes": 5},
        [{"subject": "cannot log in"}, {"queue": "queue 1", "channel": None}],
        desk.tickets(3, seed=1),
    ],
    ids=["text", "long texts", "row", "rows", "frame"],
)
def test_the_client_finds_what_the_store_finds(served, queries):
    earlier = eb.Window("tickets", by="user", over="30d", name="earlier")
    options = {"k": 3, "where": {"channel": ["mail", "chat"], earlier: {">": 0}}, "show": ["tickets:queue", earlier]}
    ours, theirs = (one.embedding("ticket", at=desk.day(120)).search(queries, **options) for one in served[1::-1])
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)
    assert 0 < ours.key.max() <= 120


def test_a_grant_of_the_embedding_shows_nothing_else_of_its_table(served):
    with served[2].http(served[3]["ads"]) as http:
        reply = http.post(PATH, json={"texts": ["my invoice is wrong"], "k": 2}).json()
        assert (reply["space"], [found["key"] in range(200) for found in reply["neighbours"][0]]) == (1, [True] * 2)
        for body in ({"rows": [{"zzz": 1}]}, {"rows": [{"minutes": "many"}]}, {"texts": ["a"], "show": ["queue"]}):
            reply = http.post(PATH, json=body)
            assert (reply.status_code, "secret" in reply.text, "'tickets'" in reply.text) == (422, False, False)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (PATH, {"texts": [" "]}, 422, "nothing to search by"),
        (PATH, {}, 422, "either texts or rows"),
        (PATH, {"texts": ["x" * 100_001]}, 413, "100,000 bytes"),
        (PATH, {"rows": [{"minutes": 2**70}]}, 422, "64-bit"),
        ("/v1/embeddings/user/search", {"texts": ["a"]}, 422, "cannot encode text"),
    ],
)
def test_bad_searches_say_why(served, path, body, status, words):
    with served[2].http(served[3]["ads"]) as http:
        reply = http.post(path, json=body)
    assert (reply.status_code, words in reply.text) == (status, True), reply.text


def test_slow_encoding_stalls_no_lookup(served, monkeypatch):
    started, release, encode = threading.Event(), threading.Event(), TicketIndex.encode_text

    def stuck(self, text):
        started.set()
        assert release.wait(600)
        return encode(self, text)

    monkeypatch.setattr(TicketIndex, "encode_text", stuck)

    async def scenario(http):
        search = asyncio.create_task(http.post(PATH, json={"texts": ["delivery is late"]}))
        try:
            await asyncio.to_thread(started.wait, 600)
            assert (await http.post("/v1/embeddings/user/lookup", json={"keys": [1]})).is_success
            assert not search.done()
        finally:
            release.set()
        assert (await search).is_success

    in_process(served[0], served[3]["ads"], scenario)
