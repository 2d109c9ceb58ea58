"""The entities that were active before a time, which are those to label or to score."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Duration
from embedbank.errors import InputError, shown
from embedbank.joins.entities import known_keys, sorted_distinct
from embedbank.joins.features import FeatureLike, Window
from embedbank.joins.plan import Plan
from embedbank.joins.resolve import Resolver
from embedbank.joins.resolved import WindowJoin
from embedbank.storage.repository import Repository
from embedbank.tables.revisions import Table

_EVENTS = "_eb_events"

Source = tuple[Table, tuple[str, ...]]
"""A table with times, and its columns that identify the entity."""


def activity_windows(
    store: Repository, active: Duration | FeatureLike | None, key: tuple[str, ...], sources: Iterable[Source]
) -> list[WindowJoin]:
    """Resolve `active=` to windows that count events. A duration, or None for ever, looks at all the `sources`."""
    if isinstance(active, Window | Mapping) or (isinstance(active, str) and active.startswith("{")):
        asked = [active]
    else:
        asked = [Window(table, by=by, key=key, over=active) for table, by in dict.fromkeys(sources)]  # type: ignore[arg-type]
    if not asked:
        raise InputError(f"No table says when {', '.join(key)} was active. Give active as a Window over such a table.")
    windows = []
    for window in map(Resolver(store).resolve, asked):
        if not isinstance(window, WindowJoin) or window.key != key:
            raise InputError(
                f"active must be a duration such as '180d', or a Window by {list(key)}; got {shown(active)}."
            )
        windows.append(replace(window, agg="count", name=_EVENTS))
    return windows


def active_entities(windows: Sequence[WindowJoin], time: int) -> pa.Table:
    """The keys, in order, of the entities that have an event in any of the windows at this time."""
    key = windows[0].key
    if not key:  # The whole table is the one entity, which a row without columns stands for.
        return pa.table({_EVENTS: [0]}).select([])
    parts = []
    for window in windows:
        known = sorted_distinct(key, [known_keys(window.table, window.by, time)])
        counts = Plan([window]).run_at(known, at=time).features[_EVENTS]
        parts.append([column.combine_chunks() for column in known.filter(pc.greater(counts, 0)).columns])
    return sorted_distinct(key, parts)
