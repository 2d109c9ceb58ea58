"""Replies, limits, and the server under change and load."""

import asyncio
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pyarrow as pa
import pytest

import embedbank as eb
from embedbank.analysis.embedding import Embedding
from embedbank.lifecycle.access import Team
from embedbank.serving import limits, live
from embedbank.serving.app import create_app
from embedbank.serving.replies import ARROW
from embedbank.serving.routes import export, predictions
from tests.servers import running, wait_until
from tests.sharing.served import Api, in_process

LOOKUP, NEIGHBOURS = "/v1/embeddings/user/lookup", "/v1/embeddings/user/neighbours"


def test_json_and_arrow_carry_the_same_bits(teams):
    path, body, wanted = "/v1/embeddings/tiny/lookup", {"keys": [1, None]}, np.array([0.1, 1e-8], np.float32)
    reply = teams["growth"].post(path, json=body).json()
    assert (reply["vectors"], reply["status"]) == ([[0.1, 1e-8], None], ["found", "missing"])
    arrow = teams["growth"].post(path, json=body, headers={"Accept": "application/vnd.apache.arrow.stream"})
    table = pa.ipc.open_stream(arrow.content).read_all()
    assert table.to_pydict() == {"vector": [wanted.tolist(), None], "status": ["found", "missing"]}


def test_neighbours_come_as_a_list_for_each_query(teams, world):
    body = {"keys": [1, 2, 1], "k": 2, "where": {"minutes": {"<": 1001.5}}, "show": ["plan"]}
    found = teams["growth"].post(NEIGHBOURS, json=body).json()["neighbours"]
    assert [[(one["key"], one["features"]) for one in query] for query in found] == [
        [(2, {"plan": "max"})],
        [(1, {"plan": "pro"})],
        [(2, {"plan": "max"})],
    ]
    (plain,) = teams["ads"].post(NEIGHBOURS, json={"vectors": [world.second[3].tolist()], "k": 1}).json()["neighbours"]
    assert plain == [{"key": 3, "score": pytest.approx(1)}]


def test_an_export_in_json_comes_in_pages(teams, world):
    pages = [
        teams["ads"].post("/v1/embeddings/user/export", json={"offset": at, "limit": 300}).json()
        for at in (0, 300, 600)
    ]
    assert [(page["count"], len(page["keys"])) for page in pages] == [(399, 300), (399, 99), (399, 0)]
    assert (np.float32(pages[0]["vectors"] + pages[1]["vectors"]) == world.second[1:]).all()


def test_stuck_exports_stall_no_lookup_and_no_other_team(world, monkeypatch):
    release, page = threading.Event(), export.arrow_pieces
    monkeypatch.setattr(export, "arrow_pieces", lambda *given: release.wait(600) and page(*given))

    async def scenario(http):
        path, most = "/v1/embeddings/user/export", limits.BULK_REPLIES + limits.WAITING_BULK
        exports = [asyncio.create_task(http.post(path, json={}, headers={"Accept": ARROW})) for _ in range(most + 1)]
        try:
            assert (await next(asyncio.as_completed(exports))).status_code == 429
            assert (await http.post(LOOKUP, json={"keys": [1]})).is_success
            assert (
                await http.post(path, json={}, headers={"Authorization": f"Bearer {world.keys['growth']}"})
            ).is_success
        finally:
            release.set()
        assert sum(reply.is_success for reply in await asyncio.gather(*exports)) == most

    in_process(world.store, world.keys["ads"], scenario)


def test_predictions_in_json_equal_those_in_python(teams, churn):
    rows = [{"user_id": 1, "time": "2024-02-01"}, {"time": "2024-03-01T10:00Z", "user_id": None}]
    reply = teams["growth"].post("/v1/models/churn/predict", json={"rows": rows}).json()
    assert reply["predictions"] == churn.predict(rows).tolist()


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (LOOKUP, json.dumps({"keys": [1] * (limits.LOOKUP_KEYS + 1)}), "at most 10000"),
        (LOOKUP, '{"keys": [true]}', "integer or text"),
        (LOOKUP, '{"keys": [1], "at": "yesterday"}', "yesterday"),
        (LOOKUP, '{"keys": [1], "att": "2024-01-01"}', "att"),
        (LOOKUP, '{"keys": ["\\ud800"]}', "JSON"),
        (NEIGHBOURS, json.dumps({"keys": [1], "k": limits.K + 1}), "1000"),
        (NEIGHBOURS, json.dumps({"keys": [1] * 101, "k": 1000}), "100,000"),
        (NEIGHBOURS, '{"vectors": [[NaN, 0, 0, 0, 0, 0, 0, 0]]}', "NaN"),
        (NEIGHBOURS, "{}", "either keys or vectors"),
        (NEIGHBOURS, "[" * 100_000, "not JSON"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_requests_say_why(teams, path, body, words):
    reply = teams["ads"].post(path, content=body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert (reply.status_code, words in reply.json()["detail"]) == (422, True), reply.text


def test_limits_on_size_and_rate(world):
    with running(Api, world.store, "--rate", "5", "--max-body", "100") as api:
        ads, growth = api.http(world.keys["ads"]), api.http(world.keys["growth"])
        assert ads.post(LOOKUP, json={"keys": [1] * 100}).status_code == 413
        assert ads.post(LOOKUP, content=iter([b" " * 60] * 2)).status_code == 413
        replies = [ads.post(LOOKUP, json={"keys": [1]}) for _ in range(20)]
        assert {reply.status_code for reply in replies} == {200, 429}
        assert all(reply.headers["Retry-After"] == "1" for reply in replies if reply.status_code == 429)
        assert growth.post(LOOKUP, json={"keys": [1]}).status_code == 200
        with eb.Client(api.url, world.keys["ads"], timeout=600) as client:
            assert (client.embedding("user").lookup(range(1, 61)).vectors == world.second[1:61]).all()


def test_promotions_under_load_fail_no_request_and_mix_no_versions(store):
    key, keys = store.add_team("growth"), list(range(200))
    store.publish("user", keys, np.ones((200, 4)), key="user_id", owner="growth")
    done, seen = threading.Event(), []

    def read(api):
        with api.http(key) as http:
            while not done.is_set():
                reply = http.post(LOOKUP, json={"keys": keys}).raise_for_status().json()
                assert np.unique(reply["vectors"]).tolist() == [reply["version"]]
                seen.append(reply["version"])

    with running(Api, store, "--workers", "2") as api, ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read, api) for _ in range(3)]
        try:
            wait_until(lambda: seen, "the first reply")
            for change, version in (
                (lambda: store.publish("user", keys, np.full((200, 4), 2), space="same"), 2),
                (lambda: store.rollback("user"), 1),
                (lambda: store.promote("user@2"), 2),
            ):
                change()
                wait_until(lambda version=version: set(seen[-50:]) == {version}, f"version {version}", 2)
        finally:
            done.set()
            for reader in readers:
                reader.result()
    assert sum(team["requests"] for team in store.teams()) == len(seen)


