"""What `train` learns from: a stored table, or labels. A profile's several tables are in `profile/source.py`.

A new kind of source is a class here that follows `Source`, and a branch in `train` that opens it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Int64s, Json
from embedbank.catalog.records import Use
from embedbank.errors import InputError, NotFoundError, suggest
from embedbank.joins.plan import Plan
from embedbank.joins.untimed import MissingTime, date_columns, history_of
from embedbank.learning.columns import is_id_list
from embedbank.learning.labels import Labels, Task
from embedbank.learning.leakage.checks import check_join
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.storage.repository import Repository
from embedbank.tables.keys import as_keys
from embedbank.tables.revisions import Table
from embedbank.tables.times import format_instant
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.methods import Method
from embedbank.trainers.protocol import TooLittleData, TrainingData

FEWEST_LABELS = 20


@dataclass(frozen=True)
class Prepared:
    """A source's rows, ready for a trainer.

    Attributes:
        data: The rows of all the cut-offs.
        info: What each version records about the source. "sources" lists the refs read from the store, for lineage.
        static: Whether the rows are free of times and dates, so that what they teach holds at any time.
        columns: The columns whose change makes a repeated train fit again. None means all.
        tables: The tables that an encoder will go on reading, by name.
    """

    data: TrainingData
    info: Json
    static: bool
    columns: Sequence[str] | None = None
    tables: Mapping[str, Table] = field(default_factory=dict)


class Source(Protocol):
    """Rows to learn from. `train` plans its cut-offs from `known`, and then calls `prepare`."""

    @property
    def known(self) -> Int64s | None:
        """When each row became known, in nanoseconds, or None if the rows have no time."""
        ...

    def prepare(self, schedule: Schedule) -> Prepared:
        """Return the rows for these cut-offs. Rows known later may stay, since the backfill cuts them off."""
        ...


class TableSource:
    """The key of a table, with the columns that the method reads."""

    def __init__(self, table: Table, method: Method, key: str, seed: int) -> None:
        table.check_columns([] if method.embeds_words else [key])
        self._table = table
        self._data = table_data(table, key, method.reads, seed)
        self.known = known_by_own_dates(table, self._data)

    def prepare(self, schedule: Schedule) -> Prepared:
        info = {"digest": self._table.digest, "sources": [self._table.ref]}
        return Prepared(self._data, info, static=self.known is None and not self._has_dates())

    def _has_dates(self) -> bool:
        plain = [column.name for column in self._table.schema if not pa.types.is_nested(column.type)]
        return bool(date_columns(self._table.scan(plain).rows, skip=[self._data.key]))


def table_data(table: Table, key: str, columns: Sequence[str] | None, seed: int) -> TrainingData:
    """Read a table's key with these columns, or with all. Words have no column, so the key may be absent."""
    keys = [key] if key in table.schema.names else []
    scan = table.scan(None if columns is None else [*keys, *columns], versions=True)
    rows = scan.rows
    if keys and not is_id_list(rows[key].type):
        rows = rows.set_column(rows.column_names.index(key), key, as_keys(rows[key], key))
    times, known = (scan.times, scan.known) if table.definition.time else (None, None)
    features = tuple(name for name in table.feature_columns if name != key and name in rows.column_names)
    return TrainingData(rows, key, times, known, ids=tuple(keys), features=features, seed=seed, replaced=scan.replaced)


def known_by_own_dates(table: Table, data: TrainingData) -> Int64s | None:
    """When the rows of `table_data` became known, going by their own dates, for planning cut-offs.

    A correction without a date is known from the moment it was written. That may be years after the newest row, and a
    version put there would come before those of all the months that are yet to be loaded.
    """
    if data.times is None or not table.has_corrections:
        return data.known
    known_at = table.definition.known_at
    known = data.times + table.definition.delay
    if known_at is None:
        return known
    given = table.scan([known_at], versions=True).rows[known_at].cast(pa.int64())
    return np.maximum(data.times, pc.coalesce(given, known).to_numpy())


