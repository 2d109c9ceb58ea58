"""Debian's Chromium, and the explorer's page as a test drives it."""

import os
import shutil
from urllib.parse import parse_qs, urlencode

import pytest

from tests.servers import wait_until

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)
_SECONDS = 30


def chromium(downloads):
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
    browser, program = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and program):
        pytest.skip("needs Chromium (apt-get install chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    for flag in [*_FLAGS.split(), "window-size=1300,1000", "lang=en-US", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(program))


class Page:
    """Every method waits for what it needs, since the page draws itself as replies arrive."""

    def __init__(self, driver, url, downloads):
        self.driver, self.url, self.downloads = driver, url, downloads

    def open(self, key=None, **state):
        """Load the page with this state in its address, signed in already if there is a `key`."""
        self.driver.get(f"{self.url}/healthz")
        self.run("sessionStorage.clear(); arguments[0] && sessionStorage.setItem('team-key', arguments[0])", key)
        self.driver.get(f"{self.url}/#{urlencode(state, doseq=True)}")

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def until(self, ready, what):
        try:
            wait_until(ready, what, _SECONDS)
        except TimeoutError:
            pytest.fail(f"Waited in vain for {what}. The page says:\n{self.text}")

    def __getitem__(self, selector):
        self.until(lambda: self.texts(selector), selector)
        return self.driver.find_element("css selector", selector)

    @property
    def text(self):
        return self.run("return document.body.textContent")

    @property
    def state(self):
        return parse_qs(self.run("return location.hash.slice(1)"))

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent.trim())"
        return self.run(script, selector)

    def shows(self, selector, text=""):
        self.until(lambda: any(text in shown for shown in self.texts(selector)), f"{text!r} in {selector}")

    def lists(self, section, keys):
        """Wait until the section's table has exactly these keys, in order."""
        wanted = list(map(str, keys))
        self.until(lambda: self.texts(f"{section} td.key") == wanted, f"{wanted} in {section}")

    def column(self, section, heading):
        self.shows(f"{section} th", heading)
        return self.texts(f"{section} td:nth-child({self.texts(f'{section} th').index(heading) + 1})")

    def type(self, selector, text):
        self[selector].send_keys("\ue009a\ue000", text)  # Ctrl+A, so that the text replaces what is there.

    def choose(self, selector, label):
        self.click(f"{selector} option", str(label))

    def click(self, selector, text):
        self.shows(selector, text)
        position = next(at for at, shown in enumerate(self.texts(selector)) if text in shown)
        self.driver.find_elements("css selector", selector)[position].click()

    def download(self, section):
        """Press the section's download button, and return the file."""
        for old in self.downloads.iterdir():
            old.unlink()
        self[f"{section} .download"].click()
        self.until(lambda: [path.suffix for path in self.downloads.iterdir()] == [".csv"], "the download")
        return next(self.downloads.iterdir())
