"""Views that users declared to Feast themselves, as tables."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from embedbank.errors import InputError, check_columns
from embedbank.feast_registry import database, declared
from embedbank.feast_registry.messages import FILE_SOURCE, mapping, message
from embedbank.feast_registry.values import INT32, INT64, STRING
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.reading import read, source_files
from embedbank.tables.reading.sources import format_of
from embedbank.tables.revisions import Table
from embedbank.tables.times import format_instant
from embedbank.tables.writing.revision import detached_table

NO_ENTITY = "__dummy_id"
"""The key that Feast gives a view without entities. Its one value is the empty text."""
CREATED_TAG = "created_is_known_at"
_log = logging.getLogger(__name__)


def foreign_names(store: Repository) -> list[str]:
    """The names of the user's own feature views."""
    return sorted(declared.feature_views(store))


def foreign_table(store: Repository, name: str) -> Table | None:
    """The user's own view of that name, if there is one, with the rows that its source holds now."""
    if (proto := declared.feature_views(store).get(name)) is None:
        return None
    spec = message("FeatureView").FromString(proto).spec
    table = table_of(store, spec, known_when_created=mapping(spec.tags).get(CREATED_TAG, "").lower() != "false")
    store.remember((CREATED_TAG, name, table.digest), lambda: _warn_of_bulk_load(table))
    return table


def _warn_of_bulk_load(table: Table) -> None:
    """Say why labels will get nulls. Guessing that the rows were known earlier could leak, so the user decides."""
    runs = [segment.runs(table.definition.keys) for segment in table.segments if segment.rows]
    if table.definition.known_at and runs:
        first_known = min(part.known.min() for part in runs)
        if first_known > max(part.times.max() for part in runs):
            _log.warning(
                "Every row of the Feast view %r was created after its last event, so labels before %s get nulls. "
                "If %r is only the time of a bulk load, give the view tags={%r: 'false'}.",
                table.name, format_instant(first_known), table.definition.known_at, CREATED_TAG,
            )  # fmt: skip


def foreign_files(store: Repository) -> set[str]:
    """The stored files that hold the latest sorted copies of users' views. Any that is removed is made again."""
    notes = (json.loads(path.read_bytes()) for path in _notes(store).glob("*.json"))
    return {segment["file"] for note in notes for segment in note["content"]["segments"]}


def obstacle(spec: Any) -> str | None:
    """Why a view cannot be a table, if it cannot."""
    source = spec.batch_source
    if source.type != FILE_SOURCE or source.file_options.file_format.HasField("delta_format"):
        return "its source is not Parquet"
    if "://" in source.file_options.uri.removeprefix("file://"):
        return "its source is not on this machine"
    if spec.HasField("feature_transformation"):
        return "it has a transformation"
    if any(key.value_type not in (INT32, INT64, STRING) for key in spec.entity_columns):
        return "its keys are neither integers nor text"
    return None


def source_path(store: Repository, spec: Any) -> Path:
    if reason := obstacle(spec):
        raise InputError(f"The Feast view {spec.name!r} cannot be joined: {reason}. Add its rows with add_features.")
    return store.root / spec.batch_source.file_options.uri.removeprefix("file://")


def files_of(spec: Any, path: Path) -> list[Path]:
    """A source's files. Whatever else lies in a folder of Parquet files is left out."""
    try:
        files = source_files(path)
    except InputError as error:
        raise InputError(
            f"The Feast view {spec.name!r} has no source. {error} If it moved, run `feast apply`."
        ) from error
    return [file for file in files if format_of(file) == "parquet"] or files


def table_of(store: Repository, spec: Any, *, known_when_created: bool) -> Table:
    """A view as a table. Its source is sorted into segments once, and again when one of its files changes.

    Unless `known_when_created`, the created timestamp only breaks ties, as it does in Feast by default.
    """
    source, path = spec.batch_source, source_path(store, spec)
    created = source.created_timestamp_column
    definition = Definition(
        "features",
        tuple(key.name for key in spec.entity_columns) or (NO_ENTITY,),
        source.timestamp_field,
        known_at=created if created and known_when_created else None,
        ttl=spec.ttl.seconds * 10**9 + spec.ttl.nanos or None,
    )
    files = files_of(spec, path)
    states = [(str(file), (found := file.stat()).st_size, found.st_mtime_ns, found.st_ctime_ns) for file in files]
    features = [feature.name for feature in spec.features]
    seen = _hash(definition, created, features, sorted(mapping(source.field_mapping).items()), states)
    note_file = _notes(store) / f"{_hash(spec.name, definition.known_at)}.json"
    with suppress(FileNotFoundError, ValueError):
        note = json.loads(note_file.read_bytes())
        if note["seen"] == seen and all(
            store.files.path(part["file"]).exists() for part in note["content"]["segments"]
        ):
            return Table.from_json(store, spec.name, 0, note["content"], note["digest"])
    with store.writing(), store.files.scratch() as scratch:
        table = detached_table(store, spec.name, definition, _batches(spec, definition, path, files))
        (scratch / "note").write_text(json.dumps({"seen": seen, "digest": table.digest, "content": table.to_json()}))
        note_file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError, ValueError):  # The copy before goes out of use now, which starts gc's grace.
            for part in json.loads(note_file.read_bytes())["content"]["segments"]:
                os.utime(store.files.path(part["file"]))
        (scratch / "note").replace(note_file)
    return table


def _notes(store: Repository) -> Path:
    return database.folder(store) / "foreign"


def _hash(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _batches(spec: Any, definition: Definition, path: Path, files: list[Path]) -> Iterator[pa.Table]:
    import pyarrow.dataset as ds

    time, created = spec.batch_source.timestamp_field, spec.batch_source.created_timestamp_column
    times = list(dict.fromkeys(filter(None, (time, created))))
    wanted = [key for key in definition.keys if key != NO_ENTITY] + times + [field.name for field in spec.features]
    try:
        dataset = ds.dataset(files, partitioning="hive" if path.is_dir() else None, partition_base_dir=str(path))
        renamed = mapping(spec.batch_source.field_mapping)
        stored = {renamed.get(name, name): name for name in sorted(dataset.schema.names, key=renamed.__contains__)}
        check_columns(wanted, stored, f"{path}, the source of the Feast view {spec.name!r}")
        scanner = dataset.scanner({name: ds.field(stored[name]) for name in wanted}, ds.field(stored[time]).is_valid())
        only_ties = created and definition.known_at is None
        for batch in [scanner.to_table()] if only_ties else chain([scanner.head(0)], scanner.to_batches()):
            rows = read(pa.table(batch), times=times)
            if created:
                rows = rows.set_column(
                    rows.column_names.index(created), created, pc.coalesce(rows[created], rows[time])
                )
            if NO_ENTITY in definition.keys:
                rows = rows.append_column(NO_ENTITY, pa.repeat("", len(rows)))
            yield rows.sort_by(created) if only_ties else rows
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}, the source of the Feast view {spec.name!r}, cannot be read: {error}") from error
