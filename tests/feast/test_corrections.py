"""Feast's clients see corrections, and columns that came later, as a training set does."""

import numpy as np
import pandas as pd
import pytest

import embedbank as eb
from tests.feast.clients import day, history, plugged, stock

pytestmark = pytest.mark.filterwarnings("ignore::embedbank.TableWarning")


@pytest.mark.parametrize("client", [stock, plugged])
def test_rows_that_moved_to_other_keys_and_times(store, client):
    rng = np.random.default_rng(0)

    def seconds(count, days):
        return pd.to_timedelta(rng.choice(days * 86400, count, replace=False), unit="s")

    for week in range(4):
        rows = {
            "line": rng.choice(40, 25, replace=False),
            "user": rng.integers(0, 9, 25),
            "shop": rng.integers(0, 5, 25),
        }
        known = day(8 + 7 * week) + seconds(25, 7)
        rows |= {"at": known - pd.Timedelta("1s") - seconds(25, 9), "known": known}
        rows |= {"cost": rng.integers(0, 99, 25) + (week > 1) / 2} | ({"note": ["new"] * 25} if week == 2 else {})
        roles = {"time": "at", "known_at": "known", "unique": "line", "mode": "append"}
        store.add_events("lines", rows, ids=["user", "shop"], **roles)
        store.add_features("recent", rows, key="user", ttl="6d", **roles)
    store.gc()

    labels = pd.DataFrame({"user": rng.integers(0, 10, 600), "shop": rng.integers(0, 5, 600)})
    labels["event_timestamp"] = day(1) + seconds(600, 45)
    for view, table, by in [
        ("lines", "lines", "user"),
        ("lines__by_shop", "lines", "shop"),
        ("recent", "recent", "user"),
    ]:
        asked = labels[[by, "event_timestamp"]]
        features = [eb.Columns(table, ["line", "cost", "note"], by=by)]
        ours = store.training_set(asked, time="event_timestamp", features=features).features
        theirs = history(
            client(store.root), asked, [f"{view}:{name}" for name in ours], filter_by_created_timestamp=True
        )
        assert theirs == {name: values.to_pylist() for name, values in ours.items()}
