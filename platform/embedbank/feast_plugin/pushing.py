"""A Feast push is an append."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from feast import FeatureView

from embedbank.errors import InputError, check_columns
from embedbank.feast_plugin.reading import own_ref, spec_of
from embedbank.feast_registry import foreign, views
from embedbank.feast_registry.messages import mapping
from embedbank.storage.disk import locked
from embedbank.storage.repository import Repository
from embedbank.tables.batches import Digest
from embedbank.tables.export import replacing
from embedbank.tables.reading import read, source_files
from embedbank.tables.revisions import open_table
from embedbank.tables.writing import write


def append(store: Repository, view: FeatureView, data: Any) -> None:
    """Add rows to a view's source. Pushing to both of Feast's stores comes here twice, and adds them once."""
    if not isinstance(view, FeatureView):
        raise InputError(f"{view.name!r} has no source to append to. Leave out write_to_online_store: it runs on read.")
    if (ref := own_ref(view)) is None:
        _append_to_source(store, spec_of(view), read(data))
    elif view.tags[views.KIND_TAG] == "table":
        definition = open_table(store, ref).definition
        rows = read(data, ids=definition.keys, times=definition.given_times, timezone=definition.timezone)
        write(store, ref, definition, [rows], mode="append")
    else:
        raise InputError(f"{view.name!r} is an embedding, whose versions never change. Publish a new version instead.")


def _append_to_source(store: Repository, spec: Any, rows: pa.Table) -> None:
    """A folder gets one more file. A lone file is written again, as Feast does, but in one step."""
    path = foreign.source_path(store, spec)
    files = source_files(path)
    schema, renamed = pq.read_schema(files[0]).remove_metadata(), mapping(spec.batch_source.field_mapping)
    names = [name if name in rows.column_names else renamed.get(name, name) for name in schema.names]
    check_columns(names, rows.column_names, f"the rows pushed to {spec.name!r}")
    try:
        rows = rows.select(names).rename_columns(schema.names).cast(schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"The rows pushed to {spec.name!r} do not fit the types in {path}: {error}") from error
    if path.is_dir() and all(file.parent == path for file in files):
        with replacing(path / f"pushed-{_digest(rows)}.parquet") as new:
            pq.write_table(rows, new)
    elif path.is_file():
        with locked(path.parent):
            held = pq.read_table(path)
            if _digest(held.slice(max(0, len(held) - len(rows)))) != _digest(rows):
                with replacing(path) as new:
                    pq.write_table(pa.concat_tables([held, rows]), new)
    else:
        raise InputError(
            f"The source of {spec.name!r} is partitioned or a pattern. Write new files into {path} instead."
        )


def _digest(rows: pa.Table) -> str:
    digest = Digest()
    digest.update(rows)
    return digest.hex()
