"""Labels and tables as the data that trainers are given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.catalog.records import Use
from embedbank.embeddings.versions import Version
from embedbank.errors import InputError, NotFoundError, suggest
from embedbank.joins.plan import Plan
from embedbank.joins.untimed import MissingTime, date_columns, has_history, history_of
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.checks import check_join
from embedbank.learning.preprocessing import is_list
from embedbank.storage.repository import Repository
from embedbank.tables.keys import as_keys
from embedbank.tables.revisions import Table
from embedbank.tables.times import format_instant
from embedbank.trainers.protocol import TooLittleData, TrainingData

FEWEST_LABELS = 20


def label_data(labels: Labels, key: str, ids: Sequence[str], features: Sequence[str], seed: int) -> TrainingData:
    columns = tuple(dict.fromkeys([key, *ids]))
    return TrainingData(labels.rows, key, labels.times, labels.known, labels, columns, tuple(features), seed)


def table_data(table: Table, key: str, columns: Sequence[str] | None, seed: int) -> TrainingData:
    """A table's rows: the key with these columns, or with all. Words have no column, so the key may be absent."""
    keys = [key] if key in table.schema.names else []
    scan = table.scan(None if columns is None else [*keys, *columns])
    rows = scan.rows
    if keys and not is_list(rows[key].type):
        rows = rows.set_column(rows.column_names.index(key), key, as_keys(rows[key], key))
    times, known = (scan.times, scan.known) if table.definition.time else (None, None)
    features = tuple(name for name in table.feature_columns if name != key and name in rows.column_names)
    return TrainingData(rows, key, times, known, ids=tuple(keys), features=features, seed=seed)


@dataclass(frozen=True)
class Joined:
    """Labels with all their features as columns, the names of those, and what was read from the store for them."""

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
    if leaking := barred.intersection(own):
        raise InputError(f"Column {leaking.pop()!r} gives the outcome away, so it cannot be a feature.")
    if len(own) == len(features):
        return Joined(labels, own)
    try:
        plan = Plan.resolve(store, others := [feature for feature in features if feature not in own])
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


def is_dated(data: TrainingData, table: Table | None = None) -> bool:
    """Whether the labels, or the `table` that the rows are from, hold dates. What they teach is then not static."""
    if data.labels is not None:
        return data.labels.dated
    if data.known is not None:
        return True
    return table is not None and bool(date_columns(_plain_columns(table), skip=[data.key]))


def _plain_columns(table: Table) -> pa.Table:
    """The columns that could hold dates, without the cost of reading vectors."""
    return table.scan([column.name for column in table.schema if not pa.types.is_nested(column.type)]).rows


def check_as_of(labels: Labels, as_of: int) -> None:
    """Refuse an `as_of` that the caller gave, if labels without a time hold dates from after it."""
    for name, latest in labels.dates.items():
        if latest >= as_of:
            raise MissingTime(
                f"Column {name!r} has dates up to {format_instant(latest)}, so a version as of {format_instant(as_of)} "
                f"would learn from its future. Give time={name!r} with known_at or horizon, or leave out as_of."
            )


def learns_history(store: Repository, data: TrainingData, parents: Iterable[Version | None]) -> bool:
    """A new version's `info["timed"]`: whether its rows, their features or the versions before it have a history."""
    if data.known is not None or (data.labels is not None and data.labels.joined_history):
        return True
    return any(has_history(store, parent) for parent in parents if parent is not None)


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
