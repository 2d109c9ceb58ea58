"""Approximate search, against a naive one."""

import shutil
from functools import partial

import faiss
import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from embedbank.analysis import features
from embedbank.analysis.neighbours import exact, index
from embedbank.analysis.neighbours.approximate import ApproximateIndex, Effort
from embedbank.analysis.neighbours.index import Index, bitmap
from embedbank.tables.times import instant

SIZE = 12_000


@pytest.fixture(autouse=True)
def small_tables_are_large(monkeypatch):
    monkeypatch.setattr(index, "EXACT_LIMIT", 2_000)


@pytest.fixture
def index_of(store):
    return partial(Index, disk=partial(store.files.cached, "simulated"), memory=store.memory_cache)


def simulated(shape, dim=15):
    rng = np.random.default_rng(0)
    noise, centres = rng.normal(size=(SIZE, dim)), rng.normal(size=(40, dim))[rng.integers(0, 40, SIZE)]
    shapes = {
        "loose": centres + 0.7 * noise,
        "tight": 5 + centres + 0.1 * noise,
        "unequal": noise * rng.lognormal(0, 0.5, (SIZE, 1)),
    }
    return shapes[shape].astype(np.float32)


def recall(vectors, own, found, metric, mask):
    vectors = vectors.astype(float)
    if metric == "cosine":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = vectors[own] @ vectors.T - (metric == "l2") * (vectors**2).sum(axis=1) / 2
    scores[:, ~mask] = scores[np.arange(len(own)), own] = -np.inf
    k = found.shape[1]
    truth = np.argpartition(-scores, k, axis=1)[:, :k]
    return np.mean([len(set(one) & set(other)) / k for one, other in zip(truth, found, strict=True)])


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("shape", ["loose", "tight", "unequal"])
def test_recall_holds_on_other_queries_with_filters_and_a_larger_k(index_of, shape, metric):
    vectors, own = simulated(shape), np.random.default_rng(5).choice(SIZE, 400)
    searched = index_of(vectors, metric)
    assert searched.approximate.effort is not None
    assert searched.recall() >= 0.95
    everyone, far_side = np.ones(SIZE, bool), vectors[:, 0] > np.quantile(vectors[:, 0], 0.7)
    for k, mask in ((10, None), (10, far_side), (40, None)):
        found = searched.search(vectors[own], k, own=own, allowed=None if mask is None else bitmap(mask)).positions
        mask = everyone if mask is None else mask
        assert found.min() >= 0 and mask[found].all() and (found != own[:, None]).all()
        assert recall(vectors, own, found, metric, mask) >= 0.95


@pytest.mark.parametrize("allowed", [None, bitmap(np.arange(SIZE) % 2 == 0)], ids=["everyone", "filtered"])
def test_a_large_batch_finds_the_candidates_of_a_plain_faiss_search(index_of, allowed):
    vectors, own = simulated("loose"), np.random.default_rng(5).choice(SIZE, 1000)
    approximate = index_of(vectors, "cosine").approximate
    only = {} if allowed is None else {"sel": faiss.IDSelectorBitmap(np.frombuffer(allowed, np.uint8))}
    threads = faiss.omp_get_max_threads()
    for probes in (3, 10_000):
        parameters = faiss.SearchParametersIVF(nprobe=min(probes, approximate.codes.nlist), **only)
        _, expected = approximate.codes.search(exact.unit(vectors[own]), 20, params=parameters)
        found = approximate.searcher(Effort(probes, 20, 0), allowed)(vectors[own], 20, exact.NOBODY).positions
        is_expected = (found[:, :, None] == expected[:, None]).any(axis=2)
        assert is_expected.mean() > 0.95  # Equal codes tie for the last places.
    assert faiss.omp_get_max_threads() == threads


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_exact_search_in_blocks_and_under_a_rare_filter(index_of, metric, monkeypatch):
    monkeypatch.setattr(exact, "_BLOCK_VALUES", 15 * 5_000)
    vectors, own, rare = simulated("loose"), np.arange(30), np.arange(SIZE) % 100 == 0
    searched = index_of(vectors, metric)
    found = searched.search(vectors[own], 10, own=own, exact=True).positions
    assert recall(vectors, own, found, metric, np.ones(SIZE, bool)) == 1
    for k in (10, 3000):  # A few queries meet the stored vectors directly.
        few = searched.search(vectors[:3], k, own=own[:3], exact=True)
        assert few.positions[:, :10].tolist() == found[:3].tolist()
        assert recall(vectors, own[:3], few.positions, metric, np.ones(SIZE, bool)) == 1
        assert (np.diff(few.scores) * (1 if metric == "l2" else -1) >= 0).all()
    found = searched.search(vectors[own], 10, own=own, allowed=bitmap(rare)).positions
    assert recall(vectors, own, found, metric, rare) == 1


@pytest.mark.parametrize("fill", [0, 1])
def test_equal_vectors_give_k_distinct_neighbours(index_of, fill):
    vectors = np.full((SIZE, 4), fill, np.float32)
    (found,) = index_of(vectors, "cosine").search(vectors[:1], 10, own=np.array([0])).positions
    assert len(set(found) - {-1, 0}) == 10


def test_the_index_is_a_cache(store, monkeypatch):
    store.publish("user", range(SIZE), simulated("loose"), key="user_id")
    builds, build = [], ApproximateIndex.build
    monkeypatch.setattr(ApproximateIndex, "build", lambda space: builds.append(1) or build(space))

    def neighbours():
        return eb.Store(store.root).embedding("user").neighbours([1, 2]).key.tolist()

    first = neighbours()
    assert (neighbours(), len(builds)) == (first, 1)
    next(store.files.cache.rglob("codes.faiss")).write_bytes(b"damaged")
    assert (neighbours(), len(builds)) == (first, 2)
    shutil.rmtree(store.files.cache)
    assert (neighbours(), len(builds)) == (first, 3)


def test_results_are_ordinary_frames_that_share_nothing(store):
    store.publish("tag", ["a", "b", "c"], [[1, 0], [3, 4], [0, 1]], key="tag")
    tag = store.embedding("tag")
    first = tag.neighbours(["a"])
    first.columns.name, first.loc[0, "rank"], first["mine"] = "renamed", 7, 1
    expected = {"query": ["a", "a"], "rank": [1, 2], "key": ["b", "c"], "score": np.float32([0.6, 0])}
    pd.testing.assert_frame_equal(tag.neighbours(["a"]), pd.DataFrame(expected))
    assert first.groupby("mine")["rank"].sum().tolist() == [9]


def test_a_kept_filter_follows_new_rows_and_the_clock(store, monkeypatch):
    store.publish("user", [1, 2, 3], np.eye(3), key="user_id", as_of="2024-01-01")
    rows = {"user_id": [2, 3], "day": ["2024-01-01", "2024-01-09"], "plan": ["pro", "pro"]}
    store.add_features("profile", rows, key="user_id", time="day")
    user = store.embedding("user")

    def pros(day):
        monkeypatch.setattr(features, "now", lambda: instant(day))
        return sorted(user.neighbours([1], where={"plan": "pro"}).key)

    assert (pros("2024-01-05"), pros("2024-01-10")) == ([2], [2, 3])
    store.add_features("profile", {"user_id": [2], "day": ["2024-01-02"], "plan": ["free"]}, mode="append")
    assert pros("2024-01-10") == [3]
