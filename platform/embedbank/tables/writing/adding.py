"""The verbs that put users' data into tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, Unpack

from embedbank.catalog.records import check_name
from embedbank.errors import InputError
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.reading import ReadOptions, read_files, read_request, source_files
from embedbank.tables.reading.conventions import MEANING, Conventions
from embedbank.tables.reading.options import Request
from embedbank.tables.revisions import Table, revision_row, table_from_row
from embedbank.tables.times import duration
from embedbank.tables.writing.loads import History, Selection, SourceFile
from embedbank.tables.writing.revision import Mode, write


def names(given: Any) -> tuple[Any, ...]:
    """One name or feature, several, or none, as a tuple."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else (given,)


def add_features(
    store: Repository,
    name: str,
    data: Any,
    *,
    key: str | Sequence[str] | EllipsisType = ...,
    time: str | EllipsisType | None = ...,
    known_at: str | EllipsisType | None = ...,
    delay: Any = ...,
    ttl: Any = ...,
    timezone: str | EllipsisType | None = ...,
    mode: Mode = None,
    owner: str | None = None,
    description: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Table:
    """Store snapshots of entities: a row asked at `t` gets its key's newest row known by `t`.

    `data` is a path, a glob, a database URL with `query=`, or a pandas, Polars or Arrow table. Without `time` the
    table is static. A row is known at `known_at`, or else `delay` after its time, and expires `ttl` after its time.
    Other rows under a name that exists need a `mode`; the options that are then left out keep their values,
    and the rows are read as the earlier ones were. A retry changes nothing, and each file's content goes in once.
    """
    given = {"keys": key, "time": time, "known_at": known_at, "delay": delay, "ttl": ttl, "timezone": timezone}
    return add_rows(store, name, data, _define(store, name, "features", given), mode, owner, description, reading)


def add_events(
    store: Repository,
    name: str,
    data: Any,
    *,
    ids: str | Sequence[str] | EllipsisType = ...,
    time: str | EllipsisType = ...,
    known_at: str | EllipsisType | None = ...,
    delay: Any = ...,
    timezone: str | EllipsisType | None = ...,
    mode: Mode = None,
    owner: str | None = None,
    description: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Table:
    """Store things that happened, each with one or more `ids`, for windows, pooled history and trainers.

    The other options are those of `add_features`.
    """
    given = {"keys": ids, "time": time, "known_at": known_at, "delay": delay, "timezone": timezone}
    return add_rows(store, name, data, _define(store, name, "events", given), mode, owner, description, reading)


def add_rows(
    store: Repository,
    name: str,
    data: Any,
    definition: Definition,
    mode: Mode,
    owner: str | None,
    description: str | None,
    reading: ReadOptions,
) -> Table:
    """Read `data` as the table's earlier input was read, leaving out the files that it has, and write it."""
    paths = [] if reading.get("query") else source_files(data)
    with store.catalog.read() as db:
        row = revision_row(db, name)
        history = History.read(db, row if paths and mode != "replace" else None)
    current = table_from_row(store, row) if row else None
    earlier = Conventions.from_json(current.conventions if current else None)
    conventions = Conventions.from_json(earlier.to_json())
    like = current.schema if current and mode == "append" else None
    request = Request(
        definition.keys, (), definition.given_times, definition.timezone, reading, like, conventions=conventions
    )
    selection = None
    if paths:
        selection = Selection(
            {SourceFile.of(path, conventions.options): path for path in paths},
            base=row.base if row and mode != "replace" else None,
            overriding=definition.kind == "features" and mode == "append",
            several=len(paths) > 1 or not _is_one_file(data),
        )
        selection.choose(history)
        if not selection.wanted and any(
            option in reading and conventions.options.get(option) != earlier.options.get(option) for option in MEANING
        ):
            selection.rereading = True
            selection.choose(history)
        batches = read_files([selection.files[file] for file in selection.wanted], request, selection.counts)
    else:
        batches = read_request(data, request)
    return write(
        store,
        name,
        definition,
        batches,
        mode=mode,
        conventions=conventions,
        selection=selection,
        owner=owner,
        description=description,
    )


def _is_one_file(data: Any) -> bool:
    """Whether paths that stand for one file name it, and are not a glob or a folder."""
    return Path(data[0] if isinstance(data, list | tuple) else data).expanduser().is_file()


def _define(store: Repository, name: str, kind: Literal["features", "events"], given: dict[str, Any]) -> Definition:
    """The definition that the options give, filled in from the table's own where it exists."""
    fields = {option: value for option, value in given.items() if value is not ...}
    if "keys" in fields:
        fields["keys"] = names(fields["keys"])
    if "delay" in fields:
        fields["delay"] = duration(0 if fields["delay"] is None else fields["delay"])
    if fields.get("ttl") is not None:
        fields["ttl"] = duration(fields["ttl"])
    with store.catalog.read() as db:
        row = revision_row(db, check_name(name, "table"))
    inherited = row.content["definition"] if row and row.content["definition"]["kind"] == kind else {}
    definition = Definition.from_json({**asdict(Definition(kind, ())), **inherited, "origin": None, **fields})
    roles = definition.keys + definition.given_times[:1]
    if not definition.keys:
        raise InputError(f"Table {name!r} needs {'key' if kind == 'features' else 'ids'}=, its ID column or columns.")
    if len(set(roles)) < len(roles) or definition.known_at in definition.keys:
        raise InputError(f"Table {name!r} names a column twice among its keys and times. Give each column one role.")
    if definition.time is None and (kind == "events" or definition.known_at or definition.delay or definition.ttl):
        needs = "Events" if kind == "events" else "known_at, delay and ttl"
        raise InputError(f"{needs} need time=, the column that says when each row of {name!r} happened.")
    return definition
