"""A plan: a list of joins, ready to run on any rows and to be saved with a model or a training set."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int64s
from embedbank.arguments import as_tuple
from embedbank.catalog.records import Use
from embedbank.embeddings.releases import Release
from embedbank.errors import InputError, check_columns
from embedbank.joins.asof import join_columns
from embedbank.joins.calendar import join_calendar
from embedbank.joins.features import Feature, FeatureLike
from embedbank.joins.request import Output, Request
from embedbank.joins.resolve import Resolver
from embedbank.joins.resolved import CalendarJoin, ColumnsJoin, EmbeddingJoin, Join, WindowJoin
from embedbank.joins.saved_plans import SavedPlan, load_joins, save_joins
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.vectors import check_leakage, join_vectors
from embedbank.joins.windows.join import WindowStep
from embedbank.joins.windows.pooling import join_history, join_pool
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import STATIC, Table
from embedbank.tables.times import nanoseconds

Step = Callable[[Request, Output], None]

_STEPS: dict[str, Callable[[list[Any]], Step]] = {
    "columns": lambda joins: partial(join_columns, joins),
    "window": WindowStep,
    "vectors": lambda joins: partial(join_vectors, *joins),
    "history": lambda joins: partial(join_history, *joins),
    "pool": lambda joins: partial(join_pool, *joins),
    "calendar": lambda joins: partial(join_calendar, *joins),
}
"""What runs each kind of join. Columns or windows of one table and key share a step, and other joins run alone."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Joins in the order asked. Their revisions and releases are pinned, so later writes do not change the result."""

    features: Sequence[Join]

    @classmethod
    def resolve(
        cls,
        store: Repository,
        features: Iterable[FeatureLike] | str,
        keys: Mapping[str, str] | None = None,
        full_names: bool = False,
    ) -> "Plan":
        """Resolve what a user asked for. A request of plain values is cached until the next write."""
        asked: tuple[FeatureLike, ...] = as_tuple(features)
        if features is None:
            raise InputError("None is not a feature. Give a list such as ['usage:minutes', 'user'].")
        cache = store.until_next_write()
        request = _as_text([asked, keys, full_names])
        plan = cache.find((Plan, request))
        if plan is not None:
            return plan
        plan = cls.of(Resolver(store, keys, full_names), asked)
        if request is not None and plan.in_catalog:
            cache.put((Plan, request), plan)
        return plan

    @classmethod
    def of(cls, resolver: Resolver, features: Iterable[FeatureLike]) -> "Plan":
        """Resolve features with a given resolver, and check that their names differ."""
        plan = cls([resolver.resolve(feature) for feature in features])
        for name, count in Counter(plan.outputs).items():
            if count > 1:
                raise InputError(
                    f"Two features would be named {name!r}. Ask for it once, pass full_names=True to put the "
                    "table's name before each column, or give the feature a name= or prefix=."
                )
        return plan

    @classmethod
    def from_json(cls, store: Repository, saved: SavedPlan, *, current_tables: bool = True) -> "Plan":
        """Load a saved plan with its own releases, on the tables as they are now or else as they were."""
        return cls(load_joins(store, saved, current_tables=current_tables))

    def to_json(self) -> SavedPlan:
        """Return the plan as JSON. Its embeddings must be published."""
        return save_joins(self.features, self.tables, self.releases)

    def run(self, rows: pa.Table, times: Int64s) -> TrainingSet:
        """Join the features to these rows, each row as of its time."""
        check_label_columns(rows.schema.names, self.inputs, self.outputs)
        for release in self.guarded_releases:
            check_leakage(release, times)
        request = Request(rows, times)
        output = Output()
        for step in self._steps:
            step(request, output)
        return TrainingSet(rows, {name: output.columns[name] for name in self.outputs}, output.coverage)

    def run_at(self, rows: pa.Table, *, time: str | None = None, at: int | None = None) -> TrainingSet:
        """Run with each row at the time in its column `time`, or else with all rows at `at`."""
        return self.run(rows, np.full(len(rows), at) if time is None else nanoseconds(rows[time], column=time))

    @cached_property
    def outputs(self) -> list[str]:
        return [name for join in self.features for name in join.outputs]

    @cached_property
    def keys(self) -> list[str]:
        """The label columns that are matched as keys."""
        return list(dict.fromkeys(name for join in self.features for name in join.keys))

    @cached_property
    def inputs(self) -> list[str]:
        """All the label columns that the joins read, with the keys first."""
        inputs = list(self.keys)
        added: set[str] = set()
        for join in self.features:
            inputs += [name for name in join.inputs if name not in added]
            added.update(join.outputs)
        return list(dict.fromkeys(inputs))

    @cached_property
    def tables(self) -> list[Table]:
        return list(dict.fromkeys(table for join in self.features for table in join.tables))

    @cached_property
    def releases(self) -> list[Release]:
        return list(dict.fromkeys(join.release for join in self.features if join.release))

    @property
    def in_catalog(self) -> bool:
        """Whether only a write can change the tables. A view declared to Feast changes with its files."""
        return all(table.revision for table in self.tables)

    @property
    def timed(self) -> bool:
        """Whether any result depends on the time at which it is asked."""
        return (
            any(table.definition.time for table in self.tables)
            or any(release.newest.as_of_ns != STATIC for release in self.releases)
            or any(isinstance(join, CalendarJoin) for join in self.features)
        )

    @property
    def uses(self) -> list[Use]:
        """The stored tables and releases that the plan reads, for `record_uses`. None of them is followed."""
        read = {table: set(table.definition.given_times) for table in self.tables if table.revision}
        for join in self.features:
            for table, columns in join.reads:
                read.get(table, set()).update(column for column in columns if column is not None)
        uses = [Use("table", table.name, (table.revision,), tuple(sorted(read[table]))) for table in read]
        return uses + [Use("embedding", one.name, one.numbers) for one in self.releases if one.is_stored]

    def readers(self, release: Release) -> list[EmbeddingJoin]:
        """Return the joins that read this very release."""
        return [join for join in self.features if isinstance(join, EmbeddingJoin) and join.embedding is release]

    def with_release(self, release: Release) -> "Plan":
        """Return the plan with `release` in place of the unpinned release of the same name."""
        return self._swap({old: release for old in self.releases if old.name == release.name and not old.pinned})

    def with_published(self, published: Sequence[Release]) -> "Plan":
        """Return the plan with each release that was held in memory replaced by the published one of its name."""
        drafts = [release for release in self.releases if not release.is_stored]
        return self._swap({old: new for old in drafts for new in published if old.name == new.name})

    def allowing_leakage(self) -> "Plan":
        return Plan([replace(j, allow_leakage=True) if isinstance(j, EmbeddingJoin) else j for j in self.features])

    def _swap(self, releases: Mapping[Release, Release]) -> "Plan":
        swapped: dict[Join, Join] = {
            join: replace(join, embedding=new) for old, new in releases.items() for join in self.readers(old)
        }
        return Plan([swapped.get(join, join) for join in self.features])

    @cached_property
    def guarded_releases(self) -> list[Release]:
        return list(dict.fromkeys(join.guarded_release for join in self.features if join.guarded_release))

    @cached_property
    def _steps(self) -> list[Step]:
        groups: dict[Hashable, list[Join]] = defaultdict(list)
        for position, join in enumerate(self.features):
            group = (
                (join.kind, join.table, join.by, join.key) if isinstance(join, ColumnsJoin | WindowJoin) else position
            )
            groups[group].append(join)
        return [_STEPS[joins[0].kind](joins) for joins in groups.values()]


def check_label_columns(present: Sequence[str], inputs: Iterable[str], outputs: Iterable[str]) -> None:
    """Refuse rows that lack one of a plan's inputs, or that have a column with the name of one of its outputs."""
    check_columns(inputs, present, "the rows")
    clashes = set(present).intersection(outputs)
    if clashes:
        raise InputError(
            f"The rows have a column {min(clashes)!r}, and so has a requested feature. Rename or drop the column, "
            "pass full_names=True, or give the feature a name= or prefix=."
        )


def _as_text(request: object) -> str | None:
    """Return text that identifies a request, or None if the request holds anything but plain values and features."""

    def spell(feature: object) -> dict[str, list[object]]:
        if not isinstance(feature, Feature):
            raise TypeError
        return {type(feature).__qualname__: list(vars(feature).values())}

    try:
        return json.dumps(request, default=spell)
    except (TypeError, ValueError):
        return None
