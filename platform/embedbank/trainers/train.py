"""`train`: from labels or a table to published versions, by any method."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

from embedbank.arguments import Between
from embedbank.catalog.describing import describe
from embedbank.catalog.records import check_name, claim_name
from embedbank.embeddings.publishing import current_release
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC, Version
from embedbank.errors import ConflictError, InputError, LeakageError, NotFoundError
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.learning.labels import Task, read_labels
from embedbank.learning.leakage.label_sets import fingerprint
from embedbank.storage.repository import Repository
from embedbank.tables.reading import ReadOptions
from embedbank.tables.revisions import open_table
from embedbank.tables.times import format_instant
from embedbank.tables.writing.adding import names
from embedbank.trainers.advice import names_a_table
from embedbank.trainers.backfill.chain import fit_chain
from embedbank.trainers.backfill.digests import KnownRows
from embedbank.trainers.backfill.publishing import commit_once
from embedbank.trainers.backfill.resuming import Chain, Remainder, stamped, within_space, without_removed_keys
from embedbank.trainers.backfill.schedule import Schedule, plan_cutoffs
from embedbank.trainers.leaves import Leaves
from embedbank.trainers.methods import default_method, make_trainer, method_options, recorded_options, recorded_trainer
from embedbank.trainers.protocol import Trainer, TrainingData
from embedbank.trainers.sources import check_as_of, is_dated, label_data, learns_history, table_data, with_features
from embedbank.trainers.text.trainer import Text, train_text

_READ_OPTIONS = list(ReadOptions.__annotations__)


def train(
    store: Repository,
    name: str,
    *,
    method: str | Trainer | None = None,
    key: str | None = None,
    labels: Any = None,
    events: Any = None,  # A name. Rows are a natural mistake, and get an answer of their own.
    table: Any = None,
    target: str | Sequence[str] | None = None,
    task: Task | dict[str, Task] | None = None,
    time: str | None = None,
    known_at: str | None = None,
    horizon: Any = None,
    at: Any = None,
    timezone: str | None = None,
    ids: str | Sequence[str] = (),
    features: Sequence[Any] = (),
    as_of: Any = None,
    every: Any = None,
    start: Any = None,
    init: str | None = None,
    space: Literal["same", "new"] | None = None,
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0,
    owner: str | None = None,
    description: str | None = None,
    force: bool = False,
    **options: Any,
) -> Version:
    """Learn vectors for the ID column `key`, publish them as `name`, and return the newest version.

    `method` is "supervised" or "leaves", which learn from `labels`; "svd", "skipgram" or "text", which read a stored
    table named by `events` or `table`; or your own `Trainer`. The default is "supervised" for labels, "text" with the
    option `text`, and otherwise "svd". `options` are the method's, such as `dim`, and those for reading a labels file.
    `ids` and `features` are further inputs of a model of the labels: their own columns, or anything that
    `training_set` takes. Labels without `time` can use features that have a history only if `at` (a time, or "now")
    says when they all read them.

    A version learns only from what was known before its `as_of`, by default now. `every="30d"` backfills a chain of
    them, from `start`. A retrain goes on from the current version and stays in its space, unless `space="new"`.
    Repeating a backfill adds only the new cut-offs, and trains old ones again only if their data or options changed.
    `init` names another embedding to start from.
    """
    check_name(name, "embedding")
    reading = {option: options.pop(option) for option in _READ_OPTIONS if option in options and labels is not None}
    if sum(source is not None for source in (labels, events, table)) != 1:
        raise InputError("Give one source to learn from: labels (with target), or a stored table as events or table.")
    method = default_method({"labels": labels, **options}) if method is None else method
    trainer, stored = _trainer(method, options), table if events is None else events
    if stored is not None:
        if not names_a_table(stored):
            raise InputError("events and table take the name of a stored table. Add the data with add_events first.")
        _refuse(
            "a stored table",
            target=target,
            time=time,
            known_at=known_at,
            horizon=horizon,
            at=at,
            ids=ids,
            features=features,
        )
    notes = {part: value for part, value in {"owner": owner, "description": description}.items() if value is not None}
    if isinstance(trainer, Text):
        _refuse("method 'text'", labels=labels is not None, every=every, init=init)
        [cutoff] = plan_cutoffs(None, as_of=as_of, every=None, start=start, timezone=timezone).cutoffs
        return train_text(store, name, trainer, str(stored), key, cutoff, space=space, force=force, **notes)

    with store.catalog.read() as db:
        claim_name(db, name, "embedding")
    current = current_release(store, name)
    key = _key(name, key, current, trainer)
    timing = {"as_of": as_of, "every": every, "start": start, "timezone": timezone}
    source = None if stored is None else open_table(store, stored)
    if source is not None:
        source.check_columns([] if getattr(trainer, "text", None) else [key])
        data = table_data(source, key, getattr(trainer, "reads", None), seed)
        schedule = plan_cutoffs(data.known, **timing)
        read = [source.ref]
        info: dict[str, Any] = {"digest": source.digest}
    else:
        columns = [key, *names(ids)]
        clock = {"time": time, "known_at": known_at, "horizon": horizon, "at": at}
        given = read_labels(labels, target=target or (), ids=columns, task=task, timezone=timezone, **clock, **reading)
        schedule = plan_cutoffs(given.known, **timing)
        if as_of is not None:
            check_as_of(given, schedule.cutoffs[0])
        joined = with_features(store, given, names(features), schedule.cutoffs[-1] - 1)
        data = label_data(joined.labels, key, columns, joined.features, seed)
        read = [f"{use.name}@{max(use.numbers)}" for use in joined.uses if use.numbers]
        described = {"target": list(names(target)), "ids": list(data.ids), "features": joined.features, "task": task}
        info = {"labels": described | {"fingerprint": fingerprint(given.known_before(schedule.cutoffs[-1]))}}

    label = method if isinstance(method, str) else type(method).__name__
    info |= {"method": label, "options": recorded_options(trainer), "sources": read}
    if own_code := recorded_trainer(trainer, options):
        info["trainer"] = own_code
    parent = None if init is None else _parent(store, init, _first_cutoff(data, schedule.cutoffs), trainer)
    if parent is not None:
        info["init"] = parent.ref
    job = _Job(trainer, data.in_known_order(), info, parent)

    # A train as of now is a new cut-off each time, so only one with dates of its own can be a repeat.
    rows = job.known_rows() if data.known is not None and (every is not None or as_of is not None) else None
    if rows is not None and current is not None and space != "new":
        earlier_rows = partial(_earlier_rows, store, key, trainer)
        left = Chain(store, current, rows, info | {"seed": seed}, earlier_rows).remainder(schedule)
        if left is not None and not left.cutoffs:
            with store.writing(), store.catalog.write() as db:
                describe(db, "embedding", name, notes)
            return current.at(left.last) or current.newest
        if left is not None:
            drafts = stamped(job.resume(current, left, rows), rows, schedule.step, left.cutoffs[0])
            return commit_once(store, name, drafts, key=key, onto=current, force=force, **notes)
        schedule = replace(schedule, cutoffs=within_space(current, schedule.cutoffs))

    origin = _origin(current, parent, _first_cutoff(data, schedule.cutoffs), trainer, space)
    if not is_dated(data, source) and as_of is None and not (labels is not None and read) and origin.static:
        schedule = Schedule([STATIC])
    info["timed"] = learns_history(store, data, origin.parents)
    drafts = fit_chain(trainer, job.data, schedule.cutoffs, start=origin.start, space=origin.onto, info=info)
    if rows is not None:
        drafts = stamped(drafts, rows, schedule.step, schedule.cutoffs[0])
    return commit_once(store, name, drafts, key=key, onto=origin.onto, force=force, **notes)


@dataclass(frozen=True)
class _Job:
    """A trainer with its data, what its versions will record, and the version that `init` names."""

    trainer: Any
    data: TrainingData
    info: dict[str, Any]
    parent: Version | None

    def known_rows(self) -> KnownRows:
        """The data through the columns that the trainer reads. A table has been cut down to those already."""
        data = self.data
        reads = getattr(self.trainer, "reads", None)
        if data.labels is None or (reads is None and not (isinstance(self.trainer, Leaves) and data.features)):
            return KnownRows(data, None)
        targets = [target.name for target in data.labels.targets]
        return KnownRows(data, [*data.ids, *data.features, *targets, *(reads or ())])

    def resume(self, current: Release, left: Remainder, rows: KnownRows) -> list[Version]:
        """Versions for the remaining cut-offs, going on from the last one that stays."""
        start = current.at(left.cutoffs[0] - 1)
        if self.parent is not None and (getattr(self.trainer, "freeze", False) or not self._has_parent(start)):
            start = self.parent
        elif start is None:
            start = without_removed_keys(left.stale[0], rows)
        info = self.info | {"timed": True}
        drafts = fit_chain(self.trainer, self.data, left.cutoffs, start=start, space=current, info=info)
        if left.stale and drafts[-1].as_of_ns < left.stale[-1].as_of_ns:  # Its newest rows are gone, so it must go too.
            drafts.append(replace(drafts[-1], as_of_ns=left.stale[-1].as_of_ns))
        return drafts

    def _has_parent(self, version: Version | None) -> bool:
        return version is not None and version.info.get("init") == self.info["init"]


def _earlier_rows(store: Repository, key: str, trainer: Any, ref: str) -> KnownRows | None:
    """The rows of a table's earlier revision, unless gc has removed it."""
    try:
        data = table_data(open_table(store, ref), key, getattr(trainer, "reads", None), 0)
    except (NotFoundError, InputError):
        return None
    return None if data.known is None else KnownRows(data.in_known_order(), None)


