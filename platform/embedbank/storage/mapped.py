"""Arrays and tables derived from a stored file, memory-mapped so that processes share one copy."""

import base64
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedbank.errors import CatalogError
from embedbank.kernels import ahead
from embedbank.storage.files import MANIFEST, Files

Parts = Mapping[str, NDArray[Any] | pa.Table | list[NDArray[Any]] | Callable[[], pa.Table]]
"""What a cache holds, by name. To spare memory, an array may come as a list of its pieces, and a table as a function
that is called when its turn comes."""

SMALL_BYTES = 64 * 1024
"""What derives from a file under this size is quicker to compute again than to cache."""


def mapped(files: Files, source: str, variant: str, compute: Callable[[], Parts]) -> Mapping[str, Any]:
    """The named NumPy arrays and Arrow tables that `compute` derives from the file `source`."""
    computed = functools.cache(compute)
    if not (path := files.path(source)).exists() or path.stat().st_size >= SMALL_BYTES:
        with suppress(CatalogError):  # A full disk or a read-only store stops caching, not reading.
            folder = files.cached(source, variant, lambda folder: _save(computed(), folder))
            return {path.stem: _load(path) for path in folder.iterdir() if path.name != MANIFEST}
    return {name: made(part) for name, part in computed().items()}


def made(part: Any) -> Any:
    """One of `Parts` as the array or table that it stands for."""
    return part() if callable(part) else np.concatenate(part) if isinstance(part, list) else part


def put_table(files: Files, table: pa.Table, caches: Mapping[str, Parts]) -> str:
    """Store a table as Parquet and, on other threads meanwhile, the caches of that file by their variants."""
    import pyarrow.parquet as pq

    def put() -> str:
        return files.put(lambda path: pq.write_table(table, path, **parquet_options(table)), ".parquet")

    if table.nbytes < SMALL_BYTES:
        return put()
    with ThreadPoolExecutor(1 + len(caches)) as pool:
        name = pool.submit(put)
        saves = {variant: functools.partial(_save, parts) for variant, parts in caches.items()}
        for cache in [pool.submit(files.build_cache, name.result, *save) for save in saves.items()]:
            with suppress(CatalogError):
                cache.result()
        return name.result()


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    """These columns of a file that embedbank wrote, each in one piece.

    They get back the types that Parquet lacks, such as times in seconds.
    """
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, memory_map=True) as file:
        table = file.read(columns)
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(file.metadata.metadata[b"ARROW:schema"])))
    wanted = pa.schema(written if columns is None else map(written.field, columns))
    table = table.select(wanted.names).replace_schema_metadata()
    return (table if table.schema == wanted else table.cast(wanted)).combine_chunks()


def parquet_options(table: pa.Table) -> dict[str, Any]:
    """Dictionaries only for text: on numbers they take longer than they are worth."""
    kinds = (pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary)
    text = [field.name for field in table.schema if any(is_kind(field.type) for is_kind in kinds)]
    return {"use_dictionary": text, "compression": "snappy"}


def _save(parts: Parts, folder: Path) -> None:
    def save(name: str) -> None:
        if isinstance(part := parts[name], np.ndarray | list):
            _save_array(part if isinstance(part, list) else [part], folder / f"{name}.npy")
            return
        table = made(part).combine_chunks()
        with pa.ipc.new_file(str(folder / f"{name}.arrow"), table.schema) as writer:
            writer.write_table(table)

    list(ahead(save, parts))


def _save_array(pieces: list[NDArray[Any]], path: Path) -> None:
    shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
    header = {"descr": np.lib.format.dtype_to_descr(pieces[0].dtype), "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(np.ascontiguousarray(piece).data for piece in pieces)


def _load(path: Path) -> Any:
    # Arrow's maps, unlike NumPy's, outlive their file descriptor, so a store of many segments holds none open.
    with pa.memory_map(str(path)) as file:
        if path.suffix == ".arrow":
            return pa.ipc.open_file(file).read_all()
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        return np.frombuffer(file.read_buffer(), dtype).reshape(shape)
