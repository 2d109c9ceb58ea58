"""A Feast client without embedbank's plug-ins reads the store."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from feast import Entity, FeatureView, Field, FileSource, PushSource, ValueType
from feast.data_source import PushMode
from feast.types import Array, Float32, Float64, Int64

import embedbank as eb
from embedbank.embeddings.publishing import commit
from embedbank.embeddings.versions import draft
from tests.feast.clients import asked, contents, day, feast, fill, history, minutes, plugged, python, stock, usage


def random_store(store, seed):
    """Late, corrected and expiring rows in several appends, text and composite keys, and a static table."""
    rng = np.random.default_rng(seed)

    def times(count):
        return day(1) + pd.to_timedelta(rng.choice(30 * 86400, count, replace=False), unit="s")

    rows = pd.DataFrame({"user_id": rng.integers(0, 12, 300), "at": times(300), "cost": rng.normal(size=300)})
    rows["logged"] = rows["at"] + pd.to_timedelta(rng.integers(0, 5 * 86400, 300), unit="s")
    rows = pd.concat([rows, rows[:60].assign(cost=0.5, logged=rows["logged"] + pd.Timedelta("2d"))])
    for start in range(0, len(rows), 60):
        store.add_features(
            "bills", rows[start:][:60], key="user_id", time="at", known_at="logged", ttl="2d", mode="append"
        )
    pairs = {"user_id": rng.integers(0, 12, 200), "shop": rng.choice(["007", "7", "é"], 200), "at": times(200)}
    store.add_features(
        "visits", {**pairs, "a b": 2**53 + np.arange(200)}, key=["user_id", "shop"], time="at", delay="1d"
    )
    store.add_features("shops", {"shop": ["007", "é"], "流量": ["x", None], "open": [True, False]}, key="shop")
    for number in (3, 11, 20):
        store.publish("user", np.arange(10), rng.normal(size=(10, 4)), key="user_id", as_of=day(number), space="same")
    shops = rng.choice(["007", "7", "é"], 400)
    return pd.DataFrame({"user_id": rng.integers(0, 14, 400), "shop": shops, "event_timestamp": times(400)})


@pytest.mark.parametrize("client", [stock, plugged])
def test_feast_reads_what_training_set_gives(tmp_path, catalog_url, client):
    store = eb.Store.create(tmp_path / "a store", catalog=catalog_url)
    labels = random_store(store, seed=1)
    columns = ["bills:cost", "visits:a b", "shops:流量", "shops:open"]
    ours = store.training_set(labels, time="event_timestamp", features=[*columns, "user"]).to_arrow().to_pydict()
    theirs = history(client(store.root), labels, [*columns, "user:user"], filter_by_created_timestamp=True)
    ours["user"] = [
        vector if status == "found" else None for vector, status in zip(ours["user"], ours["user_status"], strict=True)
    ]
    assert set(ours["user_status"]) == {"found", "fallback", "missing"}
    for name, values in theirs.items():
        assert values == ours[name], name
        assert 0 < values.count(None) < len(values)


def test_versions_keep_their_bits_and_their_names(store):
    found = history(stock(fill(store).root), asked([1], [6]), ["user__v1:user_v1", "user__v2:user_v2", "user:user"])
    assert found == {"user_v1": [np.float32([0.1, 1e-8]).tolist()], "user_v2": [[1, 1]], "user": [[1, 1]]}


@pytest.mark.parametrize("client", [stock, plugged])
def test_a_key_has_no_vector_from_when_a_version_drops_it_until_one_brings_it_back(store, client):
    for number, keys in ((1, [1, 2]), (3, [2, 3]), (5, [1, 3])):
        store.publish("user", keys, [[number], [number]], key="user_id", as_of=day(number), space="same")
    found = history(client(store.root), asked([1, 1, 1, 2, 2], [2, 4, 6, 4, 6]), ["user:user"])
    assert found == {"user": [[1], None, [5], [3], None]}


def test_an_open_client_sees_each_write_at_once(store):
    client = stock(fill(store).root)
    store.add_features("usage", usage([1], [7], [70.0]), mode="append")
    assert minutes(client) == 70
    store.add_features("usage", usage([1], [2], [2.0]), mode="replace")
    assert minutes(client) == 2
    store.rollback("user")
    assert history(client, asked([2, 3], [9, 9]), ["user:user"]) == {"user": [[2, 2], None]}


@pytest.mark.parametrize("client", [stock, plugged])
def test_events_give_the_latest_for_each_id(store, client):
    events = {"user_id": [1, 1, 2], "code": ["a", "b", "a"], "at": [day(1), day(2), day(3)], "cost": [1, 2, 3]}
    store.add_events("tickets", events, ids=["user_id", "code"], time="at")
    store.add_events("logins", {"user_id": [1], "at": [day(2)]}, ids="user_id", time="at")
    client = client(store.root)
    found = history(client, asked([1], [9]), ["tickets:cost", "tickets:code", "logins:at"])
    assert found == {"cost": [2], "code": ["b"], "at": [day(2)]}
    by_code = pd.DataFrame({"code": ["a"], "event_timestamp": [day(9)]})
    assert history(client, by_code, ["tickets__by_code:user_id"]) == {"user_id": [2]}
    store.add_events("tickets", events, ids="user_id", mode="replace")
    assert {view.name for view in client.list_feature_views()} == {"tickets", "logins"}


@pytest.mark.parametrize("client", [stock, plugged])
def test_awkward_embeddings(store, client):
    store.publish("user_id", [1], [[1.0]], key="user_id", as_of=day(1))
    commit(store, "user_id", [draft(["x", "1"], [[2.0], [3.0]], as_of=day(3).value)], key="user_id", space="same")
    store.publish("vector", [5], [[5.0]], key="key", as_of=day(1))
    rows = asked(["1", "1", "x"], [2, 4, 4]).assign(key=5)
    found = history(client(store.root), rows, ["user_id:user_id_vector", "vector:vector"])
    assert found == {"user_id_vector": [[1], [3], [2]], "vector": [[5]] * 3}


def spec(view):
    """A view's message, without the times at which its sources were made."""
    message = view.to_proto().spec
    for source in (message.batch_source, message.stream_source, message.stream_source.batch_source):
        source.ClearField("meta")
    return message


