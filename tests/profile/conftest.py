import pytest

import embedbank as eb
from tests.profile import shop


@pytest.fixture(scope="session")
def shared_shop(tmp_path_factory):
    """A store with three tables and `profile` of them. For tests that only read."""
    store = eb.Store.create(tmp_path_factory.mktemp("profile") / "store")
    shop.train_on_all(shop.add_all(store, shop.purchases(), shop.tickets(), shop.plans()))
    return store


@pytest.fixture
def trained(store):
    """A store of the test's own, with `purchases` and `profile` of them."""
    shop.train(shop.add_purchases(store))
    return store
