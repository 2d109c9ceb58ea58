"""Labels, with any features joined to them, as the source of a train."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embedbank.catalog.records import Use
from embedbank.errors import InputError, NotFoundError, suggest
from embedbank.joins.plan import Plan
from embedbank.joins.untimed import MissingTime, history_of
from embedbank.learning.labels import Labels, Task
from embedbank.learning.leakage.checks import check_join
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.storage.repository import Repository
from embedbank.tables.times import format_instant
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.methods import Method
from embedbank.trainers.protocol import TooLittleData, TrainingData
from embedbank.trainers.sources.protocol import Prepared
from embedbank.types import (
    Int64s,
)

FEWEST_LABELS = 20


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
