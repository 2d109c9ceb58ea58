"""The rows with which a model predicts every current entity."""

from typing import TYPE_CHECKING

import numpy as np

from embedbank.aliases import Duration
from embedbank.errors import InputError
from embedbank.joins.features import FeatureLike
from embedbank.joins.plan import Plan
from embedbank.joins.resolved import TableJoin, VectorsJoin
from embedbank.joins.training_sets.active import Source, active_entities, activity_windows
from embedbank.joins.training_sets.snapshot import known_entities
from embedbank.learning.signature import PreparedRows
from embedbank.models.recording import as_times
from embedbank.storage.repository import Repository
from embedbank.tables.times import format_instant

if TYPE_CHECKING:
    from embedbank.models.model import Model


def current_entities(
    store: Repository, model: "Model", active: Duration | FeatureLike | None, time: int
) -> PreparedRows:
    """A row at `time` for each entity that was `active`, or else for each that the model's features know."""
    plan = model._resolve().pipeline.plan
    key = tuple(name for name in model.inputs if name != model.time)
    key = next((join.keys for join in plan.features if set(join.keys) == set(key)), key)
    entities = known_entities(plan, key, time)
    if entities is None and (active is None or not set(key) <= set(model.ids)):
        raise InputError(
            f"{model.ref} needs rows with the columns [{', '.join(key)}], and no table or embedding that it reads "
            "lists them. Give the rows to predict instead."
        )
    if active is not None or entities is None:
        entities = active_entities(activity_windows(store, active, key, activity_sources(plan, key)), time)
    if model.time is None:
        return model.signature.read(entities, at=format_instant(time))
    return model.signature.read(entities.append_column(model.time, as_times(np.full(len(entities), time))))


def activity_sources(plan: Plan, key: tuple[str, ...]) -> list[Source]:
    """The event tables that the plan reads for the entity with these key columns, itself or through an encoder."""
    sources: list[Source] = []
    for join in plan.features:
        if isinstance(join, TableJoin) and join.key == key:
            sources.append((join.table, join.by))
        elif isinstance(join, VectorsJoin) and join.keys == key:
            sources += [(table, (join.embedding.key,)) for table in join.tables]
    return [(table, by) for table, by in sources if table.definition.kind == "events"]
