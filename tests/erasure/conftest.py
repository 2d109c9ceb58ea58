import pytest

from embedbank.lifecycle.erasure import erase


@pytest.fixture(autouse=True)
def no_grace(request, monkeypatch):
    """Only a test with other readers has to wait for them."""
    if "readers" not in request.node.name:
        monkeypatch.setattr(erase, "GRACE_SECONDS", 0)
