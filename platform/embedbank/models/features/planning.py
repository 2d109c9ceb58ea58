"""From labels, ID columns and table names to every feature that might help."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.embeddings.releases import Release
from embedbank.errors import InputError
from embedbank.joins.features import Calendar, Columns, History, Pool, Vectors
from embedbank.joins.plan import Plan, outputs
from embedbank.joins.resolve import Resolver
from embedbank.learning.columns import decoded, is_id_list, is_quantity
from embedbank.learning.labels import Labels
from embedbank.learning.leakage.checks import check_join, check_table
from embedbank.learning.splits import at_most
from embedbank.models.features.formulas import NOW, Formula
from embedbank.models.features.history import Key, TableHistory, backlog_features
from embedbank.models.features.matrix import EMBEDDINGS
from embedbank.models.features.pipeline import Feature, flag_features, keep_precision, vector_features
from embedbank.models.options import Options
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table, open_table
from embedbank.tables.times import DAY
from embedbank.trainers.advice import FEW_VALUES, id_advice

COLUMNS, REQUESTED, SNAPSHOTS, CALENDAR = "label columns", "requested", "snapshots", "calendar"
LEAST_COVERAGE = 0.02
_DECIMAL = r"^\s*([-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)?\s*$"


@dataclass
class Proposal:
    """`coded` columns get label statistics and a place in the models that take IDs; `embedded` ones get vectors too."""

    features: list[Feature] = field(default_factory=list)
    coded: list[str] = field(default_factory=list)
    embedded: list[str] = field(default_factory=list)
    histories: list[TableHistory] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Planner:
    def __init__(self, store: Repository, labels: Labels, options: Options) -> None:
        self.store, self.labels, self.options = store, labels, options
        self.resolver, self.proposal = Resolver(store), Proposal()
        self._matchable = [*labels.ids, *labels.other_columns]
        sample = at_most(np.arange(len(labels)), 20_000)
        self._rows, self._times = labels.rows.take(sample), labels.asked_times[sample]

    def propose(self) -> Proposal:
        options, features = self.options, self.proposal.features
        requested = Plan.resolve(self.store, options.features or ())
        features += self._joined(requested, REQUESTED)
        if options.features is None:
            features += self._ids()
            features += self._calendar()
            features += self._tables()
        for embedding in options.embeddings:
            features += self._shared(embedding)
        keys = {name for feature in features for join in feature.formula.joins.values() for name in Plan([join]).inputs}
        shared = {join.key for one in features for join in one.formula.joins.values() if isinstance(join, Vectors)}
        self.proposal.embedded = [name for name in self.proposal.embedded if name not in shared]
        for name in self.labels.other_columns:
            features += self._own(name, is_key=name in keys)
        distinct = list({feature.column.name: feature for feature in features}.values())
        self.proposal.features = keep_precision(distinct, self._rows, self._times)
        return self.proposal

    def _typed(self, label: str, group: str, source: Formula, values: pa.Array) -> Iterator[Feature]:
        """A column as it is if it holds numbers, and otherwise a flag for each of its commonest values."""
        if is_vector(values.type):
            yield from vector_features(label, EMBEDDINGS, source, values.type.list_size)
        elif pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            yield Feature.of(label, group, source if self.labels.static else NOW - source)
        elif is_quantity(values.type) or _spells_numbers(values):
            yield Feature.of(label, group, source)
        elif pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
            self.proposal.notes.append(f"Column {label!r} was left out: it holds {values.type}.")
        else:
            yield from flag_features(label, group, source, values, FEW_VALUES)

    def _own(self, name: str, *, is_key: bool) -> Iterator[Feature]:
        values = decoded(self._rows[name])
        many = not pa.types.is_nested(values.type) and len(pc.unique(values)) > FEW_VALUES
        if many and (is_key or (is_text(values.type) and not _spells_numbers(values))):
            if not (is_key and self.options.features is not None):
                self._code(name)
        elif not (is_key and is_id_list(values.type)):
            yield from self._typed(name, COLUMNS, Formula(name), values)

    def _code(self, name: str) -> str:
        advice = id_advice(self.labels, name)
        if advice.advice == "drop":
            self.proposal.notes.append(f"Column {name!r} is not learned from. {advice.reason}")
        else:
            self.proposal.coded.append(name)
        return advice.advice

    def _ids(self) -> Iterator[Feature]:
        for name in self.labels.ids:
            advice, listed = self._code(name), is_id_list(self._rows[name].type)
            if advice == "embed" or (listed and advice == "encode"):
                self.proposal.embedded.append(name)
            elif advice == "encode":
                yield from flag_features(name, COLUMNS, Formula(name), decoded(self._rows[name]), FEW_VALUES)

    def _calendar(self) -> Iterator[Feature]:
        """Only cycles that the labels go round several times."""
        if self.labels.static or len(np.unique(self._times)) < 24:
            return
        span = np.ptp(self._times)
        parts: Any = [part for part, days in (("hour", 3), ("weekday", 14), ("month", 540)) if span > days * DAY]
        join = self.resolver.resolve(Calendar(parts, timezone=self.options.timezone or "UTC", prefix="_eb_"))
        read = {part: Formula(f"_eb_{part}", {f"_eb_{part}": join}) for part in parts}
        yield from (Feature.of(f"{self.labels.time}: {part}", CALENDAR, formula) for part, formula in read.items())
        if "weekday" in read:
            yield Feature.of(f"{self.labels.time}: hour of the week", CALENDAR, read["weekday"] * 24 + read["hour"])

    def _tables(self) -> Iterator[Feature]:
        events, taken = self.proposal.histories, set(self.labels.rows.column_names)
        for table in (open_table(self.store, name) for name in self.options.tables):
            keys = self._keys(table)
            if table.definition.kind == "events":
                events.append(TableHistory(self.resolver, table, self.labels, keys))
                yield from events[-1].event_features()
                continue
            for column in table.feature_columns:
                prefix = f"{table.name}:" if column in taken else ""
                yield from self._joined(Plan([self.resolver.resolve(Columns(table, column, prefix=prefix))]), SNAPSHOTS)
            taken.update(table.feature_columns)
            if table.definition.time:
                yield from TableHistory(self.resolver, table, self.labels, keys).snapshot_features()
        earliest_first = sorted(events, key=lambda history: -history.middle)
        for history in {frozenset(history.keys): history for history in earliest_first}.values():
            yield from history.pair_features()
        for one, other in combinations(events, 2):
            yield from backlog_features(one, other)

    def _keys(self, table: Table) -> list[Key]:
        """How the labels match a table: by its whole key, or for events by each shared ID, and by the pair if two."""
        definition = table.definition
        check_table(table, self.labels)
        shared = [name for name in definition.keys if name in self._matchable]
        if definition.kind == "features" and len(shared) == len(definition.keys):
            return [definition.keys]
        shared += [name for name in self.labels.ids if name in table.feature_columns]
        shared = [name for name in shared if not is_id_list(self._rows[name].type)]
        if definition.kind == "features" or not shared:
            raise InputError(
                f"Table {table.name!r} is keyed by {', '.join(definition.keys)}, which the labels lack or ignore. "
                "Rename the labels' column, or say how they match in features=[eb.Columns(..., key=...)]."
            )
        return [(name,) for name in shared] + [tuple(shared)] * (len(shared) == 2)

    def _shared(self, embedding: Any) -> Iterator[Feature]:
        """An embedding of the labels' own column, and pooled over the history of any event table that has its key."""
        source = (
            embedding if isinstance(embedding, Vectors | History | Pool) else self.resolver.vector_source(embedding)
        )
        joins: list[Any] = [source]
        if isinstance(source, Release):
            joins = [source] * (source.key in self._matchable)
            if joins and is_id_list(self._rows[source.key].type):
                joins = [Pool(source.key, embedding=source)]
            for history in self.proposal.histories:
                others = [key for key in history.keys if source.key not in key][:1]
                if source.key in history.table.schema.names and (source.key in history.other_ids or not joins):
                    joins += [History(history.table, by=key, embedding=source) for key in others]
            if not joins:
                raise InputError(
                    f"Embedding {source.name!r} is keyed by {source.key!r}, which the labels lack or ignore, and their "
                    f"event tables lack. Name the labels' column: eb.Vectors({source.name!r}, key=...)."
                )
        yield from self._joined(Plan([self.resolver.resolve(join) for join in joins]), EMBEDDINGS)

    def _joined(self, plan: Plan, group: str) -> Iterator[Feature]:
        """The features of resolved joins, typed by what they give for a sample of the labels."""
        check_join(self.store, plan, self.labels)
        frozen = self.options.embedding_mode == "frozen" and all(
            isinstance(one, Vectors | Pool) for one in plan.features
        )
        joined = plan.run(self._rows, np.full_like(self._times, self._times.max()) if frozen else self._times)
        earlier: dict[str, Any] = {}
        for join in plan.features:
            sources = {join.column: earlier[join.column]} if isinstance(join, Pool) and join.column in earlier else {}
            for name in outputs(join):
                earlier[name] = join
                if name in joined.coverage:
                    self._check_embedding(join, joined.coverage[name])
                    source = Formula(name, sources | {name: join})
                    yield from self._typed(name, group, source, decoded(joined.features[name]))

    def _check_embedding(self, join: Any, coverage: dict[str, int]) -> None:
        if not isinstance(release := getattr(join, "embedding", None), Release):
            return
        if (share := coverage["found"] / len(self._times)) < LEAST_COVERAGE:
            cause = (
                "most of their keys are not in it. Check that it is for the same IDs, or backfill it"
                if coverage["fallback"] > coverage["missing"]
                else "most are earlier than its first version. Backfill it"
            )
            raise InputError(
                f"Embedding {release.name!r} covers {share:.1%} of the training rows: {cause} with "
                f"store.train({release.name!r}, ..., every='30d')."
            )


def _spells_numbers(values: pa.Array) -> bool:
    """Whether text holds decimal amounts. Whole numbers in text may be codes, and stay categories."""
    if not is_text(values.type):
        return False
    return bool(
        pc.all(pc.match_substring_regex(values, _DECIMAL)).as_py() and pc.any(pc.match_substring(values, ".")).as_py()
    )
