"""What Feast's own stores do beyond the plain join: types, date ranges, async reads, Redis settings, remote reads."""

import asyncio
import decimal
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import redis
import yaml
from feast import Entity, FeatureView, Field, FileSource, ValueType
from feast.infra.online_stores.redis import RedisOnlineStoreConfig
from feast.types import Array, Decimal, Float64, Int64, String

import embedbank as eb
from embedbank.lifecycle import materialize
from tests.feast.clients import asked, day, fill, plugged, stock, usage
from tests.sharing.served import Api

PRICE = decimal.Decimal("12345678901234567890.19")


def declare(store, name, columns, schema):
    path = store.root / f"{name}.parquet"
    pq.write_table(pa.table({"user_id": [1], "at": [day(2)], **columns}), path)
    user = Entity(name="person", join_keys=["user_id"], value_type=ValueType.INT64)
    source = FileSource(name=name, path=str(path), timestamp_field="at")
    fields = [Field(name=column, dtype=kind) for column, kind in schema.items()]
    plugged(store.root).apply([user, FeatureView(name=name, entities=[user], schema=fields, source=source)])


def test_lists_have_the_types_of_the_stock_client(store):
    kinds = {"ids": Array(Int64), "scores": Array(Float64), "tags": Array(String)}
    declare(fill(store), "lists", {"ids": [[1, 2]], "scores": [[0.5, 1.5]], "tags": [["a"]]}, kinds)
    refs = ["lists:ids", "lists:scores", "lists:tags", "user:user"]
    ours, theirs = (
        client(store.root).get_historical_features(asked([1], [3]), refs).to_arrow() for client in (plugged, stock)
    )
    for name in (*kinds, "user"):
        assert ours[name].equals(theirs[name]), name


def test_decimals_are_exact_offline_and_online(store):
    declare(store, "prices", {"price": [PRICE], "all": [[PRICE]]}, {"price": Decimal, "all": Array(Decimal)})
    client = plugged(store.root)
    assert client.get_historical_features(asked([2, 1], [3, 3]), ["prices:price"]).to_arrow()["price"].to_pylist() == [
        None,
        PRICE,
    ]
    found = client.get_online_features(["prices:price", "prices:all"], {"user_id": [1, 2]}).to_dict()
    assert (found["price"], found["all"]) == ([PRICE, None], [[PRICE], None])
    assert store.online({"user_id": [1]}, ["prices:price"]).to_numpy().item() == pytest.approx(float(PRICE))


def test_a_date_range_gives_the_rows_that_the_views_gained(store):
    late = usage([4], [1], [7.0]).assign(known=day(6))
    fill(store).add_features(
        "late", late.rename(columns={"minutes": "extra"}), key="user_id", time="day", known_at="known"
    )

    def between(refs, first, last):
        job = plugged(store.root).get_historical_features(features=refs, start_date=day(first), end_date=day(last))
        return sorted(tuple(row.values()) for row in job.to_arrow().to_pylist())

    assert between(["usage:minutes"], 1, 4) == [(1, day(1), 10), (2, day(1), 20)]
    assert between(["usage:minutes", "user:user"], 2, 5) == [(1, day(5), 50, [1, 1]), (3, day(5), None, [3, 3])]
    assert (between(["late:extra"], 1, 5), between(["late:extra"], 1, 6)) == ([], [(4, day(6), 7)])
    assert between(["user:user"], 20, 30) == []


def test_async_reads_equal_the_others(store):
    client = plugged(fill(store).root)
    request = (["usage:minutes", "user:user"], [{"user_id": 1}, {"user_id": 9}])
    assert (
        asyncio.run(client.get_online_features_async(*request)).to_dict()
        == client.get_online_features(*request).to_dict()
    )


def configure(store, **changes):
    path = store.root / "feature_store.stock.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))
    return path


def test_redis_settings_are_kept_and_honoured(store, redis_server):
    online = {"type": "redis", "connection_string": "old:1", "key_ttl_seconds": 600, "full_scan_for_deletion": False}
    path = configure(fill(store), online_store=online)
    store.materialize("usage", redis=redis_server.address)
    assert yaml.safe_load(path.read_text())["online_store"] == online | {"connection_string": redis_server.address}
    db = redis.Redis(*redis_server.address.split(":"))
    assert [0 < db.ttl(key) <= 600 for key in db.scan_iter() if not key.startswith(b"embedbank:")] == [True, True]

    stock(store.root).write_to_online_store("usage", usage([1], [8], [80.0]))
    assert store.materialize("usage")[0].kept == 1
    configure(store, online_store=online | {"connection_string": redis_server.address, "skip_dedup": True})
    assert store.materialize("usage")[0].kept == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"entity_key_serialization_version": 2}, "version 3 only"),
        ({"online_store": {"type": "redis", "redis_type": "redis_cluster"}}, "single server"),
        ({"online_store": {"type": "redis", "key_ttl_second": 5}}, "Did you mean 'key_ttl_seconds'"),
        ({"online_store": {"type": "redis", "key_ttl_seconds": "1h"}}, "key_ttl_seconds must be"),
    ],
)
def test_redis_settings_that_cannot_be_honoured_are_refused(store, redis_server, changes, message):
    path = configure(fill(store), **changes)
    before = path.read_text()
    with pytest.raises(eb.InputError, match=message):
        store.materialize(redis=redis_server.address)
    assert path.read_text() == before


def test_every_redis_setting_of_feast_is_known():
    assert set(RedisOnlineStoreConfig.model_fields) == materialize._REDIS_SETTINGS


def test_the_remote_online_store_of_the_manual_reads_with_a_team_s_key(store, tmp_path, request, monkeypatch):
    monkeypatch.setenv("EMBEDBANK_KEY", fill(store).add_team("ads"))
    store.grant("usage", "ads")
    api = Api(tmp_path, store)
    request.addfinalizer(api.stop)
    api.start()
    manual = (Path(__file__).parents[2] / "docs" / "feast.md").read_text()
    shown = re.search(r"(?s)```yaml\n(online_store:.*?)```", manual)[1]
    configure(store, **yaml.safe_load(shown.replace("http://127.0.0.1:8000", api.url)))
    client = stock(store.root)
    assert client.get_online_features(["usage:minutes"], {"user_id": [1, 9]}).to_dict()["minutes"] == [50, None]
    with pytest.raises(Exception, match="user"):
        client.get_online_features(["user:user"], {"user_id": [1]})
