"""Signing in and out, and what the page does when access changes or the server fails."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest

from tests.sharing.served import HTML_KEY


def test_a_shared_link_opens_after_signing_in_and_survives_a_reload(page, bank):
    key = bank.keys["growth"]
    page.open(embedding="user", entity=17)
    page["#team-key"].send_keys("流量", HTML_KEY)
    assert page.texts(".error") == []
    page["#team-key"].send_keys("\n")
    page.shows("#sign-in .error", "unknown or revoked")
    page.type("#team-key", f" {key}\n")
    page.shows("#entity .key", "17")
    page.driver.refresh()
    page.shows("#entity .key", "17")
    assert page.texts(".error") == []
    assert key not in page.driver.current_url + page.driver.page_source


def test_the_next_team_sees_nothing_of_the_one_before(page, bank):
    page.open(bank.keys["growth"], embedding="user", entity=17, colour="profile:plan")
    page.shows("#legend", "pro")
    page["#sign-out"].click()
    page.shows("#sign-in")
    assert page.run("return [sessionStorage.length, localStorage.length, document.cookie]") == [0, 0, ""]
    page.driver.refresh()
    page.type("#team-key", bank.keys["outsider"] + "\n")
    page.shows("#nothing", "no embeddings")
    assert not re.search(r"user|profile|growth|\bpro\b", page.text + page.driver.current_url + page.driver.title)


def test_what_is_revoked_leaves_the_screen_without_a_click(page, bank, new_team):
    team, key = new_team("user", "tiny", "profile")
    page.open(key, embedding="user", entity=17, colour="profile:plan", where='["profile:plan","==","max"]')
    page.shows("#neighbours td", "max")
    page.shows("#legend", "max")

    bank.store.revoke("profile", team)
    page.shows("#unreadable")
    page.lists("#neighbours", bank.store.embedding("user").neighbours([17]).key)
    assert not re.search("profile|plan|max", page.text)

    bank.store.revoke("user", team)
    page.shows("#nothing", "no embedding “user”")
    assert page.texts("table, canvas") == []

    page.choose("#embedding", "tiny")
    page.shows("#matches td")
    bank.store.revoke_key(team)
    page.shows("#sign-in .error", "unknown or revoked")
    assert "tiny" not in page.text + page.driver.current_url
    page.driver.refresh()
    page.shows("#sign-in")
    assert page.texts(".error") == []


def test_a_new_version_is_shown_and_announced(page, bank, new_team):
    vectors = np.random.default_rng(0).normal(size=(21, 4))
    bank.store.publish("shop", range(20), vectors[:20], key="shop_id", as_of="2024-01-01")
    page.open(new_team("shop")[1], entity=3)
    page.shows("#title", "shop@1")
    bank.store.publish("shop", range(21), vectors, as_of="2024-02-01", space="same")
    page.shows("#new-version", "now shop@2")
    page.shows("#title", "shop@2")
    page.shows("#entity .key", "3")
    page.click("#new-version a", "what changed")
    page.shows("#changes", "keys gained1")


class Gateway(BaseHTTPRequestHandler):
    """Passes requests on to the test's server, except those that `server.fault` makes it fail."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault, path = self.server.fault
        if fault == "cut" and path in self.path:
            return
        if fault == "502" and path in self.path:
            reply = httpx.Response(502, html="<html><h1>Bad Gateway</h1></html>")
        else:
            headers = {"Authorization": self.headers.get("Authorization", "none")}
            reply = self.server.upstream.request(self.command, self.path, content=body, headers=headers)
        self.send_response(reply.status_code)
        self.send_header("Content-Type", reply.headers["Content-Type"])
        self.end_headers()
        self.wfile.write(reply.content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway(page, server):
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as proxy, server.http() as proxy.upstream:
        proxy.fault = (None, "")
        page.url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever).start()
        yield proxy
        proxy.shutdown()


def test_a_failing_server_gives_messages_and_the_page_recovers(page, bank, gateway):
    user = bank.store.embedding("user")
    gateway.fault = ("502", "/v1/")
    page.open(bank.keys["ads"], embedding="user", entity=17)
    page.shows("#outage", "HTTP 502")

    gateway.fault = ("502", "/neighbours")
    page.shows("#neighbours .error", "HTTP 502")
    page.shows("#map-note", "399 entities")
    gateway.fault = (None, "")
    page.click("#neighbours button", "Try again")
    page.lists("#neighbours", user.neighbours([17]).key)

    gateway.fault = ("cut", "/v1/")
    page.choose("#metric", "l2")
    page.shows("#neighbours .error", "cannot be reached")
    page.shows("#outage", "cannot be reached")
    assert page.texts("#neighbours td") == []
    gateway.fault = (None, "")
    page.lists("#neighbours", user.neighbours([17], metric="l2").key)
    assert page.texts(".error") == []
