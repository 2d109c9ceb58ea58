"""Stock Feast clients read from Redis what `materialize` wrote."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import embedbank as eb
from embedbank.cli import app
from embedbank.feast_registry import redis_store
from tests.feast.clients import day, fill, plugged, stock, usage


def online(store, feature, users):
    reply = stock(store.root).get_online_features([feature], {"user_id": list(users)})
    return reply.to_dict()[feature.partition(":")[2]]


@pytest.fixture
def served(store, redis_server):
    fill(store).materialize(redis=redis_server.address)
    return store


@pytest.mark.parametrize("keys", [np.arange(-5, 4500), [f"é{n}" for n in range(50)]], ids=["integers", "text"])
def test_vectors_are_those_of_lookup(tmp_path, catalog_url, redis_server, keys):
    store, keys = eb.Store.create(tmp_path / "store", catalog=catalog_url), np.asarray(keys).tolist()
    store.publish("user", keys[1:], np.random.default_rng(0).normal(size=(len(keys) - 1, 40)), key="user_id")
    results = store.materialize("user", "user@1", redis=redis_server.address)
    assert [(result.view, result.written) for result in results] == [
        ("user", len(keys) - 1),
        ("user__v1", len(keys) - 1),
    ]
    expected = [None, *store.embedding("user").lookup(keys[1:]).vectors.tolist()]
    assert online(store, "user:user", keys) == online(store, "user__v1:user_v1", keys) == expected


def test_tables_are_as_the_plugin_gives_them(store, redis_server):
    rows = {"user_id": [1, 1, 2, None], "shop": ["a", "a", "b", "c"], "at": [day(2), day(1), day(70000), day(1)]}
    rows |= {"n": [2**53 + 1, 0, 0, 0], "text": [None, "x", "y", "z"], "tags": [["a"], [], [], []]}
    store.add_features("visits", rows, key=["user_id", "shop"], time="at")
    store.add_events("tickets", rows, ids=["user_id", "shop"], time="at")
    store.add_features("plans", {"user_id": [1], "plan": ["gold"]}, key="user_id")
    store.materialize(redis=redis_server.address)
    features = ["visits:n", "visits:text", "visits:tags", "tickets:n", "tickets__by_shop:n", "plans:plan"]
    keys = {"user_id": [1, 2, 3], "shop": ["a", "b", "c"]}
    ours, theirs = (
        client(store.root).get_online_features(features, keys, True).to_dict(True) for client in (plugged, stock)
    )
    assert theirs == ours
    assert theirs["visits__n"] == [2**53 + 1, None, None]


def test_older_rows_stay_out_and_corrections_land(served):
    served.add_features("usage", usage([1, 2], [2, 1], [-1.0, 21.0]), mode="append")
    served.materialize()
    assert online(served, "usage:minutes", [1, 2]) == [50, 21]


@pytest.mark.parametrize("base", [day(1), pd.Timestamp("1950-01-01", tz="UTC")])
def test_a_newer_row_from_another_client_is_kept(store, redis_server, base):
    rows = pd.DataFrame({"user_id": [1, 2, 3, 4, 5], "day": base + pd.Timedelta("500ms"), "minutes": 1.0})
    store.add_features("usage", rows[:0], key="user_id", time="day")
    store.materialize(redis=redis_server.address)
    pushed = rows.assign(day=rows["day"] + pd.to_timedelta(["-1s", "-1us", "0s", "1us", "1s"]), minutes=2.0)
    stock(store.root).push("usage", pushed)
    store.add_features("usage", rows, mode="append")
    (result,) = store.materialize()
    assert (result.written, result.kept) == (3, 2)
    assert online(store, "usage:minutes", rows["user_id"]) == [1, 1, 1, 2, 2]


def test_rollbacks_replacements_and_dropped_keys_land(served):
    assert online(served, "user:user", [1, 2, 3]) == [[1, 1], None, [3, 3]]
    served.rollback("user")
    served.add_features("usage", usage([1], [2], [2.0]), mode="replace")
    assert [result.removed for result in served.materialize()] == [1, 1]
    assert online(served, "user:user", [1, 2, 3]) == [np.float32([0.1, 1e-8]).tolist(), [2, 2], None]
    assert online(served, "usage:minutes", [1, 2]) == [2, None]


@pytest.mark.parametrize(
    ("ref", "feature", "before"), [("user@3", "user__v3:user_v3", None), ("user", "user:user", [1, 1])]
)
def test_a_version_is_visible_only_when_whole(served, monkeypatch, ref, feature, before):
    served.publish("user", range(1, 31), np.full((30, 2), 7), as_of=day(7), space="same")
    client, seen, pack = stock(served.root), [], redis_store._pack

    def watched(keys):
        seen.append(client.get_online_features([feature], [{"user_id": 1}]).to_dict()[feature.partition(":")[2]][0])
        if len(seen) == 8:
            raise KeyboardInterrupt
        return pack(keys)

    monkeypatch.setattr(redis_store, "BATCH", 3)
    monkeypatch.setattr(redis_store, "_pack", watched)
    with pytest.raises(KeyboardInterrupt):
        served.materialize(ref)
    assert online(served, feature, [1]) == [before]
    served.materialize(ref)
    assert seen == [before] * 18
    assert online(served, feature, range(1, 31)) == [[7, 7]] * 30


def test_runs_at_once_end_on_the_newest(served):
    def run(number):
        served.add_features("usage", usage([1], [10 + number], [float(number)]), mode="append")
        eb.Store(served.root).materialize()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(8)))
    assert online(served, "usage:minutes", [1]) == [7]


def test_a_stopped_redis_is_named_and_work_resumes(served, redis_server, monkeypatch):
    served.publish("user", [1], [[7, 7]], as_of=day(7), space="same")
    with redis_server.stopped(), pytest.raises(eb.EmbedbankError, match=f"Redis at {redis_server.address}.*again"):
        served.materialize()
    pack = redis_store._pack
    with monkeypatch.context() as patch, pytest.raises(eb.EmbedbankError, match="Redis at"):
        patch.setattr(redis_store, "_pack", lambda keys: redis_server.stop() or redis_server.start() or pack(keys))
        served.materialize("user")
    assert online(served, "user:user", [1]) == [[1, 1]]
    served.materialize()
    assert online(served, "user:user", [1, 3]) == [[7, 7], None]


def test_a_full_redis_is_named_and_keeps_the_old_version(served, redis_server):
    served.publish("user", range(20_000), np.ones((20_000, 64)), as_of=day(7), space="new")
    admin = redis_server.client()
    admin.config_set("maxmemory", admin.info()["used_memory"] + 2_000_000)
    try:
        with pytest.raises(eb.EmbedbankError, match="maxmemory"):
            served.materialize("user")
    finally:
        admin.config_set("maxmemory", 0)
    assert online(served, "user:user", [1, 5]) == [[1, 1], None]


def test_mistakes_are_named(store, redis_server):
    fill(store)
    for refs, address, problem in [
        ((), None, "names no Redis server"),
        ((), "redis://127.0.0.1", "HOST:PORT"),
        ((), f"{redis_server.address},colour=1", "unknown option"),
        (("usr",), redis_server.address, "Did you mean 'user'"),
        (("user@9",), redis_server.address, "user@9"),
        (("usage@1",), redis_server.address, "current revision"),
    ]:
        with pytest.raises(eb.EmbedbankError, match=problem):
            store.materialize(*refs, redis=address)


def test_the_command(store, redis_server):
    arguments = ["user", "--store", str(fill(store).root), "--redis", f"{redis_server.address},db=2", "--json"]
    result = CliRunner().invoke(app, ["materialize", *arguments], catch_exceptions=False)
    assert json.loads(result.stdout) == [{"view": "user", "written": 2, "kept": 0, "removed": 0}]
    assert online(store, "user:user", [3]) == [[3, 3]]


def test_a_version_too_large_for_one_transaction_is_refused_at_once(served, redis_server, monkeypatch):
    served.publish("user", range(5000), np.ones((5000, 64)), as_of=day(7), space="new")
    monkeypatch.setattr(redis_store, "TRANSACTION_BYTES", 2**20)
    redis_server.client().config_set("client-query-buffer-limit", "1mb")
    try:
        with pytest.raises(eb.EmbedbankError, match="Raise Redis's client-query-buffer-limit"):
            served.materialize("user")
    finally:
        redis_server.client().config_set("client-query-buffer-limit", "1gb")
    assert served.materialize("user")[0].written == 5000
