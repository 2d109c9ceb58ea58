"""The features that summarise a table's past, with a function for each group. `selection` keeps the few that help.

A table only grows, so its raw totals would tell a model the time. Counts are therefore offered as rates and shares,
and means also as their distance from the whole table's mean over the same window.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, product
from typing import NamedTuple

from embedbank.models.features import groups
from embedbank.models.features.formulas import Formula
from embedbank.models.features.pipeline import ModelFeature
from embedbank.models.features.table_history import LENGTHS, MOST_SHARES, SECONDS_A_DAY, Key, Length, TableHistory
from embedbank.tables.time_units import DAY
from embedbank.tables.times import duration

# These limits bound the number of features, and so the time of a fit.
MOST_AVERAGES = 400
"""Past this many columns times keys times lengths, averages take only the shortest length and all history."""
MOST_PAIRED_KEYS = 8
FEW_KEYS = 3
"""Totals, extremes and spreads are offered only for a table that the labels match in at most this many ways."""

PRIOR_EVENTS = 5
"""An entity's means and shares are shrunk as if it had this many more events of the usual kind. A rule of thumb."""


class Summary(NamedTuple):
    """A feature of one key. In its `title`, `{}` stands for the table and the key."""

    title: str
    formula: Formula
    over: Length = None


def event_features(table: TableHistory) -> Iterator[ModelFeature]:
    """The features of one event table, for the whole table and for each key."""
    for key in [(), *table.keys]:
        yield from _named(table, key, groups.ACTIVITY, _activity(table, key))
        yield from _named(table, key, groups.AVERAGES, _averages(table, key))
        yield from _named(table, key, groups.CYCLES, _cycles(table, key))
    for key in table.keys:
        yield from _named(table, key, groups.RECENCY, _recency(table, key))
        yield from _named(table, key, groups.MIX, _category_mix(table, key))


def trend_features(table: TableHistory) -> Iterator[ModelFeature]:
    """How the numbers of a feature table that has a time have moved."""
    return _named(table, table.keys[0], groups.TRENDS, _trends(table, table.keys[0]))


def pair_features(table: TableHistory) -> Iterator[ModelFeature]:
    """How often two of the row's IDs come together."""
    for first, second in combinations([key for key in table.keys if len(key) == 1][:MOST_PAIRED_KEYS], 2):
        together = table.count(first + second) + 0.5
        for key, other in ((first, second), (second, first)):
            share = Summary(f"Share of {{}} that have this {other[0]}", together / (table.count(key) + 1))
            yield from _named(table, key, groups.PAIRS, [share])


def backlog_features(one: TableHistory, other: TableHistory) -> Iterator[ModelFeature]:
    """What has started and not yet ended, if two tables look like the starts and the ends of the same things."""
    starts, ends = sorted((one, other), key=lambda table: table.mean_time)
    if 0.5 * starts.size < ends.size < 1.1 * starts.size:
        for key in starts.keys:
            if key in ends.keys:
                yield from _named(starts, key, groups.BACKLOG, _backlog(starts, ends, key))


def _named(table: TableHistory, key: Key, group: str, summaries: Iterable[Summary]) -> Iterator[ModelFeature]:
    """Features with names such as "Mean cost in tickets of this user_id (30 days)"."""
    subject = f"{table.name} of this {' and '.join(key)}" if key else f"all {table.name}"
    for title, formula, over in summaries:
        name = title.replace("{}", subject) + (f" ({LENGTHS[over]})" if over else "")
        yield ModelFeature.of(name, group if key else groups.WHOLE_TABLE, formula)


def _activity(table: TableHistory, key: Key) -> Iterator[Summary]:
    ever = table.count(key)
    for over in table.lengths[key][:-1]:
        count = table.count(key, over)
        usual = ever * table.days(over) / table.days(None)
        yield Summary("Daily number of {}", count / table.days(over), over)
        yield Summary("Number of {}, against the usual number", (count + 1) / (usual + 1), over)
    if not key:
        return
    yield Summary("Number of {}, as a share of all", ever / (table.count(()) + 1))
    for over in table.lengths[key][-3:]:
        if over is None or duration(over) >= 30 * DAY:
            active = table.window(key, "active_days", over)
            yield Summary("Share of days with {}", active / (table.days(over) + 1), over)
    for column in table.other_ids:
        yield Summary(f"Variety of {column} in {{}}", table.window(key, "distinct", None, column) / ever)


