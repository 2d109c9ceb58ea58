"""An analyst's work in the explorer: search, filters, dates, versions, odd values and downloads."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from embedbank.tables.exporting.marks import guard_formulas
from tests.sharing.served import BIG_KEY, HTML_KEY

ODD_KEYS = ["a/b/../c?d#e", 'it\'s "x", y', HTML_KEY, "流量套餐", "007", "100% & more+", "=1+1", "__proto__", "a\nb"]


@pytest.fixture
def growth(bank):
    return bank.keys["growth"]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_back_forward_and_reload_keep_the_place(page, bank, growth):
    old = bank.store.embedding("user@1")
    page.open(growth)
    page.choose("#embedding", "user")
    page.type("#search", "17\n")
    page.shows("#entity .key", "17")
    page.choose("#version", "1 ·")
    page.choose("#colour", "profile:plan")
    page["#add-filter"].click()
    page.choose(".condition", "profile:plan")
    page.type(".condition input", "max")
    near = old.neighbours([17], where={"plan": "max"}).key
    page.lists("#neighbours", near)

    def assert_in_place():
        page.lists("#neighbours", near)
        assert page.texts("#title, #entity .key") == ["user@1", "17"]
        assert [page[one].get_property("value") for one in ("#colour", ".condition input")] == ["profile:plan", "max"]

    page["#neighbours td.key a"].click()
    page.lists("#neighbours", old.neighbours([near[0]], where={"plan": "max"}).key)
    page.driver.back()
    assert_in_place()
    page.driver.forward()
    page.shows("#entity .key", str(near[0]))
    page.driver.back()
    page.driver.refresh()
    assert_in_place()


def test_a_damaged_address_falls_back(page, growth):
    page.open(growth, embedding="user", entity=5, k="x", tab="?", where=["[", "7", '["a"]'], camera="a_b", colour="c")
    page.shows("#neighbours td")
    page.open(growth, embedding="user", version=99)
    page.shows(".error", "user@99")
    page.choose("#version", "Current")
    page.shows("#title", "user@2")


def test_search_by_part_of_a_key_or_a_feature(page, bank, growth):
    page.open(growth, embedding="user")
    page.type("#search", "chen number11")
    page.lists("#matches", [112, 117])
    assert page.texts("#matches th")[2] == "accounts name"
    page.type("#search", "nobody")
    page.shows("#matches", "No key or feature holds “nobody”")
    page.choose("#embedding", "tiny")
    page.type("#search", "4740993\n")
    page.shows("#entity .key", str(BIG_KEY))
    page.lists("#neighbours", bank.store.embedding("tiny").neighbours([BIG_KEY]).key)


def test_tickets_are_searched_by_meaning(page, bank, new_team):
    texts = ["my card has not arrived yet", "the card was declined at the shop", "how do I reset my pin code"]
    rows = {
        "ticket_id": range(60),
        "opened": "2024-01-02",
        "text": [f"{texts[number % 3]}, says caller {number}" for number in range(60)],
        "queue": ["cards", "payments", "pins"] * 20,
    }
    bank.store.add_events("tickets", pd.DataFrame(rows), ids=["ticket_id"], time="opened")
    bank.store.train("meaning", method="ticket", events="tickets", key="ticket_id", text="text", model=False)
    page.open(new_team("meaning", "tickets")[1], colour="tickets:queue")
    page.shows("#legend", "pins")
    page.type("#search", "forgot the pin, please reset\n")
    expected = bank.store.embedding("meaning").search("forgot the pin, please reset", show=["queue"])
    page.lists("#by-meaning", expected.key)
    assert page.column("#by-meaning", "tickets queue") == expected.queue.tolist()
    page.type("#search", "declined caller 58")
    page.lists("#matches", [58])


def test_results_never_stand_under_changed_controls(page, growth):
    page.open(growth, embedding="user", entity=17, where='["profile:plan","==","max"]')
    page.shows("#neighbours td", "max")
    rows_after_typing = """
        const input = document.querySelector('.condition input');
        input.value = 'pro';
        input.dispatchEvent(new Event('input'));
        return Promise.resolve().then(() => document.querySelectorAll('#neighbours td').length)"""
    assert page.run(rows_after_typing) == 0
    assert set(page.column("#neighbours", "profile plan")) == {"pro"}


def test_a_date_selects_the_version_and_the_features(page, bank, growth):
    page.open(growth, embedding="user", version=1, entity=4, where='["profile:minutes","<","10"]')
    page.shows("#time-notice", "are today's")
    page.shows("#neighbours", "No other entity passes")
    page.click("#time-notice a", "2024-01-01")
    then = bank.store.embedding("user", at="2024-01-01")
    page.lists("#neighbours", then.neighbours([4], where={"minutes": {"<": 10}}).key)

    page["#at"].send_keys("01042024")
    page.shows("#time-notice", "user@1 with features as of 2024-01-04")
    page.shows("#entity", "minutes1002")
    page.choose("#version", "2 ·")
    page.shows("#title", "user@2")
    assert "at" not in page.state
    page.open(growth, embedding="user", at="2020-01-01")
    page.shows("#time-notice", "no vectors as of 2020-01-01")


def test_values_are_whole_and_readable(page, bank, growth):
    page.open(growth, embedding="user", entity=1)
    page.shows("#entity", "joined2023-03-02 09:30")
    page.shows("#entity", "accounts spend1.333accounts")
    page.shows("#neighbours th", "wallet extra11")
    assert {"accounts spend", "wallet spend"} <= set(page.texts("#neighbours th"))
    clipped = "return [...document.querySelectorAll('td, dd')].filter(one => one.scrollWidth > one.clientWidth).length"
    assert page.run(clipped) == 0
    page["#digits"].click()
    page.shows("#entity", repr(1 + 1 / 3))


def test_versions_are_compared_from_the_older_and_keep_their_colours(page, growth):
    swatches = "return [...document.querySelectorAll('#legend i')].map(one => one.style.background)"
    page.open(growth, embedding="user", tab="versions", colour="profile:plan")
    page.shows("#consumers", "ads")
    page.shows("#legend li")
    colours = page.run(swatches)
    for ref in ("user@1", "user@2"):
        page.click("#versions a", ref)
        page.shows("#title", ref)
        page.shows("#changes", "keys gained0keys lost1")
        page.shows("#changes h2", "From user@1 to user@2")
        page.shows("#legend li")
        assert (page.texts("#legend li"), page.run(swatches)) == (["free", "max", "pro", "team"], colours)


def test_odd_keys_and_values_stay_text(page, bank, new_team):
    notes = ["=cmd|' /C calc'!A0", "+1+1", "@SUM(A1)", " -2+3", "'=x", "-5", "\tx", None, HTML_KEY]
    vectors = np.random.default_rng(0).normal(size=(len(ODD_KEYS), 3))
    bank.store.publish("odd", ODD_KEYS, vectors, key="code", description=HTML_KEY)
    bank.store.add_features("odd_notes", {"code": ODD_KEYS, HTML_KEY: notes}, key="code")
    page.open(new_team("odd", "odd_notes")[1], colour=f"odd_notes:{HTML_KEY}")
    page.shows("#legend", HTML_KEY)

    rows = read_csv(page.download("#matches"))
    guarded = [guard_formulas(pa.array(column)).fill_null("").to_pylist() for column in (ODD_KEYS, notes)]
    assert {row["code"]: row[f"odd_notes:{HTML_KEY}"] for row in rows} == dict(zip(*guarded, strict=True))

    for key in ODD_KEYS:
        page.click("td.key a", key)
        page.lists("#neighbours", bank.store.embedding("odd").neighbours([key]).key)
        assert page.state["entity"] == [key]
    assert (page.texts("#description"), page.texts("img")) == ([HTML_KEY], [])


def test_a_vector_column_is_explored_like_an_embedding(page, growth):
    page.open(growth, embedding="notes:text", entity=1, at="2024-01-03")
    page.lists("#neighbours", [2])
    page["#tab-versions"].click()
    page.shows(".card", "no versions")


def test_segments_and_why(page, bank, growth):
    user = bank.store.embedding("user")
    page.open(growth, embedding="user", tab="segments")
    page.choose("#segment-count", 4)
    page.until(lambda: page.texts("#legend li") == list("0123"), "four segments on the map")
    page.click(".segment a", "Look closer")
    page.shows(".segment.open", "orders item is secret")
    assert len(set(page.column(".segment.open [aria-label=sample]", "profile plan"))) == 1
    rows = read_csv(page.download(".stack > .title"))
    assert [int(row["segment"]) for row in rows] == user.segments(4).numbers.tolist()

    page["#tab-neighbours"].click()
    page.type("#search", "17\n")
    page["#neighbours .why a"].click()
    assert page.column("#why", "both have") == user.why(17, user.neighbours([17]).key[0]).in_common.tolist()


@pytest.fixture
def phone(page):
    screen = {"width": 340, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    yield page
    page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_narrow_screen_never_scrolls_sideways(phone, growth):
    phone.open(growth, embedding="user", entity=17, why=21, selected=[1, 2], where='["accounts:name","!=","x"]')
    for tab, ready in {
        "neighbours": "#why",
        "lookalikes": "#lookalikes",
        "segments": ".segment",
        "versions": "#changes",
    }.items():
        phone[f"#tab-{tab}"].click()
        phone.shows(f"{ready} td")
        phone.shows("#map-note")
        assert phone.run("return document.documentElement.scrollWidth <= document.documentElement.clientWidth"), tab
        assert phone["#map"].size["width"] > 250
