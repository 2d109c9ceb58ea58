"""`text`: a pretrained encoder's vectors for a table's text, kept as a derived table that follows its source."""

import base64
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Float32s, Json
from embedbank.arguments import Count, as_tuple
from embedbank.catalog.identity import is_present
from embedbank.catalog.ownership import readers
from embedbank.catalog.records import split_ref
from embedbank.embeddings.versions import Version, to_vector_column
from embedbank.errors import ConflictError, EmbedbankError, InputError, PromotionRefused
from embedbank.feast_registry.declared import view_created_at
from embedbank.joins.training_sets.snapshot import resolve_release
from embedbank.storage.disk import locked
from embedbank.storage.repository import Repository
from embedbank.tables.definition import Definition
from embedbank.tables.keys import TEXT, contiguous
from embedbank.tables.revisions import STATIC, Scan, Table, find_table, list_tables, open_table, revision_row
from embedbank.tables.time_units import TIMESTAMP
from embedbank.tables.writing.revision import write
from embedbank.trainers.decomposition import reduce
from embedbank.trainers.options import Dim, TrainerOptions
from embedbank.trainers.text.encoder import encode

KNOWN = "known_at"


@dataclass(frozen=True, kw_only=True)
class Text(TrainerOptions):
    """`model` is a sentence-transformers name or folder. `dim` shortens its vectors by PCA.

    docs/embeddings.md explains each option.
    """

    text: str | tuple[str, ...]
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    dim: Dim | None = None
    batch_size: Count = 32
    device: str = "auto"


@dataclass(frozen=True)
class _Recipe:
    """How a table of text vectors is made. The table's definition stores it as its `origin`.

    `lineage` stays the same while rows are only appended to `source`. With a PCA, `projection` is its mean and
    directions as float32 in base64, and `as_of` is its cut-off.
    """

    source: str
    text: list[str]
    model: str
    batch_size: int
    device: str
    lineage: str
    projection: str | None = None
    as_of: int | None = None
    method: str = "text"

    def to_json(self) -> Json:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def encode(self, texts: pa.Array) -> Float32s:
        return encode(texts, self.model, self.device, self.batch_size)


def _find_recipe(table: Table) -> _Recipe | None:
    origin = table.definition.origin
    return _Recipe(**origin) if origin and origin.get("method") == "text" else None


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
    **notes: str,
) -> Version:
    """Make the table `name`, with a vector for each row of `source`, and return the vectors as of `as_of`.

    A row's vector is known when its text is. With `dim`, the PCA is fitted on the texts known before `as_of`, and no
    vector is known earlier than that. A retrain keeps the PCA unless `space` is "new". While a team or a model
    reads the vectors, their space changes only with `force`.
    """
    table = open_table(store, source)
    existing = find_table(store, name)
    old = _find_recipe(existing) if existing else None
    if existing is not None and old is None:
        raise ConflictError(f"Table {name!r} exists and does not hold text vectors. Choose another name.")
    if key is None and len(table.definition.keys) > 1:
        raise InputError(f"Give key, the ID that each text belongs to: one of {', '.join(table.definition.keys)}.")
    key = key or table.definition.keys[0]
    if name in (key, table.definition.time, KNOWN):
        raise InputError(f"The vectors' column is named after them, so {name!r} would clash. Choose another name.")
    folder = Path(options.model).expanduser()
    model = str(folder.resolve()) if folder.is_dir() else options.model
    columns = list(as_tuple(options.text))
    recipe = _Recipe(table.name, columns, model, options.batch_size, options.device, _lineage(store, table))
    if existing is not None and old is not None:
        changes = {
            "space='new'": space == "new" and options.dim is not None,
            "another source table": old.source != table.name or _source(store, existing, old) is None,
            "another model": old.model != model,
            "other text columns": old.text != columns,
            "another dim": options.dim != (existing.schema.field(name).type.list_size if old.projection else None),
            "an as_of before that of their PCA": old.as_of is not None and old.as_of > as_of,
        }
        if not any(changes.values()):
            recipe = replace(recipe, projection=old.projection, as_of=old.as_of)
        elif not force:
            _check_unread(store, name, next(change for change, applies in changes.items() if applies))

    scan = table.scan([key, *columns])
    texts = _texts(scan.rows, columns)
    early = scan.known < as_of
    # Texts are padded to the longest in their batch, so those known in time get batches of their own.
    known_in_time = recipe.encode(texts.filter(early))
    vectors = np.empty((len(texts), known_in_time.shape[1]), np.float32)
    vectors[early] = known_in_time
    vectors[~early] = recipe.encode(texts.filter(~early))
    time = table.definition.time
    if options.dim is not None and recipe.projection is None:
        projection = _fit_projection(known_in_time, options.dim)
        recipe = replace(recipe, projection=projection, as_of=as_of if time else STATIC)

    known_at = time and (KNOWN if time != KNOWN else f"vector_{KNOWN}")
    definition = Definition("features", (key,), time, known_at, ttl=table.definition.ttl, origin=recipe.to_json())
    with store.writing(), locked(_lock(store)):
        rows = _rows(name, definition, recipe, scan, vectors)
        write(store, name, definition, [rows], "replace", notes.get("owner"), notes.get("description"))
    version = resolve_release(store, f"{name}:{name}", at=as_of if options.dim else as_of - 1).newest
    return replace(version, name=name, promoted=True, info=version.info | {"method": "text", "model": model})


