"""Keys and vectors in files: exporting a version, and publishing what other tools made."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Unpack

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array, Data, Float64s, PathLike, Time
from embedbank.embeddings.publishing import current_release, publish
from embedbank.embeddings.versions import Version, to_vector_column
from embedbank.errors import InputError, check_columns
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.exporting.files import replacing, write_table
from embedbank.tables.reading import ReadOptions, read

_BATCH_ROWS = 1 << 16


def write_vectors(version: Version, key: str, path: Path) -> list[Path]:
    """Write a version: Parquet gets a column of lists, CSV a column for each dimension, and npy two files."""
    if path.suffix.lower() == ".npy":
        keys = version.keys.to_numpy(zero_copy_only=False)
        with replacing(path) as matrix_file, replacing(_keys_beside(path)) as keys_file:
            for target, array in ((matrix_file, version.vectors), (keys_file, keys)):
                with target.open("wb") as file:
                    np.save(file, array.astype(str) if array.dtype == object else array, allow_pickle=False)
        return [path, _keys_beside(path)]

    def batches() -> Iterator[pa.Table]:
        for start in range(0, max(1, version.rows), _BATCH_ROWS):
            keys = version.keys.slice(start, _BATCH_ROWS)
            vectors = version.vectors[start : start + _BATCH_ROWS]
            if path.suffix.lower() in (".csv", ".tsv"):
                yield pa.table([keys, *vectors.T], [key, *(f"vector_{at}" for at in range(version.dim))])
            else:
                yield pa.table([keys, to_vector_column(vectors)], [key, "vector"])

    write_table(batches(), path)
    return [path]


def publish_file(
    store: Repository,
    name: str,
    path: PathLike,
    *,
    key: str | None = None,
    columns: Sequence[str] | None = None,
    keys: PathLike | None = None,
    as_of: Time | None = None,
    space: Literal["same", "align", "new"] | None = None,
    owner: str | None = None,
    description: str | None = None,
    force: bool = False,
    **options: Unpack[ReadOptions],
) -> Version:
    """Publish the vectors in a Parquet, CSV or npy file as a new version.

    Args:
        name: The embedding's name.
        path: A table with the key column, and one column of lists or a column for each dimension; or an npy matrix.
        key: The ID column. The first version needs it.
        columns: The columns of the vector, if the table has others.
        keys: The file with the keys of `x.npy`. The default is `x.keys.npy`.
        as_of: A time after all that the vectors learned from. The default is now.
        space: From the second version on: "same" if the vectors are comparable with the current ones, "align" to
            rotate them onto those, or "new".
        owner: The team that owns the embedding.
        description: What the embedding is, for other teams.
        force: Promote the version even if a following model or a granted team would suffer.
        **options: How to read the file, such as `encoding` or `separator`, as in `add_features`.

    Returns:
        The new `Version`. Its `promoted` is False if the promotion gate refused it.

    Raises:
        InputError: The file cannot be read, or its keys or vectors cannot be used.
    """
    source = Path(path).expanduser()
    if key is None:
        current = current_release(store, name)
        if current is None:
            raise InputError(f"The first version of {name!r} needs key=, the ID column that its keys belong to.")
        key = current.key
    vectors: Data
    if source.suffix.lower() == ".npy":
        listed = _keys_beside(source) if keys is None else Path(keys).expanduser()
        vectors = _load(source)
        ids = _load(listed) if listed.suffix.lower() == ".npy" else read(listed, ids=[key], **options)[key]
    else:
        table = read(source, ids=[key], **options)
        ids = table[key]
        vectors = _vectors_of(table.drop_columns(key), columns, source)
    return publish(
        store, name, ids, vectors, key=key, as_of=as_of, space=space, owner=owner, description=description, force=force
    )


def _keys_beside(path: Path) -> Path:
    return path.with_suffix(".keys.npy")


def _load(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}. A matrix needs its keys beside it, or in keys=.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not an npy file of numbers or text (pickled objects are not read).") from error
    if not array.ndim:
        raise InputError(f"{path} holds one value, not an array.")
    return array.astype(str) if array.dtype.kind == "S" else array


def _vectors_of(
    table: pa.Table, columns: Sequence[str] | None, source: Path
) -> Array | pa.ChunkedArray | list[Float64s]:
    """Find the vectors in a table: one column of lists, one column of text, or columns of numbers."""
    if columns:
        check_columns(columns, table.column_names, str(source))
        table = table.select(list(columns))
    lists = [column for column in table.columns if pa.types.is_nested(column.type)]
    if len(lists) == 1:
        return lists[0]
    if table.num_columns == 1 and is_text(table[0].type):
        return [_parse(text, source) for text in table[0].to_pylist()]
    for field in table.schema:
        if not (pa.types.is_floating(field.type) or pa.types.is_integer(field.type)):
            raise InputError(f"{source}, column {field.name!r} holds {field.type}. Name the vector's columns.")
    if not table.num_columns:
        raise InputError(f"{source} has keys and no vectors.")
    return np.column_stack([column.to_numpy() for column in table.columns])


def _parse(text: str | None, source: Path) -> Float64s:
    """Read a vector from one cell, as JSON or NumPy writes it."""
    try:
        return np.array((text or "").strip("[]{}() ").replace(",", " ").split(), dtype=np.float64)
    except ValueError as error:
        raise InputError(f"{source}: {text!r:.80} is not a vector such as [0.1, 0.2].") from error
