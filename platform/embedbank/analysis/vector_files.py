"""Keys and vectors in files: exporting a version, and publishing what other tools made."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import BinaryIO, Literal, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embedbank.aliases import Array, Data, Float64s, PathLike, Time
from embedbank.analysis import vector_text
from embedbank.embeddings.publishing import current_release, publish
from embedbank.embeddings.versions import MAX_DIM, Version, to_vector_column
from embedbank.errors import InputError, check_columns
from embedbank.storage.disk import TemporaryFolder
from embedbank.storage.objects import as_location
from embedbank.storage.repository import Repository
from embedbank.tables.arrays import is_text
from embedbank.tables.exporting.files import SUFFIXES, replacing, write_table
from embedbank.tables.keys import contiguous
from embedbank.tables.reading import DataFile, ReadOptions, data_files, read
from embedbank.tables.reading.files import local_files
from embedbank.tables.reading.formats import format_of, named_format, partition_columns, uncompressed
from embedbank.tables.reading.options import ReadRequest
from embedbank.tables.reading.sources import exists
from embedbank.tables.reading.text.text_file import TextFile

VectorFormat = Literal["word2vec", "glove", "projector"]

_BATCH_ROWS = 1 << 16
_INDEX = re.compile(r"column_\d+|Unnamed: \d+(\.\d+)?|index|level_\d+")  # pandas' index, once it is saved
_SPARK_FIELDS = {"type", "size", "indices", "values"}


def write_vectors(version: Version, key: str, path: PathLike, format: VectorFormat | None = None) -> list[Path | str]:
    """Write a version in the `format` of another tool, or in the one that the ending names. Return the files."""
    target = as_location(path)
    suffix = PurePath(target).suffix.lower()
    if format == "projector":
        with _writing(target, _beside(target, ".metadata.tsv")) as (vectors_file, keys_file):
            vector_text.write_projector(version, vectors_file, keys_file)
        return [target, _beside(target, ".metadata.tsv")]
    if format or suffix in (".vec", ".txt"):
        with _writing(target) as (file,):
            vector_text.write_word_vectors(version, file, with_shape=format != "glove")
        return [target]
    if suffix == ".npy":
        keys = version.keys.to_numpy(zero_copy_only=False)
        with _writing(target, _beside(target, ".keys.npy")) as (matrix_file, keys_file):
            np.save(matrix_file, version.vectors, allow_pickle=False)
            np.save(keys_file, keys.astype(str) if keys.dtype == object else keys, allow_pickle=False)
        return [target, _beside(target, ".keys.npy")]
    if suffix not in SUFFIXES:
        raise InputError(f"The name of {target} must end in one of {', '.join(SUFFIXES)}, .npy, .vec, .txt.")

    def batches() -> Iterator[pa.Table]:
        for start in range(0, max(1, version.rows), _BATCH_ROWS):
            keys = version.keys.slice(start, _BATCH_ROWS)
            vectors = version.vectors[start : start + _BATCH_ROWS]
            if suffix in (".csv", ".tsv"):
                yield pa.table([keys, *vectors.T], [key, *(f"vector_{at}" for at in range(version.dim))])
            else:
                yield pa.table([keys, to_vector_column(vectors)], [key, "vector"])

    write_table(batches(), target)
    return [target]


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
    """Publish the vectors in a file as a new version.

    Args:
        name: The embedding's name.
        path: A table with the key column, and a column of vectors or one for each dimension; word2vec or GloVe
            text; or a matrix, as npy or as the TSV of TensorBoard's Projector. It may be an s3:// or gs:// URL.
        key: The ID column. The first version needs it.
        columns: The columns of the vector, if the table has others.
        keys: The file with a matrix's keys. That of `x.npy` is `x.keys.npy`, and that of `x.tsv` `x.metadata.tsv`.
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
    if key is None:
        current = current_release(store, name)
        if current is None:
            raise InputError(f"The first version of {name!r} needs key=, the ID column that its keys belong to.")
        key = current.key
    ids, vectors = _read_vectors(path, key, columns, keys, options)
    return publish(
        store, name, ids, vectors, key=key, as_of=as_of, space=space, owner=owner, description=description, force=force
    )


@contextmanager
def _writing(*targets: Path | str) -> Iterator[list[BinaryIO]]:
    """Open files that appear only when all of them have been written."""
    with ExitStack() as stack:
        partials = [stack.enter_context(replacing(target)) for target in targets]
        yield [stack.enter_context(partial.open("wb")) for partial in partials]


def _beside(location: Path | str, ending: str) -> Path | str:
    """The location with another ending."""
    return as_location(str(location).removesuffix(PurePath(location).suffix) + ending)


def _read_vectors(
    path: PathLike, key: str, columns: Sequence[str] | None, keys: PathLike | None, options: ReadOptions
) -> tuple[Array | pa.Array | pa.ChunkedArray, Data]:
    """The keys and the vectors, in whichever format the file has."""
    source = as_location(path)
    if PurePath(source).suffix.lower() == ".npy":
        matrix = _load(source)
        return _read_keys(keys or _keys_beside(source, ".keys.npy"), key, options), matrix
    files = data_files(source)
    with _as_text(files, options) as file:
        line = vector_text.first_line(file) if file else ""
        if keys is None and vector_text.is_bare_matrix(line):
            keys = _keys_beside(source, ".metadata.tsv")
        elif keys is None and file and options.get("header") is None and vector_text.is_word_vectors(line):
            return vector_text.read_word_vectors(file)
    if keys is None:
        table = read(files, ids=[key], **options)
        folders = partition_columns(PurePath(files[0].location))
        others = [name for name in table.column_names if name != key and name not in folders]
        return table[key], _vectors_of(table.select(others), columns, source)
    has_header = not line or vector_text.is_header(line)
    table = read(files, **(options if has_header else {"header": False, **options}))
    return _read_keys(keys, key, options), _vectors_of(table, columns, source)


