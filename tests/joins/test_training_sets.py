import importlib
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import embedbank as eb

D1, D2, D3, D5, D6 = (f"2024-01-0{day}" for day in (1, 2, 3, 5, 6))
LABELS = {"user_id": [1, 2, 3], "time": [D3, D6, D6], "y": [0, 1, 0]}


@pytest.fixture
def shop(store):
    usage = {"user_id": [1, 2, 2, 4], "day": [D1, D1, D5, D6], "minutes": [1, 2, 3, 4], "plan": list("abcd")}
    store.add_features("usage", usage, key="user_id", time="day")
    orders = {"user_id": [1, 1, 2], "item": ["a", "b", "z"], "at": [D1, D2, D2], "basket": [["a", "b"], ["b"], None]}
    store.add_events("orders", orders, ids=["user_id", "item"], time="at")
    store.publish("user", [1, 2], [[1, 1], [2, 2]], key="user_id", as_of=D1)
    store.publish("user", [1, 2], [[10, 10], [20, 20]], as_of=D5, space="same")
    store.publish("product", ["a", "b"], [[3, 0], [0, 3]], key="item", as_of=D1)
    return store


def values(store, feature, labels=LABELS, **options):
    return next(
        iter(store.training_set(labels, time="time", features=[feature], **options).features.values())
    ).to_pylist()


def test_the_forms_of_a_training_set_agree(shop, tmp_path):
    table = shop.training_set(pl.DataFrame(LABELS), time="time", features=["usage:minutes", "user"])
    table.to_parquet(tmp_path / "out.parquet")

    assert table.to_arrow().schema.field("user").type == pa.list_(pa.float32(), 2)
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == table.to_arrow().to_pylist()
    frame = table.to_pandas()
    assert list(frame) == ["user_id", "time", "y", "minutes", "user_0", "user_1", "user_status"]
    assert frame["user_status"].tolist() == ["found", "found", "fallback"]
    np.testing.assert_array_equal(table.to_numpy(), [[1, 1, 1], [3, 20, 20], [np.nan, 15, 15]])
    frame.loc[0, ["y", "user_0"]] = 9
    assert table.to_numpy(["y", "user"])[0].tolist() == [0, 1, 1]
    manifest = json.loads(pq.read_metadata(tmp_path / "out.parquet").metadata[b"embedbank"])
    assert manifest["plan"]["embeddings"][0]["versions"] == [1, 2]


def test_a_pinned_version_is_refused_for_earlier_rows(shop):
    with pytest.raises(eb.LeakageError, match="user@2.*1 of the rows"):
        values(shop, "user@2")
    assert values(shop, "user@2", allow_leakage=True) == [[10, 10], [20, 20], [15, 15]]
    both = shop.training_set(LABELS, time="time", features=["user@1", "user"])
    assert list(both.features) == ["user_v1", "user_v1_status", "user", "user_status"]


def test_forgetting_the_time_column_is_an_error_not_a_leak(shop):
    labels = pd.DataFrame(LABELS).astype({"time": "datetime64[ns]"})
    with pytest.raises(eb.InputError, match="time='time'"):
        shop.training_set(labels, features=["usage:minutes"])
    with pytest.raises(eb.InputError, match="time='time'"):
        shop.training_set(LABELS, features=["usage:minutes"])
    assert shop.training_set(labels, at=D2, features=["usage:minutes"]).features["minutes"].to_pylist() == [1, 2, None]


def test_two_roles_share_one_embedding_and_table(shop):
    deals = {"buyer_id": [1], "seller_id": [2], "time": [D2]}
    features = [eb.Vectors("user", key="buyer_id"), eb.Vectors("user", key="seller_id", name="seller")]
    features += [eb.Columns("usage", "plan", key="seller_id", prefix="seller_"), "usage:plan"]
    (row,) = (
        shop.training_set(deals, time="time", features=features, keys={"user_id": "buyer_id"}).to_arrow().to_pylist()
    )
    assert (row["buyer_id_user"], row["seller"], row["seller_plan"], row["plan"]) == ([1, 1], [2, 2], "b", "a")


def test_a_static_table_answers_at_any_time_and_at_none(store):
    store.add_features("profile", {"user_id": [1, 2, 1], "age": [30, 40, 31]}, key="user_id")
    assert values(store, "profile", {"user_id": [1, 2], "time": ["1950-01-01", D1]}) == [31, 40]
    assert store.training_set({"user_id": [2]}, features=["profile:age"]).features["age"].to_pylist() == [40]


def test_a_snapshot_holds_only_the_entities_known_by_then(shop):
    features = ["usage:minutes", "user", eb.Window("orders", by="user_id", name="orders")]
    rows = shop.snapshot(features, at=D5).to_arrow().select(["user_id", "minutes", "orders"]).to_pydict()
    assert rows == {"user_id": [1, 2], "minutes": [1, 3], "orders": [2, 1]}
    assert len(shop.snapshot(features)) == 3


def test_lists_of_ids_are_pooled_without_unknown_ones(shop):
    labels = {"seen": [["a", "b", "z", None], ["z"], [], None], "time": [D2] * 4}
    assert values(shop, eb.Pool("seen", embedding="product"), labels) == [[1.5, 1.5], None, None, None]
    history = eb.History("orders", by="user_id", embedding="product", column="basket", agg="sum")
    assert values(shop, history) == [[3, 6], None, None]
    features = [eb.Columns("orders", "basket", by="user_id"), eb.Pool("basket", embedding="product", name="last")]
    assert shop.training_set(LABELS, time="time", features=features).features["last"].to_pylist() == [
        [0, 3],
        None,
        None,
    ]


