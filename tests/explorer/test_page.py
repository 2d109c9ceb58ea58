"""The explorer in a real browser."""

import os
import re
import shutil

import pytest

from tests.servers import wait_until
from tests.sharing.served import BIG_KEY, HTML_KEY

webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


class Page:
    def __init__(self, driver):
        self.driver = driver

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.innerText)"
        return self.driver.execute_script(script, selector)

    def shows(self, selector, text):
        wait_until(lambda: any(text in shown for shown in self.texts(selector)), f"{text!r} in {selector}", 20)

    def enter(self, selector, text):
        self[selector].clear()
        self[selector].send_keys(text, "\n")

    def follow(self, selector):
        """Find and click a link in one step, since the page draws its lists again as replies arrive."""
        self.driver.execute_script("document.querySelector(arguments[0]).click()", selector)

    def sign_out(self):
        self["#sign-out"].click()
        wait_until(lambda: self.texts("#sign-in:not([hidden])"), "the form to sign in", 20)


@pytest.fixture(scope="module")
def driver():
    browser, program = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and program):
        pytest.skip("needs Chromium (apt-get install chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in [*FLAGS.split(), "window-size=1300,1000", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program)) as driver:
        yield driver


@pytest.fixture
def page(driver, api):
    driver.get(f"{api.url}/healthz")
    driver.execute_script("sessionStorage.clear()")
    driver.get(api.url)
    yield Page(driver)
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []
    loaded = driver.execute_script("return performance.getEntriesByType('resource').map(one => one.name)")
    assert all(url.startswith(api.url) for url in loaded)


def test_signing_in_and_out(page, world):
    page.enter("#team-key", HTML_KEY)
    page.shows("#sign-in .error", "unknown or revoked")
    page.enter("#team-key", world.keys["ads"])
    page.shows("#title", "user@2")
    assert [text.split()[0] for text in page.texts("#embeddings li")] == ["user"]
    page.driver.refresh()
    page.shows("#title", "user@2")
    page.sign_out()
    assert page.driver.execute_script("return Object.values({...sessionStorage})") == []
    page.driver.refresh()
    assert page["#team-key"].is_displayed() and page.texts("#sign-in .error") == [""]


def test_the_next_team_sees_nothing_of_the_one_before(page, world):
    page.enter("#team-key", world.keys["growth"])
    page.shows("#embeddings", "user")
    page.follow("a[href='#user']")
    page.shows("#legend", "pro")
    page.shows("#diff", "keys lost")
    page.sign_out()
    page.enter("#team-key", world.keys["outsider"])
    page.shows("#team", "outsider")
    everything = page.driver.execute_script("return document.body.textContent + location.hash")
    assert not re.search(r"user|profile|growth|\bpro\b|keys lost", everything)


def test_a_revoked_key_clears_the_page(page, world, api):
    key = world.store.add_team("guests")
    world.store.grant("tiny", "guests")
    with api.http(key) as http:
        wait_until(lambda: http.get("/v1/embeddings/tiny").is_success, "the grant")
        page.enter("#team-key", key)
        page.shows("#neighbours", str(BIG_KEY))
        world.store.remove_team("guests")
        wait_until(lambda: http.get("/v1/embeddings").status_code == 401, "the removal")
    page.enter("#key", "2")
    page.shows("#sign-in .error", "unknown or revoked")
    assert "tiny" not in page.driver.execute_script("return document.body.textContent")


def test_neighbours_map_versions_and_diff(page, world):
    page.enter("#team-key", world.keys["growth"])
    page.shows("#embeddings", "user")
    page.follow("a[href='#user']")
    page.shows("#title", "user@2")
    page.enter("#key", "17")
    page.shows("#neighbours strong", "17")
    near = world.store.embedding("user").neighbours([17], show=["plan"])
    assert page.texts("#neighbours td:nth-child(1)")[1:] == near.key.astype(str).tolist()
    assert page.texts("#neighbours td:nth-child(3)") == ["pro", *near.plan]
    page.shows("#legend", "team")
    painted = "const map = document.getElementById('map'); return map.getContext('2d').getImageData(0, 0, map.width, map.height).data.some(Boolean)"  # noqa: E501
    assert page.driver.execute_script(painted)
    page.shows("#diff", "keys lost\n1")
    page.shows("#consumers", "ads")

    page["#filter-feature option[value='profile:plan']"].click()
    page.enter("#filter-value", "max")
    page.shows("#neighbours", "max")
    assert set(page.texts("#neighbours td:nth-child(3)")[1:]) == {"max"}
    page.enter("#key", "99999")
    page.shows("#near .error", "does not hold 99999")
    page.follow("#versions a[href='#user%401']")
    page.shows("#title", "user@1")


def test_html_stays_text_and_large_keys_stay_exact(page, world):
    page.enter("#team-key", world.keys["growth"])
    page.shows("#neighbours strong", HTML_KEY)
    page.shows("#legend", HTML_KEY)
    assert page.texts("#description") == [HTML_KEY]
    assert (page.texts("img"), page.driver.title) == ([], "embedbank")
    page.follow("a[href='#tiny']")
    page.shows("#neighbours", str(BIG_KEY))
    page.follow("a[href='#notes%3Atext']")
    page.shows("#neighbours th", "ticket")


def test_the_api_page_lists_the_routes(page, api):
    page.driver.get(f"{api.url}/docs")
    page.shows("h2", "POST /v1/embeddings/{ref}/neighbours")
    page.shows("td", "cosine | dot | l2")