def _averages(table: TableHistory, key: Key) -> Iterator[Summary]:
    lengths = table.lengths[key]
    if len(table.numbers) * len(table.keys) * len(lengths) > MOST_AVERAGES:
        lengths = list(dict.fromkeys([lengths[0], None]))
    detailed = bool(key) and len(table.keys) <= FEW_KEYS
    for column in table.numbers:
        values = f"{column} in {{}}"
        for over in lengths:
            mean = table.window(key, "mean", over, column)
            yield Summary(f"Mean {values}", mean, over)
            if key:
                above = _shrunk(mean - table.window((), "mean", over, column), table.count(key, over))
                yield Summary(f"Mean {values}, above the overall mean", above, over)
            if column in table.upper_quartiles:
                high = table.count(key, over, {column: {">": table.upper_quartiles[column]}})
                share = (high + PRIOR_EVENTS / 4) / (table.count(key, over) + PRIOR_EVENTS)
                yield Summary(f"Share of high {values}", share, over)
            if detailed:
                total = table.window(key, "sum", over, column)
                yield Summary(f"Daily total of {values}", total / table.days(over), over)
        if key:
            yield Summary(f"Last {values}", table.window(key, "last", None, column))
        if detailed:
            longest = lengths[-2:][0]
            yield Summary(f"Lowest {values}", table.window(key, "min", longest, column), longest)
            yield Summary(f"Highest {values}", table.window(key, "max", longest, column), longest)
            yield Summary(f"Spread of {values}", table.window(key, "std", longest, column), longest)
        if key and column in table.label_numbers:
            above = Formula(column) - table.window(key, "mean", None, column)
            yield Summary(f"This row's {column}, above its mean in {{}}", above)
    for (column, other, slope), over in product(table.related, lengths):
        residual = table.window(key, "mean", over, column) - table.window(key, "mean", over, other) * slope
        yield Summary(f"Mean {column} beyond what {other} explains, in {{}}", residual, over)


def _cycles(table: TableHistory, key: Key) -> Iterator[Summary]:
    """For tables with events every few hours: the same hours a day and a week earlier."""
    if "3h" not in table.lengths[key] or "7d" not in table.lengths[key]:
        return
    for hours, earlier in ((24, "a day earlier"), (168, "a week earlier")):
        before, then, after = (f"{hours + shift}h" for shift in (3, 0, -3))
        past = table.count(key, before) - table.count(key, then)
        coming = table.count(key, then) - table.count(key, after)
        yield Summary(f"Number of {{}}, against {earlier}", (table.count(key, "3h") + 3) / (past + 3), "3h")
        yield Summary(f"Number of {{}} in the next 3 hours, {earlier}", coming)
        for column in table.numbers[:MOST_SHARES]:
            total = table.window(key, "sum", then, column) - table.window(key, "sum", after, column)
            yield Summary(f"Mean {column} in {{}} in the next 3 hours, {earlier}", total / coming)


def _recency(table: TableHistory, key: Key) -> Iterator[Summary]:
    last = table.window(key, "since_last") / SECONDS_A_DAY
    first = table.window(key, "since_first") / SECONDS_A_DAY
    active = table.window(key, "active_days")
    yield Summary("Days since the last of the {}", last)
    yield Summary("Days since the first of the {}, against the table's age", first / table.days(None))
    yield Summary("Share of days with {}, since the first", active / (first + 30))
    yield Summary("Usual gap in days between {}", (first - last) / (active - 1))
    yield Summary("Days since the last of the {}, against the usual gap", last * active / (first + 1))


def _category_mix(table: TableHistory, key: Key) -> Iterator[Summary]:
    for column, value in table.common_values[: MOST_AVERAGES // (2 * len(table.keys))]:
        for over in dict.fromkeys([table.recent(key), None]):
            own, overall = (table.count(by, over, {column: value}) / table.count(by, over) for by in (key, ()))
            above = _shrunk(own - overall, table.count(key, over))
            yield Summary(f"Share of {{}} with {column} = {value}, above the overall share", above, over)


def _trends(table: TableHistory, key: Key) -> Iterator[Summary]:
    longer = table.lengths[key][1:] or [None]
    for column, over in product(table.numbers, dict.fromkeys([longer[0], longer[len(longer) // 2]])):
        mean = table.window(key, "mean", over, column)
        yield Summary(f"Mean {column} in {{}}", mean, over)
        yield Summary(f"Last {column} in {{}}, above its mean", table.window(key, "last", over, column) - mean, over)


def _backlog(starts: TableHistory, ends: TableHistory, key: Key) -> Iterator[Summary]:
    title = f"Number of {{}} not yet in {ends.name}"
    own = starts.count(key) - ends.count(key)
    overall = starts.count(()) - ends.count(())
    recent = starts.recent(key)
    yield Summary(title, own)
    yield Summary(f"{title}, against new ones", (own + 1) / (starts.count(key, recent) + 1), recent)
    for over in dict.fromkeys([recent, None]):
        usual = starts.count(key, over) * overall / (starts.count((), over) + 1)
        yield Summary(f"{title}, against the usual number", (own + 2) / (usual + 2), over)


def _shrunk(difference: Formula, count: Formula) -> Formula:
    """A difference from the whole table, shrunk towards zero while the events are few."""
    return difference.apply("filled") * count / (count + PRIOR_EVENTS)