@dataclass(frozen=True)
class LabelSource:
    """Labels, with the roles that the caller gave their columns. The first of `ids` is the key."""

    store: Repository
    labels: Labels
    method: Method
    ids: Sequence[str]
    features: Sequence[object]
    targets: Sequence[str]
    task: Task | dict[str, Task] | None
    seed: int

    @property
    def known(self) -> Int64s | None:
        return self.labels.known

    def prepare(self, schedule: Schedule) -> Prepared:
        last = schedule.cutoffs[-1]
        if schedule.as_of is not None:
            _check_as_of(self.labels, schedule.cutoffs[0])
        joined = with_features(self.store, self.labels, self.features, last - 1)
        data = label_data(joined.labels, self.ids[0], self.ids, joined.features, self.seed)
        refs = [f"{use.name}@{max(use.numbers)}" for use in joined.uses if use.numbers]
        roles = {"target": list(self.targets), "ids": list(data.ids), "features": joined.features, "task": self.task}
        info = {"labels": roles | {"fingerprint": fingerprint(self.labels.known_before(last))}, "sources": refs}
        # A trainer that does not say what it reads may read any column. `leaves` does so only if given no features.
        reads_all = self.method.reads is None and not (self.method.info["method"] == "leaves" and data.features)
        columns = None if reads_all else [*data.ids, *data.features, *self.targets, *(self.method.reads or ())]
        return Prepared(data, info, static=not joined.labels.dated and not refs, columns=columns)


def label_data(labels: Labels, key: str, ids: Sequence[str], features: Sequence[str], seed: int) -> TrainingData:
    """Labels as the data of a trainer."""
    columns = tuple(dict.fromkeys([key, *ids]))
    return TrainingData(labels.rows, key, labels.times, labels.known, labels, columns, tuple(features), seed)


@dataclass(frozen=True)
class Joined:
    """Labels with all their features as columns, the features' names, and what they read from the store."""

    labels: Labels
    features: list[str]
    uses: Sequence[Use] = ()


def with_features(store: Repository, labels: Labels, features: Sequence[Any], until: int | None = None) -> Joined:
    """Join the store's features at each label's time.

    A feature is a column of the labels, or anything that `training_set` takes. Static labels are joined at their `at`,
    or now, but no later than `until`, the last moment that the caller may learn from.
    """
    if until is not None and labels.at is not None and labels.at > until + 1:
        raise InputError(f"at ({format_instant(labels.at)}) is after as_of. Give an earlier at, or a later as_of.")
    own = [name for name in features if isinstance(name, str) and name in labels.rows.column_names]
    barred = {labels.known_at, *(target.name for target in labels.targets)}
    leaking = barred.intersection(own)
    if leaking:
        raise InputError(f"Column {leaking.pop()!r} gives the outcome away, so it cannot be a feature.")
    others = [feature for feature in features if feature not in own]
    if not others:
        return Joined(labels, own)
    try:
        plan = Plan.resolve(store, others)
    except NotFoundError as error:
        hints = (suggest(name, labels.other_columns) for name in others if isinstance(name, str))
        raise NotFoundError(f"{error} Nor do the labels have such a column.{next(filter(None, hints), '')}") from error
    check_join(store, plan, labels)
    times = np.minimum(labels.asked_times, until) if labels.static and until is not None else labels.asked_times
    joined = dict(plan.run(labels.rows, times).features)
    if clash := joined.keys() & set(labels.rows.column_names):
        raise InputError(f"The labels have a column {clash.pop()!r}, and so do the features. Rename one.")
    versions = tuple(version for release in plan.releases for version in release.versions)
    labels = replace(labels, joined_versions=versions, joined_history=history_of(store, plan) is not None)
    return Joined(labels.with_columns(joined), [*own, *joined], plan.uses)


def _check_as_of(labels: Labels, as_of: int) -> None:
    """Refuse an `as_of` that the caller gave, if labels without a time hold dates from after it."""
    for name, latest in labels.dates.items():
        if latest >= as_of:
            raise MissingTime(
                f"Column {name!r} has dates up to {format_instant(latest)}, so a version as of {format_instant(as_of)} "
                f"would learn from its future. Give time={name!r} with known_at or horizon, or leave out as_of."
            )


def known_labels(data: TrainingData, method: str, *, narrow: bool = True) -> Labels:
    """The labels to learn from, if they are enough. With `narrow`, later labels have no say in tasks or classes."""
    if data.labels is None:
        raise InputError(f"{method} learns from labels. Give labels and target, or choose svd or skipgram.")
    labels = replace(data.labels, ids=data.ids)
    if len(labels) < FEWEST_LABELS:
        raise TooLittleData(
            f"Only {len(labels)} labels were known in time, and {method} needs at least {FEWEST_LABELS}. "
            "Give more labels or a later as_of."
        )
    for target in labels.targets:
        if (target.values == target.values[0]).all():
            raise TooLittleData(
                f"Target {target.name!r} has one class in the labels known in time. Give a later as_of."
            )
    return labels.narrowed() if narrow else labels
