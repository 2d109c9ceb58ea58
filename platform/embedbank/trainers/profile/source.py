"""The tables that a profile learns from, checked, and presented to the backfill as one source of rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from embedbank.arguments import as_tuple
from embedbank.errors import InputError, check_columns
from embedbank.storage.repository import Repository
from embedbank.tables.keys import TEXT
from embedbank.tables.revisions import Table
from embedbank.tables.time_units import NEVER
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.methods import Method, refuse_options
from embedbank.trainers.profile.history import Sources
from embedbank.trainers.profile.trainer import ProfileOptions, ProfileTrainer
from embedbank.trainers.protocol import TrainingData
from embedbank.trainers.request import Request, is_encodable, open_followed_table, table_names
from embedbank.trainers.sources import Prepared, known_by_own_dates, table_data


class ProfileSource:
    """Event tables and feature tables, by name. `method` is the given method, with a trainer that reads them."""

    def __init__(self, store: Repository, method: Method, options: ProfileOptions, request: Request) -> None:
        use = "method 'profile', which learns from events alone"
        refuse_options(use, labels=request.labels is not None, init=request.init)
        events = table_names(request.events)
        features = table_names(request.table)
        request.refuse_label_options()
        key = self.key = request.require_key()
        if not events:
            raise InputError("A profile learns from events. Give events, the name of a stored table that has a time.")
        if len({*events, *features}) < len(events) + len(features):
            raise InputError("A table is named twice in events and table. Name each once.")
        event_tables = [_open_events(store, name, key) for name in events]
        feature_tables = [_open_features(store, name, key) for name in features]
        columns = _choose_columns([*event_tables, *feature_tables], key, as_tuple(options.ignore))
        self._sources = Sources(key, event_tables, feature_tables, columns)
        parts = [table_data(table, key, columns[table.name], request.seed) for table in event_tables]
        self._data = _all_events(self._sources, parts, request.seed)
        self.known = np.concatenate(list(map(np.asarray, map(known_by_own_dates, event_tables, parts))))

        recipe = method.info["options"] | {"events": list(events), "table": list(features)}
        trainer = ProfileTrainer(options.dim, self._sources)
        self.method = replace(method, trainer=trainer, dim=None, info=method.info | {"options": recipe})

    def prepare(self, schedule: Schedule) -> Prepared:
        tables = self._sources.tables
        info = {"sources": [table.ref for table in tables.values()]}
        return Prepared(self._data, info, static=False, tables=tables)


def _open(store: Repository, name: str, key: str) -> Table:
    table = open_followed_table(store, name, "A profile")
    table.check_columns([key])
    return table


def _open_events(store: Repository, name: str, key: str) -> Table:
    table = _open(store, name, key)
    if table.definition.time is None:
        raise InputError(
            f"Table {name!r} has no time column, so it has no history to learn from. Add it with add_events and "
            "time=, or give it as table= beside a table of events."
        )
    return table


def _open_features(store: Repository, name: str, key: str) -> Table:
    table = _open(store, name, key)
    if table.definition.keys != (key,):
        keys = ", ".join(table.definition.keys)
        raise InputError(f"Table {name!r} is keyed by {keys}, but a profile's feature tables need the one key {key!r}.")
    return table


def _choose_columns(tables: list[Table], key: str, ignore: Sequence[str]) -> dict[str, list[str]]:
    """Each table's columns that a profile can use, less those that `ignore` names as "column" or "table:column"."""
    spellings = []
    chosen: dict[str, list[str]] = {table.name: [] for table in tables}
    for table in tables:
        for column in table.schema:
            if column.name not in (key, *table.definition.given_times):
                names = [column.name, f"{table.name}:{column.name}"]
                spellings += names
                if is_encodable(column.type) and not _is_row_id(table, column.name) and not set(names) & set(ignore):
                    chosen[table.name].append(column.name)
    check_columns(ignore, spellings, "the profile's tables")
    return chosen


def _is_row_id(table: Table, column: str) -> bool:
    """Whether a column only tells rows apart, for corrections."""
    return table.definition.unique == (column,) or column not in (*table.feature_columns, *table.definition.keys)


def _all_events(sources: Sources, parts: list[TrainingData], seed: int) -> TrainingData:
    """The rows of all the event tables together, in which the backfill notices changes."""
    key = sources.key
    mixed = len({part.rows[key].type for part in parts}) > 1
    tables = []
    for table, part in zip(sources.events, parts, strict=True):
        columns = {f"{table.name}:{name}": part.rows[name] for name in sources.columns[table.name]}
        tables.append(pa.table({key: part.rows[key].cast(TEXT) if mixed else part.rows[key], **columns}))
    times = np.concatenate([np.asarray(part.times) for part in parts])
    known = np.concatenate([np.asarray(part.known) for part in parts])
    ends = [np.full(len(part), NEVER) if part.replaced is None else part.replaced for part in parts]
    replaced = np.concatenate(ends) if any(table.has_corrections for table in sources.events) else None
    rows = pa.concat_tables(tables, promote_options="default")
    return TrainingData(rows, key, times, known, seed=seed, replaced=replaced)
