"""Each test runs against a local store and against the client."""

import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from tests.sharing.served import BIG_KEY, HTML_KEY, USERS


@pytest.fixture(scope="module", params=["store", "client"])
def source(request, world, api):
    with eb.Client(api.url, world.keys["growth"], timeout=600) as client:
        yield client if request.param == "client" else world.store


def naive(vectors, query, metric):
    vectors, query = vectors.astype(float), query.astype(float)
    if metric == "l2":
        return np.sqrt(((vectors - query) ** 2).sum(axis=1))
    return vectors @ query / (1 if metric == "dot" else np.linalg.norm(vectors, axis=1) * np.linalg.norm(query))


def test_a_handle_describes_its_version(source):
    user = source.embedding("user")
    assert (user.name, user.ref, user.version, user.key, user.dim) == ("user", "user@2", 2, "user_id", 8)
    assert (len(user), user.as_of) == (USERS - 1, datetime(2024, 1, 5, tzinfo=UTC))


def test_a_handle_names_its_space_and_release(source):
    handles = map(source.embedding, ["user", "user@1", "notes:text"])
    assert [(one.space, one.release) for one in handles] == [(1, 2), (1, None), (None, None)]


def test_every_key_and_vector(source, world, tmp_path):
    user = source.embedding("user", at="2024-01-03")
    assert user.keys.tolist() == list(range(USERS))
    assert (user.vectors == world.first).all()
    assert (user.to_pandas().set_index("user_id") == world.first).all(axis=None)
    assert user.head(2).equals(user.to_pandas()[:2])
    user.export(tmp_path / "user.parquet")
    written = pd.read_parquet(tmp_path / "user.parquet")
    assert (written.user_id.tolist(), np.stack(written.vector).tobytes()) == (list(range(USERS)), world.first.tobytes())
    assert list(source.embedding("tag").keys) == [HTML_KEY, "007", "7", "流量"]


def test_the_analysts_calls_equal_the_stores(world, api):
    with eb.Client(api.url, world.keys["growth"], timeout=600) as client:
        ours, theirs = client.embedding("user"), world.store.embedding("user")
        options = {"where": {"minutes": {">": 1050}}, "show": ["plan"]}
        with pytest.warns(UserWarning, match="1 of the seeds"):
            found = ours.lookalikes([1, 5, 9999], 7, **options)
        pd.testing.assert_frame_equal(found, theirs.lookalikes([1, 5], 7, **options))
        pd.testing.assert_frame_equal(ours.segments(4).to_pandas(), theirs.segments(4).to_pandas())
        assert repr(ours.segments(4)) == repr(theirs.segments(4))
        pd.testing.assert_frame_equal(ours.why(1, 5), theirs.why(1, 5))


def test_vectors_keep_their_bits(source):
    found = source.embedding("tiny").lookup([1])
    assert found.vectors.dtype == np.float32
    assert found.vectors.tobytes() == np.array([0.1, 1e-8], np.float32).tobytes()


def test_found_fallback_and_missing(source, world):
    found = source.embedding("user").lookup([7, 0, None])
    assert (list(found.status), found.version) == (["found", "fallback", "missing"], 2)
    assert (found.vectors[0] == world.second[7]).all()
    np.testing.assert_allclose(found.vectors[1], world.second[1:].mean(axis=0), atol=1e-6)
    assert np.isnan(found.vectors[2]).all()


def test_a_time_selects_the_version(source, world):
    before, first, second = (
        source.embedding("user", at=at).lookup([7]) for at in ("2023-12-31", "2024-01-03", "2024-01-06")
    )
    assert (before.version, list(before.status)) == (None, ["missing"])
    assert (first.version, second.version) == (1, 2)
    assert (first.vectors == world.first[7]).all()
    assert (source.embedding("user@1").lookup([7]).vectors == world.first[7]).all()
    with pytest.raises(eb.LeakageError, match="user@2"):
        source.embedding("user@2", at="2024-01-03")
    with pytest.raises(eb.NotFoundError, match="no version at that time"):
        source.embedding("user", at="2023-12-31").neighbours([7])


@pytest.mark.parametrize("keys", [7, [7.0], ["7"], np.array([7], np.int32), pd.Series([7], dtype="Int64")])
def test_a_key_in_any_spelling(source, world, keys):
    assert (source.embedding("user").lookup(keys).vectors == world.second[[7]]).all()


def test_awkward_keys(source):
    assert list(source.embedding("tiny").lookup([BIG_KEY, BIG_KEY - 1]).status) == ["found", "fallback"]
    assert BIG_KEY in source.embedding("tiny").neighbours([1]).key.tolist()
    assert set(source.embedding("tag").neighbours(["007"]).key) == {HTML_KEY, "7", "流量"}
    with pytest.raises(eb.InputError, match="1.9"):
        source.embedding("user").lookup([1.9])


