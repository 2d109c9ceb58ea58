"""`text`: a pretrained encoder's vectors for a table's text, kept as a derived table that follows its source."""

import base64
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedbank.arguments import Count
from embedbank.catalog.identity import is_present
from embedbank.catalog.ownership import readers
from embedbank.catalog.records import split_ref
from embedbank.embeddings.versions import Matrix, Version, to_vector_column
from embedbank.errors import ConflictError, EmbedbankError, InputError, PromotionRefused
from embedbank.feast_registry.identity import view_created_at
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.storage.disk import locked
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.keys import TEXT, whole
from embedbank.tables.revisions import STATIC, Table, find_table, list_tables, open_table, revision_row
from embedbank.tables.times import TIMESTAMP
from embedbank.tables.writing.adding import names
from embedbank.tables.writing.revision import write
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.options import Dim, TrainerOptions
from embedbank.trainers.text.encoder import encode

KNOWN = "known_at"


@dataclass(frozen=True, kw_only=True)
class Text(TrainerOptions):
    """`model` is a sentence-transformers name or folder. `dim` shortens its vectors by PCA."""

    text: str | tuple[str, ...]
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    dim: Dim | None = None
    batch_size: Count = 32
    device: str = "auto"


def train_text(
    store: Repository,
    name: str,
    options: Text,
    source: str,
    key: str | None,
    as_of: int,
    *,
    space: str | None = None,
    force: bool = False,
    **described: Any,
) -> Version:
    """Make the table `name`, with a vector column `name` and a row for each row of `source`. Returns it at `as_of`.

    A row's vector is known when its text is. With `dim`, the PCA is fitted on the texts known before `as_of`, and no
    vector is known earlier than that. A retrain keeps the PCA unless `space` is "new". While a team or a model
    reads the vectors, their space changes only with `force`.
    """
    table, existing = open_table(store, source), find_table(store, name)
    if existing is not None and _origin(existing) is None:
        raise ConflictError(f"Table {name!r} exists and does not hold text vectors. Choose another name.")
    if key is None and len(table.definition.keys) > 1:
        raise InputError(f"Give key, the ID that each text belongs to: one of {', '.join(table.definition.keys)}.")
    key, columns = key or table.definition.keys[0], list(names(options.text))
    if name in (key, table.definition.time, KNOWN):
        raise InputError(f"The vectors' column is named after them, so {name!r} would clash. Choose another name.")
    model = str(folder.resolve()) if (folder := Path(options.model).expanduser()).is_dir() else options.model
    origin: dict[str, Any] = {"method": "text", "source": table.name, "text": columns, "model": model}
    origin |= {"batch_size": options.batch_size, "device": options.device, "lineage": _lineage(store, table)}
    if existing is not None:
        change = (
            "space='new'" if space == "new" and options.dim else _change(store, existing, origin, options.dim, as_of)
        )
        if change is None:
            origin |= {part: one for part, one in (_origin(existing) or {}).items() if part in ("projection", "as_of")}
        elif not force:
            _check_unread(store, name, change)

    scan = table.scan([key, *columns])
    texts, early = _texts(scan.rows, columns), scan.known < as_of
    # Texts are padded to the longest in their batch, so those known in time get batches of their own.
    first, rest = (_encode(texts.filter(part), origin) for part in (early, ~early))
    vectors = np.empty((len(texts), first.shape[1]), np.float32)
    vectors[early], vectors[~early] = first, rest
    if options.dim is not None and "projection" not in origin:
        origin |= _fit_projection(
            first[~np.isnan(first[:, 0])], options.dim, as_of if table.definition.time else STATIC
        )

    time = table.definition.time
    definition = Definition(
        "features", (key,), time, time and _known_column(table), ttl=table.definition.ttl, origin=origin
    )
    with store.writing(), locked(_lock(store)):
        rows = _rows(name, definition, scan.rows[key], scan.times, scan.known, vectors)
        write(store, name, definition, [rows], mode="replace", **described)
    version = resolve_release(store, f"{name}:{name}", at=as_of if options.dim else as_of - 1).newest
    return replace(version, name=name, promoted=True, info=version.info | {"method": "text", "model": model})


def _change(store: Repository, old: Table, origin: dict[str, Any], dim: int | None, as_of: int) -> str | None:
    """What would give a retrain's vectors another meaning than the `old` ones have, if anything."""
    former = old.definition.origin or {}
    former_dim = old.schema.field(old.name).type.list_size if "projection" in former else None
    changes = {
        "another source table": former["source"] != origin["source"] or _source(store, old) is None,
        "another model": former["model"] != origin["model"],
        "other text columns": former["text"] != origin["text"],
        "another dim": former_dim != dim,
        "an as_of before that of their PCA": former.get("as_of", STATIC) > as_of,
    }
    return next((change for change, applies in changes.items() if applies), None)


