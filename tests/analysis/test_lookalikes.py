import numpy as np
import pandas as pd
import pytest

import embedbank as eb

SPREADS = [0.05, 0.4, 0.2, 0.2, 0.2]


@pytest.fixture
def users(store):
    """Five simulated crowds of 300 users each. The third lies between the first two, where their centroid is."""
    random = np.random.default_rng(0)
    centres = 3 * np.eye(16)[:5]
    centres[2] = (centres[0] + centres[1]) / 2
    vectors = np.concatenate(
        [centre + spread * random.normal(size=(300, 16)) for centre, spread in zip(centres, SPREADS, strict=True)]
    )
    store.publish("user", np.arange(1500), vectors, key="user_id", space="new")
    store.add_features("plans", {"user_id": range(1500), "plan": ["free", "pro"] * 750}, key="user_id")
    return store.embedding("user")


def test_each_group_of_seeds_gets_its_share(users):
    seeds = [*range(30), *range(300, 310)]
    found = users.lookalikes(seeds, k=100)
    assert list(found.columns) == ["rank", "key", "score"]
    assert found["rank"].tolist() == list(range(1, 101))
    assert found["score"].is_monotonic_decreasing
    assert (found["key"] // 300).value_counts().to_dict() == pytest.approx({0: 75, 1: 25}, abs=3)


@pytest.mark.parametrize("count", [1, 2, 5, 6, 40, 1500])
def test_every_entity_but_the_seeds_comes_once(users, count):
    seeds = np.random.default_rng(count).permutation(1500)[:count]
    assert sorted(users.lookalikes(seeds, k=2000)["key"]) == sorted(set(range(1500)) - set(seeds))


def test_one_seed_gives_its_neighbours(users):
    expected = users.neighbours([400], k=20).drop(columns="query")
    pd.testing.assert_frame_equal(users.lookalikes([400], k=20), expected, check_dtype=False)


def test_order_and_repeats_of_the_seeds_do_not_matter(users):
    seeds = list(range(280, 320))
    pd.testing.assert_frame_equal(users.lookalikes(seeds), users.lookalikes([*seeds[::-1], 280, None]))


def test_where_limits_the_answers_and_not_the_seeds(users):
    found = users.lookalikes(range(0, 40, 2), k=50, where={"plan": "pro"}, show=["plan"])
    assert (len(found), set(found["plan"]), set(found["key"] // 300)) == (50, {"pro"}, {0})


def test_unknown_seeds(users):
    with pytest.warns(UserWarning, match="2 of the seeds are unknown"):
        assert users.lookalikes([1, 9000, 9001]).equals(users.lookalikes([1]))
    with pytest.raises(eb.NotFoundError, match="none of the seeds, such as 9000"):
        users.lookalikes([9000])
    with pytest.raises(eb.InputError, match="at least one seed"):
        users.lookalikes([])


def test_equal_and_zero_vectors(store):
    store.publish("flat", np.arange(40), np.repeat([[0.0, 0.0], [1.0, 0.0]], 20, axis=0), key="id")
    assert set(store.embedding("flat").lookalikes(range(20, 30), k=10)["key"]) == set(range(30, 40))
    assert len(store.embedding("flat").lookalikes(range(10), k=10)) == 10
