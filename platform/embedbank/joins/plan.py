"""A plan: resolved features, ready to run on any rows, and to be saved with a model or a training set."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.catalog.records import Use
from embedbank.embeddings.releases import Release, head, load_release
from embedbank.errors import InputError, NotFoundError, check_columns
from embedbank.joins.asof import join_columns
from embedbank.joins.calendar import join_calendar
from embedbank.joins.current import until_next_write
from embedbank.joins.features import KINDS, Calendar, Columns, Feature, History, Pool, Vectors, Window
from embedbank.joins.request import Answer, Request, check_leakage
from embedbank.joins.resolve import Nanoseconds, Resolver
from embedbank.joins.training_sets.result import TrainingSet
from embedbank.joins.vectors import join_vectors
from embedbank.joins.windows.aggregates import Windows
from embedbank.joins.windows.pooling import join_history, join_pool
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import STATIC, Table, open_table
from embedbank.tables.writing.adding import names

Step = Callable[[Request, Answer], None]
_ALONE: dict[type, Callable[..., None]] = {
    Vectors: join_vectors,
    History: join_history,
    Pool: join_pool,
    Calendar: join_calendar,
}


def _step(features: list[Any]) -> Step:
    kind = type(features[0])
    if kind is Window:
        return Windows(features)
    return partial(join_columns, features) if kind is Columns else partial(_ALONE[kind], features[0])


def _spelling(request: Any) -> str | None:
    """Text that only the same request has, if it is made of plain values."""

    def feature(one: Any) -> Any:
        if not isinstance(one, Feature):
            raise TypeError
        return {type(one).__qualname__: list(vars(one).values())}

    try:
        return json.dumps(request, default=feature)
    except (TypeError, ValueError):
        return None


def outputs(feature: Feature) -> list[str]:
    """The columns that a resolved feature adds."""
    if isinstance(feature, Columns | Calendar):
        parts = feature.columns if isinstance(feature, Columns) else feature.parts
        return [feature.prefix + part for part in names(parts)]
    return [str(feature.name)] if isinstance(feature, Window) else [str(feature.name), f"{feature.name}_status"]


@dataclass(frozen=True, eq=False)
class Plan:
    """Features with their revisions and releases pinned: later writes to the store do not change what it gives."""

    features: Sequence[Any]

    @classmethod
    def resolve(
        cls,
        store: Repository,
        features: Iterable[Any] | str,
        keys: Mapping[str, str] | None = None,
        full_names: bool = False,
    ) -> "Plan":
        """Where the features are plain values, asking again before the next write gives the same plan."""
        asked, kept = (None,) if features is None else names(features), until_next_write(store)
        if (key := _spelling([asked, keys, full_names])) in kept:
            return kept[key]
        resolver = Resolver(store, keys, full_names)
        plan = cls([resolver.resolve(one) for one in asked])
        if repeated := [name for name, count in Counter(plan.outputs).items() if count > 1]:
            raise InputError(
                f"Two features would be named {repeated[0]!r}. Ask for it once, pass full_names=True to put the "
                "table's name before each column, or give the feature a name= or prefix=."
            )
        if key and plan.in_catalog:
            kept[key] = plan
        return plan

    @cached_property
    def outputs(self) -> list[str]:
        return [name for feature in self.features for name in outputs(feature)]

    @cached_property
    def _outputs(self) -> set[str]:
        return set(self.outputs)

    @cached_property
    def keys(self) -> list[str]:
        """The label columns that are matched as keys."""
        return list(dict.fromkeys(name for one in self.features for name in names(getattr(one, "key", None))))

    @cached_property
    def inputs(self) -> list[str]:
        """All label columns that the features read."""
        made, lists = set[str](), []
        for feature in self.features:
            lists += [feature.column] if isinstance(feature, Pool) and feature.column not in made else []
            made.update(outputs(feature))
        return list(dict.fromkeys(self.keys + lists))

    @cached_property
    def tables(self) -> list[Table]:
        return list({id(one.table): one.table for one in self._with_sources() if hasattr(one, "table")}.values())

    @cached_property
    def releases(self) -> list[Release]:
        sources = (getattr(feature, "embedding", None) for feature in self.features)
        return list(dict.fromkeys(source for source in sources if isinstance(source, Release)))

    @property
    def in_catalog(self) -> bool:
        """Whether only a write can change its tables. A view declared to Feast changes with its files."""
        return all(table.revision for table in self.tables)

    @property
    def timed(self) -> bool:
        """Whether any answer depends on when it is asked."""
        return (
            any(table.definition.time for table in self.tables)
            or any(release.newest.as_of_ns != STATIC for release in self.releases)
            or any(isinstance(feature, Calendar) for feature in self.features)
        )

    @property
    def uses(self) -> list[Use]:
        """What the plan reads, for `record_uses`. Nothing `follows`; a model sets that where it does."""
        read: dict[int, set[str]] = {id(table): set(table.definition.given_times) for table in self.tables}
        for feature in self._with_sources():
            for option in ("by", "columns", "column", "weight") if hasattr(feature, "table") else ():
                read[id(feature.table)].update(names(getattr(feature, option, None)))
            if where := getattr(feature, "where", None):
                read[id(feature.table)].update(where)
        tables = [Use("table", t.name, (t.revision,), tuple(sorted(read[id(t)]))) for t in self.tables if t.revision]
        return tables + [Use("embedding", one.name, one.numbers) for one in self.releases if all(one.numbers)]

    def _with_sources(self) -> Iterator[Any]:
        for feature in self.features:
            yield feature
            if isinstance(getattr(feature, "embedding", None), Columns):
                yield feature.embedding

    def with_release(self, release: Release) -> "Plan":
        """The same features, with `release` in place of the unpinned embedding of its name."""
        old = [one for one in self.releases if one.name == release.name and not one.pinned]
        return Plan(
            [replace(f, embedding=release) if getattr(f, "embedding", None) in old else f for f in self.features]
        )

    @cached_property
    def _steps(self) -> list[Step]:
        """Features in the order asked, with those that can share their work in one step."""
        groups: dict[Any, list[Any]] = {}
        for at, one in enumerate(self.features):
            shared = (type(one), one.table, one.by, one.key) if isinstance(one, Columns | Window) else at
            groups.setdefault(shared, []).append(one)
        return [_step(group) for group in groups.values()]

    @cached_property
    def _guarded(self) -> list[Release]:
        """The releases that must not meet rows from before their time."""
        sources = (one.embedding for one in self.features if not getattr(one, "allow_leakage", True))
        return list(dict.fromkeys(source for source in sources if isinstance(source, Release)))

    def run(self, rows: pa.Table, times: NDArray[np.int64]) -> TrainingSet:
        """The features of these rows, each asked at its time."""
        check_columns(self.inputs, present := rows.schema.names, "the rows")
        if clashes := self._outputs.intersection(present):
            raise InputError(
                f"The rows have a column {min(clashes)!r}, and so has a requested feature. Rename or drop the column, "
                "pass full_names=True, or give the feature a name= or prefix=."
            )
        for release in self._guarded:
            check_leakage(release, times)
        request, answer = Request(rows, times), Answer()
        for step in self._steps:
            step(request, answer)
        return TrainingSet(rows, {name: answer.columns[name] for name in self.outputs}, answer.coverage)

    def to_json(self) -> dict[str, Any]:
        """The plan as JSON. Its embeddings must be published."""
        tables, releases = self.tables, self.releases

        def spell(value: Any) -> Any:
            if value is None or isinstance(value, str):
                return value
            if isinstance(value, Table):
                return tables.index(value)
            if isinstance(value, Release):
                return releases.index(value)
            if isinstance(value, Feature):
                return {"kind": type(value).__name__.lower()} | {name: spell(one) for name, one in vars(value).items()}
            return int(value) if isinstance(value, Nanoseconds) else list(value) if isinstance(value, tuple) else value

        if drafts := [release.name for release in releases if not all(release.numbers)]:
            raise InputError(f"Embedding {drafts[0]!r} is held in memory only. Publish it before saving what uses it.")
        return {
            "tables": [
                {
                    "name": t.name,
                    "revision": t.revision,
                    "digest": t.digest,
                    "content": None if t.revision else t.to_json(),
                }
                for t in tables
            ],
            "embeddings": [
                {"name": one.name, "release": one.id, "versions": list(one.numbers), "pinned": one.pinned}
                for one in releases
            ],
            "features": [spell(feature) for feature in self.features],
        }

    @classmethod
    def from_json(
        cls, store: Repository, saved: Mapping[str, Any], *, current_tables: bool = True, follow: bool = False
    ) -> "Plan":
        """A saved plan, on the tables as they are now or as they were, and on its own releases unless it `follow`s."""

        def table(one: Mapping[str, Any]) -> Table:
            if not current_tables and one["content"]:
                return Table.from_json(store, one["name"], 0, one["content"], one["digest"])
            found = open_table(store, one["name"] if current_tables else f"{one['name']}@{one['revision']}")
            if current_tables and found.revision and not one["revision"]:
                raise NotFoundError(
                    f"The Feast view {one['name']!r} is gone, and another table has its name. Fit the model again."
                )
            return found

        tables = [table(one) for one in saved["tables"]]
        with store.catalog.read() as db:
            releases = [
                load_release(store, db, head(db, one["name"]))
                if follow and not one["pinned"]
                else load_release(
                    store, db, head(db, one["name"]), one["versions"], id=one["release"], pinned=one["pinned"]
                )
                for one in saved["embeddings"]
            ]

        def read(option: str, value: Any) -> Any:
            if option in ("table", "embedding"):
                return feature(value) if isinstance(value, dict) else (tables if option == "table" else releases)[value]
            if option in ("over", "half_life") and value:
                return Nanoseconds(value)
            return tuple(value) if isinstance(value, list) else value

        def feature(one: Mapping[str, Any]) -> Feature:
            return KINDS[one["kind"]](**{option: read(option, one[option]) for option in one.keys() - {"kind"}})

        return cls([feature(one) for one in saved["features"]])
