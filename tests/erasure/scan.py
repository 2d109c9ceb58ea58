"""Searches a store for a key. It knows file formats, and nothing of what the store keeps in them."""

import io
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import sqlalchemy as sa


def forms(key, vectors=()):
    """The bytes that would betray a key: its text, its integer, the hash in a record of labels, and its vectors."""
    found = [str(key).encode(), pd.util.hash_array(np.array([str(key)], object)).tobytes()]
    found += [np.int64(key).tobytes(), np.float64(key).tobytes()] if isinstance(key, int) else []
    return found + [np.float32(vector).tobytes() for vector in vectors]


def decoded(data):
    """The bytes, and all that they hold if they are Parquet, Arrow or safetensors, however deeply nested."""
    yield data
    if data.startswith(b"PAR1"):
        yield from buffers(pq.read_table(io.BytesIO(data)))
    elif data.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        try:
            reader = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
            yield from buffers(reader(data).read_all())
        except (pa.ArrowException, OSError):
            return
    elif data[8:10] == b'{"':
        for array in safetensors.numpy.load(data).values():
            yield from decoded(array.tobytes())


def buffers(table):
    for chunk in (chunk for column in table.columns for chunk in column.chunks):
        arrays = [chunk, chunk.dictionary] if pa.types.is_dictionary(chunk.type) else [chunk]
        yield from (buffer.to_pybytes() for array in arrays for buffer in array.buffers() if buffer is not None)


def holds(data, wanted):
    return any(form in part for part in decoded(data) for form in wanted)


def in_files(root, wanted):
    paths = (path for path in sorted(root.rglob("*")) if path.is_file())
    return [
        str(path.relative_to(root))
        for path in paths
        if holds(str(path).encode(), wanted) or holds(path.read_bytes(), wanted)
    ]


def in_postgres(store, wanted):
    with store.catalog.read() as db:
        names = sa.inspect(db).get_table_names()
        rows = {name: db.exec_driver_sql(f"SELECT * FROM {name}").all() for name in names}
    cells = ((name, cell) for name in rows for row in rows[name] for cell in row)
    return sorted({name for name, cell in cells if holds(cell if type(cell) is bytes else str(cell).encode(), wanted)})


def in_redis(server, wanted, key):
    client = server.client()
    if isinstance(key, int):  # As the value of a feature it is a protobuf varint.
        groups = [key >> shift & 0x7F for shift in range(0, key.bit_length(), 7)]
        wanted = [*wanted, bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])]

    def parts(name):
        return [name, *(client.hvals(name) if client.type(name) == b"hash" else client.lrange(name, 0, -1))]

    return [name for name in client.scan_iter() if any(holds(part, wanted) for part in parts(name))]


def kinds(paths):
    """The folders of the store that these files are in, such as "cache", or the file's own name."""
    return {re.match(r"(?:\.embedbank/)?([^/]+)", path)[1] for path in paths}
