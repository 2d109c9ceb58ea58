from pathlib import Path

import pytest

import embedbank as eb

pytest_plugins = ["tests.servers"]


@pytest.fixture
def store(tmp_path):
    return eb.Store.create(tmp_path / "store")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return folder
