"""`Store.add_features` and `Store.add_events`, which put users' data into tables."""

from collections.abc import Sequence
from dataclasses import asdict
from types import EllipsisType
from typing import Literal, Unpack

from embedbank.aliases import Data, Duration, Json
from embedbank.arguments import as_tuple
from embedbank.catalog.records import check_name
from embedbank.errors import InputError
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.reading import ReadOptions, data_files, read_files, read_tables
from embedbank.tables.reading.conventions import MEANING, Conventions
from embedbank.tables.reading.files import content_ids
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.sources import names_one_file
from embedbank.tables.revisions import Table, revision_row, table_from_row
from embedbank.tables.times import duration
from embedbank.tables.writing.loads import LoadHistory, Selection, SourceFile
from embedbank.tables.writing.related import JoinItem, parse_join
from embedbank.tables.writing.revision import ALL_ROWS, BUILDING_ON, Mode, write


def add_features(
    store: Repository,
    name: str,
    data: Data,
    *,
    key: str | Sequence[str] | EllipsisType = ...,
    time: str | EllipsisType | None = ...,
    known_at: str | EllipsisType | None = ...,
    delay: Duration | EllipsisType | None = ...,
    ttl: Duration | EllipsisType | None = ...,
    timezone: str | EllipsisType | None = ...,
    unique: str | Sequence[str] | EllipsisType | None = ...,
    join: JoinItem | Sequence[JoinItem] | EllipsisType | None = ...,
    mode: Mode = None,
    owner: str | None = None,
    description: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Table:
    """Store snapshots of entities: a row asked at `t` gets its key's newest row known by `t`.

    For a table that exists, options that are left out keep their values, and the rows are read as the earlier ones
    were. A retry changes nothing, and each file's content goes in once.

    Args:
        name: The table's name.
        data: A file, a glob, a folder, a Delta table, an s3:// or gs:// URL, or a list of those; a database URL with
            `query`; a pandas, Polars or Arrow table; a dict of columns; or a list of dicts.
        key: The column or columns that identify an entity.
        time: The column that says from when each row holds. Without it the table is static.
        known_at: The column that says when each row became known. No earlier row of labels sees it.
        delay: How long after its time a row becomes known, such as "1d". With `known_at`, it fills the empty cells.
        ttl: How long after its time a row expires, such as "30d". By default it never does.
        timezone: The zone of times that name none, such as "Europe/Paris". UTC by default.
        unique: The column or columns of a row's ID. A later row with that ID replaces the earlier one, from its
            `known_at` or else from the moment it is written. A row that comes again unchanged changes nothing.
        join: Columns to take from other tables as of each row's time, such as ["orders:time", "products:category"].
            The IDs and the time may be among them. docs/tables.md has the long form.
        mode: "append" or "replace". It is needed to give other rows to a table that exists. An append may bring new
            columns, lack some, or widen integers to floats, and says so in a `TableWarning`. With `unique`, "sync"
            takes all the rows as a replace does, but keeps the earlier versions of those that stay.
        owner: The team that owns the table.
        description: What the table holds, for people who browse the store.
        **reading: How to read the data: `null_values`, `time_format`, `encoding`, `separator`, `decimal`,
            `skip_rows`, `sheet`, `member`, `query` and `types`. docs/files.md describes them.

    Returns:
        The table's current revision.

    Raises:
        InputError: The data cannot be read, or the options do not fit it. Nothing is written.
        ConflictError: The table holds other rows and there is no `mode`, the rows or options differ from the table's
            in an append, or the write would break a model that reads the table.
    """
    given: Json = {"keys": key, "time": time, "known_at": known_at, "delay": delay, "ttl": ttl, "timezone": timezone}
    given |= {"unique": unique, "join": join}
    return add_rows(store, name, data, _define(store, name, "features", given), mode, owner, description, reading)


def add_events(
    store: Repository,
    name: str,
    data: Data,
    *,
    ids: str | Sequence[str] | EllipsisType = ...,
    time: str | EllipsisType = ...,
    known_at: str | EllipsisType | None = ...,
    delay: Duration | EllipsisType | None = ...,
    timezone: str | EllipsisType | None = ...,
    unique: str | Sequence[str] | EllipsisType | None = ...,
    join: JoinItem | Sequence[JoinItem] | EllipsisType | None = ...,
    mode: Mode = None,
    owner: str | None = None,
    description: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Table:
    """Store things that happened, each with one or more `ids`, for windows, pooled history and trainers.

    For a table that exists, options that are left out keep their values, and the rows are read as the earlier ones
    were. A retry changes nothing, and each file's content goes in once.

    Args:
        name: The table's name.
        data: A file, a glob, a folder, a Delta table, an s3:// or gs:// URL, or a list of those; a database URL with
            `query`; a pandas, Polars or Arrow table; a dict of columns; or a list of dicts.
        ids: The ID column or columns. Each is an ID of its own, by which events can be looked up.
        time: The column that says when each event happened.
        known_at: The column that says when each row became known. No earlier row of labels sees it.
        delay: How long after its time a row becomes known, such as "1d". With `known_at`, it fills the empty cells.
        timezone: The zone of times that name none, such as "Europe/Paris". UTC by default.
        unique: The column or columns of a row's ID. A later row with that ID replaces the earlier one, from its
            `known_at` or else from the moment it is written. A row that comes again unchanged changes nothing.
        join: Columns to take from other tables as of each row's time, such as ["orders:time", "products:category"].
            The IDs and the time may be among them. docs/tables.md has the long form.
        mode: "append" or "replace". It is needed to give other rows to a table that exists. An append may bring new
            columns, lack some, or widen integers to floats, and says so in a `TableWarning`. With `unique`, "sync"
            takes all the rows as a replace does, but keeps the earlier versions of those that stay.
        owner: The team that owns the table.
        description: What the table holds, for people who browse the store.
        **reading: How to read the data: `null_values`, `time_format`, `encoding`, `separator`, `decimal`,
            `skip_rows`, `sheet`, `member`, `query` and `types`. docs/files.md describes them.

    Returns:
        The table's current revision.

    Raises:
        InputError: The data cannot be read, or the options do not fit it. Nothing is written.
        ConflictError: The table holds other rows and there is no `mode`, the rows or options differ from the table's
            in an append, or the write would break a model that reads the table.
    """
    given: Json = {"keys": ids, "time": time, "known_at": known_at, "delay": delay, "timezone": timezone}
    given |= {"unique": unique, "join": join}
    return add_rows(store, name, data, _define(store, name, "events", given), mode, owner, description, reading)


def add_rows(
    store: Repository,
    name: str,
    data: Data,
    definition: Definition,
    mode: Mode,
    owner: str | None,
    description: str | None,
    reading: ReadOptions,
) -> Table:
    """Read `data` as the table's earlier input was read, leaving out the files that it has, and write it."""
    if mode == "sync" and not definition.unique:
        raise InputError("mode='sync' compares rows by their ID, so it needs unique=. Without one, use mode='replace'.")
    files = [] if reading.get("query") else data_files(data)
    with store.catalog.read() as db:
        row = revision_row(db, name)
        history = LoadHistory.read(db, row if files and mode not in ALL_ROWS else None)
    current = table_from_row(store, row) if row else None
    earlier = Conventions.from_json(current.conventions if current else None)
    conventions = Conventions.from_json(earlier.to_json())
    like = current.schema if current and mode in BUILDING_ON else None
    ids = [column for column in definition.id_columns if column not in definition.joined_columns]
    times = [column for column in definition.given_times if column not in definition.joined_columns]
    request = ReadRequest(ids, (), times, definition.timezone, reading, like, conventions, union=True)
    selection = None
    if files:
        content_ids(files)  # Asks an object store about all the files at once.
        selection = Selection(
            {SourceFile.of(file, conventions.options): file for file in files},
            base=row.base if row and mode not in ALL_ROWS else None,
            overriding=definition.kind == "features" and mode == "append",
            several=not names_one_file(data),
            unique=bool(definition.unique),
            lacking=request.lacking_by_file,
        )
        selection.choose(history)
        changed = any(conventions.options.get(option) != earlier.options.get(option) for option in MEANING)
        if changed and not selection.wanted:
            selection.rereading = True
            selection.choose(history)
        batches = read_files([selection.files[file] for file in selection.wanted], request, selection.counts)
    else:
        batches = read_tables(data, request)
    return write(store, name, definition, batches, mode, owner, description, conventions, selection)


def _define(store: Repository, name: str, kind: Literal["features", "events"], given: Json) -> Definition:
    """The definition that the options give, filled in from the table's own where it exists."""
    fields = {option: value for option, value in given.items() if value is not ...}
    if "keys" in fields:
        fields["keys"] = as_tuple(fields["keys"])
    if "unique" in fields:
        fields["unique"] = tuple(dict.fromkeys(as_tuple(fields["unique"])))
    if "join" in fields:
        fields["join"] = [asdict(related) for related in parse_join(store, name, fields["join"])]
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
    if definition.time is None and definition.unique:
        raise InputError(
            f"unique needs time=, since a static table has no past to keep. Leave it out: in {name!r}, a later row "
            "replaces the earlier one of its key anyway."
        )
    return definition
