"""The routes behind the explorer, against the store's own answers and naive ones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from embedbank.analysis import finding
from embedbank.analysis.legends import legend_of
from tests.sharing.served import BIG_KEY, USERS

HIDDEN = ("profile", "accounts", "wallet", "orders", "secret", "minutes")


@pytest.fixture(scope="module")
def post(bank, server):
    with server.http() as http:

        def send(route, body, ref="user", key=bank.keys["growth"], status=200):
            reply = http.post(f"/v1/embeddings/{ref}/{route}", json=body, headers={"Authorization": f"Bearer {key}"})
            assert reply.status_code == status, reply.text
            return reply.json()

        yield send


@pytest.mark.parametrize("text", ["chen", "NUMBER12", "ada pro", "pro 37", "2023-04", "1100.5", "nobody", "%", ".*"])
def test_finding_equals_a_naive_search(bank, post, text):
    rows = bank.store.snapshot(["profile:*", "accounts:*", "wallet:*"], full_names=True).to_pandas().iloc[1:]
    texts = rows.astype(str).apply(lambda column: column.str.lower()).agg("\n".join, axis=1)
    expected = rows.user_id[[all(word in one for word in text.lower().split()) for one in texts]]
    found = post("find", {"text": text, "k": 1000})
    assert (sorted(one["key"] for one in found["entities"]), found["total"]) == (expected.tolist(), len(expected))


def test_the_closest_match_is_first_in_any_block(monkeypatch):
    monkeypatch.setattr(finding, "_BLOCK_ROWS", 2)
    keys = ["a", "b", "c", "d", "tea"]
    names = dict(zip(keys, ["green tea", None, "Teapot", "TEA", "x"], strict=True))

    def read(some):
        return {"name": pa.array([names[key] for key in some.to_pylist()], pa.string())}

    found = finding.find_entities(pa.array(keys), read, " Tea ", 10)
    assert (found.keys.to_pylist(), found.features) == (["tea", "d", "c", "a"], ["name"])


def test_features_are_those_of_the_time(post):
    body = {"keys": [4, 0, BIG_KEY], "show": ["minutes"]}
    assert post("features", body)["entities"] == [
        {"key": 4, "features": {"minutes": 1002}, "known": True},
        {"key": 0, "features": {"minutes": 1000}, "known": False},
        {"key": BIG_KEY, "features": {"minutes": None}, "known": False},
    ]
    earlier = post("features", body | {"at": "2024-01-03"})
    assert (earlier["version"], earlier["entities"][1]) == (1, {"key": 0, "features": {"minutes": 0}, "known": True})


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_keys_alone_get_their_places_in_the_sample(post, method):
    whole = post("map", {"method": method})
    some = post("map", {"method": method, "keys": ["70", "unknown", 3], "sample": False})
    assert some["keys"] == [70, 3]
    assert (whole["explained"] is None) == (method == "tsne")
    np.testing.assert_allclose(some["x"], [whole["x"][whole["keys"].index(key)] for key in some["keys"]], atol=1e-4)


def test_a_similar_version_has_a_similar_map(post):
    first, second = (post("map", {"keys": list(range(1, USERS)), "sample": False}, f"user@{n}") for n in (1, 2))
    assert min(np.corrcoef(first[axis], second[axis])[0, 1] for axis in "xy") > 0.9


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([10, 9, 9, None, 2], "categories", [2, 9, 10]),
        ([*"abcdefghijkl", "l", "k"], "categories", [*"abcdefghkl"]),
        ([float("nan"), float("inf"), *np.arange(101.0)], "range", [5, 25, 50, 75, 95]),
        ([0] * 1000 + list(range(21)), "range", [1, 5, 10, 15, 19]),
    ],
)
def test_a_legend_is_in_order(store, values, kind, expected):
    table = store.add_features("t", pa.table({"id": range(len(values)), "value": values}), key="id")
    legend = legend_of(table, "value")
    assert (legend.kind, legend.values) == (kind, expected)


def test_features_of_any_type_can_be_found_shown_and_drawn(bank, post, new_team):
    numbers = pa.array([*range(11), None])
    kinds = [pa.decimal128(22, 2), pa.uint64(), pa.float16(), pa.bool_(), pa.duration("s"), pa.time64("us")]
    columns = [numbers.cast(kind) for kind in [*kinds, pa.timestamp("ns", "Asia/Tokyo")]]
    columns += [numbers.cast(pa.int32()).cast(pa.date32()), numbers.cast(pa.string()).cast(pa.binary())]
    columns += [numbers.cast(pa.string()).dictionary_encode(), pa.nulls(12, pa.float64()), pa.array([[1]] * 12)]
    rows = pa.table({"part": range(12)} | {f"c{number}": column for number, column in enumerate(columns)})
    bank.store.add_features("parts", rows, key="part")
    bank.store.publish("part", range(12), np.eye(12), key="part")
    _, key = new_team("part", "parts")
    [entity] = post("features", {"keys": [3]}, "part", key)["entities"]
    assert len(entity["features"]) == len(columns) - 1
    assert post("find", {"text": "1970-01-04"}, "part", key)["entities"][0]["key"] == 3
    for feature in entity["features"]:
        drawn = post("map", {"colour": feature}, "part", key)
        assert set(drawn["legend"]["values"]) <= set(drawn["colour"]), feature


def test_the_analysts_routes_equal_the_stores(bank, post):
    user = bank.store.embedding("user", at="2024-01-03")
    at = {"at": "2024-01-03"}

    options = {"k": 7, "where": {"minutes": {"<": 100}}, "show": ["plan"]}
    found = post("lookalikes", {"seeds": [1, 5, 2, 99999]} | options | at)
    expected = user.lookalikes([1, 5, 2], **options)
    assert (found["version"], found["space"], found["unknown_seeds"]) == (1, 1, 1)
    assert [(one["key"], one["features"]["plan"]) for one in found["lookalikes"]] == list(
        zip(expected.key, expected.plan, strict=True)
    )
    np.testing.assert_allclose([one["score"] for one in found["lookalikes"]], expected.score, atol=1e-6)

    found = post("segments", {"count": 4, "members": True} | at)
    expected = user.segments(4).to_pandas().set_index("user_id")
    assert dict(zip(*found["members"].values(), strict=True)) == expected.segment.to_dict()
    for segment in found["segments"]:
        assert set(expected.segment_name[segment["sample"]]) == {segment["name"]}
    on_map = post("map", {"segments": 4} | at)
    assert on_map["colour"] == expected.segment[on_map["keys"]].tolist()

    found = post("why", {"first": 1, "second": 5} | at)
    pd.testing.assert_frame_equal(pd.DataFrame(found["shared"]), user.why(1, 5))


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("find", {"text": "pro"}),
        ("features", {"keys": [1]}),
        ("segments", {"count": 4}),
        ("why", {"first": 1, "second": 5}),
    ],
)
def test_replies_hold_nothing_of_tables_that_were_not_granted(bank, post, route, body):
    """The owner asks first, so that whatever is cached comes from every table."""
    assert any(word in str(post(route, body)) for word in HIDDEN)
    reply = post(route, body, key=bank.keys["ads"])
    assert not any(word in str(reply) for word in HIDDEN)
    assert not reply.get("total")


def test_segments_name_only_the_granted_table(post, new_team):
    _, key = new_team("user", "orders")
    found = post("segments", {"count": 4}, key=key)
    assert {one["feature"] for segment in found["segments"] for one in segment["differences"]} == {"orders:item"}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("find", {"text": "", "show": ["minutez"]}),
        ("features", {"keys": [1], "show": ["profilx:plan"]}),
        ("lookalikes", {"seeds": [1], "where": {"minutez": 1}}),
        ("lookalikes", {"seeds": [1], "show": ["minutez"]}),
    ],
)
def test_errors_suggest_nothing_of_tables_that_were_not_granted(bank, post, route, body):
    assert any(word in post(route, body, status=422)["detail"] for word in HIDDEN)
    assert not any(word in post(route, body, key=bank.keys["ads"], status=422)["detail"] for word in HIDDEN)


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("find", {"text": "a " * 21}, 422, "20 words"),
        ("find", {"text": "a" * 501}, 422, "500"),
        ("features", {"keys": [1] * 10_001}, 422, "10000"),
        ("map", {"colour": "plan", "segments": 2}, 422, "either"),
        ("map", {"colour": "profile:*"}, 422, "one column"),
        ("lookalikes", {"seeds": []}, 422, "at least 1"),
        ("lookalikes", {"seeds": [99999]}, 404, "none of the seeds"),
        ("segments", {"count": 101}, 422, "100"),
        ("segments", {"at": "2020-01-01"}, 404, "no version"),
        ("why", {"first": 1, "second": 1}, 422, "two different"),
        ("why", {"first": 1, "second": 99999}, 404, "99999"),
    ],
)
def test_refusals_name_the_cause(post, route, body, status, words):
    assert words in post(route, body, status=status)["detail"]
