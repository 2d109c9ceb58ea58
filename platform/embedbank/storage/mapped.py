"""Arrays and tables derived from a stored file, memory-mapped so that processes share one copy."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from embedbank.errors import CatalogError
from embedbank.storage.files import MANIFEST, Files

SMALL_BYTES = 64 * 1024
"""What derives from a file under this size is quicker to compute again than to cache."""


def mapped(files: Files, source: str, variant: str, compute: Callable[[], Mapping[str, Any]]) -> Mapping[str, Any]:
    """The named NumPy arrays and Arrow tables that `compute` derives from the file `source`."""
    if (path := files.path(source)).exists() and path.stat().st_size < SMALL_BYTES:
        return compute()
    computed = functools.cache(compute)
    try:
        folder = files.cached(source, variant, lambda folder: _save(computed(), folder))
    except CatalogError:  # A full disk or a read-only store stops caching, not reading.
        return computed()
    return {path.stem: _load(path) for path in folder.iterdir() if path.name != MANIFEST}


def _save(parts: Mapping[str, Any], folder: Path) -> None:
    for name, part in parts.items():
        if isinstance(part, np.ndarray):
            np.save(folder / f"{name}.npy", part)
        else:
            with pa.ipc.new_file(str(folder / f"{name}.arrow"), part.schema) as writer:
                writer.write_table(part.combine_chunks())


def _load(path: Path) -> Any:
    # Arrow's maps, unlike NumPy's, outlive their file descriptor, so a store of many segments holds none open.
    with pa.memory_map(str(path)) as file:
        if path.suffix == ".arrow":
            return pa.ipc.open_file(file).read_all()
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        return np.frombuffer(file.read_buffer(), dtype).reshape(shape)
