"""`train`: from labels or a table to published versions, by any method."""

import inspect
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from embedbank.aliases import Data, Duration, Time
from embedbank.arguments import Between, as_tuple
from embedbank.catalog.records import check_name, claim_name
from embedbank.embeddings.publishing import current_release
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import Version
from embedbank.errors import ConflictError, InputError
from embedbank.learning.labels import Task, read_labels
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions
from embedbank.tables.revisions import open_table
from embedbank.trainers.advice import names_a_table
from embedbank.trainers.backfill.job import Job
from embedbank.trainers.backfill.publishing import apply_notes, commit_once
from embedbank.trainers.backfill.schedule import plan_cutoffs
from embedbank.trainers.methods import Method, choose_method, method_name, method_options, refuse_options
from embedbank.trainers.protocol import Trainer
from embedbank.trainers.sources import LabelSource, Source, TableSource
from embedbank.trainers.text.trainer import Text, train_text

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
        method: "profile", which gives an entity a vector at any time from its own `events`; "supervised" or "leaves",
            which learn from `labels`; "svd", "skipgram" or "text", which read a stored table; or your own `Trainer`,
            as an object or as "package.module:Class". The default is "supervised" for labels, "text" with the option
            `text`, and otherwise "svd".
        key: The ID column to learn vectors for. A retrain may leave it out.
        labels: Rows with outcomes, as a file or a table in memory. Give one of `labels`, `events` and `table`.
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
        features: Further inputs: columns of the labels, or anything that `training_set` takes.
        as_of: The cut-off, or a list of them. By default now or, with `every`, just after the last row.
        every: Backfill a version this often, such as "30d".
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
        PromotionRefused: Text vectors that a team or a model reads would change their meaning.
    """
    check_name(name, "embedding")
    is_profile = method == "profile"
    if not is_profile and sum(source is not None for source in (labels, events, table)) != 1:
        raise InputError("Give one source to learn from: labels (with target), or a stored table as events or table.")
    stored = table if events is None else events
    reading = {option: options.pop(option) for option in _READ_OPTIONS if option in options and labels is not None}
    roles: dict[str, Any] = {"time": time, "known_at": known_at, "horizon": horizon, "at": at}
    notes = {part: value for part, value in {"owner": owner, "description": description}.items() if value is not None}

    # Choose the method.
    method = method_name({"labels": labels, **options}) if method is None else method
    chosen = choose_method(method, options, _common_options())
    if is_profile:
        refuse_options("method 'profile', which learns from events alone", labels=labels is not None, init=init)
    if labels is None:
        for given in (events, table):
            if not all(map(names_a_table, _listed(given) if is_profile or given is None else [given])):
                raise InputError(
                    "events and table take the name of a stored table, or for method 'profile' a list of names. "
                    "Add the data with add_events first."
                )
        refuse_options("a stored table", target=target, **roles, ids=ids, features=features)
    if isinstance(chosen.trainer, Text):  # Text vectors are a derived table, and have no chain of versions.
        refuse_options("method 'text'", labels=labels is not None, every=every, init=init)
        [cutoff] = plan_cutoffs(None, as_of=as_of, every=None, start=start, timezone=timezone).cutoffs
        return train_text(store, name, chosen.trainer, str(stored), key, cutoff, space=space, force=force, **notes)

    # Read the source.
    with store.catalog.read() as db:
        claim_name(db, name, "embedding")
    current = current_release(store, name)
    key = _choose_key(key, current, chosen)
    source: Source
    if is_profile:
        from embedbank.trainers.profile.source import ProfileSource

        source = ProfileSource(store, chosen, key, _listed(events), _listed(table), seed)
        chosen = source.method
    elif labels is None:
        source = TableSource(open_table(store, str(stored)), chosen, key, seed)
    else:
        ids = [key, ids] if isinstance(ids, str) else [key, *ids]
        rows = read_labels(labels, target=target or (), ids=ids, task=task, timezone=timezone, **roles, **reading)
        source = LabelSource(store, rows, chosen, ids, as_tuple(features), as_tuple(target), task, seed)

    # Plan the cut-offs, and find those that are left to do.
    schedule = plan_cutoffs(source.known, as_of=as_of, every=every, start=start, timezone=timezone)
    job = Job(store, chosen, source.prepare(schedule), schedule, init)
    work = job.remaining_work(current, space)
    if isinstance(work, Version):
        apply_notes(store, name, notes)
        return work

    # Fit and publish.
    return commit_once(store, name, job.fit(work), key=key, onto=work.origin.onto, force=force, **notes)


def option_names(method: str) -> list[str]:
    """Every keyword that `train` takes with this method."""
    return [*_common_options(), *method_options(method), *_READ_OPTIONS]


def _common_options() -> list[str]:
    parameters = inspect.signature(train).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def _listed(tables: Data | None) -> list[Any]:
    return [] if tables is None else list(tables) if isinstance(tables, list | tuple) else [tables]


def _choose_key(key: str | None, current: Release | None, method: Method) -> str:
    key = key or (current.key if current else "word" if method.embeds_words else None)
    if key is None:
        raise InputError("Give key, the one ID column to learn vectors for.")
    if current is not None and key != current.key:
        raise ConflictError(
            f"{current.name!r} is keyed by {current.key!r}, not {key!r}. Use another name for another entity."
        )
    return key
