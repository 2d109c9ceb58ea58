"""What a ticket embedding learns from, checked: its table, its text model, other embeddings, labels or duplicates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.aliases import Int64s
from embedbank.arguments import as_tuple
from embedbank.errors import InputError
from embedbank.joins.features import Columns
from embedbank.joins.plan import Plan
from embedbank.joins.resolved import VectorsJoin
from embedbank.joins.untimed import MissingTime, has_history
from embedbank.learning.columns import decoded, is_missing
from embedbank.learning.labels import Labels, read_labels
from embedbank.storage.repository import Repository
from embedbank.tables.erased import erased_keys
from embedbank.tables.keys import as_keys
from embedbank.tables.reading import read
from embedbank.tables.revisions import Table
from embedbank.tables.times import instant_or_now, nanoseconds
from embedbank.text.pretrained import DEFAULT_MODEL, TextModel, is_installed, open_model
from embedbank.trainers.backfill.schedule import Schedule
from embedbank.trainers.methods import Method, refuse_options
from embedbank.trainers.protocol import TrainingData
from embedbank.trainers.request import Request, is_encodable, open_followed_table
from embedbank.trainers.sources import LabelSource, Prepared, Source, TableSource
from embedbank.trainers.ticket.options import TextOptions, TicketOptions
from embedbank.trainers.ticket.parts import Inputs, looks_like_text
from embedbank.trainers.ticket.trainer import TicketTrainer


class TicketSource:
    """The cut-offs follow the labels or duplicates if there are any, and otherwise the table."""

    def __init__(self, store: Repository, method: Method, options: TextOptions, request: Request) -> None:
        use = f"method {method.info['method']!r}"
        refuse_options(use, init=request.init, ids=request.ids)
        table = open_followed_table(store, request.one_table(), "A ticket embedding")
        self.key = _choose_key(table, request.key)
        inputs = _inputs(store, table, self.key, options, request)
        if not inputs.is_whole_row:
            of_tickets = {"labels": request.labels is not None, "target": request.target, "features": request.features}
            refuse_options(f"{use}; method 'ticket' takes it", **of_tickets)
            refuse_options(use, every=request.is_backfill)
        duplicates = options.duplicates if isinstance(options, TicketOptions) else None
        self._copies_history = any(has_history(store, join.embedding.newest) for join in inputs.embeddings)
        trainer = TicketTrainer(inputs, options.dim, duplicates, self._copies_history)
        recipe = {
            "table": table.name,
            "text": inputs.text,
            "model": inputs.model and inputs.model.digest,
            "dim": options.dim,
            "ignore": list(as_tuple(options.ignore)) if isinstance(options, TicketOptions) else [],
            "features": [[join.embedding.name, join.embedding.space, join.key] for join in inputs.embeddings],
            "target": list(as_tuple(request.target)),
            "duplicates": duplicates,
        }
        info = method.info | {"options": recipe}
        self.method = replace(method, trainer=trainer, dim=None, reads=inputs.columns, embeds_words=False, info=info)
        self._inputs = inputs
        self._rows = self._open_rows(store, request, duplicates)
        self.known = self._rows.known

    def _open_rows(self, store: Repository, request: Request, duplicates: str | None) -> Source:
        inputs = self._inputs
        if duplicates is not None:
            return _Duplicates(store, inputs, request, duplicates)
        if request.labels is None:
            refuse_options("a stored table", **request.roles)
        if request.labels is None and request.target is None:
            return TableSource(inputs.table, self.method, self.key, request.seed)
        labels = _own_labels(inputs, request) if request.labels is None else request.read_labels(store, [self.key])
        targets = as_tuple(request.target)
        labels = replace(labels, rows=labels.rows.select([self.key, *targets]))
        tickets = Columns(inputs.table, [name for name in inputs.columns if name != self.key], by=self.key)
        return LabelSource(store, labels, self.method, [self.key], [tickets], targets, request.task, request.seed)

    def prepare(self, schedule: Schedule) -> Prepared:
        table = self._inputs.table
        releases = [join.embedding for join in self._inputs.embeddings]
        prepared = self._rows.prepare(schedule)
        info = prepared.info | {"sources": [table.ref, *(release.newest.ref for release in releases)]}
        is_dated = self._copies_history or any(release.newest.as_of for release in releases)
        return replace(prepared, info=info, static=prepared.static and not is_dated, tables={table.name: table})


class _Duplicates:
    """Pairs of tickets, each with the time from which it was known to be a pair."""

    def __init__(self, store: Repository, inputs: Inputs, request: Request, column: str) -> None:
        if request.labels is None:
            raise InputError(f"duplicates names a column of the labels. Give labels with {inputs.key} and {column}.")
        use = "duplicates, which need only known_at"
        refuse_options(use, target=request.target, time=request.time, horizon=request.horizon)
        ids = (inputs.key, column)
        times = as_tuple(request.known_at)
        rows = read(request.labels, ids=ids, times=times, timezone=request.timezone, **request.reading)
        rows = erased_keys(store).also_named([ids]).without(rows)
        self.known: Int64s | None
        if request.known_at is not None:
            self.known = nanoseconds(rows[request.known_at], column=request.known_at)
        elif request.at is not None:
            self.known = np.full(len(rows), instant_or_now(request.at, request.timezone) - 1)
        elif inputs.table.definition.time:
            raise MissingTime(
                f"Table {inputs.table.name!r} changes with time, so say when each duplicate was found: give known_at "
                "(a column of the labels), or at (a time by which all were known, or 'now')."
            )
        else:
            self.known = None
        pairs = pa.table({name: as_keys(rows[name], name) for name in ids})
        self._data = TrainingData(pairs, inputs.key, self.known, self.known, ids=ids, seed=request.seed)

    def prepare(self, schedule: Schedule) -> Prepared:
        return Prepared(self._data, {}, static=False)


def _choose_key(table: Table, key: str | None) -> str:
    ids = table.definition.keys
    if key is None and len(ids) > 1:
        raise InputError(f"Give key, the ID that each row belongs to: one of {', '.join(ids)}.")
    table.check_columns([key or ids[0]])
    return key or ids[0]


def _inputs(store: Repository, table: Table, key: str, options: TextOptions, request: Request) -> Inputs:
    text = list(as_tuple(options.text))
    table.check_columns(text)
    for column in text:
        if pa.types.is_nested(table.schema.field(column).type):
            raise InputError(f"Column {column!r} holds {table.schema.field(column).type}, not text.")
    if not isinstance(options, TicketOptions):
        if not text:
            raise InputError("Give text, the columns to encode.")
        return Inputs(table, key, text, text, _open_model(options), [], set(), is_whole_row=False)
    ignored = as_tuple(options.ignore)
    table.check_columns(ignored)
    skipped = {key, *ignored, *as_tuple(request.target), options.duplicates, *text}
    offered = [*table.definition.keys, *table.feature_columns]
    columns = [name for name in offered if name not in skipped and is_encodable(table.schema.field(name).type)]
    embeddings = _id_embeddings(store, table, request.features)
    columns = list(dict.fromkeys([*text, *columns, *(join.key for join in embeddings)]))
    if not columns:
        raise InputError(f"Table {table.name!r} has no column besides its key and times to make a vector from.")
    has_text = text or any(looks_like_text(decoded(one).drop_null()) for one in table.scan(columns).rows.columns)
    model = _open_model(options) if has_text else None
    return Inputs(table, key, columns, text, model, embeddings, {key, *ignored}, is_whole_row=True)


def _open_model(options: TextOptions) -> TextModel | None:
    if options.model is False or (options.model is None and not is_installed()):
        return None
    device = options.device
    if device != "cpu":
        from embedbank.trainers.devices import choose_device

        device = str(choose_device(device))
    return open_model(options.model or DEFAULT_MODEL, device=device, batch_size=options.batch_size)


def _id_embeddings(store: Repository, table: Table, features: Any) -> list[VectorsJoin]:
    joins = []
    for join in Plan.resolve(store, features).features:
        if not isinstance(join, VectorsJoin):
            raise InputError(
                "A ticket's features are embeddings of its IDs, such as 'customer'. Its columns all count."
            )
        if join.key not in table.schema.names:
            raise InputError(
                f"{join.embedding.name!r} is keyed by {join.key!r}, which table {table.name!r} lacks. "
                f"Name the column with eb.Vectors({join.embedding.name!r}, key=...)."
            )
        joins.append(join)
    return joins


def _own_labels(inputs: Inputs, request: Request) -> Labels:
    """Labels from columns of the table itself. Each is known when its row is, and rows without one are left out."""
    targets = as_tuple(request.target)
    scan = inputs.table.scan([inputs.key, *targets])
    labelled = ~np.any([is_missing(scan.rows[target]) for target in targets], axis=0)
    labels = read_labels(scan.rows.filter(labelled), target=targets, ids=[inputs.key], task=request.task)
    if inputs.table.definition.time is None:
        return labels
    return replace(labels, times=scan.known[labelled], known=scan.known[labelled])
