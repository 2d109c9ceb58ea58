import pytest

import embedbank as eb


@pytest.fixture
def either_store(tmp_path, catalog_url):
    """An empty store, once on SQLite and once on PostgreSQL."""
    return eb.Store.create(tmp_path / "store", catalog=catalog_url)
