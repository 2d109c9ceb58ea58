"""The map, by mouse and by keyboard. Places on the screen are worked out here from the server's coordinates."""

import numpy as np
import pandas as pd
import pytest

webdriver = pytest.importorskip("selenium.webdriver", reason="needs selenium")
MARGIN = 18


@pytest.fixture
def places(page, bank, server):
    """Open the map, and return each entity's pixel, counted from the canvas's centre as Selenium does."""
    page.open(bank.keys["growth"], embedding="user")
    page.shows("#map-note")
    with server.http(bank.keys["growth"]) as http:
        reply = http.post("/v1/embeddings/user/map", json={}).json()
    points = pd.DataFrame({"x": reply["x"], "y": reply["y"]}, reply["keys"])
    size = page["#map"].size
    shares = (points - points.min()) / (points.max() - points.min())
    return (shares - 0.5) * [size["width"] - 2 * MARGIN, size["height"] - 2 * MARGIN]


def drag(page, *pixels):
    actions = webdriver.ActionChains(page.driver, duration=0)
    for step, (x, y) in enumerate(pixels):
        actions.move_to_element_with_offset(page["#map"], round(x), round(y))
        if step == 0:
            actions.click_and_hold()
    actions.release().perform()


def test_a_lasso_selects_what_is_inside_and_finds_look_alikes(page, bank, places):
    page["#lasso"].click()
    drag(page, (0, 0), (-200, -200), (-200, 200))
    page.shows("#lookalikes td")
    selected = list(map(int, page.state["selected"]))
    depth = np.minimum(-places.x - places.y.abs(), places.x + 200)  # How far inside the triangle each entity is.
    assert len(selected) > 5
    assert set(places.index[depth > 2]) <= set(selected) <= set(places.index[depth > -2])
    page.lists("#lookalikes", bank.store.embedding("user").lookalikes(selected, k=10).key)

    page["#clear-selection"].click()
    page.type(".paste textarea", "1\n 5\nnobody")
    page[".paste button"].click()
    page.shows("#selection", "no vector for 1 of them")
    page.lists("#lookalikes", bank.store.embedding("user").lookalikes([1, 5], k=10).key)


def test_zoom_and_drag_move_the_points_and_survive_a_reload(page, places):
    gaps = np.linalg.norm(places.to_numpy()[:, None] - places.to_numpy(), axis=2)
    loneliness = pd.Series(np.sort(gaps)[:, 1], places.index)
    key = loneliness[(places.abs() < 130).all(axis=1)].idxmax()
    page["#zoom-in"].click()
    drag(page, (0, 0), (30, -20))
    page.until(lambda: page.state.get("camera", ["0.5_"])[0][:4] != "0.5_", "the drag in the address")
    page.driver.refresh()
    page.shows("#map-note")
    drag(page, places.loc[key] * 1.5 + [30, -20])
    page.until(lambda: page.texts("#entity .key") == [str(key)], f"entity {key}")


def test_the_keyboard_moves_opens_and_selects(page, places):
    keys = webdriver.Keys
    page["#colour"].send_keys(keys.TAB)
    assert page.driver.switch_to.active_element == page["#map"]

    def after(press):
        before = page.texts(".tooltip strong")
        page["#map"].send_keys(press)
        page.until(lambda: page.texts(".tooltip strong") not in ([], before), "the cursor to move")
        return int(page.texts(".tooltip strong")[0])

    start = after(keys.ARROW_RIGHT)
    right = after(keys.ARROW_RIGHT)
    up = after(keys.ARROW_UP)
    assert places.x[right] > places.x[start] and places.y[up] < places.y[right]
    page.shows(".tooltip", f"Number{up}")
    page["#map"].send_keys(" ", "+", keys.ENTER)
    page.shows("#entity .key", str(up))
    assert (page.state["selected"], page.state["camera"][0][-4:]) == ([str(up)], "_1.5")