def test_stuck_searches_stall_no_lookup_and_no_other_team(world, monkeypatch):
    release, nearest = threading.Event(), Embedding.nearest

    def stuck(self, **options):
        assert options["k"] == 1 or release.wait(600)
        return nearest(self, **options)

    monkeypatch.setattr(Embedding, "nearest", stuck)
    monkeypatch.setattr(live, "WAITING_JOBS", 70)

    async def scenario(http):
        searches = [asyncio.create_task(http.post(NEIGHBOURS, json={"keys": [1]})) for _ in range(71)]
        try:
            assert (await next(asyncio.as_completed(searches))).status_code == 429
            assert (await http.post("/v1/embeddings/user@1/lookup", json={"keys": [1]})).is_success
            other = {"Authorization": f"Bearer {world.keys['growth']}"}
            assert (await http.post(NEIGHBOURS, json={"keys": [1], "k": 1}, headers=other)).is_success
        finally:
            release.set()
        assert sum(reply.is_success for reply in await asyncio.gather(*searches)) == 70

    in_process(world.store, world.keys["ads"], scenario)


def test_a_lost_catalog_or_damaged_file_is_a_503_that_names_no_path(store, monkeypatch):
    key = store.add_team("growth")
    version = store.publish("user", [1], [[1.0]], key="user_id", owner="growth")
    monkeypatch.setattr(live, "STALE_SECONDS", 0)
    monkeypatch.setattr(live, "LOOK_AGAIN_SECONDS", 0)

    async def scenario(http):
        shutil.rmtree(store.files.cache, ignore_errors=True)
        for path in (store.state / "catalog.db", store.files.path(version.file)):
            whole = path.read_bytes()
            path.write_bytes(b"?" * len(whole))
            reply = await http.post(LOOKUP, json={"keys": [1]})
            assert (reply.status_code, str(store.root) in reply.text) == (503, False)
            path.write_bytes(whole)
        assert (await http.post(LOOKUP, json={"keys": [1]})).json()["vectors"] == [[1.0]]

    in_process(eb.Store(store.root), key, scenario)


def test_the_client_retries_and_then_gives_up():
    statuses = [503, None, 200, 500, 503, 503, 503]

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            if status := statuses.pop(0):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(b'{"embeddings": []}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        client = eb.Client(f"http://127.0.0.1:{server.server_port}", "key", retries=2, timeout=600)
        assert client.embeddings() == []
        for status, left in ((500, 3), (503, 0)):
            with pytest.raises(eb.ServerError) as refusal:
                client.embeddings()
            assert (refusal.value.status, len(statuses)) == (status, left)
        server.shutdown()
        with pytest.raises(eb.ServerError, match="Timeout"):
            eb.Client(f"http://127.0.0.1:{server.server_port}", "key", retries=0, timeout=0.05).embeddings()


def test_the_client_asks_again_for_a_large_reply_that_breaks_off():
    listing = [{"name": "x" * 3_000_000}]
    body = json.dumps({"embeddings": listing}).encode()
    lengths = [2_000_000, len(body), 2_000_000, 500_000]

    class Breaking(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: lengths.pop(0)])

    with ThreadingHTTPServer(("127.0.0.1", 0), Breaking) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        client = eb.Client(f"http://127.0.0.1:{server.server_port}", "key", retries=1, timeout=600)
        assert client.embeddings() == listing
        with pytest.raises(eb.ServerError, match="No answer"):
            client.embeddings()
        assert lengths == []
        server.shutdown()


def test_a_prediction_waits_for_the_models_to_warm_up(store, monkeypatch):
    """Otherwise it could meet a library that is half imported."""
    key, order = store.add_team("growth"), []
    monkeypatch.setattr(Team, "require", lambda *_: None)
    monkeypatch.setattr(predictions, "_load", lambda *_: order.append("loaded") or store.model("none"))

    async def scenario():
        app = create_app(store, limits.Limits())
        warming = app._live.warming = asyncio.create_task(asyncio.sleep(0.2))
        warming.add_done_callback(lambda _: order.append("warm"))
        headers = {"Authorization": f"Bearer {key}"}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=headers) as http:
            await http.post("http://127.0.0.1/v1/models/churn/predict", json={"rows": []})

    asyncio.run(scenario())
    assert order == ["warm", "loaded"]
