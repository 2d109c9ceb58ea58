"""Foreign tables: the feature views that users declared to Feast themselves, opened as embedbank's tables.

A view's Parquet source is sorted into segments on first use. A JSON note records the copy and the files it came from.
A `spec` here is a `FeatureViewSpec` message.
"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from embedbank.aliases import Json
from embedbank.errors import InputError, check_columns
from embedbank.feast_registry import database, declared
from embedbank.feast_registry.messages import FILE_SOURCE, Proto, mapping
from embedbank.feast_registry.wire_format import BOOL, DOUBLE, FLOAT, INT32, INT64, STRING, TIME
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.reading import data_files, read
from embedbank.tables.reading.formats import format_of, partition_columns
from embedbank.tables.revisions import Table
from embedbank.tables.times import format_instant
from embedbank.tables.writing.revision import detached_table

NO_ENTITY = "__dummy_id"
"""The key that Feast gives a view without entities. Its one value is the empty text."""
CREATED_TAG = "created_is_known_at"
_READING_RULES = 2
"""Raise this when a source is read differently, so that the copies in existing stores are made again."""
_PARTITION_TYPES: dict[int | None, pa.DataType] = {
    INT32: pa.int32(),
    INT64: pa.int64(),
    FLOAT: pa.float32(),
    DOUBLE: pa.float64(),
    BOOL: pa.bool_(),
    TIME: pa.timestamp("us"),
}
_DECIMALS_AS_TEXT = {44: pa.string(), 45: pa.list_(pa.string()), 46: pa.list_(pa.string())}
"""By Feast's numbers for a decimal, and for a list and a set of them."""
_log = logging.getLogger(__name__)


def foreign_names(store: Repository) -> list[str]:
    """The names of the user's own feature views."""
    return sorted(declared.feature_views(store))


def foreign_table(store: Repository, name: str) -> Table | None:
    """The user's own view of that name, if there is one, with the rows that its source holds now."""
    if (view := declared.feature_view(store, name)) is None:
        return None
    known_when_created = mapping(view.spec.tags).get(CREATED_TAG, "").lower() != "false"
    table = table_of(store, view.spec, known_when_created=known_when_created)
    store.memory_cache.get((_warn_of_bulk_load, name, table.digest), lambda: _warn_of_bulk_load(table))  # Warn once.
    return table


def _warn_of_bulk_load(table: Table) -> None:
    """Warn if earlier labels will get nulls. Guessing that the rows were known earlier could leak, so users decide."""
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
    return {file for path in _notes(store).glob("*.json") for file in _segment_files(database.read_note(path))}


def obstacle(spec: Proto) -> str | None:
    """The reason why a view cannot be opened as a table, or None if it can."""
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


def decimal_features(spec: Proto) -> dict[str, pa.DataType]:
    """The features that a view declares as decimals, each with the type that holds it as text."""
    return {
        field.name: _DECIMALS_AS_TEXT[field.value_type]
        for field in spec.features
        if field.value_type in _DECIMALS_AS_TEXT
    }


def source_path(store: Repository, spec: Proto) -> Path:
    """The file or folder that a view reads. Raises `InputError` if the view cannot be opened as a table."""
    if reason := obstacle(spec):
        raise InputError(f"The Feast view {spec.name!r} cannot be joined: {reason}. Add its rows with add_features.")
    return store.root / spec.batch_source.file_options.uri.removeprefix("file://")


def files_of(spec: Proto, path: Path) -> list[Path]:
    """A source's files. Whatever else lies in a folder of Parquet files is left out."""
    try:
        files = [Path(file.location) for file in data_files(path)]
    except InputError as error:
        raise InputError(
            f"The Feast view {spec.name!r} has no source. {error} If it moved, run `feast apply`."
        ) from error
    return [file for file in files if format_of(file) == "parquet"] or files


