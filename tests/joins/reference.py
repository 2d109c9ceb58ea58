"""Random little worlds, and the time rules written in the most naive way."""

import math
import random
import statistics
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pyarrow as pa

from embedbank.tables.writing import versions

HOUR = 3600 * 10**9
TIME = pa.timestamp("ns", "UTC")
FIRST_CORRECTED = 36
"""Worlds of this seed and later have IDs, and rows that are corrected and sent again."""
KEY_STYLES = {
    "dense": lambda n: {"a": n},
    "sparse": lambda n: {"a": (n - 2) * (2**60 + 1)},
    "text": lambda n: {"a": ["", "7", "007", "é流", "a" * 70, "a" * 71, "x"][n]},
    "composite": lambda n: {"a": [1, 11, 1, 11, 111, 2, 3][n], "b": ["11", "1", "1", "11", "", "2", "3"][n]},
}


@dataclass
class World:
    keys: list
    rows: list
    labels: list
    options: dict
    writes: list | None = None  # of a world with corrections: when each batch is written, and its rows

    def table(self, rows, **types):
        schema = {key: pa.array([KEY_STYLES[self.style](0)[key]]).type for key in self.keys} | types
        return pa.Table.from_pylist(rows, pa.schema(schema))

    def load(self, add, name, rng, **options):
        """Add the rows in several batches, so that segments, ties between them and compaction all occur."""
        types = {"t": TIME, "known": TIME, "n": pa.int64(), "x": pa.float64(), "item": pa.int64(), "tag": pa.string()}
        if self.writes is not None:
            for moment, rows in self.writes:
                with mock.patch.object(versions, "now", return_value=moment), warnings.catch_warnings(action="ignore"):
                    table = self.table(rows, id=pa.array([self.row_id(0)]).type, **types)
                    add(name, table, time="t", unique="id", mode="append", **self.options, **options)
            return
        cuts = sorted(rng.choices(range(len(self.rows) + 1), k=rng.choice([0, 0, 1, 3, 7])))
        for start, stop in zip([0, *cuts], [*cuts, len(self.rows)], strict=True):
            add(name, self.table(self.rows[start:stop], **types), time="t", mode="append", **self.options, **options)

    def row_id(self, n):
        return f"line {n}" if self.style in ("text", "sparse") else n

    def label_table(self):
        return self.table(self.labels, time=TIME)

    def own_rows(self, label):
        """The label's rows that were known by its time, oldest first."""
        key = [label[column] for column in self.keys]
        rows = [row for row in self.rows if None not in key and [row[column] for column in self.keys] == key]
        visible = [row for row in rows if row["t"] <= label["time"] and row["known"] <= label["time"]]
        visible = [row for row in visible if label["time"] < row.get("replaced", math.inf)]
        return sorted(visible, key=lambda r: (r["t"], r["known"]))

    def window(self, label, over):
        start = -(2**70) if over is None else label["time"] - over
        return [row for row in self.own_rows(label) if start <= row["t"] < label["time"]]


def make_world(seed):
    rng = random.Random(seed)
    style, lateness = list(KEY_STYLES)[seed % 4], ["none", "delay", "known_at"][seed % 3]
    span = rng.choice([6, 100, 400])

    def key(choices):
        values = KEY_STYLES[style](min(int(rng.expovariate(0.7)), choices - 1))
        return {column: None if rng.random() < 0.04 else value for column, value in values.items()}

    rows = []
    for n in range(rng.choice([0, 5, 60, 500, 500])):
        t = rng.randrange(span) * HOUR
        late = {"none": 0, "delay": 3, "known_at": rng.choice([-2, 0, 0, 1, 5, 80])}[lateness]
        x = rng.choice([None, float("nan"), 0.1, rng.gauss(0, 1), rng.gauss(5, 1), rng.gauss(-5, 1)])
        extras = {"x": x, "item": rng.choice([None, *range(12)]), "tag": rng.choice(["p", "q", "r", None])}
        rows.append({**key(6), "t": t, "known": t + late * HOUR, "n": n, **extras})
    labels = [{**key(7), "time": rng.randrange(-2, span + 9) * HOUR} for _ in range(rng.choice([1, 12, 80]))]
    options = {"none": {}, "delay": {"delay": "3h"}, "known_at": {"known_at": "known"}}[lateness]
    world = World(list(KEY_STYLES[style](0)), rows, labels, options)
    world.style = style
    if seed >= FIRST_CORRECTED:
        world.writes = with_corrections(world, rng, span)
        world.rows = versions_of(world.writes, lateness)
    return world, rng


