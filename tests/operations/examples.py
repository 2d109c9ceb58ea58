"""Small writes that can be told apart by one number."""

import numpy as np

USERS = 3000  # enough for the files to have caches
ROWS = {"user": [0, 1, USERS]}


def add(store, value, mode="replace"):
    rows = {
        "user": np.arange(USERS),
        "x": np.full(USERS, float(value)),
        "noise": np.random.default_rng(0).random(USERS),
    }
    rows["more"] = rows["noise"] * 2
    return store.add_features("usage", rows, key="user", mode=mode)


def publish(store, value):
    vectors = np.random.default_rng(value).normal(size=(USERS, 8))
    vectors[:, 0] = value
    return store.publish("user_vector", np.arange(USERS), vectors, key="user", as_of="2024-01-01", space="same")


def values(store):
    """The numbers of the current revision and version."""
    row = store.online(ROWS, ["usage:x", "user_vector"]).to_arrow().to_pylist()[0]
    return row["x"], row["user_vector"][0]


def stored_files(store):
    return {path.name for path in store.files.folder.iterdir()}
