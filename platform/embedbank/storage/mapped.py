"""Arrays and tables derived from a stored file, memory-mapped so that processes share one copy."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from embedbank.aliases import Array
from embedbank.errors import CatalogError
from embedbank.kernels import ahead
from embedbank.storage.files import MANIFEST, Files

Part: TypeAlias = Array | pa.Table | list[Array] | Callable[[], pa.Table]
Parts = Mapping[str, Part]
"""What a cache holds, by name. To spare memory, an array may come as a list of its pieces, and a table as a function
that is called when its turn comes."""

SMALL_BYTES = 64 * 1024
"""What derives from a file under this size is quicker to compute again than to cache."""


def mapped(
    files: Files, source: str, variant: str, compute: Callable[[], Parts], *, is_costly: bool = False
) -> Mapping[str, Any]:
    """Return the named arrays and tables that `compute` derives from the file `source`, cached on disk and mapped.

    With `is_costly`, they are cached however small the file is.
    """
    computed = functools.cache(compute)
    path = files.path(source)
    if is_costly or not path.exists() or path.stat().st_size >= SMALL_BYTES:
        with suppress(CatalogError):  # A full disk or a read-only store stops caching, not reading.
            folder = files.cached(source, variant, lambda folder: _save(computed(), folder))
            return load_parts(folder)
    return {name: made(part) for name, part in computed().items()}


def load_parts(folder: Path) -> Mapping[str, Any]:
    """Map the arrays and tables of a cache folder."""
    return {path.stem: _load(path) for path in folder.iterdir() if path.name != MANIFEST}


def made(part: Part) -> Any:
    """Return the array or table that a `Part` stands for."""
    return part() if callable(part) else np.concatenate(part) if isinstance(part, list) else part


def put_with_caches(files: Files, write: Callable[[Path], object], suffix: str, caches: Mapping[str, Parts]) -> str:
    """Store a file as `Files.put` does, while other threads build its `caches`, which are given by variant."""
    with ThreadPoolExecutor(1 + len(caches)) as pool:
        name = pool.submit(files.put, write, suffix)
        builds = [
            pool.submit(files.build_cache, name.result, variant, functools.partial(_save, parts))
            for variant, parts in caches.items()
        ]
        for build in builds:
            with suppress(CatalogError):
                build.result()
    if caches and isinstance(name.exception(), CatalogError):  # The caches may have taken the last of the disk.
        return files.put(write, suffix)
    return name.result()


def _save(parts: Parts, folder: Path) -> None:
    def save(name: str) -> None:
        part = parts[name]
        if isinstance(part, np.ndarray | list):
            _save_array(part if isinstance(part, list) else [part], folder / f"{name}.npy")
            return
        table = made(part).combine_chunks()
        with pa.ipc.new_file(str(folder / f"{name}.arrow"), table.schema) as writer:
            writer.write_table(table)

    list(ahead(save, parts))


def _save_array(pieces: list[Array], path: Path) -> None:
    shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
    header = {"descr": np.lib.format.dtype_to_descr(pieces[0].dtype), "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(np.ascontiguousarray(piece).data for piece in pieces)


def _load(path: Path) -> Array | pa.Table:
    # Arrow's maps, unlike NumPy's, outlive their file descriptor, so a store of many segments holds none open.
    with pa.memory_map(str(path)) as file:
        if path.suffix == ".arrow":
            return pa.ipc.open_file(file).read_all()
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        return np.frombuffer(file.read_buffer(), dtype).reshape(shape)
