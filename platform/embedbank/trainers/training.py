"""`train`: from labels or a table to published versions, by any method."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from embedbank.catalog.records import check_name, claim_name
from embedbank.embeddings.publishing import commit, current_release
from embedbank.embeddings.releases import Release
from embedbank.embeddings.versions import STATIC, Version
from embedbank.errors import ConflictError, InputError, LeakageError, check_choice
from embedbank.joins.snapshot import resolve_release
from embedbank.learning.label_sets import fingerprint
from embedbank.learning.labels import Task, read_labels
from embedbank.storage.repository import Repository
from embedbank.tables.adding import names
from embedbank.tables.reading import ReadOptions
from embedbank.tables.revisions import open_table
from embedbank.tables.times import format_instant
from embedbank.trainers.advice import names_a_table
from embedbank.trainers.chains import fit_chain
from embedbank.trainers.methods import default_method, make_trainer, method_options, recorded_options
from embedbank.trainers.protocol import Trainer, TrainingData
from embedbank.trainers.schedule import cutoffs
from embedbank.trainers.settings import checked_seed
from embedbank.trainers.sources import label_data, table_data, with_features
from embedbank.trainers.text import Text, train_text

_READ_OPTIONS = list(ReadOptions.__annotations__)


def train(
    store: Repository,
    name: str,
    *,
    method: str | Trainer | None = None,
    key: str | None = None,
    labels: Any = None,
    events: str | None = None,
    table: str | None = None,
    target: str | Sequence[str] | None = None,
    task: Task | dict[str, Task] | None = None,
    time: str | None = None,
    known_at: str | None = None,
    horizon: Any = None,
    timezone: str | None = None,
    ids: str | Sequence[str] = (),
    features: Sequence[Any] = (),
    as_of: Any = None,
    every: Any = None,
    start: Any = None,
    init: str | None = None,
    space: Literal["same", "new"] | None = None,
    seed: int = 0,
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
    `training_set` takes.

    A version learns only from what was known before its `as_of`, by default now. `every="30d"` backfills a chain of
    them, from `start`. A retrain goes on from the current version and stays in its space, unless `space="new"`.
    `init` names another embedding to start from.
    """
    check_name(name, "embedding")
    seed = checked_seed(seed)
    reading = {option: options.pop(option) for option in _READ_OPTIONS if option in options and labels is not None}
    if sum(source is not None for source in (labels, events, table)) != 1:
        raise InputError("Give one source to learn from: labels (with target), or a stored table as events or table.")
    method = default_method({"labels": labels, **options}) if method is None else method
    trainer, stored = _trainer(method, options), table if events is None else events
    if stored is not None:
        if not names_a_table(stored):
            raise InputError("events and table take the name of a stored table. Add the data with add_events first.")
        _refuse(
            "a stored table", target=target, time=time, known_at=known_at, horizon=horizon, ids=ids, features=features
        )
    if isinstance(trainer, Text):
        _refuse("method 'text'", labels=labels is not None, every=every, init=init)
        [cutoff] = cutoffs(None, as_of=as_of, every=None, start=start, timezone=timezone)
        return train_text(store, name, trainer, str(stored), key, cutoff, owner=owner, description=description)

    with store.catalog.read() as db:
        claim_name(db, name, "embedding")
    current = current_release(store, name)
    key = _key(name, key, current, trainer)
    schedule = {"as_of": as_of, "every": every, "start": start, "timezone": timezone}
    if stored is not None:
        source = open_table(store, stored)
        source.check_columns([] if getattr(trainer, "text", None) else [key])
        data = table_data(source, key, getattr(trainer, "reads", None), seed)
        times, read = cutoffs(data.known, **schedule), [source.ref]
        info: dict[str, Any] = {"digest": source.digest}
    else:
        columns, clock = [key, *names(ids)], {"time": time, "known_at": known_at, "horizon": horizon}
        given = read_labels(labels, target=target or (), ids=columns, task=task, timezone=timezone, **clock, **reading)
        times = cutoffs(given.known, **schedule)
        joined = with_features(store, given, names(features), times[-1] - 1)
        data = label_data(joined.labels, key, columns, joined.features, seed)
        read = [f"{use.name}@{max(use.numbers)}" for use in joined.uses if use.numbers]
        described = {"target": list(names(target)), "ids": list(data.ids), "features": joined.features}
        info = {"labels": described | {"fingerprint": fingerprint(given.known_before(times[-1]))}}

    first = _first_cutoff(data, times)
    origin = _origin(store, current, init, first, trainer, space)
    if data.known is None and as_of is None and not (labels is not None and read) and origin.static:
        times = [STATIC]
    label = method if isinstance(method, str) else type(method).__name__
    info |= {"method": label, "options": recorded_options(trainer), "sources": read}
    info |= {"init": origin.start.ref} if init and origin.start else {}
    drafts = fit_chain(trainer, data, times, start=origin.start, space=origin.onto, info=info)
    return commit(store, name, drafts, key=key, space=origin.space, owner=owner, description=description, force=force)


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
        if value not in (None, False, (), []):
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
    space: Literal["same", "new"]

    @property
    def static(self) -> bool:
        parents = [self.start, self.onto and self.onto.newest]
        return all(parent.as_of is None for parent in parents if parent)


def _origin(
    store: Repository, current: Release | None, init: str | None, first: int, trainer: Any, space: str | None
) -> _Origin:
    if space is not None:
        check_choice("space", space, ("same", "new"))
    asked, freeze = getattr(trainer, "dim", None), getattr(trainer, "freeze", False)
    dim = asked if isinstance(asked, int) else None
    parent = None
    if init is not None:
        release = resolve_release(store, init, at=first - 1)
        if (parent := release.at(first)) is None:
            earliest = release.versions[0]
            raise LeakageError(
                f"init={init!r} is as of {format_instant(earliest.as_of_ns)}, so a version as of "
                f"{format_instant(first)} would learn from its future. Give a later as_of or start, or an earlier init."
            )
        if not parent.number:  # a table's vector column, as it stood just before the first cut-off
            parent = replace(parent, name=init, as_of_ns=first)
        if dim not in (None, parent.dim):
            raise InputError(f"dim is {dim}, but init={init!r} has dimension {parent.dim}. Leave out dim.")
        dim = parent.dim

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
    return _Origin(parent or previous, current if previous else None, "same" if previous else "new")


def _frozen_from(version: Version) -> str | None:
    return version.info.get("init") if version.info.get("options", {}).get("freeze") else None
