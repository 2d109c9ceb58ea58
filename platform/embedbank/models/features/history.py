"""The features that a table's history could give. Screening later keeps the few that help.

A history only ever grows, so its raw totals tell the time. Counts are therefore offered as rates and shares, and
means also as their distance from the whole table's mean over the same window.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.joins.features import Window
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.learning.columns import is_numeric, number_matrix, numbers
from embedbank.learning.labels import Labels
from embedbank.learning.splits import at_most
from embedbank.learning.vocabulary import Vocabulary
from embedbank.models.features.formulas import NOW, Formula
from embedbank.models.features.pipeline import Feature
from embedbank.tables.arrays import is_text
from embedbank.tables.revisions import Table
from embedbank.tables.times import DAY, SECOND, duration
from embedbank.trainers.advice import advise

Key = tuple[str, ...]
Length = str | None

ACTIVITY, RECENCY, AVERAGES, MIX = "activity", "recency", "averages", "category mix"
PAIRS, BACKLOG, WHOLE_TABLE, TRENDS = "ID pairs", "backlog", "whole table", "trends"
CYCLES = "cycles"
HISTORY = (ACTIVITY, RECENCY, AVERAGES, MIX, PAIRS, BACKLOG, WHOLE_TABLE, TRENDS, CYCLES)

LENGTHS = ("5m", "1h", "3h", "1d", "7d", "30d", "90d", "365d")
_FIRST_TO_GO = ("5m", "365d", "90d", "3h")
MOST_LENGTHS = 5
MOST_CATEGORIES = 50
"""A text column with more values than this is an ID: it is counted and pooled, not split into shares."""
MOST_SHARES = 8
MOST_AVERAGES = 400
"""Past this many columns times keys times lengths, averages take only the shortest length and all history."""
MOST_PAIRED_KEYS = 8
MOST_COMPARED, MOST_RELATED = 30, 3
RELATED_CORRELATION = 0.7
PRIOR_EVENTS = 5
A_DAY = DAY / SECOND


class TableHistory:
    """One timed table, as the labels can see it. `keys` are the columns that both have."""

    def __init__(self, resolver: Resolver, table: Table, labels: Labels, keys: Sequence[Key]) -> None:
        times = labels.asked_times
        self.table, self.keys, self._resolver, self._windows = table, keys, resolver, dict[str, Formula]()
        sample = at_most(np.arange(len(labels)), 2000)
        self._asked, self._times = labels.rows.take(sample), times[sample]
        self._own_numbers = {name for name in labels.other_columns if is_numeric(labels.rows[name].type)}

        matched = {column for key in keys for column in key}
        others = [name for name in table.schema.names if name not in {*matched, *table.definition.given_times}]
        scan = table.scan(others, known_before=int(times.max()) + 1)
        self.size, start = len(scan.times), int(scan.times.min(initial=times.max()))
        self.middle = float(scan.times.mean()) if self.size else 0.0
        self._span, self._age = int(times.max()) - start, NOW - (start / SECOND - 1)

        self.numbers: list[str] = []
        self.shares: list[tuple[str, Any]] = []
        self.highs: dict[str, float] = {}
        self.other_ids: list[str] = []
        sample = at_most(np.arange(self.size), 50_000)
        for name in others:
            self._classify(name, scan.rows[name].take(sample))
        self.lasting_ids = [
            name
            for name in self.other_ids
            if advise(scan.rows[name].take(sample), name, scan.times[sample]).advice != "drop"
        ]
        """Those that later events still name: a product does, and an invoice does not."""
        self.related = _related(scan.rows.select(self.numbers[:MOST_COMPARED]).take(sample))
        self.lengths = {key: self._useful_lengths(key) for key in [(), *keys]}

    def _classify(self, name: str, values: pa.ChunkedArray) -> None:
        is_id = name in self.table.definition.keys
        if not is_id and (is_numeric(values.type) or pa.types.is_boolean(values.type)):
            self.numbers.append(name)
            present = (amounts := numbers(values, name))[np.isfinite(amounts)]
            if len(present) and np.ptp(present) and len(self.highs) < MOST_SHARES:
                low, high = np.quantile(present, [0.25, 0.75])
                if present.std() > high - low > 0:  # A long tail, whose mean a few events decide.
                    self.highs[name] = float(high)
        elif is_id or is_text(values.type):
            vocabulary = Vocabulary.fit(values)
            if len(vocabulary) <= MOST_CATEGORIES:
                shares = np.bincount(vocabulary.encode(values))[1 : MOST_SHARES + 1] / max(len(values), 1)
                found = zip(vocabulary.to_json(), shares, strict=False)
                self.shares += [(name, value) for value, share in found if 0.01 < share < 0.99]
            elif len(vocabulary) < 0.5 * len(values):
                self.other_ids.append(name)

    def _useful_lengths(self, key: Key) -> list[Length]:
        """The windows that often hold an event and are well short of the table's span, then all history."""
        fitting = [over for over in LENGTHS if duration(over) < 0.55 * self._span]
        plan = Plan([join for over in [None, *fitting] for join in self.window(key, "count", over).joins.values()])
        ever, *hits = [found["found"] for found in plan.run(self._asked.select(key), self._times).coverage.values()]
        least = {over: 0.5 if duration(over) < DAY else 0.15 if over == "1d" else 0.02 for over in fitting}
        kept: list[Length] = [over for over, hit in zip(fitting, hits, strict=True) if hit > least[over] * ever]
        for over in _FIRST_TO_GO:
            if len(kept) > MOST_LENGTHS and over in kept:
                kept.remove(over)
        return [*kept, None]

    def window(self, key: Key, agg: Any, over: Length = None, column: str | None = None, where: Any = None) -> Formula:
        name = f"_eb_{self.table.name} {(key, agg, over, column, where)}"
        if name not in self._windows:
            asked = Window(self.table, by=key, agg=agg, over=over, column=column, where=where, name=name)
            self._windows[name] = Formula(name, {name: self._resolver.resolve(asked)})
        return self._windows[name]

    def count(self, key: Key, over: Length = None) -> Formula:
        return self.window(key, "count", over)

    def _days(self, over: Length) -> Formula:
        """How many days of the window the table covers."""
        return (self._age if over is None else self._age.apply("min", duration(over) / SECOND)) / A_DAY

    def feature(self, what: str, key: Key, group: str, formula: Formula, over: Length = None) -> Feature:
        """Such as `tickets: mean cost, 30d, by user_id`."""
        parts = [what, over, f"by {' and '.join(key)}" if key else "whole table"]
        return Feature.of(
            f"{self.table.name}: {', '.join(filter(None, parts))}", group if key else WHOLE_TABLE, formula
        )

    def event_features(self) -> Iterator[Feature]:
        for key in [(), *self.keys]:
            yield from self._activity(key)
            yield from self._averages(key)
            yield from self._cycles(key)
        for key in self.keys:
            yield from self._recency(key)
            yield from self._mix(key)

    def snapshot_features(self) -> Iterator[Feature]:
        """Recent means, and how far the latest value is from them."""
        key = self.keys[0]
        longer = self.lengths[key][1:] or [None]
        for column in self.numbers:
            for over in dict.fromkeys([longer[0], longer[len(longer) // 2]]):
                mean, last = self.window(key, "mean", over, column), self.window(key, "last", over, column)
                yield self.feature(f"mean {column}", key, TRENDS, mean, over)
                yield self.feature(f"change in {column}", key, TRENDS, last - mean, over)

    def _activity(self, key: Key) -> Iterator[Feature]:
        ever = self.count(key)
        for over in self.lengths[key][:-1]:
            usual = ever * self._days(over) / self._days(None)
            yield self.feature("events a day", key, ACTIVITY, self.count(key, over) / self._days(over), over)
            yield self.feature("events against usual", key, ACTIVITY, (self.count(key, over) + 1) / (usual + 1), over)
        if not key:
            return
        yield self.feature("share of all events", key, ACTIVITY, ever / (self.count(()) + 1))
        for over in self.lengths[key][-3:]:
            if over is None or duration(over) >= 30 * DAY:
                active = self.window(key, "active_days", over)
                yield self.feature("share of days active", key, ACTIVITY, active / (self._days(over) + 1), over)
        for column in self.other_ids:
            yield self.feature(f"variety of {column}", key, ACTIVITY, self.window(key, "distinct", None, column) / ever)

    def _cycles(self, key: Key) -> Iterator[Feature]:
        """Where events come by the hour, the same hours of the day and the week before say what to expect."""
        if "3h" not in self.lengths[key] or "7d" not in self.lengths[key]:
            return
        for hours, ago in ((24, "a day"), (168, "a week")):
            before, then, after = (f"{hours + shift}h" for shift in (3, 0, -3))
            usual, coming = (
                self.count(key, before) - self.count(key, then),
                self.count(key, then) - self.count(key, after),
            )
            yield self.feature(
                f"events against {ago} ago", key, CYCLES, (self.count(key, "3h") + 3) / (usual + 3), "3h"
            )
            yield self.feature(f"events in the next 3h, {ago} ago", key, CYCLES, coming)
            for column in self.numbers[:MOST_SHARES]:
                total = self.window(key, "sum", then, column) - self.window(key, "sum", after, column)
                yield self.feature(f"mean {column} in the next 3h, {ago} ago", key, CYCLES, total / coming)

    def _recency(self, key: Key) -> Iterator[Feature]:
        last, first = (self.window(key, agg) / A_DAY for agg in ("since_last", "since_first"))
        active = self.window(key, "active_days")
        yield self.feature("days since last", key, RECENCY, last)
        yield self.feature("age against the table's", key, RECENCY, first / self._days(None))
        yield self.feature("active days for its age", key, RECENCY, active / (first + 30))
        yield self.feature("usual gap", key, RECENCY, (first - last) / (active - 1))
        yield self.feature("wait against usual gap", key, RECENCY, last * active / (first + 1))

    def _above_table(self, key: Key, over: Length, own: Formula, overall: Formula) -> Formula:
        """The distance from the whole table, shrunk while the events are few."""
        count = self.count(key, over)
        return (own - overall).apply("filled") * count / (count + PRIOR_EVENTS)

    def _averages(self, key: Key) -> Iterator[Feature]:
        lengths = self.lengths[key]
        if len(self.numbers) * len(self.keys) * len(lengths) > MOST_AVERAGES:
            lengths = list(dict.fromkeys([lengths[0], None]))
        for column in self.numbers:
            for over in lengths:
                mean = self.window(key, "mean", over, column)
                yield self.feature(f"mean {column}", key, AVERAGES, mean, over)
                if key:
                    above = self._above_table(key, over, mean, self.window((), "mean", over, column))
                    yield self.feature(f"{column} above the table's", key, AVERAGES, above, over)
                if column in self.highs:
                    yield self._high_share(key, column, over)
                if key and len(self.keys) <= 3:
                    total = self.window(key, "sum", over, column)
                    yield self.feature(f"{column} a day", key, AVERAGES, total / self._days(over), over)
            if key:
                yield self.feature(f"last {column}", key, AVERAGES, self.window(key, "last", None, column))
            for agg in ("min", "max", "std") if key and len(self.keys) <= 3 else ():
                over = lengths[-2:][0]
                yield self.feature(f"{agg} {column}", key, AVERAGES, self.window(key, agg, over, column), over)
            if key and column in self._own_numbers:
                unusual = Formula(column) - self.window(key, "mean", None, column)
                yield self.feature(f"the row's {column} above usual", key, AVERAGES, unusual)
        for (column, other, slope), over in product(self.related, lengths):
            rest = self.window(key, "mean", over, column) - self.window(key, "mean", over, other) * slope
            yield self.feature(f"{column} beyond what {other} explains", key, AVERAGES, rest, over)

    def _high_share(self, key: Key, column: str, over: Length) -> Feature:
        """The share of events in the column's top quarter, drawn towards a quarter while they are few."""
        high = self.window(key, "count", over, None, {column: {">": self.highs[column]}})
        share = (high + PRIOR_EVENTS / 4) / (self.count(key, over) + PRIOR_EVENTS)
        return self.feature(f"share of high {column}", key, AVERAGES, share, over)

    def _mix(self, key: Key) -> Iterator[Feature]:
        recent = next((over for over in self.lengths[key] if over and duration(over) >= 7 * DAY), None)
        for column, value in self.shares[: MOST_AVERAGES // (2 * len(self.keys))]:
            for over in dict.fromkeys([recent, None]):
                own, overall = (
                    self.window(by, "count", over, None, {column: value}) / self.count(by, over) for by in (key, ())
                )
                yield self.feature(
                    f"share of {column} {value}", key, MIX, self._above_table(key, over, own, overall), over
                )

    def pair_features(self) -> Iterator[Feature]:
        """How usual it is for the row's two IDs to meet."""
        for first, second in combinations([key for key in self.keys if len(key) == 1][:MOST_PAIRED_KEYS], 2):
            together = self.count(first + second) + 0.5
            for key, other in ((first, second), (second, first)):
                yield self.feature(f"share with this {other[0]}", key, PAIRS, together / (self.count(key) + 1))


def _related(events: pa.Table) -> list[tuple[str, str, float]]:
    """The columns that go most closely with an earlier one, and the slope. Trees cannot find the gap between such."""
    names, values = events.column_names, number_matrix(events, events.column_names).T
    found = []
    for other, column in combinations(range(len(names)), 2):
        pair = values[[column, other]]
        pair = pair[:, np.isfinite(pair).all(axis=0)]
        if pair.size and np.ptp(pair, axis=1).all():
            (own, shared), (_, others) = np.cov(pair)
            if RELATED_CORRELATION < (correlation := abs(shared) / np.sqrt(own * others)) < 0.999:
                found.append((correlation, (names[column], names[other], float(shared / others))))
    return [relation for _, relation in sorted(found, reverse=True)[:MOST_RELATED]]


def backlog_features(one: TableHistory, other: TableHistory) -> Iterator[Feature]:
    """If two tables look like the starts and the ends of the same things, what has started and not yet ended."""
    starts, ends = sorted((one, other), key=lambda history: history.middle)
    if not 0.5 * starts.size < ends.size < 1.1 * starts.size:
        return
    everyone = starts.count(()) - ends.count(())
    for key in starts.keys:
        if key in ends.keys:
            waiting, name = starts.count(key) - ends.count(key), f"not yet in {ends.table.name}"
            yield starts.feature(name, key, BACKLOG, waiting)
            recent = next((over for over in starts.lengths[key] if over and duration(over) >= 7 * DAY), None)
            yield starts.feature(
                f"{name} against arrivals", key, BACKLOG, (waiting + 1) / (starts.count(key, recent) + 1)
            )
            for over in dict.fromkeys([recent, None]):
                fair = starts.count(key, over) * everyone / (starts.count((), over) + 1)
                yield starts.feature(f"{name} against its share", key, BACKLOG, (waiting + 2) / (fair + 2), over)
