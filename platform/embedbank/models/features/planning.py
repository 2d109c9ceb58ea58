"""Proposing every feature that might help, from the labels, their ID columns and the named tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import to_matrix
from embedbank.errors import InputError, check_columns
from embedbank.joins.features import Calendar, CalendarPart, Columns, FeatureLike, History, Pool, Vectors
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.joins.resolved import Join, PoolJoin, VectorsJoin
from embedbank.learning.columns import decoded, is_id_list, is_moment, is_quantity, numbers
from embedbank.learning.labels import KNOWN_AT, Labels
from embedbank.learning.leakage.checks import check_join, check_table
from embedbank.learning.splits import at_most
from embedbank.models.features.formulas import NOW, Formula
from embedbank.models.features.groups import CALENDAR, COLUMNS, EMBEDDINGS, REQUESTED, SNAPSHOTS
from embedbank.models.features.history import backlog_features, event_features, pair_features, trend_features
from embedbank.models.features.pipeline import (
    FeaturePipeline,
    ModelFeature,
    flag_features,
    keep_precision,
    rescaled,
    vector_features,
)
from embedbank.models.features.table_history import Key, TableHistory
from embedbank.models.options import Options
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.definition import is_vector
from embedbank.tables.revisions import Table, open_table
from embedbank.tables.time_units import DAY, SECOND
from embedbank.text.detection import is_free_text
from embedbank.trainers.advice import FEW_VALUES, advise

SAMPLE_ROWS = 20_000
"""Types, categories and coverage are judged on this many labels."""
LEAST_COVERAGE = 0.02
"""An embedding that has vectors for a smaller share of the labels is taken for a mistake."""
LATER_SHARE = 0.9
"""A column of times gets a note if this share of them come after their rows' own."""
MOST_POOLING_KEYS = 2
"""An event table's texts are pooled by at most this many of its IDs, which bounds the time of a fit."""
_CYCLES: dict[CalendarPart, int] = {"hour": 3 * DAY, "weekday": 14 * DAY, "day": 540 * DAY, "month": 540 * DAY}
"""The span of labels that each calendar part needs, so that its cycle comes round more than once."""
_DECIMAL = r"^\s*([-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)?\s*$"


