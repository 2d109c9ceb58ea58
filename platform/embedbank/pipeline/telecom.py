"""A simulated telecom, for the demo. Its scores show how the tool works, and say nothing about real accuracy.

Each customer has one kind of trouble that most of their tickets are about. A label is a call to support, and whether
the customer left within 30 days. That depends on the contract, on falling usage, on the call's ticket code and on the
customer's kind of trouble. Only the codes carry the last two, and most codes are rare.

Two smaller sets of labels ask about the same customers. In a survey, those with a worse kind of trouble and falling
usage are likelier to be unhappy. Of 200 who are offered a bigger plan, the heavy users are likelier to accept.
"""

from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embedbank.aliases import Array, Int64s

Size = Literal["small", "full", "large"]
SIZES = {"small": (15_000, 12_500, 600), "full": (300_000, 250_000, 8_000), "large": (3_000_000, 2_500_000, 8_000)}
"""Label rows, users and ticket codes."""

TOPICS = (
    "billing", "outage", "roaming", "porting", "device", "coverage", "refund", "upgrade",
    "fraud", "speed", "install", "voicemail", "contract", "sim", "app", "moving",
)  # fmt: skip
MONTHS = np.arange("2024-10", "2025-08", dtype="datetime64[M]").astype("datetime64[s]")
"""Three months of history, six of labels, and the end."""
SURVEYS = 2_000
OFFERS = 200
_FIRST_LABELS = 3
_DAY = np.timedelta64(86_400, "s")


class _Telecom:
    def __init__(self, users: int, codes: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.rng = rng
        self.users = users
        self.trouble = rng.integers(0, len(TOPICS), users)
        self.contract = rng.choice(3, users, p=[0.55, 0.25, 0.2])
        self.fading = rng.random(users) ** 3
        self.topic_risk = rng.permutation(np.linspace(-1, 1, len(TOPICS)))
        self.code_risk = self.topic_risk[np.arange(codes) % len(TOPICS)] + rng.normal(0, 0.2, codes)
        self.code_names = pa.array([f"{TOPICS[code % len(TOPICS)]}-{code:04d}" for code in range(codes)])

    def times(self, count: int, start: np.datetime64 | Array) -> NDArray[np.datetime64]:
        return start + (self.rng.random(count) * (MONTHS[-1] - start)).astype("timedelta64[s]")

    def codes(self, users: Int64s) -> Int64s:
        """A ticket code for each user: four times in five of their own topic, and low numbers more often."""
        rng = self.rng
        topics = len(TOPICS)
        topic = np.where(rng.random(len(users)) < 0.8, self.trouble[users], rng.integers(0, topics, len(users)))
        in_topic = (len(self.code_names) - topic - 1) // topics + 1
        return (rng.random(len(users)) ** 1.5 * in_topic).astype(np.int64) * topics + topic

    def calls(self, users: Int64s, start: np.datetime64 | Array) -> dict[str, Array]:
        codes = self.codes(users)
        risk = 0.9 * self.code_risk[codes] + 0.6 * self.topic_risk[self.trouble[users]]
        risk += 1.6 * self.fading[users] - 0.6 * self.contract[users] - 1.7
        churned = self.rng.logistic(size=len(users)) < risk
        return {"user_id": users, "ticket_code": codes, "time": self.times(len(users), start), "churned": churned}

    def labels(self, rows: int) -> dict[str, Array]:
        """Everyone calls once. Some of those who stay call again, over 30 days later."""
        first = self.calls(np.arange(self.users), MONTHS[_FIRST_LABELS])
        free_from = first["time"] + 31 * _DAY
        again = self.rng.choice(np.flatnonzero(~first["churned"] & (free_from < MONTHS[-1])), rows - self.users, False)
        second = self.calls(again, free_from[again])
        order = np.argsort(np.concatenate([first["time"], second["time"]]), kind="stable")
        return {name: np.concatenate([first[name], second[name]])[order] for name in first}

    def tickets(self, left: NDArray[np.datetime64]) -> dict[str, Array]:
        users = self.rng.integers(0, self.users, 5 * self.users)
        opened = self.times(len(users), MONTHS[0])
        logged = opened + self.rng.exponential(6 * 3600, len(users)).astype("timedelta64[s]")
        columns = {"user_id": users, "ticket_code": self.codes(users), "opened": opened, "logged": logged}
        columns["minutes_on_hold"] = self.rng.gamma(2, 4, len(users)).round(1)
        return {name: values[opened < left[users]] for name, values in columns.items()}

    def usage(self, left: NDArray[np.datetime64], levels: Array) -> dict[str, Array]:
        """Each month's totals, dated at its end. `levels` say how much each customer uses, against the usual."""
        users = np.tile(np.arange(self.users), len(MONTHS) - 1)
        ends = MONTHS[1:].repeat(self.users)
        level = levels[users]
        columns = {"user_id": users, "month_end": ends, "minutes": self.rng.poisson(300 * level)}
        columns |= {"data_gb": self.rng.gamma(6, level).round(2), "texts": self.rng.poisson(40 * level)}
        return {name: values[ends < left[users]] for name, values in columns.items()}

    def answers(self, name: str, count: int, log_odds: Array, left: NDArray[np.datetime64]) -> dict[str, Array]:
        """Ask `count` customers a question of yes or no, each once, at a time when they have not left."""
        times = self.times(self.users, MONTHS[_FIRST_LABELS])
        users = self.rng.choice(np.flatnonzero(times < left), count, replace=False)
        return {"user_id": users, "time": times[users], name: self.rng.logistic(size=count) < log_odds[users]}

    def plans(self) -> dict[str, Array]:
        tier = self.rng.integers(0, 3, self.users)
        return {
            "user_id": np.arange(self.users),
            "plan": np.array(["basic", "plus", "unlimited"])[tier],
            "contract": np.array(["monthly", "one year", "two years"])[self.contract],
            "monthly_fee": 20 + 15 * tier - 2 * self.contract,
        }


def write(folder: Path, *, size: Size, seed: int) -> None:
    """Write plans, usage, tickets, and the labels of calls, surveys and offers, as Parquet files."""
    rows, users, codes = SIZES[size]
    telecom = _Telecom(users, codes, seed)
    labels = telecom.labels(rows)
    left = np.full(users, MONTHS[-1] + _DAY)
    left[labels["user_id"][labels["churned"]]] = labels["time"][labels["churned"]] + 30 * _DAY
    plans = telecom.plans()
    levels = telecom.rng.lognormal(0, 0.3, users) * (1 - 0.8 * telecom.fading)
    discontent = telecom.topic_risk[telecom.trouble] + 1.6 * telecom.fading - 1
    tables = {
        "plans": plans,
        "usage": telecom.usage(left, levels),
        "tickets": telecom.tickets(left),
        "labels": labels,
        "surveys": telecom.answers("unhappy", SURVEYS, discontent, left),
        "offers": telecom.answers("accepted", OFFERS, 3 * (levels - 1), left),
    }
    for name, columns in tables.items():
        if "ticket_code" in columns:
            columns["ticket_code"] = telecom.code_names.take(columns["ticket_code"])
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
