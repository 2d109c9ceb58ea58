import numpy as np
import pytest

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(300, 8))
ROTATION = np.linalg.qr(RNG.normal(size=(8, 8)))[0]


@pytest.fixture
def after(store):
    store.publish("user", range(300), VECTORS, key="user_id", as_of="2024-01-01")

    def diff(vectors, keys=range(300), space="new"):
        return store.diff("user@1", store.publish("user", keys, vectors, space=space).ref)

    return diff


def test_a_rotation_changes_nothing_but_the_coordinates(after):
    aligned = after(VECTORS @ ROTATION, space="align")
    assert (aligned.overlap, aligned.raw_drift < 1e-6, aligned.residual < 1e-5) == (1, True, True)
    unaligned = after(VECTORS @ ROTATION)
    assert (unaligned.overlap, unaligned.drift < 1e-6, unaligned.raw_drift > 0.5) == (1, True, True)


def test_keys_gained_lost_and_moved(after):
    changed = np.vstack([VECTORS, np.ones((1, 8))])
    changed[42] *= -1
    diff = after(changed[:1:-1] @ ROTATION, range(300, 1, -1))
    assert (diff.shared, diff.gained_keys, diff.lost_keys, diff.lost) == (298, [300], [0, 1], 2)
    assert diff.moved[0] == {"key": 42, "drift": pytest.approx(2, abs=0.01)}
    assert diff.moved[1]["drift"] < 0.01


def test_overlap_equals_a_naive_count(after):
    def nearest(vectors):
        units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return [set(row[1:11]) for row in np.argsort(-units @ units.T)]

    noisy = VECTORS + 0.4 * np.random.default_rng(1).normal(size=VECTORS.shape)
    kept = np.mean([len(old & new) / 10 for old, new in zip(nearest(VECTORS), nearest(noisy), strict=True)])
    assert after(noisy).overlap == pytest.approx(kept, abs=1e-3)


def test_another_dimension_and_no_shared_keys(after):
    wider = after(np.hstack([np.zeros((300, 2)), VECTORS]))
    assert (wider.overlap, wider.raw_drift, wider.drift < 1e-6) == (1, None, True)
    apart = after(VECTORS, [f"u{key}" for key in range(300)])
    assert (apart.shared, apart.gained, apart.lost, apart.overlap) == (0, 300, 300, None)


def test_a_diff_prints_as_sentences(store):
    store.publish("user", [1, 2, 3], np.eye(3), key="user_id", as_of="2025-01-01")
    store.publish("user", [1, 2, 4], np.eye(3), space="same")
    assert str(store.diff("user@1", "user@2")).splitlines()[:2] == [
        "user@1 to user@2: 2 keys shared, 1 gained, 1 lost.",
        "100% of neighbours stay. Drift is 0.000 after alignment, and 0.000 as stored.",
    ]
