"""What holds for every method: groups are recovered, the future has no say, and retrains stay in one space."""

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from tests.trainers.planted import day, planted, purity, train

pytestmark = pytest.mark.parametrize("method", ["supervised", "svd", "skipgram", "leaves"])


def test_neighbours_recover_planted_groups(store, method):
    version = train(store, "vectors", method, planted())
    assert purity(version) > 0.9
    assert (version.ref, version.info["method"], version.info["seed"]) == ("vectors@1", method, 0)
    assert version.info["rows"] == 6000
    assert version.info["options"]["min_count"] >= 1
    assert version.info.get("curves", {}).get("train") or 0 < version.info["explained"] <= 1


@pytest.mark.parametrize("every", [None, "15d"])
def test_data_known_at_or_after_as_of_changes_nothing(tmp_path, method, every):
    data = planted(3000)
    past = data[data.time < day(44)]  # known a day later, so strictly before day 45
    future = planted(5000, users=3000, items=3000, seed=1).query("time >= @day(44)").assign(kind="new", x=1e6)
    future.iloc[:50, future.columns.get_loc("time")] = day(44)
    found = []
    for name, rows in (("a", data), ("b", pd.concat([future, past]))):
        store = eb.Store.create(tmp_path / name)
        train(store, "vectors", method, rows, as_of=day(45), every=every)
        found.append(store.versions("vectors"))
    assert len(found[0]) == (3 if every else 1)
    for one, other in zip(*found, strict=True):
        assert (one.as_of, one.dim, one.keys.to_pylist()) == (other.as_of, other.dim, other.keys.to_pylist())
        assert one.vectors.tobytes() == other.vectors.tobytes()
        assert one.fallback.tobytes() == other.fallback.tobytes()


def test_the_seed_decides_the_vectors(store, method):
    data = planted(1500)
    first, again, other = (train(store, f"v{n}", method, data, seed=seed) for n, seed in enumerate([1, 1, 2]))
    assert np.array_equal(first.vectors, again.vectors)
    assert not np.array_equal(first.vectors, other.vectors)


def test_a_retrain_keeps_old_keys_takes_new_ones_and_stays_in_the_space(store, method):
    first = train(store, "vectors", method, planted(days=40), as_of=day(42))
    later = planted(users=200, items=100, seed=3).query("user != 7 and item != 7")
    second = train(store, "vectors", method, later, seed=5)
    assert set(second.keys.to_pylist()) == set(range(200 if method in ("supervised", "leaves") else 100))
    assert second.space == first.space
    old, new = first.vectors, second.lookup(first.keys).vectors
    assert second.info["residual"] == pytest.approx(np.linalg.norm(new - old) / np.linalg.norm(old), rel=0.05)
    groups = first.keys.to_numpy() % 4
    centres = np.array([old[groups == group].mean(axis=0) for group in range(4)])
    assert (np.linalg.norm(new[:, None] - centres, axis=2).argmin(axis=1) == groups).mean() > 0.9
    assert train(store, "vectors", method, later, space="new").space != first.space


def test_a_backfill_is_a_chain_that_joins_use(store, method):
    data = planted()
    newest = train(store, "vectors", method, data, every="10d")
    versions = store.versions("vectors")
    assert [version.as_of for version in versions] == [day(1 + 10 * step) for step in range(1, 9)]
    assert [version.info["rows"] for version in versions] == [(data.time < day(10 * n)).sum() for n in range(1, 9)]
    assert all(version.info["residual"] < 1 for version in versions[2:])
    assert purity(newest) > 0.9
    rows = pd.DataFrame({"user": 1, "item": 1, "time": [day(5), day(25)]})
    joined = store.training_set(rows, time="time", features=["vectors"]).to_arrow()
    assert joined["vectors"].to_pylist() == [None, versions[1].lookup([1]).vectors[0].tolist()]