def with_corrections(world, rng, span):
    """Share the rows among writes. Many take the ID of an earlier row and some of its values, or repeat one."""
    sent = []
    for row in world.rows:
        earlier = rng.choice(sent) if sent and rng.random() < 0.5 else {"id": world.row_id(row["n"])}
        kept = rng.choice([["id"], ["id", "t", "known"], ["id", "t", *world.keys], list(earlier)])
        sent.append(row | {name: earlier[name] for name in kept if name in earlier})
    cuts = sorted(rng.choices(range(len(sent) + 1), k=rng.choice([0, 2, 8])))
    moments = sorted(rng.randrange(span + 5) * HOUR for _ in range(len(cuts) + 1))
    return [(at, sent[start:stop]) for at, start, stop in zip(moments, [0, *cuts], [*cuts, len(sent)], strict=True)]


def versions_of(writes, lateness):
    """Every version of every row, in the order written, with when it was known and when it was replaced."""
    dated = lateness == "known_at"
    stored = []
    latest = {}
    for moment, rows in writes:
        slots = [(row["id"], row["known"] if dated else None) for row in rows]
        for at, (row, slot) in enumerate(zip(rows, slots, strict=True)):
            own_time = row["known"] if dated else row["t"] + (3 * HOUR if lateness == "delay" else 0)
            is_last = slot not in slots[at + 1 :]
            if slot not in latest and (is_last or not dated):
                since = rank = own_time if dated else -math.inf
            elif is_last and repr(row) != repr(latest[slot]):
                since = moment
                rank = own_time if dated else moment
            else:
                continue
            latest[slot] = row
            stored.append(row | {"known": max(own_time, since), "since": since, "rank": (rank, len(stored))})
    for row in stored:
        later = [other["since"] for other in stored if other["id"] == row["id"] and other["rank"] > row["rank"]]
        row["replaced"] = min(later, default=math.inf)
    return stored


def aggregate(rows, agg, column, time):
    if column is not None:
        rows = [row for row in rows if row[column] is not None and row[column] == row[column]]
    values = [row[column] for row in rows] if column else []
    if agg in ("count", "sum", "distinct", "active_days"):
        days = {row["t"] // (24 * HOUR) for row in rows}
        total = sum(values) if agg == "sum" else None
        return {"count": len(rows), "sum": total, "distinct": len(set(values)), "active_days": len(days)}[agg]
    if agg == "std":
        return statistics.stdev(values) if len(values) > 1 else None
    if not rows:
        return None
    if agg == "recent":
        return values[::-1][:10]
    if agg.startswith("since"):
        return (time - rows[0 if agg == "since_first" else -1]["t"]) / 1e9
    return {"mean": statistics.fmean, "min": min, "max": max, "last": lambda values: values[-1]}[agg](values)


def pooled(rows, vectors, time, agg, weight=None, half_life=None):
    terms = []
    for row in rows:
        size = row[weight] if weight else 1
        if row["item"] in vectors and size is not None and size == size:
            terms.append((size * (0.5 ** ((time - row["t"]) / half_life) if half_life else 1), vectors[row["item"]]))
    total = sum(size for size, _ in terms)
    if not terms or (agg == "mean" and total == 0):
        return None
    return sum(size * np.float64(vector) for size, vector in terms) / (total if agg == "mean" else 1)
