"""A simulated shop with one of everything, in which one customer, the planted key, is the most active."""

import numpy as np
import pandas as pd

import embedbank as eb

CUSTOMERS = 120
START = pd.Timestamp("2024-01-01")
FIT = {"target": "y", "time": "time", "horizon": "1d", "preset": "fast", "folds": 2}


def customers(planted):
    others = range(1, CUSTOMERS)
    return np.array([planted, *(others if isinstance(planted, int) else (f"c{number}" for number in others))])


def rows(planted, count, seed, first_day=0, days=60):
    rng = np.random.default_rng(seed)
    who = np.where(rng.random(count) < 0.05, 0, rng.integers(0, CUSTOMERS, count))
    seconds = np.sort(rng.integers(first_day * 86400, (first_day + days) * 86400, count))
    return pd.DataFrame(
        {
            "item": (who % 4) * 5 + rng.integers(0, 7, count),
            "customer": customers(planted)[who],
            "time": START + pd.to_timedelta(seconds, "s"),
            "price": rng.random(count),
            "y": (who % 2 == 0) ^ (rng.random(count) < 0.1),
        }
    )


def labels(planted):
    return rows(planted, 1200, 9, first_day=30)


def build(store, planted):
    """Returns the planted customer's vectors."""
    keys = customers(planted)
    rng = np.random.default_rng(0)
    for month in range(2):
        purchases = rows(planted, 3000, month, 45 * month, 45).drop(columns="y")
        last = purchases[-1:].assign(customer=planted, time=purchases.time.max() + pd.Timedelta("1s"))
        store.add_events(
            "purchases", pd.concat([purchases, last]), ids=["item", "customer"], time="time", mode="append"
        )
    for plan in ("free", "pro"):
        store.add_features("plans", {"customer": keys, "plan": [plan] * len(keys)}, key="customer", mode="replace")
    store.add_features("ratings", {"item": [1, 1], "customer": keys[:2], "stars": [5, 3]}, key=["item", "customer"])
    store.add_features("fans", {"item": [1, 2], "customer": [list(keys[:3]), list(keys[1:3])]}, key="item")
    store.add_features("deleted", {"customer": keys, "age": range(len(keys))}, key="customer")
    store.delete("table", "deleted")

    vectors = rng.normal(size=(len(keys), 200)).astype(np.float32)
    store.publish("outside", keys, vectors, key="customer", as_of="2023-12-01")
    store.publish("outside", keys[1:], vectors[1:], as_of="2023-12-15", space="same")
    store.train("taste", method="svd", events="purchases", key="customer", context="item", dim=4, every="30d")
    supervised = {"target": "y", "time": "time", "horizon": "1d", "dim": 4, "epochs": 2, "as_of": "2024-04-01"}
    store.train("learned", labels=labels(planted), key="customer", ids=["item"], **supervised)
    store.train("habits", method="profile", events="purchases", key="customer", as_of="2024-03-01", dim=16)
    store.train("sales", method="profile", events="purchases", key="item", as_of="2024-03-01", dim=32)

    tickets = rows(planted, 200, 5).assign(ticket=range(200))
    tickets["text"] = [
        f"I am {who} and my item {item} is broken" for who, item in zip(tickets.customer, tickets.item, strict=False)
    ]
    store.add_events("tickets", tickets, ids=["ticket", "customer"], time="time", unique="ticket")
    store.add_events("tickets", tickets[::5].assign(price=0.0), mode="append")
    of_tickets = {"method": "ticket", "events": "tickets", "key": "ticket", "as_of": "2024-04-01"}
    store.train("topic", text="text", features=[store.versions("outside")[0].ref], **of_tickets)
    store.embedding("topic").search(["broken"], k=1)
    store.fit("route", tickets[["customer", "text", "y"]], target="y", ids=["customer"], models=["text"], folds=2)

    bought = eb.Window("purchases", by="item", agg="last", column="customer", name="last_buyer")
    rivals = eb.Window("purchases", by="item", agg="count", where={"customer": {"!=": planted}}, name="rivals")
    store.training_set(labels(planted), time="time", features=["plans:plan", "taste", bought, rivals], save="asked")
    buyers = labels(planted).rename(columns={"customer": "buyer"})
    store.training_set(buyers, time="time", features=["outside"], keys={"customer": "buyer"}, save="renamed")
    model = store.fit("churn", labels(planted), ids=["customer", "item"], tables=["purchases"], dim=2, **FIT)
    model.predict(labels(planted), record=True)
    store.embedding(store.versions("outside")[0].ref).neighbours(keys[1], 3)
    store.verify()
    return [vectors[0], *(version.lookup([planted]).vectors[0] for version in store.versions("learned"))]