def table_of(store: Repository, spec: Proto, *, known_when_created: bool, exact: bool = False) -> Table:
    """A view as a table. Its source is sorted into segments once, and again when one of its files changes.

    Unless `known_when_created`, the created timestamp only breaks ties, as it does in Feast by default.
    With `exact`, features of Feast's Decimal type are text, as in Feast's messages, and not floats.
    """
    source = spec.batch_source
    path = source_path(store, spec)
    created = source.created_timestamp_column
    definition = Definition(
        "features",
        tuple(key.name for key in spec.entity_columns) or (NO_ENTITY,),
        source.timestamp_field,
        known_at=created if created and known_when_created else None,
        ttl=spec.ttl.seconds * 10**9 + spec.ttl.nanos or None,
    )
    files = files_of(spec, path)
    stats = [(str(file), file.stat()) for file in files]
    states = [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats]
    features = [feature.name for feature in spec.features]
    seen = _hash(_READING_RULES, definition, created, features, sorted(mapping(source.field_mapping).items()), states)
    as_text = decimal_features(spec) if exact else {}
    note_file = _notes(store) / f"{_hash(spec.name, definition.known_at, *as_text)}.json"
    note = database.read_note(note_file)
    if note.get("seen") == seen and all(store.files.path(file).exists() for file in _segment_files(note)):
        return Table.from_json(store, spec.name, 0, note["content"], note["digest"])
    with store.writing(), store.files.scratch() as scratch:
        table = detached_table(store, spec.name, definition, _batches(spec, definition, path, files, as_text))
        (scratch / "note").write_text(json.dumps({"seen": seen, "digest": table.digest, "content": table.to_json()}))
        note_file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # The earlier copy goes out of use now, which starts gc's grace period.
            for file in _segment_files(database.read_note(note_file)):
                os.utime(store.files.path(file))
        (scratch / "note").replace(note_file)
    return table


def _notes(store: Repository) -> Path:
    return database.folder(store) / "foreign"


def _segment_files(note: Json) -> list[str]:
    return [segment["file"] for segment in note["content"]["segments"]] if note else []


def _hash(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _partition_schema(spec: Proto, path: Path, files: list[Path]) -> pa.Schema:
    """The columns of a source's folders, in the types that the view declares. Arrow's guess would turn 007 into 7."""
    folders = [partition_columns(file.relative_to(path)) for file in files if path.is_dir()]
    held = pq.read_schema(files[0])
    value_types = {field.name: field.value_type for field in (*spec.entity_columns, *spec.features)}
    renamed = mapping(spec.batch_source.field_mapping)
    types = {
        name: _PARTITION_TYPES.get(value_types.get(renamed.get(name, name)), pa.string())
        for columns in folders
        for name in columns
    }
    return pa.schema(held.field(name) if name in held.names else pa.field(name, kind) for name, kind in types.items())


def _batches(
    spec: Proto, definition: Definition, path: Path, files: list[Path], casts: dict[str, pa.DataType]
) -> Iterator[pa.Table]:
    """Read the source's rows that have a time, under the view's column names."""
    import pyarrow.dataset as ds

    time = spec.batch_source.timestamp_field
    created = spec.batch_source.created_timestamp_column
    times = list(dict.fromkeys(filter(None, (time, created))))
    wanted = [key for key in definition.keys if key != NO_ENTITY] + times + [field.name for field in spec.features]
    try:
        renamed = mapping(spec.batch_source.field_mapping)
        dataset = ds.dataset(
            files,
            # In nanoseconds, Spark's 9999-12-31 would wrap to 1816.
            format=ds.ParquetFileFormat(coerce_int96_timestamp_unit="us"),
            partitioning=ds.partitioning(_partition_schema(spec, path, files), flavor="hive"),
            partition_base_dir=str(path),
        )
        stored = {renamed.get(name, name): name for name in sorted(dataset.schema.names, key=renamed.__contains__)}
        check_columns(wanted, stored, f"{path}, the source of the Feast view {spec.name!r}")
        columns = {name: ds.field(stored[name]) for name in wanted}
        columns |= {name: columns[name].cast(kind) for name, kind in casts.items()}
        scanner = dataset.scanner(columns, ds.field(stored[time]).is_valid())
        only_ties = created and definition.known_at is None  # Then sort all rows, so that the last created wins.
        for batch in [scanner.to_table()] if only_ties else chain([scanner.head(0)], scanner.to_batches()):
            rows = read(pa.table(batch), times=times)
            if created:
                filled = pc.coalesce(rows[created], rows[time])
                rows = rows.set_column(rows.column_names.index(created), created, filled)
            if NO_ENTITY in definition.keys:
                rows = rows.append_column(NO_ENTITY, pa.repeat("", len(rows)))
            yield rows.sort_by(created) if only_ties else rows
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}, the source of the Feast view {spec.name!r}, cannot be read: {error}") from error
