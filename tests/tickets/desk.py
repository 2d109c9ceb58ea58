"""A simulated help desk. A ticket's topic decides its words and its queue's code; its channel is noise."""

import itertools

import numpy as np
import pandas as pd

import embedbank as eb

TOPICS = [
    ["my invoice is wrong", "I was charged twice", "the bill is too high", "refund my last payment"],
    ["the wifi keeps dropping", "no internet connection", "the router is offline", "broadband is very slow"],
    ["I forgot my password", "cannot log in", "my account is locked", "reset my sign-in details"],
    ["the parcel never arrived", "delivery is late", "where is my package", "the courier lost my shipment"],
]
TEXTS = [f"{topic[n]}{end}" for end, n, topic in itertools.product(["", " again today"], range(4), TOPICS)]


def day(number):
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(days=number)


def tickets(count=200, seed=0):
    """One ticket a day."""
    random = np.random.default_rng(seed)
    texts = random.integers(len(TEXTS), size=count)
    return pd.DataFrame(
        {
            "ticket": range(count),
            "user": random.integers(20, size=count),
            "opened": [day(number) for number in range(count)],
            "subject": [f"{TEXTS[text]} case {number}" for number, text in enumerate(texts)],
            "queue": [f"queue {text % 4}" for text in texts],
            "channel": random.choice(["mail", "phone", "chat"], count),
            "minutes": random.integers(100, size=count),
        }
    )


def add(store, rows, mode=None, **options):
    return store.add_events("tickets", rows, ids=["ticket", "user"], time="opened", mode=mode, **options)


def train(store, name="ticket", **options):
    """Without a pretrained model, as in the core install."""
    return store.train(name, **{"method": "ticket", "events": "tickets", "key": "ticket", "model": False} | options)


def vector_at(store, name, ticket, time):
    rows = pd.DataFrame({"ticket": [ticket], "time": [time]})
    return store.training_set(rows, time="time", features=[eb.Vectors(name, name="vector")]).to_numpy()[0]
