"""The rows with which a model predicts every current entity."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from embedbank.aliases import Duration
from embedbank.errors import InputError
from embedbank.joins.features import FeatureLike, Window
from embedbank.joins.plan import Plan
from embedbank.joins.resolved import TableJoin, VectorsJoin
from embedbank.joins.training_sets.active import Source, active_entities, activity_windows
from embedbank.joins.training_sets.snapshot import known_entities
from embedbank.learning.signature import PreparedRows
from embedbank.models.recording import as_times
from embedbank.storage.repository import Repository
from embedbank.tables.time_units import DAY, SECOND
from embedbank.tables.times import format_instant

if TYPE_CHECKING:
    from embedbank.models.model import Model


def current_entities(
    store: Repository, model: "Model", active: Duration | FeatureLike | None, time: int
) -> PreparedRows:
    """A row at `time` for each entity that was `active`, or else for each that the model's features know."""
    plan = model._resolve().pipeline.plan
    key = entity_key(model)
    entities = None
    if active is None:
        entities = known_entities(plan, key, time)
    elif key or isinstance(active, Window | Mapping):
        key = key or tuple(name for name in model.inputs if name != model.time)
        entities = active_entities(activity_windows(store, active, key, _activity_sources(plan, key)), time)
    if entities is None:
        raise InputError(
            f"{model.ref} needs rows with the columns {model.inputs}, and no table or embedding that it reads lists "
            "them. Give the rows to predict instead."
        )
    if model.time is None:
        return model.signature.read(entities, at=format_instant(time))
    return model.signature.read(entities.append_column(model.time, as_times(np.full(len(entities), time))))


def entity_key(model: "Model") -> tuple[str, ...]:
    """The model's inputs other than the time, if they are all one key of a table or an embedding that it reads."""
    inputs = set(model.inputs) - {model.time}
    return next((join.keys for join in model._resolve().pipeline.plan.features if set(join.keys) == inputs), ())


def longest_absence(store: Repository, model: "Model") -> np.timedelta64 | None:
    """The `active` that the model's labels seem to have had: the most days for which one's entity had been silent."""
    key = entity_key(model)
    sources = _activity_sources(model._resolve().pipeline.plan, key)
    if not sources:
        return None
    rows, times = model._sample_rows()
    windows = [replace(window, agg="since_last") for window in activity_windows(store, None, key, sources)]
    ages = [Plan([window]).run(rows.select(key), times).to_numpy()[:, 0] for window in windows]
    longest = np.fmin.reduce(ages).max(initial=1)
    return None if np.isnan(longest) else np.timedelta64(int(np.ceil(longest * SECOND / DAY)), "D")


def _activity_sources(plan: Plan, key: tuple[str, ...]) -> list[Source]:
    """The event tables that the plan reads for the entity with these key columns, itself or through an encoder."""
    sources: list[Source] = []
    for join in plan.features:
        if isinstance(join, TableJoin) and join.key == key:
            sources.append((join.table, join.by))
        elif isinstance(join, VectorsJoin) and join.keys == key:
            sources += [(table, (join.embedding.key,)) for table in join.tables]
    return [(table, by) for table, by in sources if table.definition.kind == "events"]
