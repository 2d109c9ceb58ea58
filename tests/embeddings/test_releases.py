import numpy as np
import pytest
import torch

import embedbank as eb
from embedbank.embeddings.publishing import commit
from embedbank.embeddings.versions import draft
from embedbank.tables.times import instant

D0, D1, D3, D5, D6 = "2023-12-31", "2024-01-01", "2024-01-03", "2024-01-05", "2024-01-06"


@pytest.fixture
def store(tmp_path, catalog_url):
    store = eb.Store.create(tmp_path / "store", catalog=catalog_url)
    store.publish("user", [1, 2], [[0.1, 1e-8], [2, 2]], key="id", as_of=D1)
    return store


def ask(store, key, *times):
    table = store.training_set({"id": [key] * len(times), "t": list(times)}, time="t", features=["user"])
    return list(zip(table.features["user"].to_pylist(), table.features["user_status"].to_pylist(), strict=True))


def released(store):
    return [version.number for version in store.versions("user") if version.promoted]


def test_each_row_gets_the_version_of_its_time(store):
    assert store.publish("user", [1, 3], [[5, 5], [7, 7]], as_of=D5, space="same").ref == "user@2"
    first = np.float32([0.1, 1e-8]).tolist()
    assert ask(store, 1, D0, D3, D5) == [(None, "missing"), (first, "found"), ([5, 5], "found")]
    assert ask(store, 2, D3, D6) == [([2, 2], "found"), ([6, 6], "fallback")]


@pytest.mark.parametrize(
    ("keys", "vectors", "message"),
    [
        ([7, 8], [[1, 2], []], "key 8 is empty"),
        ([8], [[]], "key 8 is empty"),
        ([7, 8], [[1, 2], [1, 2, 3]], "key 8 has 3 numbers"),
        ([8], [[1, 2, 3]], "key 8 has dimension 3"),
        ([7, 8], [[1, 2], [np.nan, 0]], "key 8 holds NaN"),
        ([7, 8], [[1, 2], [np.inf, 0]], "key 8 holds inf"),
        ([7, 8], [[1, 2], [1e300, 0]], "key 8 holds inf"),
        ([8, 7, 8], np.ones((3, 2)), "Key 8 is repeated"),
        ([7, None], np.ones((2, 2)), "null"),
        ([7], np.ones((2, 2)), "1 keys and 2 vectors"),
        ([7], [["a", "b"]], "must hold numbers"),
        (["a"], [[1, 2]], "keys of 'user' are integers"),
    ],
)
def test_bad_vectors_are_refused_and_nothing_is_written(store, keys, vectors, message):
    before = sorted(store.files.folder.iterdir())
    with pytest.raises(eb.InputError, match=message):
        store.publish("user", keys, vectors, space="same")
    assert (len(store.versions("user")), sorted(store.files.folder.iterdir())) == (1, before)


def test_a_second_version_must_say_its_space(store):
    with pytest.raises(eb.InputError, match="space='same'"):
        store.publish("user", [1], [[1, 1]], as_of=D5)
    store.publish("user", [1], [[1, 1, 1]], as_of=D5, space="new")
    assert ask(store, 1, D3, D6) == [(None, "missing"), ([1, 1, 1], "found")]


def test_a_rotated_copy_is_aligned_back(store):
    rng = np.random.default_rng(0)
    vectors, rotation = rng.normal(size=(200, 8)), np.linalg.qr(rng.normal(size=(8, 8)))[0]
    store.publish("item", range(200), vectors, key="item", as_of=D3)
    version = store.publish("item", range(199, -1, -1), (vectors @ rotation)[::-1], as_of=D5, space="align")
    assert version.info["residual"] < 1e-5
    np.testing.assert_allclose(version.lookup(range(200)).vectors, vectors, atol=1e-5)
    with pytest.raises(eb.LeakageError):
        store.publish("item", range(200), vectors, as_of=D1, space="align")


def test_rollback_undoes_a_whole_step_and_promote_brings_it_back(store):
    chain = [draft([1], [[day, day]], as_of=instant(f"2024-01-0{day}")) for day in range(2, 10)]
    assert commit(store, "user", chain, key="id", space="same").ref == "user@9"
    assert (store.rollback("user").ref, released(store)) == ("user@1", [1])
    with pytest.raises(eb.ConflictError, match="no earlier release"):
        store.rollback("user")
    assert (store.promote("user@4").ref, released(store)) == ("user@4", [1, 2, 3, 4])
    assert (store.promote("user@2").ref, released(store)) == ("user@2", [1, 2])
    assert store.rollback("user").ref == "user@4"


def test_a_refused_version_is_kept_unpromoted(store, monkeypatch):
    def refuse(current, candidate):
        raise eb.PromotionRefused(f"{candidate.newest.rows} is too few")

    monkeypatch.setattr(store, "check_promotion", refuse)
    version = store.publish("user", [1], [[5, 5]], as_of=D5, space="same")
    assert (version.promoted, version.refusal, released(store)) == (False, "1 is too few", [1])
    with pytest.raises(eb.PromotionRefused):
        store.promote("user@2")
    store.promote("user@2", force=True)
    assert released(store) == [1, 2]


def test_the_weights_of_a_torch_embedding_can_be_published_as_they_are(store):
    layer = torch.nn.Embedding(3, 2)
    version = store.publish("item", torch.arange(3), layer.weight, key="item")
    assert version.lookup([2]).vectors.tolist() == layer.weight[2:].tolist()


def test_published_vectors_cannot_be_changed_afterwards(store):
    vectors = np.ones((1, 2), np.float32)
    version = store.publish("item", ["a"], vectors, key="item", fallback=[9, 9])
    vectors[:] = 0
    found = version.lookup(["a", "b", None])
    np.testing.assert_array_equal(found.vectors, [[1, 1], [9, 9], [np.nan, np.nan]])
    assert found.status.tolist() == ["found", "fallback", "missing"]
    assert not version.vectors.flags.writeable