@contextmanager
def _as_text(files: list[DataFile], options: ReadOptions) -> Iterator[TextFile | None]:
    """The one file, if it is plain text."""
    name = PurePath(files[0].location)
    is_other = named_format(name) not in (None, "delimited") or name.suffix.lower() == ".zip"
    if len(files) > 1 or files[0].version is not None or is_other:
        yield None
        return
    with local_files(files) as (file,), TemporaryFolder() as scratch:
        is_text_file = format_of(file.path) == "delimited"
        yield TextFile(file, ReadRequest(options=options), Path(scratch)) if is_text_file else None


def _keys_beside(source: Path | str, ending: str) -> Path | str:
    keys = _beside(source, ending)
    if not exists(keys):
        raise InputError(f"{source} has vectors and no keys. Give their file in keys=, or name it {keys}.")
    return keys


def _read_keys(path: PathLike, key: str, options: ReadOptions) -> Array | pa.Array | pa.ChunkedArray:
    """The keys of a matrix: an npy array, a table's key column, or one key on each line."""
    if PurePath(path).suffix.lower() == ".npy":
        return _load(path)
    files = data_files(as_location(path))
    with _as_text(files, options) as file:
        line = vector_text.first_line(file).strip() if file else ""
        separators = "\t,;" if uncompressed(PurePath(path)).suffix.lower() == ".csv" else "\t"
        is_header = ReadRequest(ids=[key]).is_header([line.strip('"')]) or any(mark in line for mark in separators)
        if file and not is_header:
            return vector_text.read_key_lines(file)
    with_header: ReadOptions = {**options, "header": None}  # The option is about the matrix.
    return read(files, ids=[key], **with_header)[key]


def _load(path: PathLike) -> Array:
    try:
        with local_files(data_files(as_location(path))[:1]) as (source,), source.path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not an npy file of numbers or text (pickled objects are not read).") from error
    if not array.ndim:
        raise InputError(f"{path} holds one value, not an array.")
    return array.astype(str) if array.dtype.kind == "S" else array


def _vectors_of(
    table: pa.Table, columns: Sequence[str] | None, source: Path | str
) -> Array | pa.ChunkedArray | list[Float64s]:
    """Find the vectors in a table: one column of lists, one column of text, or columns of numbers."""
    if columns:
        check_columns(columns, table.column_names, str(source))
        table = table.select(list(columns))
    elif not all(name.startswith("column_") for name in table.column_names):  # Those of a file without a header are.
        integers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
        table = table.drop_columns(list(filter(_INDEX.fullmatch, integers)))
    if not columns and table.num_columns > 1 and table.schema[-1] == pa.field(f"column_{table.num_columns}", pa.null()):
        table = table.remove_column(table.num_columns - 1)  # Each line ends in a separator.
    nested = [field for field in table.schema if pa.types.is_nested(field.type)]
    if len(nested) == 1:
        column = table[nested[0].name]
        where = f"{source}, column {nested[0].name!r}"
        return _from_spark(contiguous(column), where) if pa.types.is_struct(column.type) else column
    if table.num_columns == 1 and is_text(table[0].type):
        return [_parse(text, source) for text in table[0].to_pylist()]
    for field in table.schema:
        if not (pa.types.is_floating(field.type) or pa.types.is_integer(field.type)):
            raise InputError(f"{source}, column {field.name!r} holds {field.type}. Name the vector's columns.")
    if not table.num_columns:
        raise InputError(f"{source} has keys and no vectors.")
    return np.column_stack([column.to_numpy() for column in table.columns])


def _from_spark(column: pa.StructArray, where: str) -> Float64s:
    """Spark ML's vectors as a matrix. A dense one has `values` alone; a sparse one also has `size` and `indices`."""
    fields = {field.name for field in column.type}
    if not {"type", "values"} <= fields <= _SPARK_FIELDS:
        raise InputError(f"{where} holds {column.type}, which is no vector. Name the vector's columns.")
    values = pc.struct_field(column, "values")
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    sizes = lengths.copy()
    positions = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    sparse = pc.equal(pc.struct_field(column, "type"), 0).fill_null(False).to_numpy(zero_copy_only=False)
    try:
        if sparse.any():
            sizes[sparse] = column.filter(sparse).field("size").cast(pa.int32()).to_numpy()
            positions[np.repeat(sparse, lengths)] = column.filter(sparse).field("indices").flatten().to_numpy()
        if len(set(sizes)) != 1 or sizes[0] > MAX_DIM or (positions < 0).any():
            raise ValueError(f"their sizes run from {min(sizes, default=0)} to {max(sizes, default=0)}")
        matrix = np.zeros((len(column), sizes[0]))
        matrix[np.repeat(np.arange(len(column)), lengths), positions] = values.flatten().to_numpy(zero_copy_only=False)
    except (ValueError, KeyError, IndexError) as error:
        raise InputError(f"{where} must hold vectors of one size, at most {MAX_DIM}: {error}.") from error
    return matrix


def _parse(text: str | None, source: Path | str) -> Float64s:
    """Read a vector from one cell, as JSON or NumPy writes it."""
    try:
        return np.array((text or "").strip("[]{}() ").replace(",", " ").split(), dtype=np.float64)
    except ValueError as error:
        raise InputError(f"{source}: {text!r:.80} is not a vector such as [0.1, 0.2].") from error
