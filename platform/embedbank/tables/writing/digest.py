"""Hashes of rows, by which a retry is recognised. The catalog stores them, so they must not change."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from embedbank.tables.arrays import is_list
from embedbank.tables.buffers import text_buffers, to_flags, to_numbers
from embedbank.tables.keys import TEXT


class Digest:
    """A hash of rows that depends on their values and order, not on how they are cut up or laid out."""

    def __init__(self) -> None:
        self._streams: dict[tuple[str, ...], xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self._types: dict[str, str] = {}
        self._filled: set[str] = set()

    def update(self, rows: pa.Table) -> None:
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            self._types[name] = str(column.type)
            if column.null_count < len(column):
                self._filled.add(name)
            for chunk in column.chunks:
                if len(chunk):
                    self._update((name,), chunk)

    def hex(self, *, all_types: bool = True) -> str:
        """The hash so far. Without `all_types`, a column that holds only nulls counts as one that has no type."""
        types = {name: kind if all_types or name in self._filled else "null" for name, kind in self._types.items()}
        streams = self._streams | {typed: xxhash.xxh3_128() for typed in types.items()}
        parts = sorted((repr(path), stream.hexdigest()) for path, stream in streams.items())
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())

    def _update(self, path: tuple[str, ...], values: pa.Array) -> None:
        self._streams[*path, "nulls"].update(to_flags(values.is_null()).data)
        values = values.drop_null()
        kind = values.type
        stream = self._streams[*path, "values"]
        if not len(values):
            return
        if is_list(kind):
            stream.update(to_numbers(pc.list_value_length(values).cast(pa.int64()), np.int64).data)
            self._update((*path, "items"), values.flatten())
        elif kind == TEXT:
            offsets, data = text_buffers(values)
            self._streams[*path, "sizes"].update(np.diff(offsets).data)
            stream.update(data[offsets[0] : offsets[-1]].data)
        elif pa.types.is_boolean(kind):
            stream.update(to_flags(values).data)
        elif pa.types.is_primitive(kind):
            stream.update(values.buffers()[1].slice(values.offset * kind.byte_width, len(values) * kind.byte_width))
        else:
            stream.update("".join(f"{value!r}\n" for value in values.to_pylist()).encode())


def chain(*digests: str) -> str:
    """One hash of several, in order."""
    return xxhash.xxh3_128_hexdigest("\n".join(digests).encode())