def _check_unread(store: Repository, name: str, change: str) -> None:
    """Refuse a change to the meaning of vectors that a team or a model reads."""
    with store.catalog.read() as db:
        if reading := readers(db, name):
            raise PromotionRefused(
                f"{name!r} is read by {reading[0]}, and {change} would change what its vectors mean. "
                "Train under another name, or pass force=True (--force)."
            )


def refresh(store: Repository) -> None:
    """Encode the rows that any text table's source has gained. Call it inside a write."""
    for name in [table.name for table in list_tables(store) if _changed_source(store, table)]:
        try:
            with locked(_lock(store)):
                _catch_up(store, open_table(store, name))
        except EmbedbankError as error:
            warnings.warn(f"The write is stored, but {name!r} has no vectors for it yet. {error}", stacklevel=2)


def _source(store: Repository, table: Table, recipe: _Recipe) -> Table | None:
    """The table that the vectors were made from, unless it is gone. A later holder of its name does not count."""
    base = split_ref(recipe.lineage)[1]
    with store.catalog.read() as db:
        if base is not None:
            same = is_present(db, "table", recipe.source, base)
        else:
            written = revision_row(db, table.name, table.revision)
            declared = view_created_at(store, recipe.source)
            same = written is not None and declared is not None and declared <= written.created_at
    return find_table(store, recipe.source) if same else None


def _changed_source(store: Repository, table: Table) -> tuple[Table, _Recipe] | None:
    """The source and recipe of a table of text vectors, if the source has changed since they were made."""
    recipe = _find_recipe(table)
    source = _source(store, table, recipe) if recipe else None
    if recipe is None or source is None or (source.rows, _lineage(store, source)) == (table.rows, recipe.lineage):
        return None
    return source, recipe


def _catch_up(store: Repository, table: Table) -> None:
    """Encode the rows that were appended to a table's source or, if the source was replaced, all its rows."""
    changed = _changed_source(store, table)
    if changed is None:
        return
    source, old = changed
    recipe = replace(old, lineage=_lineage(store, source))
    appended = recipe == old
    done = table.rows if appended else 0
    scan = source.scan([*table.definition.keys, *recipe.text])
    scan = Scan(scan.rows[done:], scan.times[done:], scan.known[done:])
    definition = replace(table.definition, origin=recipe.to_json())
    rows = _rows(table.name, definition, recipe, scan, recipe.encode(_texts(scan.rows, recipe.text)))
    write(store, table.name, definition, [rows], mode="append" if appended else "replace")


def _lineage(store: Repository, source: Table) -> str:
    """What stays the same while rows are only appended to a table."""
    with store.catalog.read() as db:
        row = revision_row(db, source.name, source.revision)
    return source.digest if row is None else f"{source.name}@{row.base}"


def _lock(store: Repository) -> Path:
    path = store.state / "text.lock"
    path.touch()
    return path


def _texts(rows: pa.Table, columns: list[str]) -> pa.Array:
    """Each row's columns as one text, which is null if they are all null or blank."""
    for column in columns:
        if pa.types.is_nested(rows[column].type):
            raise InputError(f"Column {column!r} holds {rows[column].type}, not text.")
    parts = [rows[column].cast(TEXT).fill_null("") for column in columns]
    joined = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, pa.scalar("\n", TEXT)))
    return contiguous(pc.if_else(pc.equal(joined, ""), None, joined))


def _rows(name: str, definition: Definition, recipe: _Recipe, scan: Scan, vectors: Float32s) -> pa.Table:
    """The rows to store for these rows of the source: key, vector (after any PCA) and times."""
    missing = np.isnan(vectors[:, 0])
    known = scan.known
    if recipe.projection is not None and recipe.as_of is not None:
        saved = np.frombuffer(base64.b64decode(recipe.projection), np.float32).reshape(-1, vectors.shape[1])
        vectors = np.einsum("nd,kd->nk", vectors - saved[0], saved[1:])
        known = np.maximum(known, recipe.as_of)
    [key] = definition.keys
    columns = {key: scan.rows[key], name: to_vector_column(np.ascontiguousarray(vectors), missing)}
    for column, values in zip(definition.given_times, (scan.times, known), strict=False):
        columns[column] = pa.array(values, TIMESTAMP)
    return pa.table(columns)


def _fit_projection(vectors: Float32s, dim: int) -> str:
    """Fit a PCA to the vectors that are not missing, and return it as `_Recipe.projection`."""
    vectors = vectors[~np.isnan(vectors[:, 0])]
    if dim > min(len(vectors) - 1, vectors.shape[1]):
        raise InputError(
            f"dim={dim} is too many for {len(vectors):,} texts known in time, of {vectors.shape[1]} dimensions each. "
            "Lower dim, leave it out, or give a later as_of."
        )
    directions = reduce(vectors, dim, np.random.default_rng(0), centre=True).directions(vectors)
    saved = np.vstack([vectors.mean(axis=0), directions.T])
    return base64.b64encode(saved.tobytes()).decode()