def test_history_pools_a_vector_column(shop):
    texts = {"item": ["a", "b"], "at": [D1, D3], "text": [[2.0, 0.0], [0.0, 2.0]]}
    shop.add_features("texts", texts, key="item", time="at")
    assert values(shop, eb.History("orders", by="user_id", embedding="texts")) == [[2, 0], None, None]
    shop.add_events("notes", texts | {"user_id": [2, 2]}, ids="user_id", time="at")
    assert values(shop, eb.History("notes", by="user_id", embedding="notes:text")) == [None, [1, 1], None]


def test_windows_over_the_whole_table_and_with_filters(shop):
    assert values(shop, eb.Window("orders", by=())) == [3, 3, 3]
    for where, expected in (
        ({"item": "a"}, 1),
        ({"item": {"not in": ["a"]}}, 1),
        ({"at": {">=": D2}}, 1),
        ({"basket": None}, 0),
    ):
        assert values(shop, eb.Window("orders", by="user_id", where=where))[0] == expected
    assert values(shop, "{window: orders, by: user_id, over: 1d}") == [1, 0, 0]


def test_calendar_parts_follow_the_clocks_of_the_zone(store):
    labels = {"time": ["2024-07-05T02:30Z", "2024-12-01T04:59Z"]}
    calendar = eb.Calendar(timezone="America/New_York", country="US")
    assert store.training_set(labels, time="time", features=[calendar]).to_arrow().drop_columns("time").to_pylist() == [
        {"hour": 22, "weekday": 3, "month": 7, "weekend": False, "holiday": True},
        {"hour": 23, "weekday": 5, "month": 11, "weekend": True, "holiday": False},
    ]


def test_a_saved_set_rebuilds_identically_after_the_store_moves_on(shop):
    features = ["usage:*", "user", eb.Window("orders", by="user_id", over="9d", where={"item": ["a", "z"]})]
    features += [eb.History("orders", by="user_id", embedding="product", half_life="1d"), eb.Calendar()]
    first = shop.training_set(LABELS, time="time", features=features, save="churn").to_arrow()
    shop.add_events("orders", {"user_id": [1], "item": ["a"], "at": [D1], "basket": [["a"]]}, mode="append")
    shop.add_features("usage", {"user_id": [1], "day": [D1], "minutes": [99]}, mode="replace")
    shop.publish("user", [1], [[7, 7, 7]], as_of=D1, space="new")

    reopened = eb.Store(shop.root)
    assert reopened.saved_training_set("churn").to_arrow().equals(first)
    assert reopened.saved_training_set("churn@1", rebuild=True).to_arrow().equals(first)
    assert not shop.training_set(LABELS, time="time", features=features).to_arrow().equals(first)
    assert [manifest["ref"] for manifest in shop.saved_training_sets()] == ["churn@1"]


def test_many_labels_stream_to_the_same_table(shop, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    labels = pa.table(
        {"user_id": rng.integers(0, 5, 5000), "time": np.datetime64(D1, "s") + rng.integers(0, 10**6, 5000)}
    )
    options = {"time": "time", "features": ["usage:*", "user", eb.Window("orders", by="user_id")]}
    whole = shop.training_set(labels, **options)
    module = importlib.import_module("embedbank.joins.training_sets.building")
    monkeypatch.setattr(module, "EAGER_ROWS", 100)
    monkeypatch.setattr(module, "PIECE_BYTES", 30_000)

    streamed = shop.training_set(labels, **options)
    streamed.to_parquet(tmp_path / "out.parquet")

    assert pq.read_metadata(tmp_path / "out.parquet").num_row_groups > 5
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == whole.to_arrow().to_pylist()
    assert (len(streamed), streamed.coverage) == (5000, whole.coverage)
    assert streamed.to_arrow().equals(whole.to_arrow())


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("usgae:minutes", "Did you mean 'usage'"),
        ("usage:minuts", "Did you mean 'minutes'"),
        ("user@9", "no version user@9"),
        ("product", "no column 'item'"),
        ("orders:*", "several IDs"),
        (7, "not a feature"),
        (eb.Window("orders", by="user_id", agg="avg", column="item"), "must be one of"),
        (eb.Window("orders", by="user_id", agg="sum"), "needs column="),
        (eb.Window("orders", by="user_id", agg="sum", column="item"), "has no sum"),
        (eb.Window("orders", by="user_id", over=30), "with a unit"),
        (eb.Window("orders", by="user_id", where={"item": {">": 3}}), "cannot be tested"),
        ({"window": "orders", "by": "user_id", "ovr": "1d"}, "Did you mean 'over'"),
        (eb.Calendar(timezone="Mars/Base"), "not a time zone"),
        (eb.Calendar("holiday"), "need country="),
        (eb.Pool("y", embedding="product"), "needs lists"),
    ],
)
def test_a_wrong_feature_is_explained(shop, feature, message):
    with pytest.raises(eb.EmbedbankError, match=message):
        values(shop, feature)


def test_categorical_labels_stay_categorical_in_pandas(shop):
    sizes = pd.Categorical(["s", None, "l"], ["s", "m", "l"], ordered=True)
    labels = pd.DataFrame(LABELS | {"size": sizes}, index=[9, 8, 7]).astype({"user_id": "category"})
    frame = shop.training_set(labels, time="time", features=["usage:minutes"]).to_pandas()
    pd.testing.assert_frame_equal(frame[["user_id", "size"]], labels[["user_id", "size"]].reset_index(drop=True))
    assert frame["minutes"].tolist() == [1, 3, pd.NA]
