import pytest

from tests.servers import running, wait_until
from tests.sharing.served import QUICK_FIT, Api, build_world, churn_labels


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return build_world(tmp_path_factory.mktemp("sharing") / "store")


@pytest.fixture(scope="session")
def api(world):
    with running(Api, world.store) as server:
        yield server


@pytest.fixture(scope="session")
def teams(world, api):
    """An HTTP client for each team, and under None one without a key."""
    clients = {team: api.http(key) for team, key in (world.keys | {None: None}).items()}
    yield clients
    for client in clients.values():
        client.close()


@pytest.fixture(scope="session")
def churn(world, teams):
    features = ["user", "profile:minutes"]
    model = world.store.fit(
        "churn", churn_labels(world), target="churned", features=features, owner="growth", **QUICK_FIT
    )
    wait_until(lambda: teams["growth"].get("/v1/models/churn").is_success, "the model")
    return model
