"""Erasure as servers, other open stores, Feast, Redis and the command line see it."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.cli import main
from tests.erasure import scan
from tests.feast.clients import asked, day, fill, history, plugged, stock, usage
from tests.sharing.served import in_process


def test_other_readers_have_stopped_answering_when_erase_returns(store):
    fill(store)
    store.add_features("notes", {"user_id": [1, 3], "text": np.eye(2, dtype="f4")}, key="user_id")
    key = store.add_team("ads")
    store.grant("user", "ads")
    other = eb.Store(store.root)
    opened = [other.embedding(ref) for ref in ("user", "user@1", "notes:text")]

    def local():
        minutes = other.online({"user_id": [1]}, ["usage:minutes"]).to_arrow()["minutes"][0].as_py()
        return minutes, {embedding.lookup([1]).status[0] for embedding in opened}

    async def scenario(http):
        async def served():
            reply = await http.post("/v1/embeddings/user/lookup", json={"keys": [1, 3]})
            return reply.json()["status"]

        assert (await served(), local()) == (["found", "found"], (50, {"found"}))
        store.erase("user_id", 1)
        assert (await served(), local()) == (["fallback", "found"], (None, {"fallback"}))

    in_process(eb.Store(store.root), key, scenario)


def test_feast_clients_lose_the_key_and_cannot_push_it_back(store):
    fill(store).erase("user_id", 1)
    client = plugged(store.root)
    client.push("usage", usage([1, 4], [6, 6], [1.0, 4.0]))
    rows = asked([1, 2, 4], [9, 9, 9])
    assert history(client, rows, ["usage:minutes"]) == {"minutes": [None, 20.0, 4.0]}
    assert stock(store.root).get_historical_features(rows, ["usage:minutes"]).to_df().minutes.dropna().sum() == 24


def test_the_copies_of_a_users_own_view_lose_the_key(store, tmp_path):
    from feast import Entity, FeatureView, FileSource, ValueType

    key = "planted-7f3a"
    pd.DataFrame({"user": [key, "b"], "at": day(1), "score": [1.0, 2.0]}).to_parquet(tmp_path / "scores.parquet")
    user = Entity(name="user", value_type=ValueType.STRING)
    source = FileSource(path=str(tmp_path / "scores.parquet"), timestamp_field="at")
    plugged(store.root).apply([user, FeatureView(name="scores", entities=[user], source=source, ttl=timedelta(0))])
    store.training_set({"user": [key, "b"]}, at="now", features=["scores:score"], save="asked")

    assert "view 'scores' is not changed" in store.erase("user", key).notes[0]
    assert store.online({"user": [key, "b"]}, ["scores:score"]).to_arrow()["score"].to_pylist() == [None, 2]
    assert store.saved_training_set("asked", rebuild=True).to_arrow().to_pydict() == {"user": ["b"], "score": [2]}
    assert scan.in_files(store.root, scan.forms(key)) == []


def test_an_erasure_is_finished_when_redis_is_back(store, redis_server):
    fill(store).materialize(redis=redis_server.address)
    with redis_server.stopped(), pytest.raises(eb.EmbedbankError, match="not yet from Redis"):
        store.erase("user_id", 1)
    assert store.embedding("user").keys.tolist() == [3]
    assert "was interrupted" in store.verify().problems[0]

    receipt = store.erase("user_id", 1)
    assert store.erasures() == [receipt] and receipt.places and store.verify()
    online = stock(store.root).get_online_features(["usage:minutes"], [{"user_id": 1}, {"user_id": 2}])
    assert online.to_dict()["minutes"] == [None, 20]


def test_the_commands(store, tmp_path, capsys):
    def run(*words, folder=store.root, status=0):
        with pytest.raises(SystemExit) as exit:
            main([*map(str, words), "--store", str(folder)])
        printed = capsys.readouterr()
        assert exit.value.code == status, printed.err
        return printed.out + printed.err

    fill(store).backup(tmp_path / "backup")
    (tmp_path / "keys.csv").write_text("user_id\n2\n3\n")
    assert "Dry run" in run("erase", "user_id", 1, "--dry-run") and store.erasures() == []
    assert "usage@1" in run("erase", "user_id", 1)
    assert json.loads(run("erase", "user_id", "--file", tmp_path / "keys.csv", "--json"))["keys"] == 2
    assert "either as arguments" in run("erase", "user_id", status=1)
    assert store.erasures()[0].id in run("erasures")

    (tmp_path / "erasures.json").write_text(run("erasures", "--json"))
    restored = eb.Store.restore(tmp_path / "backup", tmp_path / "restored")
    assert "neither a store nor" in run("replay-erasures", tmp_path / "keys.csv", folder=restored.root, status=1)
    assert "erased 3 keys" in run("replay-erasures", tmp_path / "erasures.json", folder=restored.root)
    assert restored.table("usage").rows == 0 and len(restored.erasures()) == 2