def test_the_views_equal_those_that_feast_would_write(store):
    store.add_features("usage", usage([1], [1], [1.0]), key="user_id", time="day", ttl="1500ms", description="Calls")
    store.publish("user", [1], [[1, 2]], key="user_id", as_of=day(1), owner="growth")
    client = stock(store.root)
    table, embedding = client.get_feature_view("usage"), client.get_feature_view("user")
    entity = Entity(name="user_id__integer", join_keys=["user_id"], value_type=ValueType.INT64)
    files = FileSource(name="usage__files", path=table.batch_source.path, timestamp_field="day")
    renamed = {"key": "user_id", "vector": "user"}
    vectors = FileSource(
        name="user__files", path=embedding.batch_source.path, timestamp_field="as_of", field_mapping=renamed
    )
    key = Field(name="user_id", dtype=Int64)
    expected = [
        FeatureView(
            name="usage", entities=[entity], schema=[key, Field(name="minutes", dtype=Float64)], tags=table.tags,
            source=PushSource(name="usage", batch_source=files), ttl=timedelta(seconds=1.5), description="Calls",
        ),
        FeatureView(
            name="user", entities=[entity], schema=[key, Field(name="user", dtype=Array(Float32), vector_length=2)],
            source=vectors, tags=embedding.tags, owner="growth",
        ),
    ]  # fmt: skip
    for ours, theirs in zip((table, embedding), expected, strict=True):
        assert spec(ours) == spec(theirs)
    assert client.get_entity(entity.name) == entity
    assert client.get_data_source("usage__files") == files


@pytest.mark.parametrize("configuration", ["feature_store.yaml", "feature_store.stock.yaml"])
def test_feast_apply_keeps_the_views(store, configuration):
    fill(store).add_events("log-ins", {"user_id": [1], "at": [day(2)]}, ids="user_id", time="at")
    feast(store.root, "-f", store.root / configuration, "apply")
    client = stock(store.root)
    assert {view.name for view in client.list_feature_views()} == {"usage", "log-ins", "user", "user__v1", "user__v2"}
    store.add_features("usage", usage([1], [7], [70.0]), mode="append")
    assert minutes(client) == 70


def test_a_stock_push_cannot_rewrite_the_stores_files(store):
    before = contents(fill(store).files.folder)
    with pytest.raises(Exception, match="irectory"):
        stock(store.root).push("usage", usage([1], [8], [8.0]).assign(_eb_row=0), to=PushMode.OFFLINE)
    assert contents(store.files.folder) == before


def test_writing_does_not_import_feast(tmp_path):
    code = """
import sys, embedbank as eb
store = eb.Store.create(sys.argv[1])
store.add_features("plans", {"user_id": [1], "plan": ["gold"]}, key="user_id")
eb.Store(sys.argv[1]).publish("user", [1], [[1.0]], key="user_id")
print("feast" in sys.modules)
"""
    assert python(code, tmp_path / "store").strip() == "False"
    assert len(stock(tmp_path / "store").list_feature_views()) == 3
