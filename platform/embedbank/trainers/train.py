"""`train`: from labels or a table to published versions, by any method."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

from embedbank.aliases import Data, Duration, Json, Time
from embedbank.arguments import Between, as_tuple
from embedbank.catalog.records import check_name, claim_name
from embedbank.embeddings.publishing import current_release
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import ENCODER, Version
from embedbank.errors import ConflictError, InputError
from embedbank.learning.labels import Task
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions
from embedbank.tables.revisions import open_table
from embedbank.trainers.backfill.job import Job
from embedbank.trainers.backfill.publishing import apply_notes, commit_once
from embedbank.trainers.backfill.schedule import plan_cutoffs
from embedbank.trainers.methods import Method, choose_method, method_name, method_options
from embedbank.trainers.options import EncoderOptions
from embedbank.trainers.protocol import Trainer
from embedbank.trainers.request import Request, table_names
from embedbank.trainers.sources import LabelSource, Source, TableSource
from embedbank.trainers.ticket.options import TextOptions
from embedbank.trainers.ticket.upgrading import find_text_table, replacing

_READ_OPTIONS = list(ReadOptions.__annotations__)


def train(
    store: Repository,
    name: str,
    *,
    method: str | Trainer | None = None,
    key: str | None = None,
    labels: Data | None = None,
    events: Data | None = None,  # Only a name is allowed, but rows are a natural mistake and get their own message.
    table: Data | None = None,
    target: str | Sequence[str] | None = None,
    task: Task | dict[str, Task] | None = None,
    time: str | None = None,
    known_at: str | None = None,
    horizon: Duration | None = None,
    at: Time | None = None,
    timezone: str | None = None,
    ids: str | Sequence[str] = (),
    features: Sequence[Any] = (),
    as_of: Time | Sequence[Time] | None = None,
    every: Duration | None = None,
    start: Time | None = None,
    init: str | None = None,
    space: Literal["same", "new"] | None = None,
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0,
    owner: str | None = None,
    description: str | None = None,
    force: bool = False,
    **options: Any,
) -> Version:
    """Learn vectors for an ID column, and publish them as an embedding.

    A version learns only from what was known before its cut-off. A retrain goes on from the current version and stays
    in its space. Repeating a backfill adds only the new cut-offs, and trains old ones again only if their data or
    options changed.

    Args:
        name: The embedding's name.
        method: "profile", which gives an entity a vector at any time from its own `events`; "ticket", which gives each
            row of a table a vector from its columns, and "text", from its text alone; "supervised" or "leaves", which
            learn from `labels`; "svd" or "skipgram", which read a stored table; or your own `Trainer`, as an object or
            as "package.module:Class". The default is "supervised" for labels, "text" with the option `text`, and
            otherwise "svd".
        key: The ID column to learn vectors for. A retrain may leave it out.
        labels: Rows with outcomes, as a file or a table in memory. Give one of `labels`, `events` and `table`;
            a ticket embedding may have labels beside its table.
        events: The name of a stored table to learn from. A profile takes a list of names too.
        table: The same as `events`. For a profile: feature tables whose newest rows it reads beside the events.
        target: The labels' column to predict, or several.
        task: "binary", "multiclass" or "regression", or a dict of these by target. By default the values decide.
        time: The labels' time column.
        known_at: The labels' column that says when each outcome became known.
        horizon: How long after its time each outcome became known, such as "30d".
        at: For labels without `time`: when they all read features that have a history. A time, or "now".
        timezone: The zone of times that name none. By default, UTC.
        ids: Further ID columns of the labels, as inputs.
        features: Further inputs: columns of the labels, or anything that `training_set` takes. For a ticket
            embedding: embeddings of its IDs.
        as_of: The cut-off, or a list of them. By default now or, with `every`, just after the last row.
        every: Backfill a version this often: "week" or "month" of the calendar, or a duration such as "30d".
        start: The first cut-off of that backfill. By default, one step after the first row.
        init: Another embedding to start from.
        space: "new" starts afresh. "same" insists on the current space, which by default is kept where possible.
        seed: The same seed and data give the same vectors.
        owner: The team that owns the embedding.
        description: What the embedding is for.
        force: Promote the versions even if the gate would refuse them.
        **options: The method's options, such as `dim` and `context`, and those for reading a labels file.

    Returns:
        The newest version. If the gate refused it, it is stored but not promoted, and its `refusal` says why.

    Raises:
        InputError: An option cannot be used, or there is too little to learn from.
        NotFoundError: The table, a feature or `init` does not exist.
        LeakageError: A version would learn from its own future.
        ConflictError: The name holds a table, or an embedding of another key.
    """
    check_name(name, "embedding")
    reading = {option: options.pop(option) for option in _READ_OPTIONS if option in options and labels is not None}
    given_notes = {"owner": owner, "description": description}
    notes: Json = {part: value for part, value in given_notes.items() if value is not None}
    method = method_name({"labels": labels, **options}) if method is None else method
    chosen = choose_method(method, options, _common_options())
    text_table = find_text_table(store, name) if isinstance(chosen.trainer, TextOptions) else None
    if text_table is None:
        with store.catalog.read() as db:
            claim_name(db, name, "embedding")
    current = current_release(store, name)

    # Read the source.
    request = Request(
        key=_choose_key(key, current), labels=labels, events=events, table=table, target=target, task=task, time=time,
        known_at=known_at, horizon=horizon, at=at, timezone=timezone, ids=as_tuple(ids), features=as_tuple(features),
        init=init, is_backfill=every is not None, seed=seed, reading=reading,
    )  # fmt: skip
    source: Source
    if isinstance(chosen.trainer, EncoderOptions):
        source = chosen.trainer.open_source(store, chosen, request)
        key = source.key
        chosen = source.method
    else:
        key = request.key or ("word" if chosen.embeds_words else request.require_key())
        source = _open_source(store, chosen, key, request)

    # Plan the cut-offs, and find those that are left to do.
    tables = table_names(events) or table_names(table)
    zone = open_table(store, tables[0]).definition.timezone if tables else None
    schedule = plan_cutoffs(source.known, as_of=as_of, every=every, start=start, timezone=timezone, table_timezone=zone)
    job = Job(store, chosen, source.prepare(schedule), schedule, current, init)
    work = job.remaining_work(space)
    if isinstance(work, Version):
        apply_notes(store, name, notes)
        return work

    # Fit and publish.
    drafts = job.fit(work)
    if work.origin.start is not None and _is_same_static_encoder(work.origin.start, drafts[-1]):
        apply_notes(store, name, notes)
        return work.origin.start
    publish = partial(commit_once, store, name, drafts, key=key, onto=work.origin.onto, force=force)
    if text_table is None:
        return publish(**notes)
    with replacing(store, text_table, drafts[-1], force=force) as inherited:
        return publish(**inherited | notes)


def option_names(method: str) -> list[str]:
    """Every keyword that `train` takes with this method."""
    return [*_common_options(), *method_options(method), *_READ_OPTIONS]


def _common_options() -> list[str]:
    parameters = inspect.signature(train).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def _is_same_static_encoder(current: Version, draft: Version) -> bool:
    """Whether a retrain changed nothing, as for text vectors, which follow their table without learning from it."""
    is_static = all(version.is_encoder and version.as_of is None for version in (current, draft))
    return is_static and current.attachment(ENCODER) == draft.attachment(ENCODER)


def _choose_key(key: str | None, current: Release | None) -> str | None:
    if current is not None and key and key != current.key:
        raise ConflictError(
            f"{current.name!r} is keyed by {current.key!r}, not {key!r}. Use another name for another entity."
        )
    return current.key if current else key or None


def _open_source(store: Repository, method: Method, key: str, request: Request) -> Source:
    """Open the labels or the one table that a trainer of stored vectors learns from."""
    if sum(given is not None for given in (request.labels, request.events, request.table)) != 1:
        raise InputError("Give one source to learn from: labels (with target), or a stored table as events or table.")
    if request.labels is None:
        table = request.one_table()
        request.refuse_label_options()
        return TableSource(open_table(store, table), method, key, request.seed)
    ids = [key, *request.ids]
    labels = request.read_labels(store, ids)
    return LabelSource(
        store, labels, method, ids, request.features, as_tuple(request.target), request.task, request.seed
    )