def option_names(method: str) -> list[str]:
    """Every keyword that `train` takes with this method."""
    return [*_common_options(), *method_options(method), *_READ_OPTIONS]


def _common_options() -> list[str]:
    return [name for name, one in inspect.signature(train).parameters.items() if one.kind is one.KEYWORD_ONLY]


def _trainer(method: str | Trainer, options: dict[str, Any]) -> Any:
    options = {option: value for option, value in options.items() if value is not None}
    if isinstance(method, str):
        return make_trainer(method, options, _common_options())
    if isinstance(method, type) or not isinstance(method, Trainer):
        raise InputError(f"method must be a name, or an object with a method fit(data, start); got {method!r}.")
    _refuse("a trainer object, which holds its own options", **options)
    return method


def _refuse(use: str, **options: Any) -> None:
    for option, value in options.items():
        if not (value is None or value is False or (isinstance(value, list | tuple) and not value)):
            raise InputError(f"{option} does not apply to {use}. Leave it out.")


def _key(name: str, key: str | None, current: Release | None, trainer: Any) -> str:
    key = key or (current.key if current else "word" if getattr(trainer, "text", None) else None)
    if not isinstance(key, str):
        raise InputError("Give key, the one ID column to learn vectors for.")
    if current is not None and key != current.key:
        raise ConflictError(f"{name!r} is keyed by {current.key!r}, not {key!r}. Use another name for another entity.")
    return key


