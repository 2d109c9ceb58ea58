"""What a timed table holds and which windows suit it. The features in `history` are built on this."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from embedbank.joins.features import AggregateName, Window
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.learning.columns import is_numeric, number_matrix, numbers
from embedbank.learning.labels import Labels
from embedbank.learning.splits import at_most
from embedbank.learning.vocabulary import Vocabulary
from embedbank.models.features.formulas import NOW, Formula
from embedbank.tables.arrays import is_text
from embedbank.tables.revisions import Table
from embedbank.tables.time_units import DAY, SECOND
from embedbank.tables.times import duration
from embedbank.text.detection import is_free_text
from embedbank.trainers.advice import advise

Key = tuple[str, ...]
"""The columns that events are grouped by. The empty key stands for the whole table."""
Length = str | None
"""A window's length. None is all history."""

LENGTHS = {
    "5m": "5 minutes", "1h": "1 hour", "3h": "3 hours", "1d": "1 day",
    "7d": "7 days", "30d": "30 days", "90d": "90 days", "365d": "365 days",
}  # fmt: skip
"""The windows on offer, and how feature names spell them."""
SECONDS_A_DAY = DAY / SECOND

# These limits bound the number of features, and so the time of a fit.
MOST_LENGTHS = 5
_DROPPED_FIRST = ("5m", "365d", "90d", "3h")
MOST_CATEGORIES = 50
"""A text column with more values than this is an ID: it is counted and pooled, not split into shares."""
MOST_SHARES = 8
MOST_COMPARED = 30
MOST_RELATED = 3
RELATED_CORRELATION = 0.7
"""A rule of thumb. The residuals of related columns add 0.008 of AUC on the spring flights of the validation cases."""


class Relation(NamedTuple):
    """Two closely correlated columns: `column` is about `slope` times `other`, plus a constant."""

    column: str
    other: str
    slope: float


