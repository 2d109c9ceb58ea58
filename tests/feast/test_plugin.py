"""Feast's own calls, running on embedbank's joins."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient
from feast.data_source import PushMode
from feast.feature_server import get_app
from feast.infra.offline_stores.file_source import SavedDatasetFileStorage
from feast.protos.feast.serving.ServingService_pb2 import FieldStatus
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value

import embedbank as eb
from embedbank.feast_registry.declared import ViewSelection, feature_service
from tests.feast.clients import asked, day, feast, fill, history, materialized, minutes, plain, plugged, stock, usage

DERIVED = """
import pandas as pd
from feast import FeatureService, Field, RequestSource
from feast.on_demand_feature_view import on_demand_feature_view
from feast.types import Float64
from embedbank_views import usage, user

request = RequestSource(name="request", schema=[Field(name="rate", dtype=Float64)])

@on_demand_feature_view(sources=[usage, request], schema=[Field(name="price", dtype=Float64)])
def billing(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"price": rows["minutes"] * rows["rate"]})

bills = FeatureService(name="bills", features=[usage, billing])
trade = FeatureService(
    name="trade",
    features=[user.with_name(side).with_join_key_map({"user_id": side + "_id"}) for side in ("buyer", "seller")],
)
"""


@pytest.fixture
def client(store):
    return plugged(fill(store).root)


def test_rows_keep_their_order_their_repeats_and_their_columns(client):
    rows = asked([2, 1, 1, 9, None], [9, 2, 2, 9, 9]).assign(label=list("abcde")).set_index(pd.Index([9, 7, 5, 3, 1]))
    found = client.get_historical_features(rows, ["usage:minutes", "user:user"], full_feature_names=True).to_df()
    assert list(found.columns) == ["user_id", "event_timestamp", "label", "usage__minutes", "user__user"]
    assert found["label"].tolist() == list("abcde")
    np.testing.assert_array_equal(found["usage__minutes"], [20, 10, 10, np.nan, np.nan])
    assert plain(found["user__user"]) == [None, *[np.float32([0.1, 1e-8]).tolist()] * 2, None, None]
    assert client.get_historical_features(rows[:0], ["usage:minutes", "user:user"]).to_df().shape == (0, 5)


def test_a_dropped_key_does_not_get_its_older_vector(client):
    assert history(client, asked([2, 2, 1], [4, 6, 0]), ["user:user"]) == {"user": [[2, 2], None, None]}
    assert history(client, asked([1, 1], [4, 6]), ["user__v2:user_v2"]) == {"user_v2": [None, [1, 1]]}
    assert client.get_online_features(["user:user"], {"user_id": [2, 3]}).to_dict()["user"] == [None, [3, 3]]


def test_a_row_is_never_shown_before_it_was_known(store):
    store.add_features("usage", usage([1], [1], [1.0]), key="user_id", time="day", delay="2d")
    assert history(plugged(store.root), asked([1, 1], [2, 3]), ["usage:minutes"]) == {"minutes": [None, 1]}


def test_mistakes_are_named(client):
    with pytest.raises(eb.EmbedbankError, match="no column 'user_id' in entity_df"):
        history(client, asked([1], [1]).rename(columns={"user_id": "userid"}), ["usage:minutes"])
    with pytest.raises(eb.EmbedbankError, match="'minutes' would come twice"):
        history(client, asked([1], [1]).assign(minutes=0), ["usage:minutes"])
    with pytest.raises(eb.EmbedbankError, match="DataFrame"):
        client.get_historical_features("select 1", ["usage:minutes"])
    with pytest.raises(eb.EmbedbankError, match="1.9"):
        client.get_online_features(["usage:minutes"], [{"user_id": 1.9}])
    with pytest.raises(KeyError, match="user_id"):
        client.get_online_features(["usage:minutes"], [{"userid": 1}])
    with pytest.raises(eb.EmbedbankError, match="Publish a new version"):
        client.write_to_online_store("user", pd.DataFrame({"user_id": [1], "user": [[1.0, 2.0]], "as_of": [day(9)]}))


def test_online_replies_equal_those_of_feasts_own_store(store):
    rows = {"user_id": [1, 2], "day": [day(1), day(2)], "n": [2**53 + 1, None], "text": ["é", ""], "yes": [True, False]}
    rows |= {"seen": [day(3), day(4)], "tags": [["a"], ["b", "c"]], "small": np.float32([0.1, 2])}
    store.add_features("facts", rows, key="user_id", time="day")
    store.publish("user", [1, 2], [[0.1, 1e-8], [2, 2]], key="user_id", as_of=day(1))
    ours, theirs = plugged(store.root), materialized(store.root)
    plainly = ["facts:text", "facts:yes", "facts:small", "user:user"]
    for features in (plainly, [*plainly, "facts:seen", "facts:tags"]):
        for keys in ({"user_id": [2, 9, 1, 2]}, [{"user_id": 1}], [{"user_id": Value(int64_val=1), "spare": 0}]):
            expected = theirs.get_online_features(features, keys, full_feature_names=True)
            found = ours.get_online_features(features, keys, full_feature_names=True)
            assert found.to_dict() == expected.to_dict()
            assert found.proto == expected.proto
    assert ours.get_online_features(["facts:n"], {"user_id": ["1", 2]}).to_dict()["n"] == [2**53 + 1, None]


def test_online_is_now(store):
    hour, present = pd.Timedelta("1h"), pd.Timestamp.now("UTC")
    rows = {"user_id": [1, 1, 2], "at": [present - hour, present + hour, present - 30 * hour], "n": [1, 2, 3]}
    store.add_features("recent", rows, key="user_id", time="at", ttl="1d")
    client = plugged(store.root)
    reply = client.get_online_features(["recent:n"], {"user_id": [1, 2, None]})
    assert reply.to_dict()["n"] == [1, None, None]
    assert list(reply.proto.results[1].statuses) == [FieldStatus.PRESENT, FieldStatus.NOT_FOUND, FieldStatus.NOT_FOUND]
    keys = [EntityKey(join_keys=["user_id"], entity_values=[Value(int64_val=key)]) for key in (1, 2)]
    read = client._get_provider().online_read(client.config, client.get_feature_view("recent"), keys)
    assert read == [(present - hour, {"n": Value(int64_val=1)}), (None, None)]


def test_an_open_client_sees_each_write_online(store, client):
    def vector(feature):
        return client.get_online_features([feature], [{"user_id": 1}]).to_dict()[feature.partition(":")[2]][0]

    assert vector("user:user") == [1, 1]
    store.publish("user", [1], [[7, 7, 7]], as_of=day(7), space="new")
    assert vector("user:user") == vector("user__v3:user_v3") == [7, 7, 7]
    store.rollback("user")
    assert vector("user:user") == [1, 1]


@pytest.mark.parametrize("mode", PushMode)
def test_a_push_is_one_append(store, mode):
    store.add_features("usage", usage([1], [1], [1.0]), key="user_id", time="day", delay="1h")
    store.add_features("plans", {"user_id": [1], "plan": ["gold"]}, key="user_id")
    client = plugged(store.root)
    client.push("usage", usage([1, 2], [5, 5], [5, 6]).iloc[:, ::-1], to=mode)
    client.push("plans", pd.DataFrame({"user_id": [1], "plan": ["iron"]}), to=mode)
    assert [(table.rows, table.revision) for table in map(store.table, ("usage", "plans"))] == [(3, 2), (2, 2)]
    found = client.get_online_features(["usage:minutes", "plans:plan"], [{"user_id": 1}]).to_dict()
    assert found == {"user_id": [1], "minutes": [5], "plan": ["iron"]}
    assert minutes(stock(store.root)) == 5


def test_materialize_has_nothing_to_do(store, client):
    client.materialize(day(0), day(9))
    assert store.table("usage").revision == 1
    assert client.get_online_features(["usage:minutes"], [{"user_id": 1}]).to_dict()["minutes"] == [50]


@pytest.mark.filterwarnings("ignore:On demand feature view")
def test_services_and_on_demand_views(store):
    (fill(store).root / "derived.py").write_text(DERIVED)
    feast(store.root, "apply")
    store.add_features("usage", usage([1], [7], [70.0]), mode="append")
    client = plugged(store.root)
    bills, trade = client.get_feature_service("bills"), client.get_feature_service("trade")
    assert history(client, asked([1, 2], [9, 9]).assign(rate=2.0), bills) == {"minutes": [70, 20], "price": [140, 40]}
    found = client.get_online_features(["billing:price"], [{"user_id": 1, "rate": 0.5}]).to_dict()
    assert found == {"user_id": [1], "price": [35]}
    found = client.get_online_features(["usage:minutes", "billing:price"], {"user_id": [1, None], "rate": [0.5, 0.5]})
    assert found.to_dict()["minutes"] == [70, None]
    parts = [ViewSelection("user", side, ["user"], {"user_id": f"{side}_id"}) for side in ("buyer", "seller")]
    assert (feature_service(store, "trade"), feature_service(store, "other")) == (parts, None)
    sides, both = {"buyer_id": [1], "seller_id": [3]}, {"buyer__user": [[1, 1]], "seller__user": [[3, 3]]}
    assert history(client, pd.DataFrame({**sides, "event_timestamp": day(9)}), trade, full_feature_names=True) == both
    assert client.get_online_features(trade, sides, full_feature_names=True).to_dict() == sides | both


@pytest.mark.filterwarnings("ignore:Saving dataset", "ignore:Retrieving datasets")
def test_saved_datasets(client, tmp_path):
    job = client.get_historical_features(asked([1, 9], [9, 9]), ["usage:minutes", "user:user"])
    client.create_saved_dataset(job, "kept", SavedDatasetFileStorage(str(tmp_path / "kept.parquet")))
    assert pq.read_table(tmp_path / "kept.parquet")["user"].to_pylist() == [[1, 1], None]
    assert client.get_saved_dataset("kept").to_arrow()["minutes"].to_pylist() == [50, None]


def test_feasts_feature_server(client):
    with TestClient(get_app(client)) as server:
        rows = {"user_id": [3], "day": ["2024-01-02 00:00:00"], "minutes": [3.5]}
        assert server.post("/push", json={"push_source_name": "usage", "df": rows}).status_code == 200
        request = {"features": ["usage:minutes", "user:user"], "entities": {"user_id": [3, 9]}}
        results = server.post("/get-online-features", json=request).json()["results"]
    assert [result["values"] for result in results] == [[3, 9], [3.5, None], [[3, 3], None]]
    assert results[2]["statuses"] == ["PRESENT", "NOT_FOUND"]