def _first_cutoff(data: TrainingData, times: list[int]) -> int:
    """The first that has any row before it."""
    earliest = STATIC if data.known is None or not len(data) else int(data.known.min())
    return next((time for time in times if time > earliest), times[-1])


@dataclass(frozen=True)
class _Origin:
    """The version that training goes on from, and the release whose space the result is rotated into."""

    start: Version | None
    onto: Release | None

    @property
    def parents(self) -> list[Version]:
        return [parent for parent in (self.start, self.onto.newest if self.onto else None) if parent]

    @property
    def static(self) -> bool:
        return all(parent.as_of is None for parent in self.parents)


def _asked_dim(trainer: Any) -> int | None:
    dim = getattr(trainer, "dim", None)
    return dim if isinstance(dim, int) else None


def _parent(store: Repository, init: str, first: int, trainer: Any) -> Version:
    """The version of `init` that the first cut-off may see."""
    release = resolve_release(store, init, at=first - 1)
    if (parent := release.at(first)) is None:
        earliest = release.versions[0]
        raise LeakageError(
            f"init={init!r} is as of {format_instant(earliest.as_of_ns)}, so a version as of "
            f"{format_instant(first)} would learn from its future. Give a later as_of or start, or an earlier init."
        )
    if not parent.number:  # a table's vector column, as it stood just before the first cut-off
        parent = replace(parent, name=init, as_of_ns=first)
    if (dim := _asked_dim(trainer)) not in (None, parent.dim):
        raise InputError(f"dim is {dim}, but init={init!r} has dimension {parent.dim}. Leave out dim.")
    return parent


def _origin(current: Release | None, parent: Version | None, first: int, trainer: Any, space: str | None) -> _Origin:
    dim = parent.dim if parent else _asked_dim(trainer)
    freeze = getattr(trainer, "freeze", False)
    previous = current.at(first) if current and space != "new" else None
    if previous is not None and dim not in (None, previous.dim):
        previous = None
    if freeze and parent is not None:
        # Frozen vectors are never rotated, so they share a space only with the same frozen vectors.
        if previous is not None and parent.ref not in (previous.ref, _frozen_from(previous)):
            previous = None
    elif freeze and previous is None:
        raise InputError("freeze keeps the vectors that training starts from, so it needs init.")
    if previous is None and space == "same":
        raise InputError(
            "space='same' needs a current version of the same dimension that is no later than the first cut-off, "
            f"{format_instant(first)}. Leave it out to start a new space."
        )
    return _Origin(parent or previous, current if previous else None)


def _frozen_from(version: Version) -> str | None:
    return version.info.get("init") if version.info.get("options", {}).get("freeze") else None