class TableHistory:
    """A timed table, up to the time of the last label.

    Attributes:
        keys: The ways in which the labels match the table.
        lengths: For each key and for the whole table, the useful windows from the shortest up. The last is None.
        size: The number of events.
        mean_time: Their mean time, which orders tables from earlier to later.
        numbers: The numeric columns.
        label_numbers: The labels' own numeric columns.
        upper_quartiles: The upper quartile of each long-tailed numeric column.
        related: The most closely correlated pairs of numeric columns.
        common_values: Pairs of a categorical column and one of its common values.
        texts: The columns of free text.
        other_ids: The ID columns that the labels lack.
        lasting_ids: Those of `other_ids` whose values recur in later events, as products do and invoices do not.
    """

    def __init__(self, resolver: Resolver, table: Table, labels: Labels, keys: Sequence[Key]) -> None:
        self.table = table
        self.name = table.name
        self.keys = keys
        self.label_numbers = {name for name in labels.other_columns if is_numeric(labels.rows[name].type)}
        self._resolver = resolver
        self._windows: dict[str, Formula] = {}

        end = int(labels.asked_times.max())
        times_and_row_id = set(table.definition.roles) - set(table.definition.keys)
        taken = {column for key in keys for column in key} | times_and_row_id
        others = [name for name in table.schema.names if name not in taken]
        scan = table.scan(others, known_before=end + 1)
        start = int(scan.times.min(initial=end))
        self.size = len(scan.times)
        self.mean_time = float(scan.times.mean()) if self.size else 0.0
        self._age = NOW - (start / SECOND - 1)

        self.numbers: list[str] = []
        self.upper_quartiles: dict[str, float] = {}
        self.common_values: list[tuple[str, int | str]] = []
        self.other_ids: list[str] = []
        sample = at_most(np.arange(self.size), 50_000)
        events = scan.rows.take(sample) if others else scan.rows
        for name in others:
            self._classify(name, events[name])
        self.texts = [name for name in others if name not in table.definition.keys and is_free_text(events[name])]
        times = scan.times[sample]
        self.lasting_ids = [name for name in self.other_ids if advise(events[name], name, times).advice != "drop"]
        self.related = _related(events.select(self.numbers[:MOST_COMPARED]))

        some_labels = labels.take(at_most(np.arange(len(labels)), 2000))
        self.lengths = {key: self._useful_lengths(key, some_labels, end - start) for key in [(), *keys]}

    def window(
        self,
        key: Key,
        agg: AggregateName,
        over: Length = None,
        column: str | None = None,
        where: Mapping[str, object] | None = None,
    ) -> Formula:
        """A window aggregate of this table. Formulas that ask for the same one share a join."""
        name = f"_eb_{self.name} {(key, agg, over, column, where)}"
        if name not in self._windows:
            window = Window(self.table, by=key, agg=agg, over=over, column=column, where=where, name=name)
            self._windows[name] = Formula(name, {name: self._resolver.resolve(window)})
        return self._windows[name]

    def count(self, key: Key, over: Length = None, where: Mapping[str, object] | None = None) -> Formula:
        return self.window(key, "count", over, None, where)

    def days(self, over: Length) -> Formula:
        """How many days of a window the table covers, which is fewer than its length while the table is young."""
        return (self._age if over is None else self._age.apply("min", duration(over) / SECOND)) / SECONDS_A_DAY

    def recent(self, key: Key) -> Length:
        """The shortest useful window of a week or more."""
        return next((over for over in self.lengths[key] if over and duration(over) >= 7 * DAY), None)

    def _classify(self, name: str, values: pa.ChunkedArray) -> None:
        is_id = name in self.table.definition.keys
        if not is_id and (is_numeric(values.type) or pa.types.is_boolean(values.type)):
            self.numbers.append(name)
            amounts = numbers(values, name)
            present = amounts[np.isfinite(amounts)]
            if len(present) and len(self.upper_quartiles) < MOST_SHARES:
                low, high = np.quantile(present, [0.25, 0.75])
                if present.std() > high - low > 0:  # A long tail, whose mean a few events decide.
                    self.upper_quartiles[name] = float(high)
        elif is_id or is_text(values.type):
            vocabulary, codes = Vocabulary.coding(values)
            if len(vocabulary) <= MOST_CATEGORIES:
                shares = np.bincount(codes)[1 : MOST_SHARES + 1] / max(len(values), 1)
                found = zip(vocabulary.to_json(), shares, strict=False)
                self.common_values += [(name, value) for value, share in found if 0.01 < share < 0.99]
            elif len(vocabulary) < 0.5 * len(values):
                self.other_ids.append(name)

    def _useful_lengths(self, key: Key, labels: Labels, span: int) -> list[Length]:
        """The windows that often hold an event and are well short of the table's span, then all history."""
        fitting = [over for over in LENGTHS if duration(over) < 0.55 * span]
        plan = Plan([join for over in [None, *fitting] for join in self.count(key, over).joins.values()])
        coverage = plan.run(labels.rows.select(key), labels.asked_times).coverage
        ever, *hits = [counts["found"] for counts in coverage.values()]
        least = {over: 0.5 if duration(over) < DAY else 0.15 if over == "1d" else 0.02 for over in fitting}
        kept = [over for over, hit in zip(fitting, hits, strict=True) if hit > least[over] * ever]
        for over in _DROPPED_FIRST:
            if len(kept) > MOST_LENGTHS and over in kept:
                kept.remove(over)
        return [*kept, None]


def _related(events: pa.Table) -> list[Relation]:
    """The most closely correlated pairs of columns. Trees can hardly learn the difference between two such columns."""
    names = events.column_names
    values = number_matrix(events, names).T
    found = []
    for other, column in combinations(range(len(names)), 2):
        pair = values[[column, other]]
        pair = pair[:, np.isfinite(pair).all(axis=0)]
        if pair.size and np.ptp(pair, axis=1).all():
            covariance = np.cov(pair)
            correlation = abs(covariance[0, 1]) / np.sqrt(covariance[0, 0] * covariance[1, 1])
            if RELATED_CORRELATION < correlation < 0.999:
                slope = float(covariance[0, 1] / covariance[1, 1])
                found.append((correlation, Relation(names[column], names[other], slope)))
    return [relation for _, relation in sorted(found, reverse=True)[:MOST_RELATED]]
