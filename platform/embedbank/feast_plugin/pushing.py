"""Appends the rows of a Feast push to a table, or to the Parquet source of a user's view."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from feast import FeatureView

from embedbank.errors import InputError, check_columns
from embedbank.feast_plugin.opening import own_ref, spec_of
from embedbank.feast_registry import foreign, views
from embedbank.feast_registry.messages import Proto, mapping
from embedbank.storage.disk import flush, locked
from embedbank.storage.repository import Repository
from embedbank.tables.erased import erased_keys
from embedbank.tables.exporting.files import replacing
from embedbank.tables.reading import read
from embedbank.tables.reading.parquet_files import int96_unit
from embedbank.tables.revisions import open_table
from embedbank.tables.writing.adding import add_rows
from embedbank.tables.writing.digest import Digest


def append(store: Repository, view: FeatureView, data: pd.DataFrame | pa.Table) -> None:
    """Add rows to a view's source. Pushing to both of Feast's stores comes here twice, and adds them once."""
    if not isinstance(view, FeatureView):
        raise InputError(f"{view.name!r} has no source to append to. Leave out write_to_online_store: it runs on read.")
    if (ref := own_ref(view)) is None:
        _append_to_source(store, spec_of(view), erased_keys(store).without(read(data)))
    elif view.tags[views.KIND_TAG] == "table":
        add_rows(store, ref, data, open_table(store, ref).definition, "append", None, None, {})
    else:
        raise InputError(f"{view.name!r} is an embedding, whose versions never change. Publish a new version instead.")


def _append_to_source(store: Repository, spec: Proto, rows: pa.Table) -> None:
    """A folder gets one more file. A lone file is written again, as Feast does, but in one step."""
    path = foreign.source_path(store, spec).resolve()
    files = foreign.files_of(spec, path)
    unit = int96_unit(files[0])
    with pq.ParquetFile(files[0], coerce_int96_timestamp_unit=unit) as first:
        rows = _in_source_schema(rows, spec, first.schema_arrow.remove_metadata())
    if path.is_dir() and all(file.parent == path for file in files):
        _add_file(rows, path)
    elif path.is_file():
        with locked(path.parent):
            held = pq.read_table(path, partitioning=None, coerce_int96_timestamp_unit=unit)
            if _digest(held.slice(max(0, len(held) - len(rows)))) != _digest(rows):
                _write(pa.concat_tables([held, rows]), path)
    else:
        raise InputError(
            f"The source of {spec.name!r} is partitioned or a pattern. Write new files into {path} instead."
        )


def _add_file(rows: pa.Table, folder: Path) -> None:
    """Files are read in the order of their names, and later rows win. So rows that are pushed again move to the end."""
    digest = _digest(rows)
    with locked(folder):
        pushed = sorted(folder.glob("pushed_[0-9]*-*.parquet"))
        same = list(folder.glob(f"pushed*-{digest}.parquet"))
        if pushed and pushed[-1] in same:
            return
        number = int(pushed[-1].name.removeprefix("pushed_").partition("-")[0]) + 1 if pushed else 1
        target = folder / f"pushed_{number:09}-{digest}.parquet"
        if same:
            same[0].rename(target)
        else:
            _write(rows, target)


def _in_source_schema(rows: pa.Table, spec: Proto, schema: pa.Schema) -> pa.Table:
    """Convert pushed rows to the source's schema. A source column that the view does not read may be left out."""
    renamed = mapping(spec.batch_source.field_mapping)
    given = [name if name in renamed.values() else renamed.get(name, name) for name in rows.column_names]
    rows = rows.rename_columns(given)
    needed = [field.name for field in (*spec.entity_columns, *spec.features) if field.name != foreign.NO_ENTITY]
    check_columns([*needed, spec.batch_source.timestamp_field], given, f"the rows pushed to {spec.name!r}")
    names = [renamed.get(name, name) for name in schema.names]
    columns = [rows[name] if name in given else pa.nulls(len(rows)) for name in names]
    try:
        return pa.table(columns, names=schema.names).cast(schema)
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"The rows pushed to {spec.name!r} do not fit its source's types: {error}") from error


def _write(rows: pa.Table, path: Path) -> None:
    with replacing(path) as new:
        pq.write_table(rows, new)
        flush(new)


def _digest(rows: pa.Table) -> str:
    digest = Digest()
    digest.update(rows)
    return digest.hex()
