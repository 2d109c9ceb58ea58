"""/docs is enough by itself: every route has examples, limits and statuses, and every field is explained."""

import httpx
import pyarrow as pa
import pytest

from tests.explorer.browser import Page, chromium
from tests.servers import wait_until
from tests.sharing.test_access import ROUTES, ask

JSON = "application/json"


@pytest.fixture(scope="module")
def document(teams):
    return teams[None].get("/openapi.json").json()


def resolved(document, schema):
    return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def test_every_field_has_a_description(document):
    schemas = document["components"]["schemas"]
    fields = {
        f"{name}.{field}": about for name in schemas for field, about in schemas[name].get("properties", {}).items()
    }
    assert len(fields) > 200
    assert [name for name, about in fields.items() if not about.get("description")] == []


@pytest.mark.parametrize("route", [route for route in ROUTES if route[1] != "/metrics"], ids=" ".join)
def test_a_route_has_limits_statuses_and_examples_that_fit_its_schemas(document, route):
    from jsonschema import validate

    operation = document["paths"][route[1]][route[0].lower()]
    assert len(operation["summary"]) > 20
    assert operation["responses"].keys() >= {"200", "401", "404", "422", "429", "503"}
    reply = operation["responses"]["200"]["content"][JSON]
    validate(reply["example"], reply["schema"] | {"components": document["components"]})
    if route[0] == "POST":
        assert "Limits:" in operation["description"]
        request = resolved(document, operation["requestBody"]["content"][JSON]["schema"])
        validate(request["examples"][0], request | {"components": document["components"]})


@pytest.mark.parametrize("route", [route for route in ROUTES if route[1] != "/metrics"], ids=" ".join)
def test_a_real_reply_has_the_documented_fields(document, teams, churn, route):
    from jsonschema import validate

    schema = document["paths"][route[1]][route[0].lower()]["responses"]["200"]["content"][JSON]["schema"]
    reply = ask(teams["growth"], route).json()
    validate(reply, schema | {"components": document["components"]})
    assert reply.keys() <= resolved(document, schema)["properties"].keys()


def test_the_example_of_an_arrow_body_runs(document, api, world, churn):
    code = document["info"]["description"].partition("```python")[2].partition("```")[0]
    rows = {"user_id": [1, 2]}
    names = {"pyarrow": pa, "httpx": httpx, "table": pa.table(rows), "url": api.url, "key": world.keys["growth"]}
    exec(code, names)
    assert names["predictions"].to_pylist() == churn.predict(rows, at="2025-04-01").tolist()


def test_a_route_can_be_tried_in_the_page_which_loads_nothing_from_elsewhere(api, world, tmp_path):
    with chromium(tmp_path) as driver:
        page = Page(driver, api.url, tmp_path)
        driver.get(f"{api.url}/docs")

        def click(selector):
            wait_until(lambda: driver.find_elements("css selector", selector), selector)
            page.run("document.querySelector(arguments[0]).click()", selector)

        click(".btn.authorize")
        driver.find_element("css selector", ".auth-container input").send_keys(world.keys["ads"])
        for selector in (
            ".auth-btn-wrapper .authorize",
            ".btn-done",
            "[data-path$='/lookup']",
            ".try-out__btn",
            ".execute",
        ):
            click(selector)
        answer = "return document.querySelector('.live-responses-table')?.innerText ?? ''"
        wait_until(lambda: '"found"' in page.run(answer), "the reply")
        assert driver.get_log("browser") == []
        loaded = page.run("return performance.getEntriesByType('resource').map(one => one.name)")
        assert {url.startswith(api.url) for url in loaded} == {True}
