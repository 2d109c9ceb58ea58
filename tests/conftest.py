import gc
import os
from pathlib import Path

import pytest

import embedbank as eb

pytest_plugins = ["tests.servers"]

# The workers already fill the cores. OpenMP's and BLAS's own threads would only spin while they wait for each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS"], "1")
# With PyTorch, Feast and scikit-learn in one process, each full collection of garbage walks over a million objects.
gc.set_threshold(50_000, 20, 100)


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