@dataclass
class FeatureProposal:
    """Everything that a fit may learn from.

    Attributes:
        features: The features that need no labels.
        target_encoded_ids: The ID columns to target-encode, and to give to the learners that take IDs.
        embedded: Those of them to train vectors for.
        texts: The columns of free text, or of lists of it, by the names that users read.
        histories: The event tables.
        notes: What was left out and why, for the report.
    """

    features: list[ModelFeature] = field(default_factory=list)
    target_encoded_ids: list[str] = field(default_factory=list)
    embedded: list[str] = field(default_factory=list)
    texts: dict[str, Formula] = field(default_factory=dict)
    histories: list[TableHistory] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class FeaturePlanner:
    """Proposes features for one fit, and refuses those that would leak."""

    def __init__(self, store: Repository, labels: Labels, options: Options) -> None:
        self.store = store
        self.labels = labels
        self.options = options
        self.resolver = Resolver(store)
        self.proposal = FeatureProposal()
        self._matchable = [*labels.ids, *labels.other_columns]
        sample = at_most(np.arange(len(labels)), SAMPLE_ROWS)
        self._rows = labels.rows.take(sample)
        self._times = labels.asked_times[sample]

    def propose(self) -> FeatureProposal:
        """Fill in and return `self.proposal`. Features that the user listed replace those of IDs, times and tables."""
        check_columns(self.options.text, self.labels.other_columns, "the labels' feature columns")
        features = list(self._joined(Plan.resolve(self.store, self.options.features or ()), REQUESTED))
        if self.options.features is None:
            features += self._ids()
            features += self._calendar()
            features += self._tables()
        for embedding in self.options.embeddings:
            features += self._embedding_features(embedding)
        joins = FeaturePipeline.of(features, self.proposal.texts).plan.features
        has_vectors = {join.key for join in joins if isinstance(join, VectorsJoin)}
        self.proposal.embedded = [name for name in self.proposal.embedded if name not in has_vectors]
        keys = {name for join in joins for name in join.inputs}
        for name in self.labels.other_columns:
            features += self._label_column(name, is_key=name in keys)
        self.proposal.notes += self._notes_on_times()
        distinct = list({feature.column.name: feature for feature in features}.values())
        self.proposal.features = keep_precision(distinct, self._rows, self._times)
        return self.proposal

    def _features_by_type(self, label: str, group: str, source: Formula, values: pa.Array) -> Iterator[ModelFeature]:
        """A column's features by its type: numbers as they are, times as an age, and categories as flags."""
        if is_vector(values.type):
            dimensions = vector_features(label, EMBEDDINGS, source, values.type.list_size)
            is_wide = values.type.value_type == pa.float64()
            yield from map(rescaled, dimensions, to_matrix(values).T) if is_wide else dimensions
        elif is_moment(values.type):
            yield ModelFeature.of(label, group, source if self.labels.static else NOW - source)
        elif is_quantity(values.type) or _spells_numbers(values):
            yield ModelFeature.of(label, group, source)
        elif pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
            self.proposal.notes.append(f"Column {label!r} was left out: it holds {values.type}.")
        else:
            yield from flag_features(label, group, source, values, FEW_VALUES)

    def _label_column(self, name: str, *, is_key: bool) -> Iterator[ModelFeature]:
        """The features of a column that is not in `ids`. Categories or keys with many values are target-encoded."""
        values = decoded(self._rows[name])
        many = not pa.types.is_nested(values.type) and len(pc.unique(values)) > FEW_VALUES
        if name in self.options.text or (not is_key and is_free_text(values)):
            self._label_text(name)
        elif many and (is_key or (is_text(values.type) and not _spells_numbers(values))):
            if not (is_key and self.options.features is not None):
                self._target_encode(name)
        elif not (is_key and is_id_list(values.type)):
            yield from self._features_by_type(name, COLUMNS, Formula(name), values)

    def _notes_on_times(self) -> Iterator[str]:
        """Notes on the columns of timed labels that may say when the outcome came."""
        labels = self.labels
        if labels.static:
            return
        if KNOWN_AT in labels.rows.column_names and KNOWN_AT not in (labels.time, labels.known_at, labels.target.name):
            yield (
                f"Column {KNOWN_AT!r} is no feature. If it says when each outcome became known, "
                f"give known_at={KNOWN_AT!r}."
            )
        for name in labels.other_columns:
            if is_moment(self._rows[name].type):
                ahead = numbers(self._rows[name], name) - self._times / SECOND
                if (ahead > 0).sum() > LATER_SHARE * np.isfinite(ahead).sum():
                    yield (
                        f"Column {name!r} is nearly always later than the row's time. If it is not known by then, as "
                        "a due date would be, it is a leak: leave it out."
                    )

    def _label_text(self, name: str) -> None:
        kind = decoded(self._rows[name]).type
        if not is_text(kind):
            raise InputError(f"Column {name!r} is listed in text, but it holds {kind}.")
        self.proposal.texts[name] = Formula(name)

    def _pool_texts(self, history: TableHistory) -> None:
        """Add each entity's latest texts, by the first IDs whose labels have any."""
        for column in history.texts:
            pools = {key[0]: history.window(key, "recent", None, column) for key in history.keys if len(key) == 1}
            found = FeaturePipeline.of([], pools).text_columns(self._rows, self._times)
            keys = [key for key, lists in found.items() if 1 - lists.null_count / len(lists) >= LEAST_COVERAGE]
            for key in keys[:MOST_POOLING_KEYS]:
                self.proposal.texts[f"Recent {column} in {history.name} of this {key}"] = pools[key]

    def _target_encode(self, name: str) -> str:
        """Mark a column for target encoding, unless its values hardly recur. Returns the advice for the column."""
        advice = advise(self.labels.rows[name], name, self.labels.times)
        if advice.advice == "drop":
            self.proposal.notes.append(f"Column {name!r} is not learned from. {advice.reason}")
        else:
            self.proposal.target_encoded_ids.append(name)
        return advice.advice

    def _ids(self) -> Iterator[ModelFeature]:
        for name in self.labels.ids:
            advice = self._target_encode(name)
            if advice == "embed" or (advice == "encode" and is_id_list(self._rows[name].type)):
                self.proposal.embedded.append(name)
            elif advice == "encode":
                yield from flag_features(name, COLUMNS, Formula(name), decoded(self._rows[name]), FEW_VALUES)

    def _calendar(self) -> Iterator[ModelFeature]:
        """The hour, weekday, date and season of the row's time, where the labels span enough time."""
        if self.labels.static or len(np.unique(self._times)) < 24:
            return
        parts = [part for part, span in _CYCLES.items() if np.ptp(self._times) > span]
        join = self.resolver.resolve(Calendar(parts, timezone=self.options.timezone or "UTC", prefix="_eb_"))
        read = {part: Formula(f"_eb_{part}", {f"_eb_{part}": join}) for part in parts}
        time = self.labels.time
        for part, formula in read.items():
            yield ModelFeature.of(f"{part.title()} of {time}", CALENDAR, formula)
        if "weekday" in read:
            yield ModelFeature.of(f"Hour of the week of {time}", CALENDAR, read["weekday"] * 24 + read["hour"])
        if "month" in read:
            date = (read["month"] - 1) * 31 + read["day"]  # A date has the same number in leap years.
            yield ModelFeature.of(f"Date in the year of {time}", CALENDAR, date)
            for wave in ("sin", "cos"):
                season = (date * (2 * np.pi / (12 * 31))).apply(wave)
                yield ModelFeature.of(f"Season of {time}, {wave}", CALENDAR, season, f"Season of {time}")

    def _tables(self) -> Iterator[ModelFeature]:
        events = self.proposal.histories
        taken = set(self.labels.rows.column_names)
        for table in (open_table(self.store, name) for name in self.options.tables):
            keys = self._keys(table)
            if table.definition.kind == "events":
                events.append(TableHistory(self.resolver, table, self.labels, keys))
                yield from event_features(events[-1])
                self._pool_texts(events[-1])
                continue
            for column in table.feature_columns:
                prefix = f"{table.name}:" if column in taken else ""
                yield from self._joined(Plan([self.resolver.resolve(Columns(table, column, prefix=prefix))]), SNAPSHOTS)
            taken.update(table.feature_columns)
            if table.definition.time:
                yield from trend_features(TableHistory(self.resolver, table, self.labels, keys))
        # Of the tables that have the same keys, only the earliest gives pair features.
        latest_first = sorted(events, key=lambda history: -history.mean_time)
        for history in {frozenset(history.keys): history for history in latest_first}.values():
            yield from pair_features(history)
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
        singles: list[Key] = [(name,) for name in shared]
        return [*singles, tuple(shared)] if len(shared) == 2 else singles

    def _embedding_features(self, embedding: FeatureLike) -> Iterator[ModelFeature]:
        """The features of one of the user's `embeddings`."""
        joins: Sequence[FeatureLike | Join] = [embedding]
        if not isinstance(embedding, Vectors | History | Pool):
            source = self.resolver.vector_source(embedding)
            joins = self._embedding_joins(source) if isinstance(source, Release) else [source]
        return self._joined(Plan([self.resolver.resolve(join) for join in joins]), EMBEDDINGS)

    def _embedding_joins(self, release: Release) -> list[FeatureLike]:
        """Look an embedding up by the labels' own column, and pool it over each event table that has its key."""
        key = release.key
        joins: list[FeatureLike] = []
        if key in self._matchable:
            joins.append(Pool(key, embedding=release) if is_id_list(self._rows[key].type) else release)
        for history in self.proposal.histories:
            entities = [by for by in history.keys if key not in by]
            if entities and key in history.table.schema.names and (key in history.other_ids or not joins):
                joins.append(History(history.table, by=entities[0], embedding=release))
        if not joins:
            raise InputError(
                f"Embedding {release.name!r} is keyed by {key!r}, which the labels lack or ignore, and their "
                f"event tables lack. Name the labels' column: eb.Vectors({release.name!r}, key=...)."
            )
        return joins

    def _joined(self, plan: Plan, group: str) -> Iterator[ModelFeature]:
        """The features of resolved joins, typed by what they give for a sample of the labels."""
        check_join(self.store, plan, self.labels)
        frozen = self.options.embedding_mode == "frozen" and all(join.is_lookup for join in plan.features)
        joined = plan.run(self._rows, np.full_like(self._times, self._times.max()) if frozen else self._times)
        earlier: dict[str, Join] = {}
        for join in plan.features:
            sources = {}
            if isinstance(join, PoolJoin) and join.column in earlier:
                sources[join.column] = earlier[join.column]
            for name in join.outputs:
                earlier[name] = join
                if name in joined.coverage:
                    if join.release is not None:
                        self._check_coverage(join.release, joined.coverage[name])
                    source = Formula(name, sources | {name: join})
                    values = decoded(joined.features[name])
                    if is_free_text(values.flatten() if is_id_list(values.type) else values):
                        self.proposal.texts[name] = source
                    else:
                        yield from self._features_by_type(name, group, source, values)

    def _check_coverage(self, release: Release, coverage: dict[str, int]) -> None:
        share = coverage["found"] / len(self._times)
        if share < LEAST_COVERAGE:
            cause = (
                "most of their keys are not in it. Check that it is for the same IDs, or backfill it"
                if coverage["fallback"] > coverage["missing"]
                else "most are earlier than its first version. Backfill it"
            )
            option = "as_of=<the first label's time>" if release.newest.is_encoder else "every='30d'"
            raise InputError(
                f"Embedding {release.name!r} covers {share:.1%} of the training rows: {cause} with "
                f"store.train({release.name!r}, ..., {option})."
            )


def _spells_numbers(values: pa.Array) -> bool:
    """Whether text holds decimal amounts. Whole numbers in text may be codes, and stay categories."""
    if not is_text(values.type):
        return False
    all_numbers = pc.all(pc.match_substring_regex(values, _DECIMAL)).as_py()
    return bool(all_numbers and pc.any(pc.match_substring(values, ".")).as_py())