def test_calls_larger_than_one_request(source, world):
    keys = np.random.default_rng(0).integers(1, USERS, 25_000)
    user = source.embedding("user")
    assert (user.lookup(keys).vectors == world.second[keys]).all()
    found = user.search(world.second[keys[:2500]], k=1, metric="l2")
    assert (found["query"].tolist(), found.key.tolist()) == (list(range(2500)), keys[:2500].tolist())


def test_no_keys(source):
    user = source.embedding("user")
    assert user.lookup([]).vectors.shape == (0, 8)
    for found in (user.neighbours([]), user.search([])):
        assert (len(found), list(found.columns)) == (0, ["query", "rank", "key", "score"])


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("queries", [[5], list(range(20))])
def test_neighbours_equal_a_naive_search(source, world, metric, queries):
    found = source.embedding("user@1").neighbours(queries, k=6, metric=metric)
    for query in queries:
        scores = naive(world.first, world.first[query], metric)
        best = [key for key in np.argsort(scores if metric == "l2" else -scores) if key != query][:6]
        rows = found[found["query"] == query]
        assert (rows.key.tolist(), rows["rank"].tolist()) == (best, [1, 2, 3, 4, 5, 6])
        np.testing.assert_allclose(rows.score, scores[best], rtol=1e-5)


def test_fewer_entities_than_k(source):
    assert source.embedding("tiny").neighbours([1], k=10).key.tolist() == [2, BIG_KEY]


def test_cosine_leaves_stored_vectors_alone(source):
    tiny, query = source.embedding("tiny"), np.array([[3, 0]], np.float32)
    np.testing.assert_allclose(tiny.search(query).score, [1, 0.7071, 0], atol=1e-4)
    assert (tiny.lookup([2]).vectors.tolist(), query.tolist()) == ([[10, 10]], [[3, 0]])


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"plan": "pro"}, "plan == 'pro'"),
        ({"profile:plan": ["max", "free"], "minutes": {">=": 1100}}, "plan in ['max', 'free'] and minutes >= 1100"),
        ({"minutes": {"<": "1001.5"}}, "minutes < 1001.5"),
        ({"plan": "none such"}, "plan == 'none such'"),
    ],
)
def test_filtered_by_and_shown_with_features(source, world, where, query):
    found = source.embedding("user@1").neighbours([4], k=5, where=where, show=["plan", "profile:minutes"])
    scored = world.profile.assign(score=naive(world.first, world.first[4], "cosine"))
    best = scored.query(f"user_id != 4 and {query}").nlargest(5, "score")
    assert found.key.tolist() == best.user_id.tolist()
    assert (found.plan.tolist(), found["profile:minutes"].tolist()) == (best.plan.tolist(), best.minutes.tolist())


def test_features_are_those_of_the_time(source):
    found = source.embedding("user", at="2024-01-03").neighbours([4], where={"minutes": {"<": 1}}, show=["minutes"])
    assert sorted(found.minutes) == [0, 0.5]


def test_a_vector_column_is_an_embedding(source):
    then, now = source.embedding("notes:text", at="2024-01-03"), source.embedding("notes:text")
    assert (then.neighbours([1]).key.tolist(), sorted(now.neighbours([1]).key)) == ([2], [2, 3])
    assert (now.lookup([3]).vectors.tolist(), now.lookup([3]).version) == ([[1, 1, 2]], None)
    assert list(then.lookup([3]).status) != ["found"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda user: user.search([np.nan] * 8), eb.InputError, "NaN"),
        (lambda user: user.search([1, 2]), eb.InputError, "dimension 8"),
        (lambda user: user.neighbours([7, 9999]), eb.NotFoundError, "9999 is unknown"),
        (lambda user: user.neighbours([7], k=0), eb.InputError, "k must be"),
        (lambda user: user.neighbours([7], metric="cos"), eb.InputError, "metric"),
        (lambda user: user.neighbours([7], where={"plann": 1}), eb.InputError, "Did you mean 'plan'"),
        (lambda user: user.neighbours([7], where={"minutes": "many"}), eb.InputError, "'many'"),
    ],
)
def test_errors_name_the_cause(source, call, error, words):
    with pytest.raises(error, match=words):
        call(source.embedding("user"))


def test_an_unknown_embedding(source):
    with pytest.raises(eb.NotFoundError, match="Did you mean 'user'"):
        source.embedding("usr")


def test_predictions_are_equal(source, churn):
    rows = pd.DataFrame({"user_id": [1, 2, 9999], "time": pd.to_datetime(["2024-01-02", "2024-02-01", "2024-02-01"])})
    np.testing.assert_array_equal(source.model("churn").predict(rows), churn.predict(rows))


def test_the_client_loads_no_heavy_library(world, api):
    program = f"""
import sys, embedbank as eb
eb.Client({api.url!r}, {world.keys["ads"]!r}, timeout=600).embedding("user").neighbours([1])
print(sorted(set(sys.modules) & set("feast torch xgboost shap faiss sklearn duckdb numba sqlalchemy fastapi".split())))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