def _check_unread(store: Repository, name: str, change: str) -> None:
    with store.catalog.read() as db:
        if reading := readers(db, name):
            raise PromotionRefused(
                f"{name!r} is read by {reading[0]}, and {change} would change what its vectors mean. "
                "Train under another name, or pass force=True (--force)."
            )


def refresh(store: Repository) -> None:
    """Encode the rows that any text table's source has gained. Call it inside a write."""
    for name in [table.name for table in list_tables(store) if _origin(table) and _behind(store, table)]:
        try:
            with locked(_lock(store)):
                _catch_up(store, open_table(store, name))
        except EmbedbankError as error:
            warnings.warn(f"The write is stored, but {name!r} has no vectors for it yet. {error}", stacklevel=2)


def _source(store: Repository, table: Table) -> Table | None:
    """The table that the vectors were made from, unless it is gone. A later holder of its name does not count."""
    origin = table.definition.origin or {}
    name = origin["source"]
    base = split_ref(origin["lineage"])[1]
    with store.catalog.read() as db:
        if base is not None:
            same = is_present(db, "table", name, base)
        else:
            written = revision_row(db, table.name, table.revision)
            declared = view_created_at(store, name)
            same = written is not None and declared is not None and declared <= written.created_at
    return find_table(store, name) if same else None


def _behind(store: Repository, table: Table) -> Table | None:
    """The source of a text table, if it has changed."""
    origin = table.definition.origin or {}
    source = _source(store, table)
    return source if source and (source.rows, _lineage(store, source)) != (table.rows, origin["lineage"]) else None


def _catch_up(store: Repository, table: Table) -> None:
    if (source := _behind(store, table)) is None:
        return
    origin, [key] = {**(table.definition.origin or {}), "lineage": _lineage(store, source)}, table.definition.keys
    appended = origin == table.definition.origin
    done, scan = table.rows if appended else 0, source.scan([key, *origin["text"]])
    definition, rows = replace(table.definition, origin=origin), scan.rows[done:]
    vectors = _encode(_texts(rows, origin["text"]), origin)
    batch = _rows(table.name, definition, rows[key], scan.times[done:], scan.known[done:], vectors)
    write(store, table.name, definition, [batch], mode="append" if appended else "replace")


def _origin(table: Table) -> dict[str, Any] | None:
    origin = table.definition.origin
    return origin if origin and origin.get("method") == "text" else None


def _lineage(store: Repository, source: Table) -> str:
    """What stays the same while rows are only appended to a table."""
    with store.catalog.read() as db:
        row = revision_row(db, source.name, source.revision)
    return source.digest if row is None else f"{source.name}@{row.base}"


def _lock(store: Repository) -> Path:
    (path := store.state / "text.lock").touch()
    return path


def _known_column(source: Table) -> str:
    return KNOWN if source.definition.time != KNOWN else f"vector_{KNOWN}"


def _texts(rows: pa.Table, columns: list[str]) -> pa.Array:
    """Each row's columns as one text, which is null if they are all null or blank."""
    for column in columns:
        if pa.types.is_nested(rows[column].type):
            raise InputError(f"Column {column!r} holds {rows[column].type}, not text.")
    parts = [rows[column].cast(TEXT).fill_null("") for column in columns]
    joined = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, pa.scalar("\n", TEXT)))
    return whole(pc.if_else(pc.equal(joined, ""), None, joined))


def _rows(
    name: str, definition: Definition, keys: Any, times: NDArray[np.int64], known: NDArray[np.int64], vectors: Matrix
) -> pa.Table:
    origin, missing = definition.origin or {}, np.isnan(vectors[:, 0])
    if "projection" in origin:
        saved = np.frombuffer(base64.b64decode(origin["projection"]), np.float32).reshape(-1, vectors.shape[1])
        vectors, known = np.einsum("nd,kd->nk", vectors - saved[0], saved[1:]), np.maximum(known, origin["as_of"])
    columns = {definition.keys[0]: keys, name: to_vector_column(np.ascontiguousarray(vectors), missing)}
    for column, values in zip(definition.given_times, (times, known), strict=False):
        columns[column] = pa.array(values, TIMESTAMP)
    return pa.table(columns)


def _fit_projection(vectors: Matrix, dim: int, as_of: int) -> dict[str, Any]:
    if dim > min(len(vectors) - 1, vectors.shape[1]):
        raise InputError(
            f"dim={dim} is too many for {len(vectors):,} texts known in time, of {vectors.shape[1]} dimensions each. "
            "Lower dim, leave it out, or give a later as_of."
        )
    directions = reduce(vectors, dim, np.random.default_rng(0), centre=True).directions(vectors)
    saved = np.vstack([vectors.mean(axis=0), directions.T])
    return {"as_of": as_of, "projection": base64.b64encode(saved.tobytes()).decode()}


def _encode(texts: pa.Array, origin: dict[str, Any]) -> Matrix:
    return encode(texts, origin["model"], origin["device"], origin["batch_size"])
