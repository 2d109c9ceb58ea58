"""One simulated store, one server and one browser for all the tests here, which add teams and embeddings to it."""

import itertools
import uuid

import numpy as np
import pandas as pd
import pytest

from tests.explorer.browser import Page, chromium
from tests.servers import running, wait_until
from tests.sharing.served import USERS, Api, build_world


@pytest.fixture(scope="session")
def bank(tmp_path_factory):
    """The world of tests/sharing, with more features of its users, and their orders."""
    world = build_world(tmp_path_factory.mktemp("explorer") / "store")
    users = np.arange(USERS)
    owned = {"key": "user_id", "owner": "growth"}
    accounts = {
        "user_id": users,
        "name": [f"{['Ada', 'Bo', 'Chen', 'Dee', 'Eli'][user % 5]} Number{user}" for user in users],
        "device": [str(uuid.UUID(int=(int(user) + 1) ** 14)) for user in users],
        "joined": pd.Timestamp("2023-03-01 09:30") + pd.to_timedelta(users, "D"),
        "spend": users + 1 / 3,
        "note": "A description that is far too long for one line of any table on the page. " * 3 + "The end",
    }
    world.store.add_features("accounts", pd.DataFrame(accounts), **owned)
    wide = {"user_id": users, "spend": users * 2} | {f"extra{number}": users % 2 for number in range(12)}
    world.store.add_features("wallet", wide, **owned)
    orders = {"user_id": users, "item": [f"secret{user % 4}" for user in users], "time": "2024-01-02"}
    world.store.add_events("orders", pd.DataFrame(orders), ids=["user_id", "item"], time="time", owner="growth")
    return world


@pytest.fixture(scope="session")
def server(bank):
    with running(Api, bank.store) as api:
        yield api


@pytest.fixture(scope="session")
def new_team(bank, server):
    """Make a team with these grants, and return its name and a key that the server knows."""
    names = (f"guests{number}" for number in itertools.count())

    def make(*grants):
        team = next(names)
        bank.store.add_team(team)
        for name in grants:
            bank.store.grant(name, team)
        key = bank.store.rotate_key(team)  # A server that knows this key knows the grants too.
        with server.http(key) as http:
            wait_until(lambda: http.get("/v1/embeddings").is_success, team)
        return team, key

    return make


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with chromium(downloads) as driver:
        yield driver, downloads


@pytest.fixture
def page(browser, server):
    """Afterwards, checks that no script failed, the security policy blocked nothing, and no other host was asked."""
    driver, downloads = browser
    page = Page(driver, server.url, downloads)
    yield page
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []
    loaded = page.run("return performance.getEntriesByType('resource').map(one => one.name)")
    assert all(url.startswith(page.url) for url in loaded)
    driver.get("about:blank")
